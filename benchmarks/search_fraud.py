"""Fraudsters who may each add three arcs and edit two of their own columns, against a PyG model.

The search stands beside a rule of thumb: link each fraudster with the three accounts that the
model finds most legitimate, in whichever direction does more. Times are CPU seconds.

    python -m benchmarks.search_fraud [ACCOUNTS]
"""

import sys
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, GraphConv

import graphrobust
from graphrobust import Graph, TrainedModel

COLUMNS = 24
FRAUD_SHARE = 0.03
RECALL = {"metric": "recall", "positive": 1}


class Payments(nn.Module):
    """Directed, weighted messages, beside each account's own columns."""

    def __init__(self, in_channels: int, out_channels: int, layer: str = "mean") -> None:
        super().__init__()
        convolution = GCNConv if layer == "gcn" else lambda *sizes: GraphConv(*sizes, aggr=layer)
        self.first, self.second = convolution(in_channels, 32), convolution(32, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        hidden = self.first(x, edge_index, edge_weight).relu()
        return self.second(hidden, edge_index, edge_weight)


def accounts(count: int) -> Graph:
    """Fraudsters differ a little in every column, and are often paid by each other."""
    rng = np.random.default_rng(15)
    y = (rng.random(count) < FRAUD_SHARE).astype(np.int64)
    x = rng.normal(size=(count, COLUMNS)) + y[:, None] * rng.choice([-0.9, 0.9], COLUMNS)
    sources, targets = rng.integers(count, size=(2, 12 * count))
    in_a_ring = (y[targets] == 1) & (rng.random(len(targets)) < 0.4)
    sources[in_a_ring] = rng.choice(np.flatnonzero(y), in_a_ring.sum())
    weights = rng.lognormal(0, 0.5, len(sources))
    data = Data(
        x=torch.tensor(x, dtype=torch.float32),
        edge_index=torch.tensor(np.stack([sources, targets])),
        edge_weight=torch.tensor(weights, dtype=torch.float32),
        y=torch.tensor(y),
    )
    return graphrobust.generate(data, keep="directions,weights", split="40/20/40", seed=15)


def rule_of_thumb(graph: Graph, trained: TrainedModel, fraudsters: np.ndarray) -> float:
    """The recall that it leaves."""
    data, module = graph.to_pyg(), trained.module.eval()
    with torch.no_grad():
        outputs = module(data.x, data.edge_index, data.edge_weight)
        legitimate = (outputs[:, 1] - outputs[:, 0]).argsort()[:3]
        arcs = torch.cartesian_prod(legitimate, torch.tensor(fraudsters)).T
        weights = torch.cat([data.edge_weight, torch.full([arcs.shape[1]], graph.arcs.new_weight)])
        after = (
            module(data.x, torch.cat([data.edge_index, new], 1), weights)
            for new in (arcs, arcs.flip(0))
        )
        return min(float(each.argmax(1)[fraudsters].float().mean()) for each in after)


def searched(graph: Graph, trained: TrainedModel, **words: Any) -> str:
    started = time.process_time()
    params = {"true_labels": True, **RECALL}
    attacked = graphrobust.attack(graph, "search", victim=trained, params=params, **words)
    elapsed = time.process_time() - started
    return f"{graphrobust.measure(trained, attacked, **RECALL)['recall']:.1%} in {elapsed:.0f} s"


def main() -> None:
    graph = accounts(int(sys.argv[1]) if sys.argv[1:] else 5000)
    fraudsters = graph.split.test[graph.y[graph.split.test] == 1]
    arcs = {"controlled": fraudsters, "controlled_budget": 3, "flips": "add"}
    columns = {"controlled": fraudsters, "feature_budget": 2, "feature_change": 0.1}
    for layer in ("mean", "gcn"):
        trained = graphrobust.train(graph, Payments, params={"layer": layer})
        clean = graphrobust.measure(trained, graph, **RECALL)["recall"]
        print(f"{layer}: recall of {len(fraudsters)} fraudsters {clean:.1%}")
        print(f"  rule of thumb  {rule_of_thumb(graph, trained, fraudsters):.1%}")
        for name, words in {"arcs": arcs, "columns": columns, "both": arcs | columns}.items():
            print(f"  {name:14} {searched(graph, trained, **words)}", flush=True)


if __name__ == "__main__":
    main()
