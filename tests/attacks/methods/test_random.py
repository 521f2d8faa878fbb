"""DICE and Random."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphrobust
from tests.helpers import graphs, random_graph


@given(graphs, st.sampled_from([0.3, 1.0, 50.0]), st.sampled_from(["evasion", "poisoning"]))
def test_dice_draws_from_its_allowed_pairs_until_none_is_left(graph, ratio, threat):
    a = graph.adjacency.toarray()
    y = graph.y
    test = set(graph.split.test)
    allowed = {
        (i, j)
        for i in range(len(y))
        for j in range(i + 1, len(y))
        if bool(a[i, j]) == (y[i] == y[j]) and (threat == "poisoning" or {i, j} & test)
    }
    perturbation = graphrobust.attack(graph, "dice", ratio=ratio, threat=threat).perturbation
    assert set(map(tuple, perturbation.flips)) <= allowed
    assert len(perturbation.flips) == min(perturbation.attack.budget, len(allowed))


@pytest.mark.parametrize("method", ["dice", "random"])
def test_the_coin_is_fair(method):
    attacked = graphrobust.attack(graphrobust.generate(), method, ratio=0.4)
    assert attacked.added.mean() == pytest.approx(0.5, abs=0.03)


def test_random_reaches_every_pair_and_says_when_the_budget_is_left(caplog):
    attacked = graphrobust.attack(random_graph(), "random", ratio=100)
    both = attacked.adjacency + attacked.clean.adjacency
    np.testing.assert_array_equal(both.toarray(), 1 - np.eye(12))
    assert "made 66 of" in caplog.text
