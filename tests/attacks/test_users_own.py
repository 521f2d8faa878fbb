"""A user's attack function, and a user's model that hides its gradient."""

import numpy as np
import pytest
import torch
from torch_geometric.nn import GCNConv

import graphrobust
from graphrobust import InputError, WorkError


def with_traits(function, **traits):
    vars(function).update(traits)
    return function


@pytest.mark.parametrize(
    "form",
    [list, set, iter, np.array, torch.tensor, lambda pairs: [*map(torch.tensor, pairs)]],
)
def test_flips_may_come_in_any_usual_container(small, form):
    attacked = graphrobust.attack(small, lambda task: form([(5, 2), (0, 1)]), ratio=0.1)
    assert sorted(attacked.perturbation.flips.tolist()) == [[0, 1], [2, 5]]


@pytest.mark.parametrize("proposed", [None, [[0, 1], [2]], [0, 1], [[0, 1, 2], [3, 4, 5]], "01"])
def test_anything_else_is_a_fault_of_the_attack(small, proposed):
    with pytest.raises(WorkError, match="k × 2"):
        graphrobust.attack(small, lambda task: proposed, ratio=0.1)


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ({"threat": "evasoin"}, "Did you mean 'evasion'"),
        ({"aim": "adaptiv"}, "Did you mean 'adaptive'"),
        ({"knows_test_labels": "perhaps"}, "knows_test_labels"),
        ({"aim": "adaptive"}, "needs a model"),
    ],
)
def test_its_attributes_are_checked(small, traits, words):
    with pytest.raises(InputError, match=words):
        graphrobust.attack(small, with_traits(lambda task: [], **traits), ratio=0.1)


def test_an_argument_without_a_default_is_named(small):
    with pytest.raises(InputError, match=r"\(task, rank\).*needs a default"):
        graphrobust.attack(small, lambda task, rank: [], ratio=0.1)


@pytest.mark.parametrize("wanted", [False, True])
def test_it_gets_the_test_labels_only_with_true_labels(small, wanted):
    seen = []

    def peek(task, true_labels=False):
        seen.append((true_labels, (task.graph.y == small.y).all()))
        return []

    attacked = graphrobust.attack(small, peek, ratio=0.1, params={"true_labels": wanted})
    assert seen == [(wanted, wanted)]
    assert attacked.perturbation.attack.knows_test_labels is wanted


def test_an_adaptive_one_gets_a_victim_that_it_cannot_spoil(small):
    victim = graphrobust.train(small, "gcn", params={"epochs": 2})
    digest = victim.digest

    def spoil(task):
        assert task.victim.digest == digest
        for tensor in task.victim.weights.values():
            tensor.zero_()
        return [[0, 1]]

    with pytest.raises(InputError, match="aim = 'adaptive'"):
        graphrobust.attack(small, spoil, ratio=0.1, victim=victim)
    spoil.aim = "adaptive"
    info = graphrobust.attack(small, spoil, ratio=0.1, victim=victim).perturbation.attack
    assert (info.aim, info.victim, victim.digest) == ("adaptive", digest, digest)


class Hiding(torch.nn.Module):
    def __init__(self, in_channels, out_channels, way="none"):
        super().__init__()
        self.convolution = GCNConv(in_channels, out_channels)
        self.way = way

    def forward(self, x, edge_index, edge_weight=None):
        if self.way == "mask" and edge_weight is not None:
            edge_weight = edge_weight * (edge_weight > 0.5)
        scores = self.convolution(x, edge_index, edge_weight)
        if self.training:
            return scores
        return {"round": scores.round(decimals=2), "detach": scores.detach()}.get(self.way, scores)


@pytest.mark.parametrize(
    ("method", "way", "aim"),
    [
        ("grbcd", "none", "adaptive"),
        ("grbcd", "mask", "transfer"),
        ("grbcd", "round", "transfer"),
        ("grbcd", "detach", "transfer"),
        ("injection", "mask", "adaptive"),
        ("injection", "round", "transfer"),
        ("injection", "detach", "transfer"),
    ],
)
def test_an_attack_without_a_gradient_to_follow_is_not_called_adaptive(small, method, way, aim):
    victim = graphrobust.train(small, Hiding, params={"way": way, "epochs": 2})
    attacked = graphrobust.attack(small, method, ratio=0.01, victim=victim, params={"steps": 1})
    info = attacked.perturbation.attack
    assert (info.aim, info.victim is None) == (aim, aim == "transfer")
