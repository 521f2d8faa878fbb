"""Attacks on a graph with kept directions, weights and edge features."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn import GCNConv

import graphrobust
from graphrobust import WorkError
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.warm_starts import checked_starts
from tests.attacks.support import task_for
from tests.graphs.test_arcs import NODES, kept_graph

ALL_ARCS = {(i, j) for i in range(NODES) for j in range(NODES) if i != j}


def arcs_of(graph):
    return {(i, j) for i, j in graph.arcs.index.T.tolist() if i != j}


def flips_of(attacked):
    return set(map(tuple, attacked.perturbation.flips.tolist()))


@given(st.integers(0, 999), st.sampled_from(["random", "dice"]), st.sampled_from([0.5, 1, 20]))
def test_blind_attacks_flip_single_arcs_on_a_budget_of_arcs(seed, method, ratio):
    graph = kept_graph(seed)
    before = arcs_of(graph)
    allowed = ALL_ARCS
    if method == "dice":
        test = set(graph.split.test)
        allowed = {
            (i, j)
            for i, j in ALL_ARCS
            if ((i, j) in before) == (graph.y[i] == graph.y[j]) and {i, j} & test
        }
    attacked = graphrobust.attack(graph, method, ratio=ratio)
    made = attacked.perturbation
    assert arcs_of(attacked) ^ before == flips_of(attacked) <= allowed
    assert made.attack.budget == int(ratio * len(before))
    assert len(made.flips) == made.attack.possible == min(made.attack.budget, len(allowed))
    assert made.single_arcs
    assert not made.attack.simple_view


def test_new_arcs_point_either_way():
    attacked = graphrobust.attack(kept_graph(1), "random", ratio=1)
    sources, targets = attacked.perturbation.flips[attacked.added].T
    assert (sources < targets).any()
    assert (sources > targets).any()


def test_the_verifier_tells_an_arc_from_its_opposite():
    task = task_for(kept_graph(1))
    both = [[3, 1], [1, 3]]
    assert task.rules.verified_flips("own", both, 10, single_arcs=True).tolist() == both
    with pytest.raises(WorkError, match="same arc twice"):
        task.rules.verified_flips("own", [[3, 1], [3, 1]], 10, single_arcs=True)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("grbcd", {}),
        ("injection", {"params": {"steps": 1}}),
        ("metattack", {}),
        (lambda task: [[1, 0]], {}),
    ],
)
def test_any_other_attack_records_that_it_used_the_simple_view(method, options):
    graph = kept_graph(1)
    graphrobust.attack(graph, method, ratio=0.2, **options).save("attacked.npz")
    made = graphrobust.load("attacked.npz").perturbation
    assert made.attack.simple_view
    assert not made.single_arcs
    assert made.attack.budget == graph.num_edges // 5


def test_a_start_of_pairs_becomes_one_arc_for_each():
    graph = kept_graph(1)
    pairs = {(min(arc), max(arc)) for arc in ALL_ARCS}
    start = graphrobust.attack(graph, lambda task: pairs, ratio=20)
    (converted,) = checked_starts(start, ATTACKS["search"], graph, task_for(graph, len(pairs)))
    arcs = set(map(tuple, converted.flips.tolist()))
    assert {(min(arc), max(arc)) for arc in arcs} == pairs
    assert {arc for arc in arcs_of(graph) if arc[::-1] not in arcs_of(graph)} <= arcs


class Directed(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.convolution = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index, edge_weight=None):
        return self.convolution(x, edge_index, edge_weight)


@pytest.mark.parametrize("method", ["prbcd", "injection"])
@pytest.mark.parametrize(("model", "aim"), [(Directed, "transfer"), ("gcn", "adaptive")])
def test_a_gradient_attack_is_not_aimed_at_a_model_that_reads_the_arcs(method, model, aim, caplog):
    graph = kept_graph(1)
    victim = graphrobust.train(graph, model, params={"epochs": 2})
    attacked = graphrobust.attack(graph, method, ratio=0.2, victim=victim, params={"steps": 1})
    assert attacked.perturbation.attack.aim == aim
    assert ("reads the kept directions" in caplog.text) == (aim == "transfer")
