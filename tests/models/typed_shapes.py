"""Heterogeneous models as PyG's users write them, for `tests.typed_graphs.shop`."""

import torch
from torch import nn
from torch_geometric.nn import (
    GATConv,
    GraphConv,
    HANConv,
    HEATConv,
    HeteroConv,
    HGTConv,
    Linear,
    RGCNConv,
    SAGEConv,
    to_hetero,
)

from tests.typed_graphs import shop


def featured(**options):
    """The shop, in which every type has features, and a few epochs are enough."""
    data = shop(**options)
    data["account"].x += 2 * data["account"].y[:, None] - 1
    data["shop"].x = torch.eye(6)[:, :4] + torch.arange(6)[:, None] % 2
    return data


class Sage(nn.Module):
    def __init__(self, out_channels, layers=2):
        super().__init__()
        widths = [8] * (layers - 1) + [out_channels]
        self.convs = nn.ModuleList(SAGEConv((-1, -1), width) for width in widths)

    def forward(self, x, edge_index):
        for conv in self.convs[:-1]:
            x = conv(x, edge_index).relu()
        return self.convs[-1](x, edge_index)


def converted(metadata, out_channels, layers=2):
    return to_hetero(Sage(out_channels, layers), metadata)


class Wrapped(nn.Module):
    """Only the module inside shows that its arguments are dicts."""

    def __init__(self, out_channels, metadata):
        super().__init__()
        self.gnn = converted(metadata, out_channels)

    def forward(self, x, edge_index):
        return self.gnn(x, edge_index)["account"]


class Convs(nn.Module):
    """It skips the relations in `without`."""

    def __init__(self, metadata, out_channels, without="", ignores=None, layers=2):
        super().__init__()
        kept = [key for key in metadata[1] if key[1] not in without.split()]
        self.convs = nn.ModuleList(
            HeteroConv({key: SAGEConv((-1, -1), 8) for key in kept}) for _ in range(layers)
        )
        self.last = Linear(8, out_channels)
        self.ignores = ignores

    def forward(self, x_dict, edge_index_dict):
        for conv in self.convs:
            x_dict = x_dict | {key: x.relu() for key, x in conv(x_dict, edge_index_dict).items()}
        return self.last(x_dict["account"])


class Han(nn.Module):
    def __init__(self, in_channels, out_channels, metadata):
        super().__init__()
        self.conv = HANConv(in_channels, 8, metadata, heads=2, dropout=0.2)
        self.last = nn.Linear(8, out_channels)

    def forward(self, x_dict, edge_index_dict):
        return self.last(self.conv(x_dict, edge_index_dict)["account"])


class Hgt(nn.Module):
    def __init__(self, out_channels, metadata):
        super().__init__()
        self.convs = nn.ModuleList(HGTConv(width, 8, metadata, heads=2) for width in (-1, 8))
        self.last = Linear(-1, out_channels)

    def forward(self, x_dict, edge_index_dict):
        for conv in self.convs:
            x_dict = conv(x_dict, edge_index_dict)
        return self.last(x_dict["account"])


class OnData(Convs):
    def forward(self, data):
        return {"account": super().forward(data.x_dict, data.edge_index_dict)}, "something else"


class Embedded(nn.Module):
    """Shops have no features, and there are as many of them as it has units."""

    def __init__(self, in_channels, out_channels, num_nodes_dict, metadata, table="embedding"):
        super().__init__()
        self.first = nn.ModuleDict({key: nn.Linear(n, 6) for key, n in in_channels.items()})
        rows = num_nodes_dict["shop"]
        self.shops = nn.Embedding(rows, 6) if table == "embedding" else None
        self.rows = None if self.shops else nn.Parameter(torch.randn(rows, 6))
        self.gnn = converted(metadata, out_channels)

    def forward(self, x_dict, edge_index_dict):
        x_dict = {key: self.first[key](x) for key, x in x_dict.items()}
        shops = self.shops.weight if self.shops else self.rows
        return self.gnn(x_dict | {"shop": shops}, edge_index_dict)


class ByIds(nn.Module):
    """Shops come as a `node_id`, and devices as an `x` of whole numbers."""

    def __init__(self, out_channels, metadata):
        super().__init__()
        self.shops, self.devices = nn.Embedding(6, 4), nn.Embedding(20, 4)
        self.gnn = converted(metadata, out_channels)

    def forward(self, data):
        ids = {"shop": self.shops(data["shop"].node_id), "device": self.devices(data["device"].x)}
        return self.gnn(data.x_dict | ids, data.edge_index_dict)


class Valued(nn.Module):
    """`uses` has weights, and `pays` has features."""

    def __init__(self, metadata, out_channels):
        super().__init__()
        convs = {key: GraphConv((-1, -1), out_channels) for key in metadata[1]}
        self.pays = ("account", "pays", "account")
        convs[self.pays] = GATConv(-1, out_channels, edge_dim=2)
        self.conv = HeteroConv(convs)

    def forward(self, x_dict, edge_index_dict, edge_weight_dict=None, edge_attr_dict=None):
        assert set(edge_weight_dict) == {k for k in edge_index_dict if k[1].endswith("uses")}
        assert edge_attr_dict["account", "buys", "shop"].dtype == torch.long
        amounts = {self.pays: edge_attr_dict[self.pays]}
        return self.conv(
            x_dict, edge_index_dict, edge_weight_dict=edge_weight_dict, edge_attr_dict=amounts
        )


class Weighted(nn.Module):
    def __init__(self, metadata, out_channels):
        super().__init__()
        self.conv = HeteroConv({key: GraphConv((-1, -1), out_channels) for key in metadata[1]})

    def forward(self, x_dict, edge_index_dict, edge_weight_dict=None):
        return self.conv(x_dict, edge_index_dict, edge_weight_dict=edge_weight_dict or {})


class Relational(nn.Module):
    def __init__(self, in_channels, out_channels, num_relations):
        super().__init__()
        self.first = RGCNConv(in_channels, 8, num_relations)
        self.second = RGCNConv(8, out_channels, num_relations)

    def forward(self, x, edge_index, edge_type=None):
        return self.second(self.first(x, edge_index, edge_type).relu(), edge_index, edge_type)


class Featureless(nn.Module):
    def __init__(self, num_nodes, num_classes, num_relations):
        super().__init__()
        self.conv = RGCNConv(num_nodes, num_classes, num_relations)

    def forward(self, edge_index, edge_type):
        return self.conv(None, edge_index, edge_type)


class Heat(nn.Module):
    def __init__(self, out_channels, num_node_types, num_edge_types):
        super().__init__()
        self.conv = HEATConv(-1, out_channels, num_node_types, num_edge_types, 2, 1, 2)

    def forward(self, x, edge_index, node_type, edge_type):
        return self.conv(x, edge_index, node_type, edge_type, x.new_ones(len(edge_type), 1))


def fit(model, data, seed, steps=3):
    accounts = data["account"]
    assert (accounts.y[accounts.test_mask] == -1).all()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        scores = model(data.x_dict, data.edge_index_dict)["account"][accounts.train_mask]
        nn.functional.cross_entropy(scores, accounts.y[accounts.train_mask]).backward()
        optimizer.step()
