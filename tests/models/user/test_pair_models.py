"""Users' models of pairs run unchanged, and their scores are those of a direct call."""

from functools import cache

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GAE, GCNConv

import graphrobust
from graphrobust import InputError

QUICK = {"epochs": 3}


@cache
def links():
    return graphrobust.generate(nodes=60, degree=5, features=4, task="link")


@cache
def payments():
    """Parallel payments, whose labels follow their amounts."""
    index = torch.randint(12, (2, 160), generator=torch.Generator().manual_seed(0))
    amount = torch.rand(160, 1, generator=torch.Generator().manual_seed(1))
    label = (3 * amount[:, 0]).long()
    data = Data(x=torch.eye(12), edge_index=index, edge_attr=amount, edge_label=label)
    return data, graphrobust.generate(data, task="edge", keep="directions,edge-features")


class Encoder(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


def dot(z, index):
    return (z[index[0]] * z[index[1]]).sum(-1)


class Forward(Encoder):
    def forward(self, x, edge_index, edge_label_index):
        return dot(self.conv(x, edge_index), edge_label_index)


class OfData(Encoder):
    def forward(self, data):
        return dot(self.conv(data.x, data.edge_index), data.edge_label_index)


class ByEnds(Encoder):
    def forward(self, x, edge_index, src, dst):
        return dot(self.conv(x, edge_index), (src, dst)).unsqueeze(1)


class Halves(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)

    def encode(self, x, edge_index):
        return self.conv(x, edge_index)

    def decode(self, z, edge_label_index):
        return dot(z, edge_label_index)


class OfEmbeddings(Halves):
    def decode(self, z_src, z_dst):
        return (z_src * z_dst).sum(-1)


def autoencoder(in_channels):
    return GAE(Encoder(in_channels, 64))


DIRECT = {
    Forward: lambda m, d: m(d.x, d.edge_index, d.edge_label_index),
    OfData: lambda m, d: m(d),
    ByEnds: lambda m, d: m(d.x, d.edge_index, *d.edge_label_index)[:, 0],
    Halves: lambda m, d: m.decode(m.encode(d.x, d.edge_index), d.edge_label_index),
    OfEmbeddings: lambda m, d: m.decode(*m.encode(d.x, d.edge_index)[d.edge_label_index]),
    autoencoder: lambda m, d: m.decode(m.encode(d.x, d.edge_index), d.edge_label_index).logit(),
}


@pytest.mark.parametrize("model", DIRECT)
def test_the_scores_of_links_are_those_of_a_direct_call(model):
    graph = links()
    trained = graphrobust.train(graph, model, params=QUICK)
    module = trained.module
    assert module.state_dict().keys() == trained.weights.keys()
    assert 64 in next(each for each in trained.weights.values() if each.ndim == 2).shape
    attacked = graphrobust.attack(graph, "search", ratio=0.1, victim=trained, params={"passes": 9})
    assert attacked.perturbation.attack.model_calls >= 9
    with torch.no_grad():
        direct = DIRECT[model](module, attacked.to_pyg())
    np.testing.assert_allclose(np.diff(trained.scores(attacked))[:, 0], direct, atol=1e-4)


class PerEdge(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, 4)
        self.linear = nn.Linear(9, out_channels)

    def forward(self, x, edge_index, edge_attr):
        return self.linear(torch.cat([*self.conv(x, edge_index)[edge_index], edge_attr], 1))


class WithOwnValues(PerEdge):
    def forward(self, x, edge_index, edge_label_index, edge_label_attr):
        ends = self.conv(x, edge_index)[edge_label_index]
        return self.linear(torch.cat([*ends, edge_label_attr], 1))


@pytest.mark.parametrize("model", [PerEdge, WithOwnValues])
def test_each_parallel_edge_gets_its_own_row(model):
    data, graph = payments()
    trained = graphrobust.train(graph, model, params=QUICK)
    more = [data.edge_index] * (model is WithOwnValues)
    with torch.no_grad():
        direct = trained.module(data.x, data.edge_index, *more, data.edge_attr)
    np.testing.assert_allclose(trained.scores(graph), direct, atol=1e-5)
    np.testing.assert_allclose(trained.scores(data), direct, atol=1e-5)
    assert not trained.info.warnings


def test_a_module_that_mixes_its_pairs_is_found_out():
    class Mixing(Encoder):
        def forward(self, x, edge_index, edge_label_index):
            return dot(self.conv(x, torch.cat([edge_index, edge_label_index], 1)), edge_label_index)

    record = graphrobust.measure(graphrobust.train(links(), Mixing, params=QUICK), links())
    assert "other pairs are scored" in record["warnings"][0]["message"]


def test_a_procedure_gets_the_module_and_no_test_pair():
    graph, seen = links(), []

    def procedure(model, data, seed):
        seen.append(data)
        model.decode(model.encode(data.x, data.edge_index), data.edge_label_index).sum().backward()
        torch.optim.SGD(model.parameters(), 0.01).step()

    graphrobust.train(graph, Halves, procedure=procedure)
    (data,) = seen
    assert int(data.edge_label.sum()) == graph.num_edges == len(data.edge_label) // 2
    assert np.array_equal(data.val_edge_label_index.T, graph.items.pairs[graph.split.val])
    given = torch.cat([value for key, value in data if key.endswith("index")], 1)
    assert not {*map(tuple, given.T.tolist())} & {*map(tuple, graph.items.pairs[graph.split.test])}


def test_a_function_is_a_trained_model_of_pairs():
    def common_neighbours(x, edge_index, pairs):
        adjacency = torch.zeros(len(x), len(x)).index_put_(tuple(edge_index), torch.ones(()))
        return dot(adjacency, pairs) - 0.5

    graph = links()
    trained = graphrobust.train(graph, common_neighbours, trained_on_split=True)
    expected = (graph.adjacency @ graph.adjacency)[*graph.items.pairs.T] - 0.5
    np.testing.assert_allclose(np.diff(trained.scores(graph))[:, 0], expected)


@pytest.mark.parametrize(
    ("model", "task", "message"),
    [
        (Encoder, "link", "no model for link prediction"),
        (Encoder, "edge", "no model for edge classification"),
        (Forward, "node", "this graph is for node classification"),
        (Halves, "node", "this graph is for node classification"),
    ],
)
def test_a_module_of_another_task_is_refused(model, task, message):
    graph = {"link": links(), "edge": payments()[1], "node": graphrobust.generate(nodes=60)}[task]
    with pytest.raises(InputError, match=message):
        graphrobust.train(graph, model, params=QUICK)
