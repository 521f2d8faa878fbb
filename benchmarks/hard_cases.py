"""The audit on hard cases, beside an attack by hand and the lowest score that is known for each.

    python -m benchmarks.hard_cases [quick,standard,thorough] [CASE ...]

A star marks an audit that says that it has not levelled off. Times are CPU seconds on one thread.
The search's constants were never chosen on the cases that are held out.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import GCNConv
from torch_geometric.nn.models import GIN, GraphSAGE

import graphrobust
from benchmarks import by_hand, search_fraud
from benchmarks.measure import print_row
from benchmarks.ratings import FRAUDSTERS, Detector, detector, rated_accounts
from graphrobust import Graph, TrainedModel


class Subject(NamedTuple):
    graph: Graph
    trained: TrainedModel
    scoring: dict[str, Any]


class Case(NamedTuple):
    """`lowest` is in %: the lowest score that any attack has left, most often a thorough audit."""

    title: str
    subject: Callable[[], Subject]
    words: dict[str, Any]
    by_hand: Callable[..., Any]
    lowest: float


class NoisyGCN(nn.Module):
    """Outside training it drops a tenth of the edges, from a fixed seed."""

    def __init__(self, in_channels: int, out_channels: int, dropped: float = 0.0) -> None:
        super().__init__()
        self.first, self.second = GCNConv(in_channels, 16), GCNConv(16, out_channels)
        self.dropped = dropped

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        if self.dropped:
            draws = torch.rand(edge_index.shape[1], generator=torch.Generator().manual_seed(0))
            edge_index = edge_index[:, draws >= self.dropped]
        hidden = nn.functional.dropout(self.first(x, edge_index).relu(), 0.5, self.training)
        return self.second(hidden, edge_index)


def named(dataset: str, model: Any, **params: Any) -> Subject:
    graph = graphrobust.generate(dataset, seed=15)
    return Subject(graph, graphrobust.train(graph, model, params=params), {})


def noisy() -> Subject:
    graph, twin, _ = named("cora", NoisyGCN)
    weights = {"weights": twin.module.state_dict(), "trained_on_split": True}
    return Subject(
        graph, graphrobust.train(graph, NoisyGCN, params={"dropped": 0.1}, **weights), {}
    )


def dense() -> Subject:
    graph = graphrobust.generate(nodes=1000, degree=60, features=64, phi=0.8, seed=15)
    return Subject(graph, graphrobust.train(graph, "gcn"), {})


def fraud(layer: str, metric: str = "recall", directed: bool = False) -> Subject:
    data = rated_accounts(directed)
    module, threshold = detector(data, layer)
    graph = graphrobust.generate(data, keep="directions" if directed else ())
    weights = module.state_dict()
    trained = graphrobust.train(graph, Detector, params={"layer": layer}, weights=weights)
    cut = {"threshold": threshold} if metric == "recall" else {}
    return Subject(graph, trained, {"metric": metric, "positive": "1", **cut})


def payments() -> Subject:
    graph = search_fraud.accounts(2000)
    return Subject(graph, graphrobust.train(graph, search_fraud.Payments), search_fraud.RECALL)


_SMALL = {"hidden_channels": 16, "num_layers": 2, "dropout": 0.5}
_TENTH = {"ratio": 0.1}

TUNED_ON = {
    "gcn": Case("Cora, GCN", partial(named, "cora", "gcn"), _TENTH, by_hand.sure_partners, 51.2),
    "noisy": Case("Cora, noisy GCN", noisy, _TENTH, by_hand.sure_partners, 55.3),
    "evennet": Case(
        "Cora, EvenNet, at 0.05",
        partial(named, "cora", "evennet"),
        {"ratio": 0.05},
        by_hand.sure_partners,
        66.9,
    ),
    "fraud-sage": Case("Fraud, SAGE", partial(fraud, "sage"), FRAUDSTERS, by_hand.best_fronts, 7.7),
    "fraud-gcn": Case("Fraud, GCN", partial(fraud, "gcn"), FRAUDSTERS, by_hand.own_fronts, 3.6),
    "fraud-gin": Case("Fraud, GIN", partial(fraud, "gin"), FRAUDSTERS, by_hand.own_fronts, 5.3),
    "fraud-gat": Case("Fraud, GAT", partial(fraud, "gat"), FRAUDSTERS, by_hand.best_fronts, 9.3),
    "new-nodes": Case(
        "Fraud, SAGE, 3 new nodes",
        partial(fraud, "sage"),
        FRAUDSTERS | {"new_nodes": 3},
        by_hand.honest_fronts,
        6.1,
    ),
}
HELD_OUT = {
    "local": Case(
        "Citeseer, GraphSAGE, half of each degree",
        partial(named, "citeseer", GraphSAGE, **_SMALL),
        _TENTH | {"local_budget": 0.5},
        by_hand.sure_partners,
        46.4,
    ),
    "removals": Case(
        "Cora-ML, GIN, removals to degree 1",
        partial(named, "cora-ml", GIN, **_SMALL),
        {"ratio": 0.05, "flips": "remove", "min_degree": 1},
        by_hand.cut_friends,
        55.6,
    ),
    "dense": Case(
        "cSBM of degree 60, GCN, at 0.01", dense, {"ratio": 0.01}, by_hand.sure_partners, 68.1
    ),
    "directed": Case(
        "Fraud, maxima, arcs to fraudsters",
        partial(fraud, "max", directed=True),
        FRAUDSTERS | {"controlled_direction": "in", "controlled_budget": 1},
        by_hand.best_fronts,
        3.2,
    ),
    "ranking": Case(
        "Fraud, GCN, average precision, an edge and a column each",
        partial(fraud, "gcn", "average_precision"),
        FRAUDSTERS | {"controlled_budget": 1, "feature_budget": 1, "feature_change": 0.1},
        by_hand.look_honest,
        8.3,
    ),
    "values": Case(
        "Payments with chosen weights",
        payments,
        FRAUDSTERS | {"controlled_budget": 1},
        by_hand.best_fronts,
        0.0,
    ),
    "relation": Case(
        "ACM with types, R-GCN, one relation, at 0.005",
        partial(named, "heco-acm", "rgcn", hidden=16),
        {"ratio": 0.005, "relations": "by"},
        by_hand.sure_partners,
        83.2,
    ),
}


def measure(case: Case, efforts: list[str]) -> None:
    graph, trained, scoring = case.subject()
    metric = scoring.get("metric", "accuracy")
    attacked = graphrobust.attack(
        graph, case.by_hand, victim=trained, threat="evasion", **case.words
    )
    record = graphrobust.measure(trained, attacked, **scoring)
    cells = [f"{100 * record[key]:.1f}" for key in (f"clean_{metric}", metric)]
    for effort in efforts:
        with tempfile.TemporaryDirectory() as out:
            started = time.process_time()
            options = {"effort": effort, "out": out, **scoring, **case.words}
            (worst,) = graphrobust.audit(trained, graph, **options)
            seconds = time.process_time() - started
        cells.append(
            f"{100 * worst[metric]:.1f}{'' if worst['levelled_off'] else '*'} in {seconds:.0f} s"
        )
    print_row(case.title, *cells, case.lowest)


def main() -> None:
    torch.set_num_threads(1)
    efforts, *names = sys.argv[1:] or ["quick,standard"]
    cases = TUNED_ON | HELD_OUT
    print_row("Case", "Clean", "By hand", *efforts.split(","), "Lowest known")
    for name in names or cases:
        measure(cases[name], efforts.split(","))


if __name__ == "__main__":
    main()
