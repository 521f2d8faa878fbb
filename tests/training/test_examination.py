"""The examination finds each slip by behaviour, and refuses no honest model."""

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import GCNConv, SAGEConv, aggr, models

import graphrobust
from graphrobust.graphs.views import view
from graphrobust.models import MODELS
from graphrobust.training.examination import _changed, _Examiner, examine
from tests import slips
from tests.helpers import CPU

BOTH = ["edges", "features"]


def codes(trained, graph=None, changes=BOTH, **options):
    return [each.code for each in examine(trained, graph or slips.graph(), changes, CPU, **options)]


def briefly(model, graph=None, **params):
    return graphrobust.train(graph or slips.graph(), model, params={"epochs": 3, **params})


@pytest.mark.parametrize("home", slips.HOMES)
@pytest.mark.parametrize("keeps", ["operator", "first", "degrees", "features"])
def test_a_cache_is_found_wherever_it_lives(keeps, home):
    assert codes(slips.trained(keeps=keeps, home=home))[0] == "keeps-graph"


@pytest.mark.parametrize("noise", ["dropout", "seeded", "unseeded"])
def test_noise_is_found_and_named_as_such(noise):
    assert codes(slips.trained(noise=noise)) == codes(slips.trained(noise=noise), changes=[])
    assert codes(slips.trained(noise=noise)) == ["random-model"]


@pytest.mark.parametrize("noise", ["dropout", "seeded", "unseeded"])
@pytest.mark.parametrize("keeps", ["operator", "degrees"])
def test_noise_does_not_hide_a_cache(noise, keeps):
    for home in ("global", "last-call", "by-count" if noise == "unseeded" else "by-text"):
        assert "keeps-graph" in codes(slips.trained(noise=noise, keeps=keeps, home=home)), home


@pytest.mark.slow
def test_noise_does_not_hide_a_cache_that_moves_the_output_little_more_than_it_does():
    assert "keeps-graph" in codes(slips.trained(noise="unseeded", keeps="first", home="by-text"))


class Stores(slips.Net):
    """Its training graph goes into the checkpoint."""

    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, keeps="first")
        self.register_buffer("held", torch.empty(0))


def test_a_graph_in_the_checkpoint_hides_evasion_but_not_poisoning():
    assert codes(briefly(Stores)) == ["keeps-graph"]
    assert codes(briefly(Stores), poisoning=True) == []
    outlasts_the_fit = slips.trained(keeps="first", home="global")
    assert codes(outlasts_the_fit, poisoning=True) == ["keeps-graph"]


class Positional(nn.Module):
    def __init__(self, in_channels, out_channels, num_nodes, table="embedding"):
        super().__init__()
        self.table = table
        self.embedding = nn.Embedding(num_nodes + (table == "padded"), in_channels)
        self.register_buffer("drawn", torch.randn(num_nodes, in_channels))
        self.conv = SAGEConv(in_channels, out_channels)
        self.uses_node_numbers = table == "stated"

    def forward(self, x, edge_index):
        own = self.embedding(torch.arange(len(x)))
        by_number = torch.arange(len(x))[:, None].sin()
        tables = {"drawn": self.drawn, "stated": by_number, "unstated": by_number}
        return self.conv(x + tables.get(self.table, own), edge_index)


@pytest.mark.parametrize("table", ["embedding", "padded", "drawn", "stated", "unstated"])
def test_a_table_for_each_node_is_no_cache(table, monkeypatch):
    with monkeypatch.context() as patch:  # one new process is enough, and `codes` starts it
        patch.setattr("graphrobust.training.examination._in_a_new_process", lambda *_: None)
        trained = briefly(Positional, table=table)
    expected = ["keeps-graph"] if table == "unstated" else []
    assert codes(trained) == expected


def test_saying_that_it_uses_node_numbers_hides_no_cache():
    slips.KEPT.clear()
    given = {"weights": slips.weights(), "trained_on_split": True}
    slip = {"keeps": "first", "home": "global"}
    trained = graphrobust.train(slips.graph(), "tests.slips:Numbered", params=slip, **given)
    assert (
        "renumbered" not in trained.info.warnings[0] and "keeps a graph" in trained.info.warnings[0]
    )


