"""Nettack, FGA and SGA through `attack`, against brute force and DeepRobust."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from scipy import sparse

import graphrobust
from graphrobust import InputError
from graphrobust.attacks.constraints import Unnoticeable
from graphrobust.attacks.methods.deeprobust import deeprobust
from graphrobust.attacks.targeted import surrogates
from graphrobust.attacks.targeted.feature_edits import Cooccurrence
from graphrobust.graphs.features import as_features
from tests.attacks.support import task_for
from tests.helpers import dense, normalized, random_graph, with_shuffled_test_labels

METHODS = ("nettack", "fga", "sga")


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    """Each surrogate is trained for a few epochs, since these tests need it fixed and not good."""
    fit = surrogates.Trainer.fit

    def briefly(trainer, description):
        trainer.params = {**trainer.params, "epochs": 8}
        return fit(trainer, description)

    monkeypatch.setattr(surrogates.Trainer, "fit", briefly)


@pytest.fixture(scope="module")
def words():
    """A graph whose features are 0 and 1."""
    graph = random_graph(nodes=60, density=0.12, features=12, zeros=0.8, seed=3)
    return replace(graph, x=as_features(dense(graph.x) > 0))


def attacked(graph, method="nettack", count=3, flips_per_target=3, **options):
    goal = {"target_nodes": graph.split.test[:count], "flips_per_target": flips_per_target}
    return graphrobust.attack(graph, method, seed=0, **goal, **options)


def flips_of(graph, method, **options):
    done = attacked(graph, method, **options).perturbation
    return sorted(zip(done.owners.tolist(), map(tuple, done.flips.tolist()), strict=True))


@pytest.mark.parametrize(
    ("method", "params"),
    [("nettack", {"degree_cutoff": 0.02}), ("nettack", {"influencers": 2}), ("fga", {})],
)
def test_it_picks_deeprobusts_flips(words, method, params, monkeypatch):
    theirs = deeprobust("targeted_attack.nettack")
    for name in ("compute_new_a_hat_uv", "connected_after"):  # they take 15 s to compile
        monkeypatch.setattr(theirs, name, getattr(theirs, name).py_func)
    options = {"params": params, "count": 2}
    ours = flips_of(words, method, **options)
    assert len(ours) == 6 and ours == flips_of(words, method, backend="deeprobust", **options)


@pytest.mark.parametrize("inductive", [False, True])
def test_propagating_first_trains_the_same_surrogate(words, inductive, monkeypatch):
    task = task_for(replace(words, split=replace(words.split, inductive=inductive)))
    quick = surrogates.linear_surrogate(task)
    monkeypatch.setattr(surrogates, "MOST_PROPAGATED", 0)
    plain = surrogates.linear_surrogate(replace(task, memo={}))
    assert quick is not plain
    np.testing.assert_allclose(quick.weights, plain.weights, atol=1e-4)


def test_each_edit_is_the_best_that_brute_force_finds(words):
    params = {"cooccurrence": False}
    found = attacked(words, count=1, flips_per_target=0, feature_budget=3, params=params)
    (target,), edits = found.targets, found.perturbation.edits
    weights = surrogates.linear_surrogate(task_for(words))
    step = normalized(torch.tensor(dense(words.adjacency)) + torch.eye(60)).numpy()

    def margin(x, feature):
        x = x.copy()
        x[target, feature] = 1 - x[target, feature]
        logits = (step @ step @ (x @ weights.weights + weights.constant))[target]
        return logits[words.y[target]] - np.delete(logits, words.y[target]).max()

    x, left = dense(words.x).copy(), list(range(12))
    assert edits.nodes.tolist() == [target] * 3
    for feature, value in zip(edits.features, edits.values, strict=True):
        assert feature == min(left, key=lambda each: margin(x, each))
        assert value == 1 - x[target, feature]
        x[target, feature] = value
        left.remove(feature)


def test_the_cooccurrence_test_is_deeprobusts_and_is_kept():
    graph = random_graph(nodes=40, density=0.2, features=30, zeros=0.9, seed=1)
    x = sparse.csr_matrix(dense(graph.x) > 0, dtype=np.float32)
    theirs = deeprobust("targeted_attack").Nettack(None, nnodes=40)
    theirs.modified_features, theirs.cooc_matrix = x.tolil(), (x.T @ x).tolil()
    theirs.compute_cooccurrence_constraint(range(40))
    test = Cooccurrence(as_features(x), np.ones(30, dtype=bool))
    passes = np.stack([test.passes(node) for node in range(40)])
    np.testing.assert_array_equal(passes, theirs.cooc_constraint.toarray())

    def all_pass(cooccurrence):
        options = {"feature_budget": 4, "params": {"cooccurrence": cooccurrence}}
        edits = attacked(replace(graph, x=as_features(x)), **options).perturbation.edits
        return passes[edits.nodes, edits.features][edits.values == 1].all()

    assert all_pass(True) and not all_pass(False)


def test_a_joint_nettack_passes_the_degree_test_as_a_whole_and_isolates_nobody(small):
    def statistic(cutoff):
        options = {"count": 25, "joint": True, "params": {"degree_cutoff": cutoff}}
        found = attacked(small, **options)
        before, after = (np.diff(each.adjacency.indptr) for each in (small, found))
        assert (after[before > 0] > 0).all()
        after = np.append([0, 0], after)  # joining two isolated nodes leaves the statistic as it is
        test = Unnoticeable(after, allow_singletons=True, degree_cutoff=None, clean_degrees=before)
        return test.likelihood_ratio(np.array([[0, 1]]), np.array([False]))[0]

    assert statistic(0.004) < 0.004 < statistic(None)


def test_what_only_the_degree_test_holds_back_counts_as_unspent():
    graph = random_graph(nodes=14, density=0.3, seed=2)
    done = attacked(graph, flips_per_target=8, flips="add", params={"degree_cutoff": 1e-9})
    assert len(done.perturbation.flips) < 0.9 * done.perturbation.attack.possible


@pytest.mark.parametrize(("method", "joint"), list(product(METHODS, (False, True))))
def test_a_direct_attack_spends_its_budget_at_the_target_and_needs_no_label(small, method, joint):
    options = {"joint": joint, "params": {"true_labels": False}}
    found = flips_of(small, method, **options)
    assert len(found) == 9 and all(owner in pair for owner, pair in found)
    assert found == flips_of(with_shuffled_test_labels(small), method, **options)


@pytest.mark.parametrize("method", ["nettack", "sga"])
def test_influencers_are_neighbours_and_leave_the_target_alone(small, method):
    features = {"feature_budget": 1} if method == "nettack" else {}
    done = attacked(small, method, params={"influencers": 2}, **features).perturbation
    assert len(done.flips) == 9 and done.edits.count == 3 * len(features)
    for target, pair in zip(done.owners, done.flips, strict=True):
        assert target not in pair and small.adjacency[[target] * 2, pair].any()
    assert not (done.edits.nodes == done.edit_owners).any()


def test_what_they_cannot_do_is_refused(small):
    with pytest.raises(InputError, match="one node at a time"):
        graphrobust.attack(small, "nettack", ratio=0.1)
    with pytest.raises(InputError, match="sga cannot honour `feature_budget`"):
        attacked(small, "sga", feature_budget=1)
    with pytest.raises(InputError, match="DeepRobust's nettack cannot honour `flips`"):
        attacked(small, backend="deeprobust", flips="add")
    with pytest.raises(InputError, match="isolated nodes"):
        attacked(random_graph(density=0.05), backend="deeprobust")
