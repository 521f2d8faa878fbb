"""The models that the search's benchmarks attack."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import GCNConv
from torch_geometric.nn.models import GraphSAGE

import graphrobust
from graphrobust import Graph, TrainedModel


def graphsage(graph: Graph) -> TrainedModel:
    """PyG's own, as it is."""
    params = {"hidden_channels": 64, "num_layers": 2, "dropout": 0.5}
    return graphrobust.train(graph, GraphSAGE, params=params)


class PlainGCN(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first = GCNConv(in_channels, 64)
        self.second = GCNConv(64, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        hidden = self.first(x, edge_index, edge_weight).relu()
        hidden = nn.functional.dropout(hidden, 0.5, self.training)
        return self.second(hidden, edge_index, edge_weight)


class MaskedGCN(PlainGCN):
    """The same on every real graph, but a new edge has no gradient."""

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        return super().forward(x, edge_index, edge_weight * (edge_weight > 0.5))


class RoundedGCN(PlainGCN):
    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return super().forward(x, edge_index, edge_weight).softmax(1).round(decimals=2)


class NoGradGCN(PlainGCN):
    @torch.no_grad()
    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return super().forward(x, edge_index, edge_weight)
