"""`controlled_direction`: every attack flips only the attacker's own arcs, or refuses."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.nn import GraphConv

import graphrobust
from graphrobust.attacks import ATTACKS
from graphrobust.verdicts.records import graph_fields
from tests.attacks.threats.test_constraints import ON_EDGES, QUICK, some, threat_models
from tests.helpers import cli, random_graph


def directed(nodes, density, seed=3):
    data = random_graph(nodes, density, seed=seed).to_pyg()
    data.edge_index = data.edge_index[:, np.random.default_rng(0).random(data.num_edges) < 0.6]
    return graphrobust.generate(data, keep="directions")


GRAPH = directed(14, 0.3)
ARCS = {*map(tuple, GRAPH.arcs.pairs.tolist())}


class Inflow(torch.nn.Module):
    """A node hears only from those that have an arc into it."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.layer = GraphConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


@pytest.fixture(scope="module")
def victim():
    return graphrobust.train(GRAPH, "gcn", params={"epochs": 3, "hidden": 4})


def changed_arcs(graph):
    return ARCS ^ {*map(tuple, graph.arcs.pairs.tolist())}


@pytest.mark.parametrize("name", ON_EDGES)
def test_a_result_keeps_the_direction_or_is_refused_by_name(name, victim):
    entry = ATTACKS[name]
    params = {key: value for key, value in QUICK.items() if key in entry.keys}
    aimed = {"victim": victim} if entry.aimable and entry.threat == "evasion" else {}

    @settings(max_examples=2 if entry.threat == "poisoning" and entry.aim != "blind" else 6)
    @given(threat_models(entry), some(range(14), 5), st.sampled_from(["out", "in"]))
    def check(words, own, direction):
        words = words | {"controlled": own, "controlled_direction": direction}
        try:
            attacked = graphrobust.attack(GRAPH, name, params=params, **aimed, **words)
        except graphrobust.NotApplicableError as error:
            assert "`controlled_direction`" in str(error)
            assert "controlled_direction" not in entry.honours
            return
        copies = map(attacked.copy_for, range(len(attacked.targets)))
        for graph in copies if attacked.separate else [attacked]:
            changed = changed_arcs(graph)
            assert len(changed) == len(graph.perturbation.flips)
            assert all(arc[direction == "in"] in own for arc in changed)
            ends = Counter(node for arc in changed for node in arc if node in own)
            assert max(ends.values(), default=0) <= words.get("controlled_budget", 99)
            assert not {"add": changed & ARCS, "remove": changed - ARCS}.get(words.get("flips"))

    check()


@pytest.mark.parametrize("name", ["random", "dice", "prbcd", "search"])
def test_the_budget_is_spent_in_the_allowed_direction(name):
    params = {key: 20 for key in ("steps", "passes") if key in ATTACKS[name].keys}
    words = {"controlled": GRAPH.split.test[:3], "controlled_direction": "out", "flips": "add"}
    attacked = graphrobust.attack(GRAPH, name, controlled_budget=1, params=params, **words)
    assert len(attacked.perturbation.flips) >= 2 and not graph_fields(attacked).unspent


def test_a_users_attack_proposes_and_scores_arcs():
    own, other = next((u, v) for u in range(14) for v in range(u) if not {(u, v), (v, u)} & ARCS)
    model = graphrobust.train(GRAPH, Inflow, params={"epochs": 2})

    def one_arc(task):
        moved = (task.scores([(own, other)]) != task.scores()).any(axis=1)
        assert np.flatnonzero(moved).tolist() == [other]
        assert task.edge_gradients([], [(own, other)]).shape == (1,)
        return [(own, other)]

    one_arc.aim = "adaptive"
    options = {"controlled": [own], "ratio": 0.1, "victim": model}
    attacked = graphrobust.attack(GRAPH, one_arc, controlled_direction="out", **options)
    assert changed_arcs(attacked) == {(own, other)}
    with pytest.raises(graphrobust.WorkError, match="against the controlled_direction"):
        graphrobust.attack(GRAPH, one_arc, controlled_direction="in", **options)


def test_a_start_of_pairs_takes_the_allowed_arcs(victim):
    words = {"controlled": GRAPH.split.test[:2], "flips": "add", "ratio": 0.2}
    start = graphrobust.attack(GRAPH, "grbcd", params={"steps": 3}, **words)
    options = {"start": start, "victim": victim, "params": {"passes": 2}}
    attacked = graphrobust.attack(GRAPH, "search", controlled_direction="out", **options, **words)
    assert {source for source, _ in changed_arcs(attacked)} <= {*words["controlled"]}


def test_the_default_is_stated_and_the_word_is_stored():
    GRAPH.save("g.npz")
    attack = "attack g.npz --method random --ratio 0.2 --controlled 0,1"
    assert cli(attack).record["threat_model"]["controlled_direction"] == "both"
    record = cli(f"{attack} --controlled-direction OUT").record
    assert graphrobust.load(record["graph"]).threat_model.controlled_direction == "out"


def test_what_has_no_direction_refuses_it():
    words = {"controlled": [0], "controlled_direction": "out", "ratio": 0.1}
    with pytest.raises(graphrobust.NotApplicableError, match="is undirected"):
        graphrobust.attack(random_graph(), "random", **words)
    with pytest.raises(graphrobust.NotApplicableError, match="controlled_direction"):
        graphrobust.train(GRAPH, "gcn", harden="adversarial", **words)
    stranger = next(node for node in range(1, 14) if (node, 0) not in ARCS)
    np.save("flips.npy", [[stranger, 0]])
    with pytest.raises(graphrobust.InputError, match="against the controlled_direction"):
        graphrobust.adopt(GRAPH, "flips.npy", threat="evasion", **words)


def test_an_audit_spares_a_node_that_only_forged_arcs_could_turn():
    graph = directed(60, 0.08)
    model = graphrobust.train(graph, Inflow, params={"epochs": 30})
    right = graph.split.test[(model.predict(graph) == graph.y)[graph.split.test]]
    words = {"target_nodes": right[:1], "controlled": right[:1], "ratio": 0.1, "effort": "quick"}
    (forged,) = graphrobust.audit(model, graph, **words, min_accuracy=1)
    (own,) = graphrobust.audit(model, graph, **words, controlled_direction="out", min_accuracy=1)
    assert (forged["target_accuracy"], own["target_accuracy"]) == (0, 1)
    assert forged["threat_model"]["controlled_direction"] == "both"
    assert own["passed"] and own["reached"], own["warnings"]
    assert [reason for reason in own["left_out"] if "no gradient" not in reason] == []
