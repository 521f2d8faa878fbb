"""The standard audit on Cora, seed 15: its worst cases, and its time.

    python -m benchmarks.audit [gcn] [evennet] [graphsage] [twins]

All audits run in one process, after a small one has loaded the compiled code.
"""

import sys
import tempfile
import time
from functools import partial
from typing import Any

import graphrobust
from benchmarks.search_models import MaskedGCN, NoGradGCN, PlainGCN, RoundedGCN, graphsage
from graphrobust import Graph, TrainedModel


def audited(name: str, trained: TrainedModel, graph: Graph, **options: Any) -> None:
    """Prints the worst accuracy at each ratio, and the seconds."""
    with tempfile.TemporaryDirectory() as folder:
        started, cpu_started = time.perf_counter(), time.process_time()
        worst = graphrobust.audit(trained, graph, out=folder, device="cpu", **options)
        elapsed, cpu = time.perf_counter() - started, time.process_time() - cpu_started
    figures = ", ".join(f"{each['accuracy']:.1%} at {each['ratio']:g}" for each in worst)
    print(f"{name:18} {elapsed:5.1f} s ({cpu:5.1f} s of CPU): {figures}", flush=True)


def built_in(model: str, graph: Graph) -> None:
    audited(model, graphrobust.train(graph, model), graph)


def users_model(graph: Graph) -> None:
    audited("GraphSAGE", graphsage(graph), graph)


def twins(graph: Graph) -> None:
    """One GCN's weights, behind three ways of hiding its gradient."""
    plain = graphrobust.train(graph, PlainGCN)
    audited("plain", plain, graph, ratio=0.1)
    for model in (MaskedGCN, RoundedGCN, NoGradGCN):
        weights = plain.module.state_dict()
        twin = graphrobust.train(graph, model, weights=weights, trained_on_split=True)
        audited(model.__name__, twin, graph, ratio=0.1)


PARTS = {
    "gcn": partial(built_in, "gcn"),
    "evennet": partial(built_in, "evennet"),
    "graphsage": users_model,
    "twins": twins,
}


def main() -> None:
    small = graphrobust.generate(nodes=200, features=8)
    audited("warming up", graphrobust.train(small, "gcn"), small, ratio=0.05)
    graph = graphrobust.generate("cora", seed=15)
    for part in sys.argv[1:] or PARTS:
        PARTS[part](graph)


if __name__ == "__main__":
    main()
