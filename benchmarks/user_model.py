"""A user's PyG models on Cora: `train` beside the same training on dense features.

The dense side is the whole loop as it runs without the fast path. Times are CPU time.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.nn.models import GAT, GIN, GraphSAGE

import graphrobust
from benchmarks.measure import print_row

EPOCHS = 30
ROUNDS = 3


class TwoLayerGCN(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, hidden: int, on_input: float) -> None:
        super().__init__()
        self.first = GCNConv(in_channels, hidden)
        self.second = GCNConv(hidden, out_channels)
        self.on_input = on_input

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        x = dropout(x, self.on_input, self.training)
        hidden = self.first(x, edge_index, edge_weight).relu()
        return self.second(dropout(hidden, 0.5, self.training), edge_index, edge_weight)


STOCK = {"hidden_channels": 64, "num_layers": 2, "dropout": 0.5}
MODELS = {
    "GCNConv, 64 units": (TwoLayerGCN, {"hidden": 64, "on_input": 0.5}),
    "GCNConv, 16 units": (TwoLayerGCN, {"hidden": 16, "on_input": 0.5}),
    "GCNConv, 64, no input dropout": (TwoLayerGCN, {"hidden": 64, "on_input": 0.0}),
    "GCNConv, 16, no input dropout": (TwoLayerGCN, {"hidden": 16, "on_input": 0.0}),
    "GraphSAGE": (GraphSAGE, STOCK),
    "GAT": (GAT, STOCK),
    "GIN": (GIN, STOCK),
}


def train_dense(module: nn.Module, data: Data) -> None:
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01, weight_decay=5e-4, fused=True)
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        logits = module.train()(data.x, data.edge_index)
        cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            logits = module.eval()(data.x, data.edge_index)
            float(cross_entropy(logits[data.val_mask], data.y[data.val_mask]))


def milliseconds_an_epoch(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return (time.process_time() - started) / EPOCHS * 1e3


def main() -> None:
    graph = graphrobust.generate("cora")
    data = graph.to_pyg()
    sizes = {"in_channels": graph.num_features, "out_channels": graph.num_classes}
    print(f"{torch.get_num_threads()} threads")
    for name, (kind, params) in MODELS.items():
        settings = params | {"epochs": EPOCHS, "patience": EPOCHS}
        contenders = (
            partial(graphrobust.train, graph, kind, params=settings, device="cpu"),
            partial(train_dense, kind(**sizes, **params), data),
        )
        samples = [[*map(milliseconds_an_epoch, contenders)] for _ in range(ROUNDS)]
        ours, dense = map(statistics.median, zip(*samples, strict=True))
        print_row(name, f"{ours:.1f}", f"{dense:.1f}", f"**{dense / ours:.1f}×**")


if __name__ == "__main__":
    main()
