"""The search as a user calls it."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch

import graphrobust
from graphrobust.graphs.split import Split
from tests.attacks.search.support import PlainGCN, accuracy, csbm, fitted, searched
from tests.attacks.support import all_pairs
from tests.helpers import dense, random_graph, with_shuffled_test_labels


def flips_of(graph):
    return graph.perturbation.flips.tolist()


def dense_outputs(name, trained, x, adjacency):
    """Of a stack of adjacency matrices, from the models' definitions."""
    weights = {key: value.numpy() for key, value in trained.weights.items()}
    if name == "gcn":
        adjacency = adjacency + np.eye(len(x), dtype="f")
    scale = np.maximum(adjacency.sum(axis=2), 1) ** -0.5
    operator = scale[:, :, None] * adjacency * scale[:, None]
    if name == "gcn":
        hidden = operator @ (x @ weights["first.linear.weight"]) + weights["first.bias"]
        return (
            operator @ (hidden.clip(0) @ weights["second.linear.weight"]) + weights["second.bias"]
        )
    hidden = (x @ weights["mlp.first.weight"] + weights["mlp.first.bias"]).clip(0)
    signal = hidden @ weights["mlp.second.weight"] + weights["mlp.second.bias"]
    total = 0
    for coefficient in weights["coefficients"]:
        total = total + coefficient * signal
        signal = operator @ (operator @ signal)
    return total


def lowest_accuracy(name, trained, graph, most):
    """Over every set of up to `most` flips."""
    pairs, test = all_pairs(graph.num_nodes), graph.split.test
    lowest = 1.0
    for size in range(1, most + 1):
        chosen = pairs[list(combinations(range(len(pairs)), size))]
        flipped = np.zeros((len(chosen), graph.num_nodes, graph.num_nodes), "f")
        flipped[np.arange(len(chosen))[:, None], chosen[..., 0], chosen[..., 1]] = 1
        adjacency = abs(dense(graph.adjacency) - flipped - flipped.transpose(0, 2, 1))
        predicted = dense_outputs(name, trained, dense(graph.x), adjacency).argmax(axis=2)
        lowest = min(lowest, (predicted[:, test] == graph.y[test]).mean(axis=1).min())
    return lowest


def tiny_graph(seed, nodes=12):
    """Its features tell the classes apart, so that most test nodes are right at first."""
    graph = random_graph(nodes, density=0.25, classes=2, features=2, seed=seed)
    order = np.argsort(graph.y, kind="stable")
    split = Split(order[[0, 1, -2, -1]], order[[2, -3]], order[3:-3])
    return replace(graph, x=(graph.x + 0.4 * np.eye(2)[graph.y]).astype("f"), split=split)


@pytest.mark.parametrize(("name", "seed"), [("gcn", 0), ("gcn", 1), ("evennet", 0), ("evennet", 2)])
def test_it_finds_the_optimum_of_up_to_three_flips(name, seed):
    graph = tiny_graph(seed)
    trained = fitted(graph, name)
    optima = [lowest_accuracy(name, trained, graph, flips) for flips in (1, 2, 3)]
    found = [accuracy(trained, searched(graph, trained, flips, 500)) for flips in (1, 2, 3)]
    assert found == optima
    assert optima[-1] < accuracy(trained, graph)


@pytest.mark.parametrize("name", ["gcn", "evennet", "gcn-jaccard", "gnnguard", "h2gcn"])
def test_it_beats_prbcd_and_spends_its_budget(name):
    graph = csbm()
    trained = fitted(graph, name)
    params = {"steps": 40, "true_labels": True}
    rival = graphrobust.attack(graph, "prbcd", ratio=0.04, victim=trained, params=params)
    budget = rival.perturbation.attack.budget
    attacked = searched(graph, trained, budget, passes=200)
    assert len(flips_of(attacked)) == budget
    assert accuracy(trained, attacked) < accuracy(trained, rival)


class Masked(PlainGCN):
    def forward(self, x, edge_index, edge_weight):
        return super().forward(x, edge_index, edge_weight * (edge_weight > 0.5))


class Rounded(PlainGCN):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).softmax(1).round(decimals=2)


class WithoutGradient(PlainGCN):
    @torch.no_grad()
    def forward(self, x, edge_index):
        return super().forward(x, edge_index)


