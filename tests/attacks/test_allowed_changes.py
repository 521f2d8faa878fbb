"""A constraint that is declared once holds for every attack, and the verifier names it."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import graphrobust
from graphrobust.attacks import ATTACKS, allowed_changes
from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.constraints import ADDITIONS, Condition, Quota
from graphrobust.data.graph import Graph
from graphrobust.graphs.base import Origin
from graphrobust.graphs.split import Split
from graphrobust.graphs.threat_model import ThreatModel
from tests.attacks.support import all_pairs
from tests.helpers import dense, random_graph

GRAPH = random_graph(24, density=0.2, seed=1)
DEGREES = np.diff(GRAPH.adjacency.indptr)
PAIRS = all_pairs(24)
QUICK = {"steps": 5, "passes": 20, "inner_steps": 3, "epochs": 2, "degree_cutoff": None}
MAX_DEGREE = 5


class OncePerGroup(Condition):
    """No two flips have the same sum of ends, modulo 7. No quota could state that."""

    fault = "two flips of one group"
    remembers = True

    def __init__(self, used=()):
        self.used = used

    def allows(self, pairs, present):
        return ~np.isin(pairs.sum(axis=1) % 7, self.used)

    def after(self, pairs, present):
        return OncePerGroup((*self.used, *pairs.sum(axis=1) % 7))


def within_max_degree(flips):
    added = np.bincount(flips[~GRAPH.has(flips)].ravel(), minlength=24)
    return (DEGREES + added <= np.maximum(DEGREES, MAX_DEGREE)).all()


NEW = {
    "quota": (
        Quota("a node above the max_degree", ADDITIONS, np.maximum(MAX_DEGREE - DEGREES, 0)),
        within_max_degree,
    ),
    "condition": (OncePerGroup(), lambda flips: len({*flips.sum(axis=1) % 7}) == len(flips)),
}


@pytest.fixture(params=NEW)
def new_constraint(request, monkeypatch):
    """In force beside `flips="add"`, which stands in for its word."""
    constraint, holds = NEW[request.param]
    declared = allowed_changes.constraints_of
    monkeypatch.setattr(
        allowed_changes, "constraints_of", lambda *given: [*declared(*given), constraint]
    )
    return constraint.fault, holds


def asking(task):
    return PAIRS[task.rules.take(PAIRS, task.graph.has(PAIRS), task.budget)]


@pytest.mark.parametrize(
    "method",
    ["random", "dice", "prbcd", "grbcd", "search", "nettack", "metattack", "meta-pgd", asking],
)
def test_a_new_constraint_holds_for_an_attack_that_has_never_heard_of_it(new_constraint, method):
    _, holds = new_constraint
    keys = ATTACKS[method].keys if isinstance(method, str) else ()
    params = {key: value for key, value in QUICK.items() if key in keys}
    budget = {"ratio": 0.5}
    if method == "nettack":
        budget = {"target_nodes": GRAPH.split.test[:5], "flips_per_target": 4, "joint": True}
    flips = graphrobust.attack(
        GRAPH, method, params=params, flips="add", **budget
    ).perturbation.flips
    assert len(flips) and holds(flips)


def test_the_verifier_names_a_new_constraint(new_constraint):
    fault, holds = new_constraint
    absent = PAIRS[~GRAPH.has(PAIRS)][:15]
    assert not holds(absent)
    with pytest.raises(graphrobust.WorkError, match=fault):
        graphrobust.attack(GRAPH, lambda task: absent, ratio=0.5, flips="add")


@given(
    seed=st.integers(0, 999),
    local=st.sampled_from([None, 1, 3]),
    kind=st.sampled_from(["both", "add", "remove"]),
    least=st.integers(0, 4),
    count=st.integers(0, 40),
)
def test_taking_flips_on_a_subgraph_equals_counting_by_hand(seed, local, kind, least, count):
    rng = np.random.default_rng(seed)
    nodes = np.sort(rng.choice(24, 16, replace=False))
    pairs = rng.permutation(all_pairs(16))
    present = dense(GRAPH.adjacency)[*nodes[pairs].T] > 0
    flips, removals, expected = Counter(), Counter(), []
    for place, (ends, is_edge) in enumerate(zip(nodes[pairs].tolist(), present, strict=True)):
        barred = kind == ("add" if is_edge else "remove") or len(expected) == count
        barred |= any(flips[end] == local for end in ends)
        barred |= is_edge and any(DEGREES[end] - removals[end] <= least for end in ends)
        if not barred:
            expected.append(place)
            flips.update(ends)
            removals.update(ends if is_edge else ())
    threat_model = ThreatModel(local_budget=local, flips=kind, min_degree=least)
    allowed = AllowedChanges(threat_model, GRAPH).among(nodes)
    assert allowed.take(pairs, present, count).tolist() == expected


def test_a_users_attack_cannot_add_nodes():
    def injecting(task):
        return graphrobust.Found([[0, 24]], new_nodes=task.graph.x[:1])

    with pytest.raises(graphrobust.WorkError, match="new nodes"):
        graphrobust.attack(GRAPH, injecting, ratio=0.5)


def test_a_joint_attack_keeps_its_node_numbers_when_it_cuts_an_inductive_graph():
    path = sparse.csr_array(np.eye(6, k=1, dtype=np.float32) + np.eye(6, k=-1, dtype=np.float32))
    split = Split(np.array([0, 1]), np.array([2]), np.array([3, 4, 5]), inductive=True)
    graph = Graph(path, np.eye(6, dtype=np.float32), np.arange(6) % 2, 2, split, Origin("path"))
    seen = []

    def cutting(task):
        seen.append((len(task.view.y), *task.goal_positions()))
        return [[task.goal[0] - 1, task.goal[0]]]

    graphrobust.attack(graph, cutting, target_nodes=[3, 5], flips_per_target=1, joint=True)
    assert seen == [(6, 3), (6, 5)]
