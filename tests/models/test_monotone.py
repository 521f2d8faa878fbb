"""`monotone`: no added edge or node lowers a risk, in any kind of graph, and `certify` says so."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import graphrobust
from graphrobust import InputError
from graphrobust.data.graph import Graph
from graphrobust.graphs.views import view
from graphrobust.metrics.scores import log_odds
from graphrobust.models import MODELS
from graphrobust.training.fitter import sizes_of
from tests.helpers import CPU, cli
from tests.typed_graphs import shop

GRAPH = graphrobust.generate(nodes=120, features=4, degree=4, phi=0.7, split="40/30/30", seed=1)
KINDS = ("", "directions", "weights", "directions,weights,edge-features")


@pytest.fixture(scope="module")
def trained():
    params = {"positive": 1, "epochs": 30}
    return graphrobust.train(GRAPH, "monotone", params=params, positive=1, at_precision=0.7)


def drawn(nodes, edges, scale):
    """Values of either sign."""
    index = torch.randint(nodes, (2, edges))
    values = {"edge_weight": scale * torch.randn(edges), "edge_attr": scale * torch.randn(edges, 2)}
    return Data(x=scale * torch.randn(nodes, 3), edge_index=index, **values)


def as_graph(data, keep):
    data = data.clone()
    if "directions" not in keep:
        data.edge_index = torch.cat([data.edge_index, data.edge_index.flip(0)], 1)
        data.edge_weight, data.edge_attr = data.edge_weight.repeat(2), None
    data.y = torch.arange(len(data.x)) % 3
    for number, phase in enumerate(("train", "val", "test")):
        data[f"{phase}_mask"] = torch.arange(len(data.x)) // 3 == number
    return Graph.from_pyg(data, keep=keep.split(",") if keep else ())


def with_any_weights(graph, positive):
    entry = MODELS["monotone"]
    arguments = entry.model_arguments(entry.resolve({"positive": positive, "hidden": 8}))
    model = entry.construct(arguments, sizes_of(graph)).eval().requires_grad_(False)
    model.prepare_training(view(graph, "train"), CPU)
    for parameter in model.parameters():
        parameter.normal_(std=0.4)
    return model


def rises(model, before, after, positive):
    risks = [
        log_odds(model(model.prepare_view(view(each, "test"), CPU)).numpy(), positive)
        for each in (before, after)
    ]
    assert np.isfinite(risks[1]).all()
    return risks[1][: len(risks[0])] - risks[0]


@pytest.mark.parametrize("keep", KINDS)
@given(st.integers(0, 999), st.integers(0, 3), st.integers(1, 30), st.sampled_from([1, 100]))
def test_no_added_edge_or_node_lowers_a_risk(keep, seed, new_nodes, new_edges, scale):
    torch.manual_seed(seed)
    data, more = drawn(10, 15, 1), drawn(10 + new_nodes, new_edges, scale)
    graph = as_graph(data, keep)
    model = with_any_weights(graph, seed % 3)
    data.x = torch.cat([data.x, more.x[10:]])
    data.edge_index = torch.cat([data.edge_index, more.edge_index], 1)
    for name in ("edge_weight", "edge_attr"):
        data[name] = torch.cat([data[name], more[name]])
    assert rises(model, graph, as_graph(data, keep), seed % 3).min() >= -1e-4


def test_that_holds_in_each_relation_and_each_one_counts():
    torch.manual_seed(0)
    graph = Graph.from_pyg(shop(values=True), keep="directions,weights,edge-features")
    model = with_any_weights(graph, 1)
    for relation in graph.schema.relations:
        words = {"flips": "add", "relations": graph.schema.relation_name(relation)}
        attacked = graphrobust.attack(graph, "random", ratio=0.05, **words)
        gains = rises(model, graph, attacked, 1)[graph.of_labelled_type]
        assert gains.min() >= -1e-4 and gains.max() > 1e-3


def test_it_learns_from_directions_and_signed_weights():
    """Only the sign of what a node received tells its class."""
    torch.manual_seed(0)
    y, index = torch.arange(200) % 2, torch.randint(200, (2, 1200))
    part = torch.arange(200) // 2 % 3
    masks = {f"{phase}_mask": part == k for k, phase in enumerate(("train", "val", "test"))}
    weights = 1.0 - 2 * y[index[1]]
    data = Data(x=torch.ones(200, 1), edge_index=index, edge_weight=weights, y=y, **masks)
    graph = Graph.from_pyg(data, keep="directions,weights")
    fit = graphrobust.train(graph, "monotone", params={"epochs": 25, "layers": 1})
    assert graphrobust.evaluate(fit, graph).accuracy > 0.9
    assert fit.info.kept_used == ["directions", "weights"]
    fit.save("model.safetensors")
    shipped = graphrobust.load("model.safetensors").module(data.x, index, weights)
    np.testing.assert_allclose(shipped.detach(), fit.scores(graph), atol=1e-4)


def test_the_audit_cannot_lower_its_recall_and_its_gate_passes(trained, without_figures):
    words = {"controlled": "1", "controlled_budget": 2, "new_nodes": 2, "flips": "add"}
    (worst,) = graphrobust.audit(
        trained, GRAPH, metric="recall", positive=1, effort="quick", max_drop=0, **words
    )
    assert worst["recall"] == worst["clean_recall"] > 0.5 and worst["passed"]


def test_its_recall_is_certified_at_any_radius_against_additions_only(trained):
    result = graphrobust.certify(
        trained, GRAPH, flips="add", radius=[0, 10**6], metric="recall", positive=1
    )
    none, many = result
    assert many["certified_recall"] == none["certified_recall"] == none["clean_recall"] > 0.5
    assert none["certified_precision"] == none["clean_precision"] > many["certified_precision"]
    np.testing.assert_array_equal(result.radii > 0, trained.predict(GRAPH) == 1)
    for gap in ("removals", "edited features", "computed from the edges", "framing"):
        assert gap in many["statement"]
    for words, message in (
        ({}, "additions only"),
        ({"flips": "add", "positive": 0}, "class '1'"),
        ({"flips": "add", "threat": "poisoning"}, "poisoning"),
    ):
        with pytest.raises(InputError, match=message):
            graphrobust.certify(trained, GRAPH, **words)


def test_a_class_that_the_graph_lacks_is_refused(small_file):
    assert cli(f"train {small_file} --model monotone --set positive=fraud").refused("no class")
