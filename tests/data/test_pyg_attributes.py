"""No attribute of a PyG Data is lost in silence, and no model is scored without one it asks for."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GCNConv, RGCNConv

import graphrobust
from graphrobust import Graph, InputError

BRIEF = {"params": {"epochs": 2}}


@pytest.fixture
def data(small):
    own = small.to_pyg()
    return Data(**{key: value for key, value in own if key != "graphrobust"})


class Plain(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.layer = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index, edge_weight=None):
        return self.layer(x, edge_index, edge_weight)


class Timed(Plain):
    def forward(self, x, edge_index, edge_time=None):
        return self.layer(x, edge_index, edge_time)


def reading(look_up):
    class OnData(Plain):
        def forward(self, data):
            return self.layer(data.x, data.edge_index, look_up(data))

    return OnData


@pytest.mark.parametrize("name", ["time", "edge_time", "pos", "edge_weight"])
@pytest.mark.parametrize("is_ours", [False, True])
def test_each_is_named_in_a_warning_and_in_the_stored_graph(name, is_ours, data, small, caplog):
    data = small.to_pyg() if is_ours else data
    assert "dropped" not in Graph.from_pyg(data).origin.settings and not caplog.records
    data[name] = torch.rand(data.num_edges if "edge" in name else data.num_nodes)
    Graph.from_pyg(data).save("graph.npz")
    assert any(name in each.message for each in caplog.records if each.levelname == "WARNING")
    for graph in (graphrobust.load("graph.npz"), graphrobust.generate("graph.npz", seed=2)):
        assert graph.origin.settings["dropped"] == [name]


@pytest.mark.parametrize(
    "model",
    [
        Timed,
        reading(lambda data: data.edge_time),
        reading(lambda data: getattr(data.clone(), "edge_time", None)),
        reading(lambda data: data["edge_time"] if "edge_time" in data else None),  # noqa: SIM401
    ],
)
def test_a_model_that_asks_for_one_is_refused(model, data):
    data.edge_time = torch.ones(data.num_edges)
    with pytest.raises(InputError, match=r"asks for 'edge_time'.*edge-features"):
        graphrobust.train(data, model, **BRIEF)


def test_a_model_from_before_is_refused_too_and_one_that_does_not_ask_is_unchanged(data):
    timed, plain = (graphrobust.train(data, m, **BRIEF) for m in (Timed, reading(lambda _: None)))
    data.edge_time = torch.ones(data.num_edges)
    for call in (lambda: graphrobust.evaluate(timed, data), lambda: timed.scores(data)):
        with pytest.raises(InputError, match="asks for 'edge_time'"):
            call()
    again = graphrobust.train(data, reading(lambda _: None), **BRIEF)
    assert (again.scores(data) == plain.scores(data)).all()


def test_only_weights_from_elsewhere_need_the_edge_weights_kept(data):
    data.edge_weight = torch.rand(data.num_edges)
    given = {"weights": graphrobust.train(data, Plain, **BRIEF).weights}
    with pytest.raises(InputError, match="keep='weights'"):
        graphrobust.train(data, Plain, **given)
    for keep in ("weights", "none"):
        assert graphrobust.train(Graph.from_pyg(data, keep=keep), Plain, **given).info.imported


def test_the_remedy_gives_a_relational_model_its_types(data):
    class Relational(torch.nn.Module):
        def __init__(self, in_channels, out_channels):
            super().__init__()
            self.layer = RGCNConv(in_channels, out_channels, 2)

        def forward(self, x, edge_index, edge_attr):
            return self.layer(x, edge_index, edge_attr)

    typed = HeteroData({"user": {key: value for key, value in data if key != "edge_index"}})
    typed["user", "pays", "user"].edge_index = data.edge_index[:, ::2]
    typed["user", "rates", "user"].edge_index = data.edge_index[:, 1::2]
    merged = typed.to_homogeneous()
    merged.edge_attr = merged.pop("edge_type")
    graph = Graph.from_pyg(merged, keep="directions,edge-features")
    trained = graphrobust.train(graph, Relational, **BRIEF)
    own = trained.module(merged.x, merged.edge_index, merged.edge_attr).detach()
    torch.testing.assert_close(torch.tensor(trained.scores(graph)), own)
