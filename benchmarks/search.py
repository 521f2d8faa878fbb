"""The search beside PRBCD, each aimed at the same trained GCN with the true labels, at seed 15.

    python -m benchmarks.search [curve] [graphs] [scale]

`curve` draws accuracy against time on Cora, with PyG's PRBCD too, into search.png. `graphs` takes
graphs that the search was not tuned on, and `scale` one of 100,000 nodes. Times are CPU seconds.
"""

import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from matplotlib.figure import Figure

import graphrobust
from benchmarks import prbcd
from graphrobust import Graph, TrainedModel
from graphrobust.reports.chart import Look

EFFORTS = {
    "search": ("passes", (30, 100, 300, 1000, 3000)),
    "prbcd": ("steps", (25, 100, 400)),
    "pgd": ("steps", (25, 100)),
    "grbcd": ("steps", (25, 125)),
}
PYG_STEPS = (25, prbcd.PYG_STEPS)


class Outcome(NamedTuple):
    accuracy: float
    seconds: float

    def __str__(self) -> str:
        return f"{self.accuracy:.1%} in {self.seconds:.1f} s"


def attacked(
    graph: Graph, trained: TrainedModel, method: str, ratio: float = 0.1, **params: int
) -> Outcome:
    started = time.process_time()
    result = graphrobust.attack(
        graph, method, ratio=ratio, victim=trained, params={"true_labels": True, **params}
    )
    elapsed = time.process_time() - started
    return Outcome(graphrobust.evaluate(trained, result).accuracy, elapsed)


def by_pyg(graph: Graph, trained: TrainedModel, steps: int) -> Outcome:
    torch.manual_seed(graph.seed)
    started = time.process_time()
    accuracy, _ = prbcd.by_pyg(graph, trained, steps)
    return Outcome(accuracy, time.process_time() - started)


def curve() -> None:
    graph = graphrobust.generate("cora", seed=15)
    trained = graphrobust.train(graph, "gcn")
    curves = {
        method: [attacked(graph, trained, method, **{name: count}) for count in counts]
        for method, (name, counts) in EFFORTS.items()
    }
    curves["PyG's PRBCD"] = [by_pyg(graph, trained, steps) for steps in PYG_STEPS]
    for name, outcomes in curves.items():
        print(f"{name:12}", "; ".join(map(str, outcomes)))
    draw(curves)


def draw(curves: dict[str, Sequence[Outcome]]) -> None:
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for number, (name, outcomes) in enumerate(curves.items()):
        accuracies, seconds = zip(*outcomes, strict=True)
        look = Look.numbered(number)
        style = {"color": look.colour, "marker": look.marker, "markersize": 4}
        axes.plot(seconds, [100 * each for each in accuracies], label=name, **style)
    axes.set(xscale="log", xlabel="CPU seconds", ylabel="Accuracy left (%)")
    axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside right center")
    figure.savefig("search.png", dpi=90)


def graphs() -> None:
    """Both at their defaults. Squirrel is dense: its mean degree is 42."""
    for name, ratio in (("citeseer", 0.1), ("acm", 0.1), ("squirrel-filtered", 0.01)):
        graph = graphrobust.generate(name, seed=15)
        compare(f"{name} at {ratio:g}", graph, graphrobust.train(graph, "gcn"), ratio)
    graph = graphrobust.generate(nodes=2000, degree=100, features=64, phi=0.8, seed=15)
    compare("cSBM of degree 100 at 0.01", graph, graphrobust.train(graph, "gcn"), 0.01)


def compare(title: str, graph: Graph, trained: TrainedModel, ratio: float) -> None:
    clean = graphrobust.evaluate(trained, graph).accuracy
    outcomes = (f"{each} {attacked(graph, trained, each, ratio)}" for each in ("prbcd", "search"))
    print(f"{title}: clean {clean:.1%};", "; ".join(outcomes), flush=True)


def scale() -> None:
    graph = graphrobust.generate(nodes=100_000, features=64, feature_strength=10, seed=15)
    trained = graphrobust.train(graph, "gcn", params={"epochs": 30})
    print(f"100,000 nodes: clean {graphrobust.evaluate(trained, graph).accuracy:.1%}")
    for method, params in (("prbcd", {"steps": 25}), ("search", {"passes": 30})):
        print(method, params, attacked(graph, trained, method, 0.05, **params), flush=True)


PARTS = {"curve": curve, "graphs": graphs, "scale": scale}


def main() -> None:
    torch.set_num_threads(1)
    small = graphrobust.generate(nodes=200, features=8)
    trained = graphrobust.train(small, "gcn")
    for method, (name, counts) in EFFORTS.items():  # loads the compiled code
        attacked(small, trained, method, **{name: counts[0]})
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()


if __name__ == "__main__":
    main()
