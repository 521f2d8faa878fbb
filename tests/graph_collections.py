"""Tiny collections of graphs, and models for them as users write them."""

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, GINConv, GINEConv, global_mean_pool


def molecules(count=40, seed=0, most=7):
    """Trees with up to three more edges, of three kinds of atom and two of bond.

    The class says whether there is more than one ring.
    """
    rng, graphs = np.random.default_rng(seed), []
    for number in range(count):
        nodes = int(rng.integers(5, most + 1))
        edges = {(int(rng.integers(node)), node) for node in range(1, nodes)}
        while len(edges) < nodes - 1 + number % 4:
            edges.add(tuple(sorted(rng.choice(nodes, 2, replace=False).tolist())))
        index = torch.tensor(sorted(edges)).T
        bonds = torch.eye(2)[(rng.random(len(edges)) < 0.3).astype(int)]
        data = Data(
            x=torch.eye(3)[rng.choice(3, nodes, p=[0.6, 0.3, 0.1])],
            edge_index=torch.cat([index, index.flip(0)], 1),
            edge_attr=torch.cat([bonds, bonds]),
            y=torch.tensor([int(number % 4 > 1)]),
        )
        graphs.append(data.coalesce())
    return graphs


class Plain(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GINConv(torch.nn.Linear(in_channels, 8))
        self.out = torch.nn.Linear(8, out_channels)

    def forward(self, x, edge_index, batch):
        return self.out(global_mean_pool(self.conv(x, edge_index).relu(), batch))


class OnData(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, 8, normalize=False)
        self.out = torch.nn.Linear(8, out_channels)

    def forward(self, data):
        states = self.conv(data.x, data.edge_index).relu()
        return self.out(global_mean_pool(states, data.batch, data.num_graphs)).log_softmax(1)


class WithBonds(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GINEConv(torch.nn.Linear(in_channels, 8), edge_dim=2)
        self.out = torch.nn.Linear(8, out_channels)

    def forward(self, x, edge_index, edge_attr, batch):
        return self.out(global_mean_pool(self.conv(x, edge_index, edge_attr).relu(), batch))


def called(module, batch):
    """As its author would."""
    with torch.no_grad():
        if isinstance(module, OnData):
            return module(batch).numpy()
        bonds = [batch.edge_attr] * isinstance(module, WithBonds)
        return module(batch.x, batch.edge_index, *bonds, batch.batch).numpy()
