import math
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch.nn.functional import cross_entropy

import graphrobust
from graphrobust import NotApplicableError
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.constraints import Unnoticeable
from graphrobust.attacks.interface import METRIC, TRUE_LABELS
from graphrobust.attacks.meta.surrogate_gradient import MetaGradient, kernel_form_is_cheaper
from graphrobust.attacks.methods.deeprobust import deeprobust, fitted_surrogate
from graphrobust.attacks.methods.metattack import further_flips, initial_weights
from tests.attacks.support import all_pairs, assert_near, task_for
from tests.helpers import CPU, cli, dense, graphs, normalized, random_graph


def our_gradient(graph, weights, train_weight, steps, kernel_form=True):
    train = graph.split["train"]
    nodes = graph.num_nodes
    node_weights = np.full(nodes, (1 - train_weight) / (nodes - len(train)))
    node_weights[train] = train_weight / len(train)
    one_hot = np.eye(graph.num_classes)[graph.y]
    meta = MetaGradient(graph.x, one_hot, train, node_weights, steps, CPU)
    meta.kernel_form = kernel_form
    return meta(graph.adjacency, *weights).at(all_pairs(nodes))


@given(graphs, st.sampled_from([0, 0.3, 1]), st.booleans())
def test_the_gradient_equals_dense_autograds(graph, train_weight, kernel_form):
    start = initial_weights(task_for(graph), 0)
    train = graph.split["train"]
    a = torch.tensor(graph.adjacency.toarray(), dtype=torch.double, requires_grad=True)
    y = torch.tensor(graph.y)
    others = np.setdiff1d(np.arange(len(a)), train)
    h = normalized(a + torch.eye(len(a))).matrix_power(2) @ torch.tensor(dense(graph.x)).double()
    weights = [torch.tensor(w).double().requires_grad_() for w in start]
    velocities = [0, 0]
    for _ in range(8):
        loss = cross_entropy(h[train] @ weights[0] @ weights[1], y[train])
        gradients = torch.autograd.grad(loss, weights, create_graph=True)
        velocities = [0.9 * v + g for v, g in zip(velocities, gradients, strict=True)]
        weights = [w - 0.1 * v for w, v in zip(weights, velocities, strict=True)]
    losses = cross_entropy(h @ weights[0] @ weights[1], y, reduction="none")
    (train_weight * losses[train].mean() + (1 - train_weight) * losses[others].mean()).backward()
    expected = (a.grad + a.grad.T)[*all_pairs(len(a)).T]
    assert_near(our_gradient(graph, start, train_weight, 8, kernel_form), expected)


@pytest.mark.parametrize("train_weight", [0, 0.5, 1])
def test_the_gradient_and_the_first_flips_equal_deeprobusts(small, train_weight):
    small = replace(small, x=(small.x > 0).astype(np.float32))  # which no surrogate rescales
    task = task_for(small)
    nodes = small.num_nodes
    train = small.split["train"]
    model = fitted_surrogate(task, "cpu", linear=True)
    model.output = torch.eye(2)[task.assumed_labels(task.surrogate(CPU).frozen(), CPU)]
    theirs = deeprobust("global_attack").Metattack(model, nnodes=nodes, lambda_=train_weight)
    gradients = []
    score = theirs.get_adj_score

    def start_from_our_weights():
        theirs.weights = [torch.tensor(w) for w in initial_weights(task, len(gradients))]
        theirs.w_velocities = [torch.zeros_like(w) for w in theirs.weights]

    def note_and_score(gradient, *rest):
        gradients.append(gradient)
        return score(gradient, *rest)

    theirs._initialize = start_from_our_weights
    theirs.get_adj_score = note_and_score
    others = np.setdiff1d(np.arange(nodes), train)
    adjacency = sparse.csr_matrix(small.adjacency)
    theirs.attack(small.x, adjacency, small.y, train, others, 6, ll_constraint=False)

    first_gradient = our_gradient(small, initial_weights(task, 0), train_weight, 100)
    assert_near(first_gradient, gradients[0][*all_pairs(nodes).T])
    params = {"train_weight": train_weight, "true_labels": True}
    ours = graphrobust.attack(
        small, "metattack", ratio=6.5 / small.num_edges, seed=0, params=params, device="cpu"
    )
    np.testing.assert_array_equal(ours.adjacency.toarray(), theirs.modified_adj)
    assert ours.perturbation.attack.knows_test_labels


@pytest.mark.parametrize(
    ("shape", "labelled", "classes", "is_kernel"),
    [((2485, 1433), 247, 7, True), ((19717, 500), 1971, 3, False), ((30000, 500), 300, 2, False)],
)
def test_the_form_is_chosen_by_cost(shape, labelled, classes, is_kernel):
    assert kernel_form_is_cheaper(sparse.eye_array(*shape), labelled, classes, 100) == is_kernel


