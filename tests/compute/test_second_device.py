"""The models and the attacks run on a device that is not the CPU, and agree with the CPU."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from torch_geometric.nn.models import GCN, GraphSAGE

import graphrobust
from graphrobust.attacks import ATTACKS
from graphrobust.models import MODELS
from graphrobust.training.trainer import Stopping
from tests.graph_collections import molecules
from tests.helpers import random_graph
from tests.second_device import SECOND, DeviceError, second_device
from tests.typed_graphs import shop

pytestmark = pytest.mark.own_fits

SPARSE = random_graph(nodes=40, density=0.12, features=40, zeros=0.92)
DENSE = random_graph(nodes=40, density=0.12)
BRIEF = {"epochs": 2, "steps": 2, "passes": 8, "inner_steps": 3, "block_size": 100}
PYG = {"hidden_channels": 8, "num_layers": 2}


@pytest.fixture(autouse=True)
def two_epochs(monkeypatch):
    """For surrogates and floors too, since each operation of the stand-in passes through Python."""
    monkeypatch.setattr(Stopping, "is_over", property(lambda self: self.epochs >= 2))


@pytest.mark.parametrize(
    "slip", [torch.add, torch.outer, lambda there, _: np.asarray(there), lambda a, b: b[a.long()]]
)
def test_the_stand_in_refuses_what_a_gpu_refuses_even_if_that_is_caught(slip):
    with second_device():
        there, here = torch.tensor([0.0, 1.0], device=SECOND), torch.ones(2)
        assert (there[here.long()] * here.sum()).cpu().tolist() == [2, 2]
    with pytest.raises(DeviceError), second_device(), suppress(DeviceError):
        slip(there, here)


def scores_agree(graph, model, **options):
    with second_device():
        trained = graphrobust.train(graph, model, **options)
        scores = trained.scores(graph)
    assert trained.info.device == SECOND.type
    np.testing.assert_allclose(scores, trained.scores(graph, device="cpu"), atol=1e-3)


@pytest.mark.parametrize("name", [entry.name for entry in MODELS if "node" in entry.tasks])
def test_a_built_in_model(name):
    scores_agree(SPARSE, name, params={"layers": 2} if name == "gcnii" else {})


@pytest.mark.parametrize("name", ["gcn", "gcn-jaccard", "gnnguard", "grand"])
def test_a_built_in_model_on_dense_features(name):
    scores_agree(DENSE, name)


@pytest.mark.parametrize("model", [GCN, GraphSAGE])
def test_a_users_model(model):
    scores_agree(SPARSE, model, params=PYG)


@pytest.mark.parametrize("name", ["rgcn", "han", "monotone"])
def test_a_model_for_types(name):
    scores_agree(graphrobust.generate(shop()), name)


@pytest.mark.parametrize("harden", ["vote", "smooth", "adversarial"])
def test_a_hardened_model(harden):
    params = {"smooth": {"noise_samples": 5}, "adversarial": {"warm_up": 0, "attack_steps": 1}}
    ratio = 0.1 if harden == "adversarial" else None
    scores_agree(SPARSE, "gcn", harden=harden, ratio=ratio, params=params.get(harden, {}))


def changes(graph, name, **options):
    entry = ATTACKS[name]
    params = {key: value for key, value in BRIEF.items() if entry.accepts(key)}
    budget = {"ratio": 0.03}
    if entry.needs_label_budget:
        budget = {"label_budget": 2}
    if entry.one_target:
        budget = {"target_nodes": graph.split.test[:1], "flips_per_target": 2}
    with second_device():
        attacked = graphrobust.attack(graph, name, params=params, **budget | options)
    assert attacked.digest != graph.digest


@pytest.mark.parametrize("name", [entry.name for entry in ATTACKS])
def test_an_attack(name):
    changes(SPARSE, name)


@pytest.mark.parametrize("model", ["gcn", GraphSAGE])
@pytest.mark.parametrize("name", ["metattack", "meta-pgd", "prbcd", "search"])
def test_an_aimed_attack(name, model):
    victim = graphrobust.train(SPARSE, model, params={} if model == "gcn" else PYG, device="cpu")
    changes(SPARSE, name, victim=victim)


@pytest.mark.parametrize("name", ["prbcd", "search"])
@pytest.mark.parametrize("words", [{"feature_budget": 1}, {"new_nodes": 2}], ids=str)
def test_an_attack_on_more_than_edges(name, words):
    changes(DENSE, name, victim=graphrobust.train(DENSE, "gcn", device="cpu"), **words)


@pytest.mark.parametrize("name", ["prbcd", "search"])
@pytest.mark.parametrize("kind", ["graphs", "links", "types"])
def test_a_model_and_an_attack_for_another_kind_of_graph(kind, name):
    graph, model = {
        "graphs": lambda: (graphrobust.generate(molecules(20)), "gin"),
        "links": lambda: (graphrobust.generate(nodes=60, features=4, task="link"), "gcn"),
        "types": lambda: (graphrobust.generate(shop()), "rgcn"),
    }[kind]()
    scores_agree(graph, model)
    changes(graph, name, victim=graphrobust.train(graph, model, device="cpu"), ratio=0.2)


@pytest.mark.parametrize("model", ["gcn", GraphSAGE])
def test_a_measurement_with_its_examination(model):
    trained = graphrobust.train(SPARSE, model, params={} if model == "gcn" else PYG, device="cpu")
    attacked = graphrobust.attack(SPARSE, "dice", ratio=0.5)
    with second_device():
        record = graphrobust.measure(trained, attacked)
    expected = graphrobust.measure(trained, attacked, device="cpu")
    assert all(record[key] == expected[key] for key in ("accuracy", "warnings"))