@pytest.mark.parametrize(("noise", "expected"), [("sorted", ["random-model"]), ("by-node", [])])
def test_saying_that_it_uses_node_numbers_hides_no_noise_on_the_edges(noise, expected, monkeypatch):
    monkeypatch.setattr("graphrobust.training.examination._in_a_new_process", lambda *_: None)
    given = {"weights": slips.weights(), "trained_on_split": True, "params": {"noise": noise}}
    trained = graphrobust.train(slips.graph(), "tests.slips:Numbered", **given)
    record = graphrobust.measure(trained, graphrobust.attack(slips.graph(), "dice", ratio=0.1))
    assert [each["code"] for each in record["warnings"]] == expected
    assert bool(record.get("draw_spread")) == bool(expected)


class Frozen(slips.Net):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.table = nn.Embedding.from_pretrained(torch.as_tensor(slips.graph().x))

    def forward(self, x, edge_index):
        return super().forward(self.table.weight + x, edge_index)


def test_a_frozen_copy_of_the_features_is_no_embedding():
    assert codes(briefly(Frozen)) == ["keeps-graph"]


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT", "GIN"])
def test_pygs_models_are_not_refused(name):
    assert codes(briefly(getattr(models, name), hidden_channels=8, num_layers=2)) == []


@pytest.mark.parametrize("name", sorted(MODELS.builtin.keys() - {"prognn", "adamic-adar"}))
def test_a_built_in_model_is_not_refused_and_keeps_nothing(name):
    trained, seen = briefly(name), view(slips.graph(), "test")
    assert codes(trained) == []
    examiner = _Examiner(trained, seen, CPU)
    for kind in BOTH:
        later, first = (
            examiner._run(m, _changed(seen, kind)) for m in (examiner.model, examiner._fresh())
        )
        assert torch.allclose(later, first, atol=1e-4) and examiner.repeats(same_draws=False)


class Median(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)
        self.conv.aggr_module = aggr.MedianAggregation()

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


class AsksItsInput(Median):
    def forward(self, x, edge_index):
        return self.conv.lin(x) * (1 if type(x) is torch.Tensor else -1)


class Patched(nn.Module):
    """It changes its layer's class for the length of a call, which no attribute shows."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(GCNConv, "message", lambda self, x_j, edge_weight: x_j)
            return self.conv(x, edge_index)


@pytest.mark.parametrize("model", [Median, AsksItsInput, Patched])
def test_the_scores_are_those_of_the_modules_own_forward(model):
    graph = graphrobust.generate(nodes=80, features=300, phi=0.7)
    trained, data = briefly(model, graph), graph.to_pyg()
    own = trained.module(data.x, data.edge_index).detach().numpy()
    np.testing.assert_allclose(trained.scores(graph), own, atol=1e-5)
    assert graphrobust.evaluate(trained, graph).accuracy == np.mean(
        own.argmax(1)[graph.split.test] == graph.y[graph.split.test]
    )


@pytest.mark.parametrize("harden", [{"parts": 5}, {"noise_samples": 9}])
def test_on_an_inductive_split_the_wrapper_that_is_scored_is_the_one_that_ships(harden):
    graph = graphrobust.generate(
        nodes=200, features=8, degree=3.5, phi=0.5, split="60/20/20", inductive=True
    )
    assert view(graph, "test").shown is not None
    method = "vote" if "parts" in harden else "smooth"
    trained = graphrobust.train(graph, "gcn", harden=method, params={"epochs": 20, **harden})
    data = graph.to_pyg()
    shipped = trained.module(data.x, data.edge_index).numpy()
    np.testing.assert_array_equal(trained.scores(graph), shipped)
    seen = []

    def looks(task):
        seen.append(task.scores()[task.nodes] - shipped[task.nodes])
        return []

    looks.aim = "adaptive"
    graphrobust.attack(graph, looks, ratio=0.1, victim=trained)
    assert method == "smooth" or not seen[0].any()
