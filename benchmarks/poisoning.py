"""Aimed poisoning on Cora, seed 15: each route's time beside the transferred Metattack's.

    python -m benchmarks.poisoning [attacks] [MODEL ...]

`attacks` runs each route at 0.1 with its defaults. A model's name runs its standard audit.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import graphrobust
from benchmarks.measure import peak_gb
from graphrobust import Graph

LINEAR = ("gcn", "gnnguard", "evennet")
ROUTES = [("gcn", "meta-pgd"), *((model, "metattack") for model in LINEAR)]
AUDITED = ("gcn", "gat", "gcnii")
FRESH_SEED = 1015


@contextmanager
def timed(name: str) -> Iterator[dict[str, Any]]:
    """Prints the times, the peak memory so far, and what the block has put under "found"."""
    result: dict[str, Any] = {}
    started, cpu_started = time.perf_counter(), time.process_time()
    yield result
    result["seconds"] = time.perf_counter() - started
    times = f"{result['seconds']:6.1f} s ({time.process_time() - cpu_started:6.1f} s of CPU)"
    print(f"{name:26} {times}, {peak_gb():.2f} GB {result.get('found', '')}", flush=True)


def poison(graph: Graph, model: str, method: str, *, aimed: bool) -> float:
    """Prints the accuracy of a fresh training, and gives the attack's seconds."""
    victim = graphrobust.train(graph, model) if aimed else None
    with timed(f"{method} at {model}" if aimed else f"{method}, transferred") as result:
        params = {"true_labels": True}
        attacked = graphrobust.attack(graph, method, ratio=0.1, victim=victim, params=params)
    trained = graphrobust.train(attacked, model, seed=FRESH_SEED, clean_twin=False)
    print(f"    leaves {model} at {graphrobust.evaluate(trained, attacked).accuracy:.1%}")
    return result["seconds"]


def attacks(graph: Graph) -> None:
    peer = poison(graph, "gcn", "metattack", aimed=False)
    for model, method in ROUTES:
        ratio = poison(graph, model, method, aimed=True) / peer
        print(f"    takes {ratio:.1f} times as long as the transfer")


def audit(graph: Graph, model: str) -> None:
    trained = graphrobust.train(graph, model)
    with tempfile.TemporaryDirectory() as folder, timed(f"audit of {model}") as result:
        worst = graphrobust.audit(trained, graph, threat="poisoning", out=folder)
        result["found"] = ", ".join(
            f"{each['accuracy']:.1%} at {each['ratio']:g} by {each['worst_attack']}"
            for each in worst
        )


def main() -> None:
    small = graphrobust.generate(nodes=200, features=8)
    for method in ("metattack", "meta-pgd"):  # which loads the compiled code
        graphrobust.attack(small, method, ratio=0.01)
    graph = graphrobust.generate("cora", seed=15)
    for part in sys.argv[1:] or ("attacks", *AUDITED):
        if part == "attacks":
            attacks(graph)
        else:
            audit(graph, part)


if __name__ == "__main__":
    main()
