"""The forms that large or crowded problems take give what the plain ones give."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphrobust
from graphrobust.attacks.gradient import pair_gradient, projected_ascent
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.pair_gradient import best_flips
from graphrobust.attacks.gradient.relaxation import SoftFlips, projection_shift
from graphrobust.attacks.meta import surrogate_gradient, training_forms
from graphrobust.attacks.methods.metattack import initial_weights
from graphrobust.compute import compiled
from graphrobust.compute.dense import thin_factors
from graphrobust.graphs.edges import edge_pairs, pair_keys, toggle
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
    left, right = torch.randn(200, rank), torch.randn(rank, 250)
    factors = thin_factors(left, right, widest=66)
    assert (factors and factors[0].shape[1]) == found
    if factors:
        assert_near((factors[0] @ factors[1].T).numpy(), left @ right)


def meta_gradient(graph, kernel_form):
    one_hot, train = np.eye(graph.num_classes)[graph.y], graph.split["train"]
    weights = np.full(graph.num_nodes, 1 / graph.num_nodes)
    meta = surrogate_gradient.MetaGradient(graph.x, one_hot, train, weights, 20, CPU)
    meta.kernel_form = kernel_form
    return partial(meta, first=(start := initial_weights(task_for(graph), 0))[0], second=start[1])


@pytest.mark.parametrize(
    ("kernel_form", "zeros"), [(True, 0.97), (True, 0), (False, 0.97), (False, 0)]
)
def test_the_meta_gradient_depends_on_no_earlier_graph_and_not_on_threads(
    monkeypatch, kernel_form, zeros
):
    monkeypatch.setattr(compiled, "LEAST_NODES", 0)
    monkeypatch.setattr(training_forms, "_LEAST_SHARED", 0)
    graph = random_graph(nodes=330, density=0.01, classes=3, features=120, zeros=zeros)
    used, pairs, adjacency = meta_gradient(graph, kernel_form), all_pairs(330), graph.adjacency
    # The last step swaps the ends of two edges, and so changes no degree.
    (a, b), (c, d) = edge_pairs(adjacency)[[0, -1]]
    swap = np.array([[a, b], [c, d], [a, d], [c, b]])
    for flips in (*np.random.default_rng(0).choice(pairs, (2, 2)), swap):
        used(adjacency)
        adjacency = toggle(adjacency, flips)
    afresh = meta_gradient(graph, kernel_form)(adjacency)
    assert np.array_equal(used(adjacency, threads=2).at(pairs), afresh.at(pairs))


@pytest.mark.parametrize("kernel_form", [True, False])
def test_the_meta_gradient_and_its_best_flips_are_the_same_in_each_form(monkeypatch, kernel_form):
    graph = random_graph(nodes=330, density=0.01, classes=2, features=120, zeros=0.97)
    found = []
    for most, least in [(1e9, 1e9), (1e9, 0), (0, 1e9)]:
        monkeypatch.setattr(surrogate_gradient, "MOST_TABLE_ENTRIES", most)
        monkeypatch.setattr(compiled, "LEAST_NODES", least)
        found.append(meta_gradient(graph, kernel_form)(graph.adjacency))
    assert [len(each.mixed) for each in found] == [2, 2, 1]
    pairs = all_pairs(330)
    expected = meta_gradient(graph, True)(graph.adjacency).at(pairs)
    best = pairs[np.argsort(-expected * np.where(graph.has(pairs), -1, 1))[:10]]
    for each in found:
        assert_near(each.at(pairs), expected)
        chosen = best_flips(each, graph.adjacency, np.empty(0, np.int64), 10)
        assert set(chosen) == set(pair_keys(best, 330))


def test_thin_factors_without_a_faint_column_are_read_on_any_device(monkeypatch):
    graph = random_graph(nodes=330, density=0.01, classes=2, features=120, zeros=0.97)
    pairs = all_pairs(330)
    expected = meta_gradient(graph, False)(graph.adjacency).at(pairs)
    monkeypatch.setattr(surrogate_gradient, "MOST_TABLE_ENTRIES", 0)
    monkeypatch.setattr(surrogate_gradient, "_FAINT", 0)
    monkeypatch.setattr(pair_gradient, "ON_CPU", pair_gradient.ON_ANY_DEVICE)
    assert_near(meta_gradient(graph, False)(graph.adjacency).at(pairs), expected)
