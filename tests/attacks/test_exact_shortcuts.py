"""The forms that large or crowded problems take give what the plain ones give."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphrobust
from graphrobust.attacks.gradient import projected_ascent
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.relaxation import SoftFlips, projection_shift
from graphrobust.attacks.meta import propagated_features, surrogate_gradient
from graphrobust.attacks.methods.metattack import initial_weights
from graphrobust.compute import compiled
from graphrobust.compute.dense import thin_factors
from tests.attacks.support import all_pairs, assert_near, task_for
from tests.helpers import CPU, random_graph


def as_matrix(flips):
    weights = np.zeros((flips.nodes, flips.nodes), np.float32)
    weights[*flips.pairs.T] = flips.weights
    return weights + weights.T


@pytest.mark.parametrize("budget", [30, 10**6])
def test_steps_on_the_matrix_equal_those_on_the_list(small, budget):
    objective = Objective.of(task_for(small), CPU, "test", "cross-entropy")
    flips = SoftFlips.none(small.adjacency)
    crowd = projected_ascent.DenseFlips(flips)
    for _ in range(4):
        adjacency = flips.adjacency(CPU)
        listed = objective.pair_gradient(adjacency)
        flips = projected_ascent.projected_step(flips, adjacency.pattern, listed, 100, budget)
        crowd.step(objective.pair_gradient(crowd.taped()), 100, budget)
        np.testing.assert_allclose(as_matrix(crowd.listed()), as_matrix(flips), atol=1e-4)


def test_a_list_that_would_be_cut_short_changes_nothing(small, monkeypatch):
    def flips():
        attacked = graphrobust.attack(small, "minmax", ratio=0.2, params={"steps": 3})
        return attacked.perturbation.flips

    monkeypatch.setattr(projected_ascent, "_CROWDED", 0)
    expected = flips()
    monkeypatch.setattr(projected_ascent, "_CROWDED", 1)
    monkeypatch.setattr(projected_ascent, "MOST_NEW_PAIRS", 50)
    np.testing.assert_array_equal(flips(), expected)


@given(st.lists(st.floats(-2, 5), max_size=30), st.integers(1, 10), st.floats(0, 6))
def test_a_guess_does_not_change_the_projection(values, budget, guess):
    values = np.array(values)
    plain, guessed = (projection_shift(values, budget, guess=each) for each in (0, guess))
    assert np.clip(values - guessed, 0, 1) == pytest.approx(np.clip(values - plain, 0, 1), abs=1e-5)


@pytest.mark.parametrize(("rank", "found"), [(5, 5), (40, 40), (100, None)])
def test_thin_factors_give_the_matrix_or_are_refused(rank, found):
    torch.manual_seed(0)
    matrix = torch.randn(200, rank) @ torch.randn(rank, 250)
    factors = thin_factors(matrix, widest=66)
    assert (factors and factors[0].shape[1]) == found
    if factors:
        assert_near((factors[0] @ factors[1].T).numpy(), matrix)


@pytest.mark.skipif(not compiled.suits(torch.zeros(1), compiled.LEAST_NODES), reason="needs AVX2")
def test_the_compiled_chains_give_the_same_meta_gradient_on_any_number_of_threads(monkeypatch):
    graph = random_graph(nodes=330, density=0.01, classes=3, features=120, zeros=0.97)
    one_hot, train = np.eye(3)[graph.y], np.random.default_rng(0).permutation(330)[:101]

    def scores(threads):
        meta = surrogate_gradient.MetaGradient(
            graph.x, one_hot, train, np.full(330, 1 / 330), 20, CPU
        )
        found = meta(graph.adjacency, *initial_weights(task_for(graph), 0), threads)
        return found.at(all_pairs(330))

    plain = scores(1)
    monkeypatch.setattr(compiled, "LEAST_NODES", 0)
    monkeypatch.setattr(propagated_features.FactoredRows, "kernel", None)
    monkeypatch.setattr(propagated_features.FormedRows, "kernel", None)
    assert_near(scores(1), plain)
    assert np.array_equal(scores(2), scores(1))


@pytest.mark.parametrize("kernel_form", [True, False])
def test_the_meta_gradient_is_the_same_in_each_form(monkeypatch, kernel_form):
    graph = random_graph(nodes=330, density=0.01, classes=2, features=120, zeros=0.97)
    one_hot, train = np.eye(2)[graph.y], graph.split["train"]
    meta = surrogate_gradient.MetaGradient(graph.x, one_hot, train, np.full(330, 1 / 330), 20, CPU)
    meta.kernel_form = kernel_form
    found = []
    for most, sparse_cost in [(10**9, 10**9), (10**9, 0), (0, 0)]:
        monkeypatch.setattr(surrogate_gradient, "MOST_TABLE_ENTRIES", most)
        monkeypatch.setattr(propagated_features, "_SPARSE_COST", sparse_cost)
        found.append(meta(graph.adjacency, *initial_weights(task_for(graph), 0)))
    assert [len(each.mixed) for each in found] == [2, 2, 0]
    for each in found[1:]:
        assert_near(each.at(all_pairs(330)), found[0].at(all_pairs(330)))