def test_the_likelihood_ratio_equals_a_hand_computed_one():
    # Joining the nodes of degree 1 and 3 turns the degrees from 2 up from (2, 3) into (2, 2, 4).
    # Clean:  α = 1 + 2/(ln 6 − 2 ln 1.5) = 3.03909,
    #         ℓ = 2 ln α + 2α ln 2 − (α + 1) ln 6 = −0.80089
    # New:    α = 1 + 3/(ln 16 − 3 ln 1.5) = 2.92778,  ℓ = −1.57924
    # Pooled: α = 1 + 5/(ln 96 − 5 ln 1.5) = 2.97081,  ℓ = −2.38394
    rules = Unnoticeable(np.array([1, 2, 3]), allow_singletons=False, degree_cutoff=0.004)
    ratio = rules.likelihood_ratio(np.array([[0, 2]]), np.array([False]))[0]
    assert math.isclose(ratio, 2 * (-0.80089 - 1.57924 + 2.38394), abs_tol=5e-5)
    assert not rules.allows(np.array([[0, 2]]), np.array([False]))[0]


@pytest.mark.parametrize("flips_per_step", [1, 8])
def test_no_node_is_isolated_and_the_degree_test_holds(flips_per_step):
    graph = random_graph(nodes=40, density=0.06)
    params = {"flips_per_step": flips_per_step, "degree_cutoff": 0.004}
    attacked = graphrobust.attack(graph, "metattack", ratio=1, params=params)
    before, after = np.diff(graph.adjacency.indptr), np.diff(attacked.adjacency.indptr)
    assert (after[before > 0] > 0).all() and not attacked.added.all()

    def fit(degrees):
        logs = np.log(degrees[degrees >= 2])
        alpha = 1 + len(logs) / np.sum(logs - math.log(1.5))
        return np.sum(math.log(alpha) + alpha * math.log(2) - (alpha + 1) * logs)

    assert 2 * (fit(before) + fit(after) - fit(np.concatenate([before, after]))) < 0.004


@pytest.mark.slow
def test_memory_is_flat(small):
    in_the_task = [param.name for param in (TRUE_LABELS, *METRIC)]
    params = {k: v for k, v in ATTACKS["metattack"].resolve().items() if k not in in_the_task}
    steps = further_flips(task_for(small), np.empty((0, 2), int), **params)
    held = []
    tracemalloc.start()
    for count, _ in zip(range(200), steps, strict=False):
        if count in (10, 199):
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 200_000


@pytest.mark.parametrize("method", ["metattack", "minmax", "pgd"])
def test_a_graph_that_will_not_fit_is_refused(small, monkeypatch, method):
    monkeypatch.setattr("graphrobust.support.memory.available_bytes", lambda device: 1000)
    with pytest.raises(NotApplicableError, match=r"needs about.*prbcd"):
        graphrobust.attack(small, method, ratio=0.1)


KILLED_AT_ITS_FIRST_SAVE = """
import os
from graphrobust.__main__ import main
from graphrobust.attacks import journal

save = journal.GreedyRun._save
journal.SAVE_EVERY_SECONDS = 0
journal.GreedyRun._save = lambda run: (save(run), os.kill(os.getpid(), 9))
main()
"""


def test_a_killed_run_resumes_to_the_same_flips(small_file):
    command = f"attack {small_file} --method metattack --ratio 0.05 --device cpu"
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_ITS_FIRST_SAVE, *command.split()])
    assert killed.returncode == -9
    resumed, undisturbed = cli(command), cli(f"{command} --out other")
    assert "Resuming" in resumed.err and not list(Path().glob("graphrobust-out/.resume-*"))
    results = [graphrobust.load(run.record["graph"]) for run in (resumed, undisturbed)]
    np.testing.assert_array_equal(*(graph.perturbation.flips for graph in results))


@pytest.mark.parametrize("aimed", [False, True])
def test_the_flips_of_one_step_share_no_node_and_start_with_the_best(small, aimed):
    victim = graphrobust.train(small, "gcn", params={"epochs": 20}) if aimed else None

    def flips(count):
        options = {"ratio": (count + 0.5) / small.num_edges, "params": {"flips_per_step": count}}
        return graphrobust.attack(small, "metattack", victim=victim, **options).perturbation.flips

    step = flips(12)
    assert len(np.unique(step)) == 24 and flips(1)[0].tolist() in step.tolist()


def test_steps_without_any_tolerance_are_the_exact_attack(small):
    exact, strict = (
        graphrobust.attack(small, "metattack", ratio=0.01, params=params).perturbation.flips
        for params in ({}, {"flips_per_step": 5, "step_tolerance": 0})
    )
    np.testing.assert_array_equal(strict, exact)