class Huge(PlainGCN):
    def forward(self, x, edge_index):
        return 1e8 * super().forward(x, edge_index)


@pytest.fixture(scope="module")
def twin_accuracy():
    twin = fitted(csbm(), PlainGCN)
    return accuracy(twin, searched(csbm(), twin, 12, passes=200))


@pytest.mark.parametrize("model", [Masked, Rounded, WithoutGradient, Huge])
def test_hiding_the_gradient_gains_a_model_nothing(model, twin_accuracy):
    graph = csbm()
    twin = fitted(graph, PlainGCN)
    hidden = graphrobust.train(
        graph, model, weights=twin.module.state_dict(), trained_on_split=True
    )
    attacked = searched(graph, hidden, 12, passes=200)
    assert attacked.perturbation.attack.aim == "adaptive"
    two_nodes = 2.5 / len(graph.split.test)
    assert accuracy(hidden, attacked) < twin_accuracy + two_nodes < accuracy(twin, graph) - 0.05


def test_a_seed_repeats_it_and_another_does_not():
    graph, trained = csbm(), fitted(csbm(), "gcn")
    first, again, other = (searched(graph, trained, 20, seed=seed) for seed in (1, 1, 2))
    assert flips_of(first) == flips_of(again) != flips_of(other)


@pytest.mark.parametrize("aimed", [True, False])
def test_it_reads_no_test_label_unless_asked(aimed):
    victim = fitted(csbm(), "gcn") if aimed else None
    graphs = csbm(), with_shuffled_test_labels(csbm())
    first, second = (searched(graph, victim, 20, true_labels=False) for graph in graphs)
    assert flips_of(first) == flips_of(second)
    assert first.perturbation.attack.aim == ("adaptive" if aimed else "transfer")


def test_it_is_never_worse_than_its_best_start():
    graph, trained = csbm(), fitted(csbm(), "gcn")
    strong = searched(graph, trained, 20, passes=300)
    weak = graphrobust.attack(graph, "dice", ratio=0.02)
    hasty = searched(graph, trained, 20, passes=1)
    resumed = searched(graph, trained, 20, passes=1, start=[strong, weak])
    assert accuracy(trained, resumed) <= accuracy(trained, strong) < accuracy(trained, hasty)


def test_it_spends_its_budget_on_a_model_that_ignores_the_edges():
    attacked = searched(csbm(), fitted(csbm(), "mlp"), 100, passes=10**6)
    assert len(flips_of(attacked)) == 100


def test_it_spends_its_budget_when_every_node_has_fallen():
    split = csbm().split
    graph = replace(csbm(), split=replace(split, test=split.test[:6]))
    trained = fitted(graph, "gcn")
    attacked = searched(graph, trained, 400, passes=10**6)
    assert (accuracy(trained, attacked), len(flips_of(attacked))) == (0, 400)


def test_a_budget_beyond_all_pairs_is_no_fault():
    graph = tiny_graph(0)
    trained = fitted(graph, "gcn")
    assert accuracy(trained, searched(graph, trained, 100)) < accuracy(trained, graph)


def test_under_an_inductive_split_it_attacks_the_test_graph():
    graph = csbm(100, phi=0.6, phi_test=0.6)
    trained = fitted(graph, "gcn")
    attacked = searched(graph, trained, 15)
    resumed = searched(graph, trained, 15, passes=1, start=attacked)
    assert np.isin(attacked.perturbation.flips, graph.split.test).all()
    assert accuracy(trained, resumed) <= accuracy(trained, attacked)
    assert accuracy(trained, attacked) < accuracy(trained, graph) - 0.1


class BreaksWhenAlone(torch.nn.Module):
    """A mean of no neighbours is 0 / 0, and without any edge it raises."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        assert edge_index.max() < len(x)
        sources, targets = edge_index
        own = self.linear(x)
        total = torch.zeros_like(own).index_add(0, targets, own[sources])
        return own + total / targets.bincount(minlength=len(x))[:, None]


def test_it_avoids_graphs_on_which_the_model_breaks():
    graph = csbm(largest_component=True)
    trained = fitted(graph, BreaksWhenAlone)
    attacked = searched(graph, trained, 30)
    assert graphrobust.evaluate(trained, attacked).accuracy < accuracy(trained, graph) - 0.1
