"""How many targets stay right on Cora, at 1 to 5 flips each.

`published` poisons a GCN with joint Nettack, beside Pro-GNN's graphs of the same 83 targets.
`audit` evades a model with each method, and with the audit.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import graphrobust
from graphrobust.attacks.adopt import adopt

FLIPS = (1, 2, 3, 4, 5)
TRAININGS = 5


def show(name: str, cells: Iterable[str]) -> None:
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def poisoned(graph: graphrobust.Graph) -> str:
    """The mean and the deviation over several trainings."""
    fits = (graphrobust.train(graph, "gcn", seed=k, clean_twin=False) for k in range(TRAININGS))
    scores = [100 * graphrobust.evaluate(fit, graph).target_accuracy for fit in fits]
    return f"{statistics.fmean(scores):.1f} ± {statistics.stdev(scores):.1f}"


def against_published(folder: Path) -> None:
    graph = graphrobust.generate("cora", split=str(folder / "cora_nettacked_nodes.json"))
    goal = {"target_nodes": "pro-gnn", "threat": "poisoning"}
    theirs = (adopt(graph, folder / f"cora_nettack_adj_{k}.0.npz", **goal) for k in FLIPS)
    show("Published", map(poisoned, theirs))
    for name, params in (("`nettack`", {}), ("with `true_labels=false`", {"true_labels": False})):
        options = {"joint": True, "params": params, **goal}
        ours = (graphrobust.attack(graph, "nettack", flips_per_target=k, **options) for k in FLIPS)
        show(name, map(poisoned, ours))


def against_the_audit(model: str) -> None:
    graph = graphrobust.generate("cora")
    trained = graphrobust.train(graph, model)
    for method in ("fga", "sga", "nettack"):
        attacked = (
            graphrobust.attack(graph, method, target_nodes="nettack", flips_per_target=k)
            for k in FLIPS
        )
        scores = (graphrobust.evaluate(trained, each).target_accuracy for each in attacked)
        show(f"{model} | `{method}`", (f"{100 * score:.1f}" for score in scores))
    started = time.process_time()
    with tempfile.TemporaryDirectory() as out:
        goal = {"target_nodes": "nettack", "flips_per_target": FLIPS}
        result = graphrobust.audit(trained, graph, out=out, **goal)
    show(f"{model} | audit", (f"{100 * each['target_accuracy']:.1f}" for each in result))
    print(f"{result}\nThe audit took {time.process_time() - started:.0f} CPU seconds.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["published", "audit"])
    parser.add_argument("--models", nargs="+", default=["gcn"])
    parser.add_argument("--folder", type=Path, default=Path(), help="has Pro-GNN's Nettack files")
    options = parser.parse_args()
    if options.part == "published":
        against_published(options.folder)
    else:
        for model in options.models:
            against_the_audit(model)


if __name__ == "__main__":
    main()
