"""The search keeps to constraints that none of its own code knows."""

import numpy as np
import pytest

import graphrobust
from graphrobust.attacks import allowed_changes
from graphrobust.attacks.constraints import Condition
from tests.attacks.search.support import accuracy, csbm, fitted


class SameParity(Condition):
    """A test of each pair alone, as a relation between types of nodes is."""

    fault = "a flip between an odd node and an even one"

    def allows(self, pairs, present):
        return pairs.sum(axis=1) % 2 == 0


class FewAtLowNodes(Condition):
    """A count that ties together flips which have no node in common."""

    fault = "too many flips at the first nodes"
    remembers = True

    def __init__(self, left=2):
        self.left = left

    def allows(self, pairs, present):
        return (pairs.min(axis=1) >= 50) | (self.left > 0)

    def after(self, pairs, present):
        return FewAtLowNodes(self.left - np.sum(pairs.min(axis=1) < 50))


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        (SameParity(), lambda flips: not (flips.sum(axis=1) % 2).any()),
        (FewAtLowNodes(), lambda flips: np.sum(flips.min(axis=1) < 50) <= 2),
    ],
    ids=["of each pair", "of all flips"],
)
@pytest.mark.parametrize("is_targeted", [False, True])
def test_it_keeps_to_a_condition_and_still_does_harm(condition, holds, is_targeted, monkeypatch):
    graph, trained = csbm(), fitted(csbm(), "gcn")
    words = {"ratio": 0.05}
    if is_targeted:
        right = graph.split.test[(trained.predict(graph) == graph.y)[graph.split.test]]
        words = {"target_nodes": [right.min()], "flips_per_target": 8}

    def search():
        params = {"passes": 100, "true_labels": True}
        return graphrobust.attack(graph, "search", victim=trained, params=params, **words)

    assert not holds(search().perturbation.flips)
    monkeypatch.setattr(allowed_changes, "constraints_of", lambda *_: [condition])

    attacked = search()

    assert len(attacked.perturbation.flips) >= 2
    assert holds(attacked.perturbation.flips)
    if not is_targeted:
        assert len(attacked.perturbation.flips) == attacked.perturbation.attack.budget
        assert accuracy(trained, attacked) < accuracy(trained, graph) - 0.08
