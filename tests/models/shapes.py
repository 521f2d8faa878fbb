"""Models in the shapes that users write them in. Specs load this file by its path."""

import torch
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GCNConv, SAGEConv


class Plain(nn.Module):
    def __init__(self, in_channels, out_channels, cached=False):
        super().__init__()
        self.first = GCNConv(in_channels, 8, cached=cached)
        self.second = GCNConv(8, out_channels, cached=cached)

    def forward(self, x, edge_index, edge_weight=None):
        x = functional.dropout(x, 0.2, self.training)
        return self.second(self.first(x, edge_index, edge_weight).relu(), edge_index, edge_weight)


class Lazy(nn.Module):
    def __init__(self, out_channels):
        super().__init__()
        self.conv = SAGEConv((-1, -1), 8)
        self.last = nn.LazyLinear(out_channels)
        self.never_called = SAGEConv(-1, 3)

    def forward(self, x, edge_index):
        return self.last(self.conv(x, edge_index).relu())


class OnData(Plain):
    def forward(self, data, return_embeddings=False):
        return super().forward(data.x, data.edge_index, data.edge_weight)


class OnMatrix(nn.Module):
    def __init__(self, nfeat, nclass, nhid=8):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(nfeat, nhid) / nfeat)
        self.last = nn.Linear(nhid, nclass)

    def forward(self, x, adj):
        hidden = torch.mm(x, self.weight)
        return self.last((torch.mm(adj, hidden) + hidden).relu()).log_softmax(1)


class NamedAdj(Plain):
    def forward(self, x, adj):
        return super().forward(x, adj)


class OneLogit(Plain):
    def __init__(self, num_features):
        super().__init__(num_features, 1)

    def forward(self, x, edge_index):
        return super().forward(x, edge_index).squeeze(1)


class OneProbability(OneLogit):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).sigmoid()


class NoArguments(Plain):
    def __init__(self):
        super().__init__(-1, 2)


class OddNames(Plain):
    def __init__(self, a, b):
        super().__init__(a, b)


class PerNode(Plain):
    def __init__(self, num_nodes, input_dim, num_classes):
        super().__init__(input_dim, num_classes)
        self.offsets = nn.Parameter(torch.randn(num_nodes, num_classes))

    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + 0.01 * self.offsets


class Penalised(Plain):
    def __init__(self, in_channels, out_channels, strength=0.0):
        super().__init__(in_channels, out_channels)
        self.strength = strength

    def forward(self, x, edge_index):
        penalty = self.strength * self.first.lin.weight.square().sum()
        return super().forward(x, edge_index), penalty


class WithEmbeddings(Plain):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index), self.first(x, edge_index)


class KeepsItsGraph(Plain):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.edges = None
        self.is_first_call = True

    def forward(self, x, edge_index):
        if self.is_first_call:
            self.edges = edge_index
            self.is_first_call = False
        return super().forward(x, self.edges)


def factory(in_channels, out_channels, **options):
    return Plain(in_channels, out_channels, **options)


def fit(model, data, seed, steps=20):
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        scores = model(data.x, data.edge_index)
        functional.cross_entropy(scores[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
