"""Weights that were trained elsewhere, and results handed back."""

import argparse
import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from torch.torch_version import TorchVersion

import graphrobust
from graphrobust import InputError, NotApplicableError
from graphrobust.graphs.base import Names
from tests.helpers import ROOT, random_graph
from tests.models import shapes
from tests.models.support import easy_graph

MODULE = shapes.Plain(40, 2).eval()


def prefixed(prefix):
    return {prefix + name: tensor for name, tensor in MODULE.state_dict().items()}


def assert_is_the_module(trained, graph):
    data = graph.to_pyg()
    expected = MODULE(data.x, data.edge_index).detach()
    np.testing.assert_allclose(trained.scores(graph), expected, atol=1e-5)


@pytest.mark.parametrize(
    "saved",
    [
        prefixed("module."),
        prefixed("_orig_mod."),
        {"model_state_dict": prefixed("module._orig_mod."), "epoch": 3},
        {"state_dict": prefixed("model.") | {"criterion.weight": torch.ones(2)}},
        {name.replace(".lin", "._orig_mod.lin"): value for name, value in prefixed("").items()},
    ],
)
def test_the_prefixes_of_wrappers_are_taken_off(saved):
    torch.save(saved, "saved.ckpt")
    trained = graphrobust.train(easy_graph(), shapes.Plain, weights="saved.ckpt")
    assert_is_the_module(trained, easy_graph())


def test_a_lightning_checkpoint_opens_without_its_classes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lightning", ModuleType("lightning"))
        patch.setitem(sys.modules, "lightning.data", ModuleType("lightning.data"))
        kind = type("AttributeDict", (dict,), {"__module__": "lightning.data"})
        sys.modules["lightning.data"].AttributeDict = kind
        settings = kind(args=argparse.Namespace(root=Path("data")), best=np.float64(0.5))
        settings["weights"] = np.ones(2)
        torch.save({"state_dict": prefixed("model."), "hyper_parameters": settings}, "last.ckpt")
    trained = graphrobust.train(easy_graph(), shapes.Plain, weights="last.ckpt")
    assert_is_the_module(trained, easy_graph())


def test_a_file_that_holds_a_call_is_refused_without_making_it():
    class Touch:
        def __reduce__(self):
            return Path.touch, (Path("touched"),)

    torch.save({"state_dict": prefixed(""), "extra": Touch()}, "saved.pt")
    with pytest.raises(InputError, match="could run code"):
        graphrobust.train(easy_graph(), shapes.Plain, weights="saved.pt")
    assert not Path("touched").exists()


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (
            {name.replace("second", "head"): value for name, value in prefixed("model.").items()},
            "Only in the model: second.bias, .* Only in the weights: head.bias",
        ),
        (prefixed("model.") | prefixed("ema."), "more than once, under 'ema.', 'model.'"),
        (prefixed("") | {"third.bias": torch.ones(1)}, "Only in the weights: third.bias"),
    ],
)
def test_a_mismatch_names_the_keys(weights, words):
    with pytest.raises(InputError, match=words):
        graphrobust.train(easy_graph(), shapes.Plain, weights=weights)


def test_no_validation_set_is_needed_unless_something_is_fitted():
    split = easy_graph().split
    graph = replace(easy_graph(), split=replace(split, val=split.val[:0]))
    graphrobust.train(graph, shapes.Plain, weights=prefixed("")).save("model.safetensors")
    trained = graphrobust.load("model.safetensors", model=shapes.Plain)
    assert trained.info.val_accuracy is None
    assert_is_the_module(trained, graph)
    right = trained.predict(graph) == graph.y
    assert graphrobust.evaluate(trained, graph).accuracy == right[split.test].mean()
    with pytest.raises(NotApplicableError, match="no validation set"):
        graphrobust.train(graph, "gcn")


def test_a_random_split_needs_the_statement_that_the_weights_were_trained_on_it():
    graph = graphrobust.generate(nodes=60, features=40)
    with pytest.raises(InputError, match="trained_on_split=True"):
        graphrobust.train(graph, MODULE, weights=prefixed(""))
    trained = graphrobust.train(graph, MODULE, weights=prefixed(""), trained_on_split=True)
    assert trained.info.trained_on_split
    with pytest.raises(InputError, match="statement about given weights"):
        graphrobust.train(graph, "gcn", trained_on_split=True)


