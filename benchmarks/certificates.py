"""Certificates of a GCN: their time on Cora, their scores beside the floors, and attacks on them.

python -m benchmarks.certificates [time] [scores] [attacks]
"""

import itertools
import sys
import tempfile
import time
from typing import Any

import numpy as np

import graphrobust
from benchmarks.measure import seconds
from graphrobust import CertifyResult, Graph, TrainedModel

RADII = (0, 1, 2, 3, 5, 10)
TARGETS = 10
EFFORT = {"nettack": {}, "prbcd": {"steps": 10, "block_size": 2500}, "search": {"passes": 40}}


def certified(trained: TrainedModel, graph: Graph) -> CertifyResult:
    with tempfile.TemporaryDirectory() as folder:
        return graphrobust.certify(trained, graph, radius=RADII, out=folder, device="cpu")


def hardened(graph: Graph, harden: str, **params: Any) -> TrainedModel:
    return graphrobust.train(graph, "gcn", harden=harden, params=params, device="cpu")


def timing() -> None:
    """Each call includes the floors' MLP and the plot."""
    graph = graphrobust.generate("cora")
    plain = graphrobust.train(graph, "gcn", device="cpu")
    one_pass = seconds(lambda: plain.scores(graph, device="cpu"), 20)
    for harden, params in (
        ("vote", {}),
        ("smooth", {}),
        ("smooth", {"p_add": 0.01, "p_remove": 0.6}),
    ):
        trained = hardened(graph, harden, **params)
        started, cpu_started = time.perf_counter(), time.process_time()
        certified(trained, graph)
        elapsed, cpu = time.perf_counter() - started, time.process_time() - cpu_started
        passes = f"as long as {elapsed / one_pass:,.0f} calls of the plain model's scores"
        print(f"{harden} {params}: {elapsed:.1f} s ({cpu:.1f} s of CPU), {passes}", flush=True)


def scores() -> None:
    graphs = [
        graphrobust.generate("cora"),
        graphrobust.generate("polblogs", split="60/20/20", inductive=True),
    ]
    settings: list[tuple[str, dict[str, Any]]] = [
        ("vote", {"parts": 5}),
        ("vote", {}),
        ("vote", {"train_on": "parts"}),
        ("vote", {"train_on": "own-part"}),
        ("smooth", {}),
        ("smooth", {"train_on": "noise"}),
    ]
    for graph in graphs:
        plain = graphrobust.evaluate(graphrobust.train(graph, "gcn"), graph).accuracy
        print(f"{graph.origin.dataset}: plain {plain:.1%}; radii {RADII}, no edges, MLP")
        for harden, params in settings:
            result = certified(hardened(graph, harden, **params), graph)
            figures = [each["certified_accuracy"] for each in result]
            figures += [result[0]["edgeless_accuracy"], result[0]["mlp_accuracy"]]
            cells = " | ".join(f"{100 * figure:.1f}" for figure in figures)
            print(f"| {harden} {params} | {cells} |", flush=True)


def attacks() -> None:
    """On targets whose radius is 1. Voting also gets one flip more, to show that attacks work."""
    graph = graphrobust.generate("cora")
    test = graph.split.test
    for harden, params, budgets, methods in (
        ("vote", {"parts": 7}, (1, 2), ("nettack", "prbcd", "search")),
        ("smooth", {"p_remove": 0.7, "noise_samples": 300}, (1,), ("nettack", "search")),
    ):
        trained = hardened(graph, harden, **params)
        radii = certified(trained, graph).radii
        right = test[trained.predict(graph)[test] == graph.y[test]]
        targets = right[radii[right] == 1][:TARGETS]
        for method, flips in itertools.product(methods, budgets):
            attacked = graphrobust.attack(
                graph,
                method,
                threat="evasion",
                target_nodes=targets,
                flips_per_target=flips,
                params={"true_labels": True, **EFFORT[method]},
                victim=None if method == "nettack" else trained,
            )
            turned = np.sum(trained.predict(attacked)[targets] != graph.y[targets])
            about = f"{harden}, {method}, {flips} flips at radius 1"
            print(f"{about}: {turned} of {len(targets)} turned", flush=True)


PARTS = {"time": timing, "scores": scores, "attacks": attacks}


def main() -> None:
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()


if __name__ == "__main__":
    main()
