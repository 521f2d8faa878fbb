"""What a task tells an adaptive attack of its victim, against the model run directly."""

import numpy as np
import pytest
import torch

import graphrobust
from graphrobust import AttackTask, InputError
from graphrobust.graphs.perturbation import Perturbation
from graphrobust.graphs.views import visible_nodes
from graphrobust.models import MODELS
from tests.attacks.search.support import PlainGCN, ReadsEverything, Sage, csbm, fitted
from tests.attacks.support import all_pairs, assert_near
from tests.graphs.test_arcs import INFO, kept_graph, some_flips
from tests.helpers import CPU, dense, normalized, random_graph, with_shuffled_test_labels

GRAPH = random_graph(12)
FLIPS = np.array([[0, 5], [3, 1], [2, 11], [7, 8]])


def task_on(graph, victim):
    nodes = visible_nodes(graph, "test")
    return AttackTask(graph, 5, "evasion", nodes, 0, "cpu", victim=victim)


def with_flips(graph, flips, single_arcs=False):
    flips = flips if single_arcs else np.sort(flips, axis=1)
    return graph.perturbed(Perturbation(flips, INFO, single_arcs=single_arcs))


def squares(scores):
    return scores.square().sum()


@pytest.mark.parametrize("model", [*sorted(set(MODELS.builtin) - {"prognn", "adamic-adar"}), Sage])
def test_scores_are_the_models_own_on_each_graph_in_turn(model):
    trained = fitted(GRAPH, model, epochs=2)
    task = task_on(GRAPH, trained)
    for flips in (FLIPS, FLIPS[:0], FLIPS[2:]):
        assert_near(task.scores(flips), trained.scores(with_flips(GRAPH, flips)))


@pytest.mark.parametrize("model", ["gcn", ReadsEverything])
@pytest.mark.parametrize(("directed", "single"), [(True, True), (True, False), (False, False)])
def test_scores_follow_the_kept_arcs(model, directed, single):
    graph, flips = kept_graph(3, directed), some_flips(11, single)
    trained = fitted(graph, model, epochs=2)
    victim = task_on(graph, trained).model_under_attack(CPU, single)
    assert_near(
        victim.outputs(victim.links.keys(flips)), trained.scores(with_flips(graph, flips, single))
    )


def test_under_an_inductive_split_nodes_keep_their_numbers():
    graph = csbm(100, phi=0.6, phi_test=0.6)
    trained, test = fitted(graph, "gcn"), graph.split["test"]
    task = task_on(graph, trained)
    scores = task.scores(test[FLIPS])
    assert_near(scores[test], trained.scores(with_flips(graph, test[FLIPS]))[test])
    assert np.isnan(scores[graph.split.train]).all()
    own_row = task.edge_gradients([], [test[[0, 50]]], lambda scores: scores[test[0], 0])
    assert own_row[0] != 0
    with pytest.raises(InputError, match=f"node {graph.split.train[0]}"):
        task.scores([(test[0], graph.split.train[0])])


@pytest.mark.parametrize(
    ("flips", "words"),
    [
        ([(0, 1), (1, 0)], "twice"),
        ([(2, 2)], "loop"),
        ([(0, 12)], "node 12"),
        ([(-1, 3)], "node -1"),
        ([0, 1], "k × 2"),
        ([(0.5, 1)], "k × 2"),
    ],
)
def test_faulty_flips_are_refused(flips, words):
    with pytest.raises(InputError, match=words):
        task_on(GRAPH, fitted(GRAPH, "gcn", epochs=2)).scores(flips)


def dense_gcn(weights, x, adjacency):
    operator = normalized(adjacency + torch.eye(len(x)))
    hidden = (operator @ x @ weights["first.linear.weight"] + weights["first.bias"]).relu()
    return operator @ hidden @ weights["second.linear.weight"] + weights["second.bias"]


def dense_plain_gcn(weights, x, adjacency):
    matrices = {f"{n}.linear.weight": weights[f"{n}.lin.weight"].T for n in ("first", "second")}
    return dense_gcn({**weights, **matrices}, x, adjacency)


def dense_summing_sage(weights, x, adjacency):
    heard = adjacency @ x @ weights["layer.lin_l.weight"].T + weights["layer.lin_l.bias"]
    return heard + x @ weights["layer.lin_r.weight"].T


@pytest.mark.parametrize(
    ("model", "params", "formula"),
    [
        ("gcn", {}, dense_gcn),
        (PlainGCN, {}, dense_plain_gcn),
        (Sage, {"aggr": "sum"}, dense_summing_sage),
    ],
)
def test_gradients_are_those_of_the_dense_formula(model, params, formula):
    trained = fitted(GRAPH, model, epochs=2, **params)
    task, pairs = task_on(GRAPH, trained), all_pairs(12)[::-2, ::-1]
    before = task.scores(FLIPS)

    found = task.edge_gradients(FLIPS, pairs, squares)

    adjacency = torch.tensor(dense(with_flips(GRAPH, FLIPS).adjacency), requires_grad=True)
    squares(formula(trained.weights, torch.tensor(GRAPH.x), adjacency)).backward()
    assert_near(found, (adjacency.grad + adjacency.grad.T)[tuple(pairs.T.copy())])
    assert (task.scores(FLIPS) == before).all()


def test_a_pair_of_a_directed_graph_has_the_gradient_of_all_its_arcs():
    graph = kept_graph(3)
    trained = fitted(graph, Sage, epochs=2, aggr="sum")
    pairs = all_pairs(8)
    found = task_on(graph, trained).edge_gradients([], pairs, squares)

    counts = np.zeros((8, 8), np.float32)
    np.add.at(counts, tuple(graph.arcs.index), 1)
    adjacency = torch.tensor(counts, requires_grad=True)
    squares(dense_summing_sage(trained.weights, torch.tensor(graph.x), adjacency.T)).backward()
    by_arc = adjacency.grad.numpy() * np.where(counts + counts.T, counts, 1)
    assert_near(found, (by_arc + by_arc.T)[tuple(pairs.T)])


class WithoutGradient(PlainGCN):
    @torch.no_grad()
    def forward(self, x, edge_index, edge_weight=None):
        return super().forward(x, edge_index, edge_weight)


def test_a_model_without_gradients_gives_none():
    weights = fitted(GRAPH, PlainGCN, epochs=2).module.state_dict()
    hidden = graphrobust.train(GRAPH, WithoutGradient, weights=weights, trained_on_split=True)
    for trained in (hidden, fitted(GRAPH, "mlp", epochs=2)):
        assert task_on(GRAPH, trained).edge_gradients([], FLIPS) is None


def steepest(task):
    pairs = all_pairs(task.graph.num_nodes)[::7]
    signs = 1 - 2 * task.graph.adjacency[pairs[:, 0], pairs[:, 1]]
    return pairs[np.argsort(signs * task.edge_gradients([], pairs))[-task.budget :]]


steepest.aim = "adaptive"


def test_the_default_loss_leads_an_attack_and_knows_no_test_label():
    graph, trained = csbm(), fitted(csbm(), "gcn")
    attacked, blindfolded = (
        graphrobust.attack(each, steepest, ratio=0.1, victim=trained)
        for each in (graph, with_shuffled_test_labels(graph))
    )
    assert (attacked.perturbation.flips == blindfolded.perturbation.flips).all()
    assert np.mean(trained.predict(attacked) != trained.predict(graph)) > 0.05
