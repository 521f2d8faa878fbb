"""What the monotone detector gives up, and how long `remedy` takes to find it.

`gap`: average precision on the test nodes, as the share of the gap from a fair MLP to a tuned
GraphSAGE that `monotone` closes. Validation chooses each model's settings with the first seed, and
five seeds are trained with them. `remedy`: the whole command, for the GraphSAGE of `new_nodes` on
Bitcoin-OTC, in wall and in CPU seconds.

    python -m benchmarks.monotone gap [bitcoin-otc,tolokers]
    python -m benchmarks.monotone remedy
"""

import statistics
import sys
import tempfile
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import graphrobust
from benchmarks.measure import print_row
from benchmarks.ratings import FRAUDSTERS, Detector, detector, rated_accounts
from graphrobust import Graph, TrainedModel
from graphrobust.analysis.mlp_floor import best_mlp
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.metrics.metric import Metric
from graphrobust.models import DROPOUT, HIDDEN
from graphrobust.models.base import Model, as_dense
from graphrobust.models.entry import EPOCHS, PATIENCE, WEIGHT_DECAY, ModelEntry
from graphrobust.models.typed import row_means
from graphrobust.support.params import Param

SEEDS = range(5)
METRIC = Metric("average_precision", positive=1)


class GraphSAGE(Model):
    """With residual blocks, as in Platonov et al. (ICLR 2023). Without any it is an MLP."""

    def __init__(self, features: int, classes: int, *, hidden: int, dropout: float, layers: int):
        super().__init__()

        def mapping(inputs: int, outputs: int) -> nn.Module:
            inner = nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout)
            return nn.Sequential(*inner, nn.Linear(hidden, outputs))

        self.first = nn.Sequential(nn.BatchNorm1d(features), mapping(features, hidden))
        self.blocks = nn.ModuleList(mapping(2 * hidden, hidden) for _ in range(layers))
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(hidden, classes))

    def prepare(self, x: Any, adjacency: SparseMatrix) -> tuple[Tensor, SparseMatrix]:
        return as_dense(x), adjacency

    def forward(self, graph: tuple[Tensor, SparseMatrix]) -> Tensor:
        hidden = self.first(graph[0])
        for block in self.blocks:
            own = nn.functional.layer_norm(hidden, hidden.shape[1:])
            hidden = hidden + block(torch.cat([own, row_means(graph[1], own)], 1))
        return self.head(hidden)


_PARAMS: tuple[Param, ...] = (HIDDEN(32), DROPOUT, Param("layers", int, 0, "residual blocks"))
_PARAMS += (EPOCHS(300), PATIENCE(50), WEIGHT_DECAY(0.0))
SAGE = ModelEntry("graphsage", "benchmarks.monotone:GraphSAGE", "The peer", _PARAMS)
GRID = {"layers": [2, 3], "dropout": [0.1, 0.3]}


def score(trained: TrainedModel, graph: Graph, nodes: np.ndarray) -> float:
    return METRIC.score(trained.scores(graph)[nodes], graph.y[nodes]) or 0


def tuned(graph: Graph, model: Any, grid: dict[str, list[Any]]) -> list[TrainedModel]:
    first = graphrobust.train(
        graph, model, seed=SEEDS[0], params={"stop_on": METRIC.name}, tune=grid
    )
    others = (graphrobust.train(graph, model, seed=s, params=first.info.params) for s in SEEDS[1:])
    return [first, *others]


def gap(name: str) -> None:
    """The MLP is the better in validation of the audit's floor and of GraphSAGE's own."""
    if name == "tolokers":
        graph = graphrobust.generate(name, split="public", seed=0)
    else:
        graph = Graph.from_pyg(rated_accounts())
    floors = [best_mlp(graph, METRIC, seed, "cpu", None) for seed in SEEDS]
    mlps = floors, tuned(graph, SAGE, {"dropout": GRID["dropout"]})
    fits = [
        max(mlps, key=lambda own: sum(score(each, graph, graph.split.val) for each in own)),
        tuned(graph, "monotone", GRID),
        tuned(graph, SAGE, GRID),
    ]
    scores = [[score(each, graph, graph.split.test) for each in own] for own in fits]
    mlp, monotone, sage = map(statistics.fmean, scores)
    cells = [f"{statistics.fmean(own):.3f} ± {statistics.stdev(own):.3f}" for own in scores]
    print_row(name, *cells, f"{(monotone - mlp) / (sage - mlp):.0%}")
    for first, *_ in fits:
        chosen = {key: first.info.params.get(key) for key in GRID}
        print(first.info.model, chosen, file=sys.stderr)


def remedy() -> None:
    data = rated_accounts()
    graph = Graph.from_pyg(data)
    trained = graphrobust.train(graph, Detector, weights=detector(data)[0].state_dict())
    aim: dict[str, Any] = {"metric": "recall", "positive": "1", "at_precision": 0.7, **FRAUDSTERS}
    wall, cpu = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as out:
        print(graphrobust.remedy(trained, graph, out=out, **aim))
    print(f"{time.perf_counter() - wall:.0f} s, and {time.process_time() - cpu:.0f} CPU seconds")


def main() -> None:
    part, *rest = sys.argv[1:] or ["gap"]
    if part == "remedy":
        remedy()
        return
    for name in (rest or ["bitcoin-otc,tolokers"])[0].split(","):
        gap(name)


if __name__ == "__main__":
    main()
