"""A surrogate is never the victim, and learns as well whatever the features' units."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import graphrobust
from graphrobust.attacks.feature_scaling import Scaling
from graphrobust.attacks.methods import deeprobust
from graphrobust.graphs.features import as_features
from tests.helpers import dense, graphs

QUICK = {
    "metattack": {"flips_per_step": 15},
    "minmax": {"steps": 5},
    "prbcd": {"steps": 10},
    "injection": {"steps": 10},
}


@pytest.fixture(scope="module")
def words():
    """A graph with sparse 0/1 features."""
    graph = graphrobust.generate(
        nodes=150, features=60, degree=5, phi=0.5, feature_strength=4, split="30/20/50", seed=1
    )
    return with_x(graph, graph.x > np.quantile(graph.x, 0.85))


def with_x(graph, x):
    return replace(graph, x=as_features(x))


def test_a_transfer_is_not_the_attack_on_a_gcn_of_the_same_seed_and_size(words):
    twin = graphrobust.train(words, "gcn", params={"hidden": 16})
    transferred, aimed = (
        graphrobust.attack(words, "grbcd", ratio=0.1, victim=victim, params={"steps": 3})
        for victim in (None, twin)
    )
    assert transferred.digest != aimed.digest


def test_nor_does_deeprobusts_surrogate_start_from_the_seed_of_the_run(words, monkeypatch):
    seeds = []
    fit = deeprobust.fitted_surrogate

    def noting_the_seed(*arguments, **options):
        seeds.append(torch.initial_seed())
        return fit(*arguments, **options)

    monkeypatch.setattr(deeprobust, "fitted_surrogate", noting_the_seed)
    graphrobust.attack(words, "pgd", ratio=0.1, backend="deeprobust", params={"steps": 1})
    assert len(seeds) == 1
    assert seeds[0] != words.seed


@pytest.mark.parametrize("method", QUICK)
def test_shifted_or_magnified_features_give_the_same_transfer(words, method):
    def attacked(graph):
        return graphrobust.attack(graph, method, ratio=0.1, params=QUICK[method])

    expected = attacked(words)
    for factor, shift in ((1, 3), (1000, 0)):
        found = attacked(with_x(words, factor * dense(words.x) + shift))
        np.testing.assert_array_equal(found.perturbation.flips, expected.perturbation.flips)
        np.testing.assert_allclose(dense(found.x), factor * dense(expected.x) + shift, rtol=1e-6)


def test_a_column_of_ages_leaves_metattack_as_strong(words):
    def accuracy_after(source, method, params=None):
        made = graphrobust.attack(source, method, ratio=0.4, params=params).perturbation
        poisoned = words.perturbed(made)
        return graphrobust.evaluate(graphrobust.train(poisoned, "gcn"), poisoned).accuracy

    ages = np.random.default_rng(0).integers(18, 90, words.num_nodes)
    aged = with_x(words, np.column_stack([dense(words.x), ages]))
    with_ages = accuracy_after(aged, "metattack", {"flips_per_step": 3})
    assert with_ages < accuracy_after(words, "random") - 0.05
    assert with_ages < accuracy_after(words, "metattack", {"flips_per_step": 3}) + 0.06


@given(graphs, st.sampled_from([0.5, 16, 1024]), st.sampled_from([0, -4, 8]))
def test_scaling_ignores_units_keeps_zeros_and_can_be_undone(graph, factor, shift):
    x = np.round(dense(graph.x) * 64) * 2  # exact in float32, and never a 1
    moved = as_features(factor * x + 3 * shift)
    scaling = Scaling.of(moved)
    scaled = scaling.apply(moved)
    expected = Scaling.of(as_features(x)).apply(as_features(x))
    if not np.isin(dense(moved), (0, 1)).all(axis=0).any():
        np.testing.assert_allclose(dense(scaled), dense(expected), atol=1e-5)
    np.testing.assert_allclose(scaling.undo(dense(scaled)), dense(moved), atol=1e-3 * factor)
    assert np.count_nonzero(dense(scaled)) <= np.count_nonzero(x)


@given(graphs, st.sampled_from([0.05, 0.5, 0.95]))
def test_columns_of_0_and_1_stay_as_they_are(graph, share):
    bits = dense(graph.x) > share
    x = as_features(np.column_stack([bits, 100 + np.arange(graph.num_nodes)]))
    scaled = Scaling.of(x).apply(x)
    np.testing.assert_array_equal(dense(scaled)[:, :-1], bits)
    assert abs(dense(scaled)[:, -1]).max() < 2
    assert sparse.issparse(scaled) or not sparse.issparse(x)
