"""Small users' models, and plain ways to run an attack and to score it."""

from functools import cache

import numpy as np
import torch
from torch_geometric.nn import GCNConv, GINEConv, SAGEConv

import graphrobust


class PlainGCN(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first = GCNConv(in_channels, 8)
        self.second = GCNConv(8, out_channels)

    def forward(self, x, edge_index, edge_weight=None):
        hidden = self.first(x, edge_index, edge_weight).relu()
        return self.second(hidden, edge_index, edge_weight)


class Sage(torch.nn.Module):
    """It takes no weights."""

    def __init__(self, in_channels, out_channels, aggr="mean"):
        super().__init__()
        self.layer = SAGEConv(in_channels, out_channels, aggr)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


class SumsByHand(torch.nn.Module):
    """It takes no weights and has no PyG layer, so it gives no gradient for the edges."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        own = self.linear(x)
        return own.index_add(0, edge_index[1], own[edge_index[0]])


class ReadsEverything(torch.nn.Module):
    """Its output depends on the directions, the weights and two edge features."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first = GINEConv(torch.nn.Linear(in_channels, 8), edge_dim=2)
        self.second = GCNConv(8, out_channels)

    def forward(self, x, edge_index, edge_weight, edge_attr):
        return self.second(self.first(x, edge_index, edge_attr).relu(), edge_index, edge_weight)


@cache
def csbm(nodes=200, **options):
    return graphrobust.generate(nodes=nodes, features=16, degree=5, seed=1, **options)


@cache
def fitted(graph, model, **params):
    return graphrobust.train(graph, model, params={"epochs": 30, **params})


def searched(graph, victim, flips, passes=60, start=None, seed=None, **params):
    """The graph after a search with the true labels and a budget of that many flips."""
    edges = len(graph.arcs.pairs) if graph.directed else graph.num_edges
    attacked = graphrobust.attack(
        graph,
        "search",
        ratio=(flips + 0.5) / edges,
        victim=victim,
        start=start,
        seed=seed,
        params={"passes": passes, "true_labels": True, **params},
    )
    assert attacked.perturbation.attack.budget == flips
    return attacked


def accuracy(trained, graph):
    test = graph.split.test
    return np.mean(trained.predict(graph)[test] == graph.y[test])
