"""Poisoning that is aimed at a model: what it reaches, what it keeps to, and how it resumes."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.autograd.function import once_differentiable
from torch_geometric.nn import GCNConv, SAGEConv

import graphrobust
from graphrobust import InputError, NotApplicableError
from graphrobust.attacks.meta.unrolled_training import EarlyStoppingGradient
from graphrobust.graphs.split import Split
from tests.helpers import random_graph

BRIEF = {"metattack": {"flips_per_step": 4}, "meta-pgd": {"steps": 3, "epochs": 4}}
METHODS = list(BRIEF)
QUICK = {"epochs": 15, "lr": 0.05}
GRAPH = random_graph(nodes=40, density=0.12, features=30, zeros=0.88)


def poisoned(graph, method, victim, ratio=0.1, params=None, **options):
    params = BRIEF[method] | (params or {})
    return graphrobust.attack(graph, method, ratio=ratio, victim=victim, params=params, **options)


@pytest.fixture(scope="module")
def jaccard():
    return graphrobust.train(GRAPH, "gcn-jaccard", params=QUICK | {"hidden": 8})


class _Once(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx, upstream):
        return upstream


class Own(torch.nn.Module):
    def __init__(self, in_channels, out_channels, fault=None):
        super().__init__()
        self.layer = (SAGEConv if fault == "no weights" else GCNConv)(in_channels, out_channels)
        self.fault = fault

    def forward(self, x, edge_index, edge_weight=None):
        if self.fault == "no weights":
            return self.layer(x, edge_index)
        if self.fault == "masked" and edge_weight is not None:
            edge_weight = edge_weight * (edge_weight > 0.5)
        scores = self.layer(x, edge_index, edge_weight)
        return _Once.apply(scores) if self.fault == "once" else scores


@pytest.mark.parametrize(("method", "model"), [("metattack", "evennet"), ("meta-pgd", Own)])
def test_it_does_more_harm_than_random_flips(method, model):
    graph = graphrobust.generate(nodes=150, features=16, phi=0.7, seed=1)
    victim = graphrobust.train(graph, model, params=QUICK)
    params = {"true_labels": True} | ({"steps": 8, "epochs": 8} if method == "meta-pgd" else {})
    aimed = poisoned(graph, method, victim, 0.2, params)
    blind = graphrobust.attack(graph, "random", ratio=0.2)
    fits = [(graphrobust.train(each, model, params=QUICK, seed=9), each) for each in (aimed, blind)]
    harmed, control = (graphrobust.evaluate(*fit).accuracy for fit in fits)
    assert aimed.perturbation.attack.aim == "adaptive"
    assert harmed < control - 0.05


@pytest.mark.parametrize("method", METHODS)
class TestBothRoutes:
    def test_spend_nothing_on_pairs_that_the_filter_drops(self, method, jaccard):
        flips = poisoned(GRAPH, method, jaccard).perturbation.flips
        present = GRAPH.x.toarray() > 0
        assert len(flips) == GRAPH.num_edges // 10
        assert (present[flips[:, 0]] & present[flips[:, 1]]).any(axis=1).all()

    def test_never_read_the_victims_weights(self, method, jaccard):
        other = graphrobust.train(GRAPH, "gcn-jaccard", params=jaccard.info.params, seed=99)
        first, second = (poisoned(GRAPH, method, each).perturbation for each in (jaccard, other))
        np.testing.assert_array_equal(first.flips, second.flips)
        assert first.attack.aimed_at == second.attack.aimed_at

    @pytest.mark.parametrize("is_aimed", [True, False])
    def test_keep_to_a_threat_model_and_spend_what_it_allows(self, method, jaccard, is_aimed):
        victim = jaccard if is_aimed else None
        words = {"controlled": [1, 2, 3], "controlled_budget": 2, "flips": "add"}
        attacked = poisoned(GRAPH, method, victim, **words)
        counts = np.bincount(attacked.perturbation.flips.ravel(), minlength=4)
        assert attacked.added.all() and counts[1:4].tolist() == [2, 2, 2]

    def test_give_each_target_its_own_flips(self, method, jaccard):
        targets = GRAPH.split.test[:2].tolist()
        attacked = poisoned(GRAPH, method, jaccard, None, target_nodes=targets, flips_per_target=2)
        assert sorted(attacked.perturbation.owners) == sorted(targets * 2)

    def test_work_on_an_inductive_split(self, method):
        order = np.arange(GRAPH.num_nodes)
        graph = replace(GRAPH, split=Split(order[:24], order[24:30], order[30:], inductive=True))
        victim = graphrobust.train(graph, "gcn", params=QUICK)
        flips = poisoned(graph, method, victim).perturbation.flips
        assert len(flips) == graph.num_edges // 10 and flips.max() < 24

    def test_refuse_what_will_not_fit_or_cannot_apply(self, method, jaccard, monkeypatch):
        with pytest.raises(InputError, match="aimed at a model's training"):
            poisoned(GRAPH, method, jaccard, threat="evasion")
        with pytest.raises((InputError, NotApplicableError), match=r"feature.budget"):
            poisoned(GRAPH, method, jaccard, feature_budget=1)
        monkeypatch.setattr("graphrobust.support.memory.available_bytes", lambda device: 1000)
        with pytest.raises(NotApplicableError, match="needs about"):
            poisoned(GRAPH, method, jaccard)


@pytest.mark.parametrize(
    ("method", "fault", "reason"),
    [
        ("metattack", None, "no linear propagation"),
        ("meta-pgd", "no weights", "no gradient for the edges"),
        ("meta-pgd", "masked", "no gradient for the edges"),
        ("meta-pgd", "once", "without a second derivative"),
    ],
)
def test_a_model_out_of_reach_gets_a_transfer_and_is_told_so(method, fault, reason, caplog):
    victim = graphrobust.train(GRAPH, Own, params={"epochs": 2, "fault": fault})
    with caplog.at_level(logging.WARNING):
        attack = poisoned(GRAPH, method, victim, params={}).perturbation.attack
    assert attack.aim == "transfer" and attack.aimed_at and reason in caplog.text


def test_as_an_evasion_transfer_it_still_trains_on_the_training_nodes():
    flips = [
        poisoned(GRAPH, "meta-pgd", None, threat=threat).perturbation.flips
        for threat in ("evasion", "poisoning")
    ]
    np.testing.assert_array_equal(*flips)


def test_an_interrupted_meta_pgd_resumes_to_the_same_flips(jaccard, monkeypatch):
    undisturbed = poisoned(GRAPH, "meta-pgd", jaccard).perturbation.flips
    real, calls = EarlyStoppingGradient.__call__, []

    def failing_once(self, pairs, values, seed):
        calls.append(seed)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return real(self, pairs, values, seed)

    monkeypatch.setattr(EarlyStoppingGradient, "__call__", failing_once)
    with pytest.raises(KeyboardInterrupt):
        poisoned(GRAPH, "meta-pgd", jaccard, resume="progress")
    resumed = poisoned(GRAPH, "meta-pgd", jaccard, resume="progress").perturbation.flips
    np.testing.assert_array_equal(resumed, undisturbed)
    assert calls[3] == calls[2]


def test_aimed_metattack_resumes_its_own_flips_and_no_other_attacks(jaccard):
    poisoned(GRAPH, "metattack", None, 0.1, resume="progress")
    poisoned(GRAPH, "metattack", jaccard, 0.05, resume="progress")
    resumed = poisoned(GRAPH, "metattack", jaccard, 0.1, resume="progress").perturbation.flips
    np.testing.assert_array_equal(resumed, poisoned(GRAPH, "metattack", jaccard).perturbation.flips)
