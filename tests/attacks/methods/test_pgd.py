import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphrobust
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.projected_ascent import projected_step
from graphrobust.attacks.gradient.relaxation import SoftFlips, projection_shift
from graphrobust.attacks.methods.deeprobust import deeprobust
from tests.attacks.support import assert_near, task_for
from tests.helpers import CPU, cli, normalized, reordered


@pytest.mark.parametrize(("loss", "their_name"), [("cross-entropy", "CE"), ("margin", "CW")])
def test_gradients_and_projected_steps_equal_deeprobusts(small, loss, their_name):
    objective = Objective.of(task_for(small), CPU, "test", loss)
    nodes = small.num_nodes
    model = deeprobust("defense").GCN(16, 16, 2, device="cpu").eval()
    for layer, ours in ((model.gc1, objective.model.first), (model.gc2, objective.model.second)):
        layer.load_state_dict({"weight": ours.linear.weight, "bias": ours.bias})
    theirs = deeprobust("global_attack").PGDAttack(model, nnodes=nodes, loss_type=their_name)
    clean = torch.tensor(small.adjacency.toarray())
    flips = SoftFlips.none(small.adjacency)
    pairs = np.stack(np.tril_indices(nodes, -1), axis=1)
    for _ in range(4):
        operator = normalized(theirs.get_modified_adj(clean) + torch.eye(nodes))
        output = model(torch.tensor(small.x), operator)
        their_loss = theirs._loss(output[objective.nodes], objective.labels)
        (expected,) = torch.autograd.grad(their_loss, theirs.adj_changes)
        gradient = objective.pair_gradient(flips.adjacency(CPU))
        assert_near(gradient.at(pairs) * (1 - 2 * clean.numpy()[*pairs.T]), expected)

        theirs.adj_changes.data += 100 * expected
        theirs.projection(30)
        flips = projected_step(flips, flips.adjacency(CPU).pattern, gradient, 100, 30)
        weights = np.zeros((nodes, nodes), np.float32)
        weights[*flips.pairs.T] = flips.weights
        by_pair = (weights + weights.T)[*pairs.T]
        np.testing.assert_allclose(by_pair, theirs.adj_changes.data, atol=1e-4)
        theirs.adj_changes.data = torch.tensor(by_pair)


@given(st.lists(st.floats(-2, 5), max_size=30), st.integers(1, 10))
def test_the_projection_spends_the_budget_or_needs_no_shift(values, budget):
    values = np.array(values)
    shift = projection_shift(values, budget)
    unshifted = np.clip(values, 0, 1).sum()
    assert np.clip(values - shift, 0, 1).sum() == pytest.approx(min(budget, unshifted), abs=1e-5)


@pytest.mark.parametrize("method", ["metattack", "minmax", "pgd"])
def test_gradient_attacks_beat_random_flips_with_the_nodes_sorted_by_class(method):
    graph = graphrobust.generate(nodes=400, degree=5, phi=0.6, feature_strength=2, seed=2)
    graph = reordered(graph, np.argsort(graph.y))
    attacked = graphrobust.attack(graph, method, ratio=0.25)
    control = graphrobust.attack(graph, "random", ratio=0.25, threat=attacked.threat)
    ours, random = (
        graphrobust.evaluate(graphrobust.train(g, "gcn"), g).accuracy for g in (attacked, control)
    )
    assert ours < random - 0.02


@pytest.mark.parametrize("method", ["metattack", "minmax", "pgd"])
def test_an_inductive_attack_stays_in_the_graph_that_its_phase_sees(method):
    attacked = graphrobust.attack(graphrobust.generate(nodes=60, phi_test=-0.5), method, ratio=0.02)
    assert set(attacked.perturbation.flips.ravel() // 60) == {2 if method == "pgd" else 0}


def test_inspect_says_where_the_flips_went(small_file):
    record = cli(f"attack {small_file} --method dice --ratio 0.5 | inspect -").record
    added, removed = record["flip_counts"]
    assert (added["cross_class"], removed["same_class"]) == (record["added"], record["removed"])
    assert added["train_train"] == 0 < added["train_test"] < added["test_test"]
    assert added["train_test"] + added["test_test"] + added["other_sets"] == added["flips"]


@pytest.mark.slow
def test_default_pgd_harms_cora_about_as_much_as_prbcd(datasets):
    graph = graphrobust.generate("cora")
    victim = graphrobust.train(graph, "gcn")

    def drop(method, **params):
        attacked = graphrobust.attack(graph, method, ratio=0.05, victim=victim, params=params)
        return graphrobust.evaluate(victim, attacked).accuracy_drop

    assert drop("pgd") > 0.85 * drop("prbcd", steps=125)
