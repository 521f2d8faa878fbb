"""A built-in attack spends what the graph has room for, and nothing else can look as if it had."""

import math

import numpy as np
import pytest
from scipy import sparse

import graphrobust
from graphrobust.attacks.task import Found
from graphrobust.verdicts.records import graph_fields
from tests.helpers import random_graph

QUICK = {"metattack": {"inner_steps": 3, "flips_per_step": 20, "allow_singletons": True}}
FEW_STEPS = {"steps": 3}


def spent(attacked):
    return len(attacked.perturbation.flips), attacked.perturbation.attack.possible


@pytest.mark.parametrize("method", ["random", "metattack", "minmax", "pgd", "prbcd", "grbcd"])
@pytest.mark.parametrize("ratio", [0.1, 2, 20])
def test_a_built_in_attack_spends_its_budget_or_flips_every_pair(method, ratio):
    graph = random_graph(nodes=20)
    params = {} if method == "random" else QUICK.get(method, FEW_STEPS)
    expected = min(int(ratio * graph.num_edges), math.comb(20, 2))
    assert spent(graphrobust.attack(graph, method, ratio=ratio, params=params)) == (expected,) * 2


@pytest.mark.parametrize(
    ("model", "settings"),
    [("gcn", {}), ("gcn-jaccard", {"threshold": 0.6}), ("gnnguard", {"threshold": 0.6})],
)
@pytest.mark.parametrize("method", ["pgd", "prbcd", "grbcd"])
def test_so_it_does_when_a_victim_leaves_few_useful_flips(model, settings, method):
    graph = graphrobust.generate(nodes=60, features=8, degree=6, seed=1)
    victim = graphrobust.train(graph, model, params={"epochs": 10, **settings})
    params = {**FEW_STEPS, "loss": "margin"}
    attacked = graphrobust.attack(graph, method, ratio=2, victim=victim, params=params)
    assert attacked.perturbation.attack.aim == "adaptive"
    assert spent(attacked) == (2 * graph.num_edges,) * 2


def test_dice_has_room_for_the_pairs_that_its_rules_allow():
    graph = random_graph(nodes=20)
    is_edge = graph.adjacency.toarray() > 0
    same_class = graph.y[:, None] == graph.y
    tested = np.isin(np.arange(20), graph.split.test)
    allowed = np.triu((is_edge == same_class) & (tested[:, None] | tested), 1).sum()
    assert spent(graphrobust.attack(graph, "dice", ratio=20)) == (allowed, allowed)


def test_a_users_attack_cannot_say_that_it_had_no_room(small):
    def idle(task):
        object.__setattr__(task, "budget", 0)
        return Found([], levelled_off=True)

    idle.room = "builtins:bool"
    assert spent(graphrobust.attack(small, idle, ratio=0.1)) == (0, small.num_edges // 10)


def test_an_adopted_file_keeps_the_budget_of_its_stated_ratio(small):
    np.save("one.npy", [[0, 1]])
    stated = graphrobust.adopt(small, "one.npy", threat="evasion", ratio=0.25)
    assert spent(stated) == (1, small.num_edges // 4)
    assert spent(graphrobust.adopt(small, "one.npy", threat="evasion")) == (1, 1)


def test_an_adopted_file_without_flips_is_unspent(small, caplog):
    sparse.save_npz("same.npz", small.adjacency)
    assert spent(graphrobust.adopt(small, "same.npz", threat="evasion")) == (0, 1)
    assert "changes no edge" in caplog.text


@pytest.mark.parametrize(
    ("words", "is_unspent"),
    [
        ({"local_budget": 1}, True),
        ({"controlled": [0], "controlled_budget": 5}, True),
        ({"controlled": [0], "controlled_budget": 1}, False),
        ({"controlled": [0, 1], "local_budget": 1, "ratio": 0.5}, False),
    ],
)
def test_an_adopted_file_is_held_to_what_the_nodes_budgets_allow(words, is_unspent):
    np.save("flips.npy", [[0, 1]])
    adopted = graphrobust.adopt(random_graph(), "flips.npy", threat="evasion", **words)
    record = graph_fields(adopted)
    assert (record.unspent, record.ratio) == (is_unspent, words.get("ratio"))


def test_an_adopted_file_that_passes_over_targets_says_so(caplog):
    graph = random_graph()
    targets = graph.split.test[:2]
    np.save("flips.npy", [[targets[0], other] for other in graph.split.train[:2]])
    goal = {"target_nodes": targets, "flips_per_target": 1}
    graphrobust.adopt(graph, "flips.npy", threat="evasion", holds="flips", **goal)
    assert "1 of the 2 targets have no flip" in caplog.text


def test_the_text_false_waives_no_guard():
    graph = graphrobust.generate(nodes=40, features=4)
    trained = graphrobust.train(graph, "mlp", params={"epochs": 2})
    idle = graphrobust.attack(graph, lambda task: [], ratio=0.1)
    assert not graphrobust.measure(trained, idle, min_accuracy=0, allow_unspent="false")["passed"]
    with pytest.raises(graphrobust.InputError, match="random split"):
        graphrobust.train(graph, "mlp", weights=trained.weights, trained_on_split="false")