def test_weights_can_be_declared_as_trained_on_a_poisoned_graph():
    poisoned = graphrobust.attack(easy_graph(), "random", ratio=0.3)
    options = {"model": MODULE, "weights": prefixed("")}
    with pytest.raises(NotApplicableError, match="trained_on_poisoned=True"):
        graphrobust.train(poisoned, **options)
    with pytest.raises(NotApplicableError, match="not poisoned"):
        graphrobust.train(easy_graph(), **options, trained_on_poisoned=True)
    trained = graphrobust.train(poisoned, **options, trained_on_poisoned=True)
    assert_is_the_module(trained, poisoned)
    assert graphrobust.evaluate(trained, poisoned).clean_accuracy is None


@pytest.mark.parametrize("model", [shapes.Plain, "gcn", "gat", "evennet", "gcn-svd", "gnnguard"])
def test_the_module_takes_the_weights_and_gives_the_scores(model):
    trained = graphrobust.train(easy_graph(), model, params={"epochs": 3})
    other = graphrobust.train(easy_graph(), model, params={"epochs": 1}, seed=2).module
    other.load_state_dict(trained.weights)
    data = easy_graph().to_pyg()
    scores = other(data.x, data.edge_index).detach()
    np.testing.assert_allclose(trained.scores(data), scores, atol=1e-4)


def test_a_users_weights_also_answer_to_their_names_in_the_file():
    weights = graphrobust.train(easy_graph(), shapes.Plain, params={"epochs": 1}).weights
    assert weights["module.first.bias"] is weights["first.bias"]


def test_an_inductive_split_scores_every_node():
    graph = graphrobust.generate(nodes=40, features=4, phi=0.5, phi_test=-0.5)
    trained = graphrobust.train(graph, "gcn-svd", params={"epochs": 3})
    right = trained.predict(graph) == graph.y
    assert right[graph.split.test].mean() == graphrobust.evaluate(trained, graph).accuracy


def test_a_checkpoint_serves_on_another_graph_whose_features_mean_the_same():
    first, later = (
        replace(random_graph(nodes, seed=nodes), names=Names(features=list("abcde")))
        for nodes in (12, 20)
    )
    params = {"epochs": 2, "threshold": 0.8}
    trained = graphrobust.train(first, "gnnguard", params=params)
    trained.save("first.safetensors")
    options = {"model": "gnnguard", "weights": "first.safetensors"}
    again = graphrobust.train(later, **options)
    np.testing.assert_array_equal(again.scores(later), trained.scores(later))
    with pytest.raises(InputError, match=r'params=\{"threshold": 0\.8'):
        graphrobust.train(later, params={"threshold": 0.1}, **options)
    reordered = replace(later, names=Names(features=list("bacde")))
    with pytest.raises(InputError, match="`like"):
        trained.scores(reordered)


def test_a_users_weights_saved_by_torch_are_a_plain_state_dict(small):
    name, params = "torch_geometric.nn.models:GCN", {"hidden_channels": 4, "num_layers": 2}
    trained = graphrobust.train(small, name, params=params | {"epochs": 2})
    torch.save(trained.weights, "own.pt")
    again = graphrobust.train(small, name, params=params, weights="own.pt", trained_on_split=True)
    assert (again.scores(small) == trained.scores(small)).all()


def test_no_torch_with_the_flaw_in_weights_only_is_installed_or_opens_a_file(small, monkeypatch):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = [each.specifier for each in map(Requirement, listed) if each.name == "torch"]
    assert "2.9.1" not in allowed and "2.10.0" in allowed

    torch.save(shapes.Plain(16, 2).state_dict(), "own.pt")
    options = {"weights": "own.pt", "trained_on_split": True}
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.10.0+cpu"))
    assert graphrobust.train(small, shapes.Plain, **options).info.imported
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.9.1+cpu"))
    with pytest.raises(InputError, match="CVE-2026-24747"):
        graphrobust.train(small, shapes.Plain, **options)
