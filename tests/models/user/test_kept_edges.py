"""Directions, weights and edge features reach a user's model as they are in the PyG graph."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, TransformerConv
from torch_geometric.nn.models import GAT, GCN
from torch_geometric.utils import to_dense_adj

import graphrobust
from graphrobust import Graph, InputError
from tests.models import shapes

EVERYTHING = ["directions", "weights", "edge-features"]


class Both(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = GCNConv(5, 8)
        self.second = TransformerConv(8, 2, edge_dim=3)

    def forward(self, x, edge_index, edge_attr, edge_weight=None):
        return self.second(self.first(x, edge_index, edge_weight).relu(), edge_index, edge_attr)


class BothOnData(Both):
    def forward(self, data):
        return super().forward(data.x, data.edge_index, data.edge_attr, data.edge_weight)


def transfers(nodes=30, labelled=True):
    """With loops and parallel arcs, in no order."""
    torch.manual_seed(nodes)
    data = Data(
        x=torch.randn(nodes, 5),
        edge_index=torch.randint(nodes, (2, 120)),
        edge_weight=torch.rand(120) * 5,
        edge_attr=torch.randn(120, 3),
    )
    if labelled:
        data.y = torch.arange(nodes) % 2
        for remainder, phase in enumerate(("train", "val", "test")):
            data[f"{phase}_mask"] = torch.arange(nodes) % 3 == remainder
    return data


def matrix(data):
    return to_dense_adj(data.edge_index, edge_attr=data.edge_weight, max_num_nodes=len(data.x))[0]


@pytest.mark.parametrize(
    ("make", "arguments", "graph_input", "used"),
    [
        (Both, lambda d: (d.x, d.edge_index, d.edge_attr, d.edge_weight), None, EVERYTHING),
        (BothOnData, lambda d: (d,), None, EVERYTHING),
        (
            lambda: GCN(5, 8, 2, 2),
            lambda d: (d.x, d.edge_index, d.edge_weight),
            None,
            EVERYTHING[:2],
        ),
        (lambda: GAT(5, 8, 2, 2), lambda d: (d.x, d.edge_index), None, EVERYTHING[:1]),
        (lambda: shapes.OnMatrix(5, 2), lambda d: (d.x, matrix(d)), "sparse", EVERYTHING[:2]),
    ],
)
def test_scores_equal_those_of_calling_the_module(make, arguments, graph_input, used):
    graph = Graph.from_pyg(transfers(), keep=EVERYTHING)
    trained = graphrobust.train(graph, make(), params={"epochs": 3}, graph_input=graph_input)
    assert (trained.info.kept_used, trained.info.kept) == (used, EVERYTHING)
    next_month = transfers(40, labelled=False)
    for ours, theirs in ((graph, transfers()), (next_month, next_month)):
        expected = trained.module(*arguments(theirs)).detach()
        np.testing.assert_allclose(trained.scores(ours), expected, atol=1e-4)


def test_a_built_in_model_takes_the_simple_view_and_says_so():
    kept, simple = (
        graphrobust.train(Graph.from_pyg(transfers(), keep=keep), "gcn", params={"epochs": 3})
        for keep in (EVERYTHING, None)
    )
    assert (kept.info.kept_used, kept.info.kept_ignored) == ([], EVERYTHING)
    torch.testing.assert_close(kept.weights, simple.weights)


def test_a_graph_without_what_the_model_reads_is_refused():
    simple = Graph.from_pyg(transfers())
    with pytest.raises(InputError, match='keep="edge-features"'):
        graphrobust.train(simple, Both)
    kept = Graph.from_pyg(transfers(), keep=EVERYTHING)
    trained = graphrobust.train(kept, Both, params={"epochs": 1})
    with pytest.raises(InputError, match=r'keep=\["directions", "weights", "edge-features"'):
        trained.scores(simple)
    with pytest.raises(InputError, match="this one has nothing kept"):
        graphrobust.evaluate(trained, simple)
