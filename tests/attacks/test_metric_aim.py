"""Attacks that are told which metric to lower."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

import graphrobust
from graphrobust import Graph, InputError
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.graphs.base import Names
from graphrobust.metrics.metric import Metric
from graphrobust.tasks.nodes import NodeItems
from tests.helpers import CPU

QUICK = {
    "pgd": {"steps": 30},
    "prbcd": {"steps": 15, "block_size": 5000},
    "grbcd": {"steps": 10, "block_size": 5000},
    "injection": {"steps": 60, "degree": 2},
}


@pytest.fixture(scope="module")
def accounts():
    """One account in ten is a fraudster, and deals mostly with others."""
    rng = np.random.default_rng(0)
    y = (np.arange(400) % 10 == 0).astype(int)
    x = rng.normal(size=(400, 6)) + y[:, None]
    ends = np.concatenate(
        [rng.choice(np.flatnonzero(y == k), (2, n)).T for k, n in [(0, 900), (1, 60)]]
    )
    adjacency = sparse.coo_array((np.ones(len(ends)), ends.T), (400, 400))
    graph = Graph.from_scipy(adjacency, x, y, split="30/20/50")
    return replace(graph, names=Names(classes=["Legit", "Fraud"]))


@pytest.fixture(scope="module")
def victim(accounts):
    return graphrobust.train(accounts, "gcn", params={"epochs": 60})


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize("aimed", [True, False])
def test_an_attack_on_recall_goes_for_the_rare_class(accounts, victim, method, aimed):
    params = {**QUICK[method], "metric": "recall", "positive": "Fraud"}
    attacked = graphrobust.attack(
        accounts, method, ratio=0.03, victim=victim if aimed else None, params=params
    )
    test = accounts.split.test
    before, after = (
        Metric("recall", 1).score(np.asarray(victim.scores(graph))[test], accounts.y[test])
        for graph in (accounts, attacked)
    )
    assert after < before - 0.15
    assert (attacked.y[attacked.perturbation.flips] == 1).any(axis=1).mean() > 0.8


def test_naming_a_class_leaves_an_attack_on_accuracy_as_it_is(accounts, victim):
    plain, named = (
        graphrobust.attack(accounts, "grbcd", ratio=0.02, victim=victim, params=params)
        for params in ({"steps": 3}, {"steps": 3, "positive": "fraud"})
    )
    assert plain.digest == named.digest


def test_resolved_settings_keep_the_class_as_typed_and_resolve_to_themselves():
    entry = ATTACKS["prbcd"]
    settings = entry.resolve({"metric": "Macro-F1", "positive": "Fraud"})
    assert (settings["metric"], settings["positive"]) == ("macro_f1", "Fraud")
    assert entry.resolve(settings) == settings


@pytest.mark.parametrize(
    ("params", "backend", "words"),
    [
        ({"metric": "recall", "positive": 1}, "native", "no class '1'"),
        ({"metric": "recall"}, "native", "`positive`"),
        ({"metric": "macro_f1"}, "deeprobust", "cannot change metric"),
    ],
)
def test_a_metric_that_cannot_be_pursued_is_refused(accounts, params, backend, words):
    with pytest.raises(InputError, match=words):
        graphrobust.attack(accounts, "pgd", ratio=0.02, params=params, backend=backend)


def test_one_targets_logits_that_sum_to_1_do_not_pass_for_probabilities():
    outputs = torch.tensor([[0.1, 0.9], [3.0, -1.0]])
    metric, target = Metric("accuracy", 1, 0.8), NodeItems(np.array([1]), np.array([0]))

    def loss(logits):
        return Objective(lambda _: logits, lambda *_: None, None, target, CPU, "margin", metric)(
            None
        )

    assert (
        loss(outputs) == loss(outputs + 5) == 0
    )  # its probability is 0.69, so it is wrong already
