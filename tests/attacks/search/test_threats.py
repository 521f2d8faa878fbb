"""The search under a threat model, against enumeration and against a rule of thumb."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

import graphrobust
from benchmarks.search_fraud import RECALL, Payments, accounts, rule_of_thumb
from graphrobust.analysis.evaluation import evaluate
from graphrobust.attacks.search import probing, single_target
from tests.attacks.search.support import PlainGCN, Sage, accuracy, csbm, fitted
from tests.attacks.search.test_search import dense_outputs, tiny_graph
from tests.attacks.support import all_pairs
from tests.helpers import dense


def search(graph, victim, passes=400, params=None, **words):
    params = {"passes": passes, "true_labels": True, **(params or {})}
    return graphrobust.attack(graph, "search", victim=victim, params=params, **words)


def margins(outputs, graph, node):
    """Of two classes, in a stack of outputs."""
    return (outputs[..., node, 0] - outputs[..., node, 1]) * (1 - 2 * graph.y[node])


def right_targets(trained, attacked):
    return [each.right for each in evaluate(trained, attacked).target_outcomes]


@pytest.mark.parametrize("name", ["gcn", "evennet"])
@pytest.mark.parametrize("words", [{}, {"flips": "remove"}, {"controlled": [0, 1, 2]}], ids=str)
def test_it_turns_each_target_that_any_two_flips_can(name, words):
    graph = tiny_graph(0)
    trained, clean = fitted(graph, name), dense(graph.adjacency)
    pairs = all_pairs(graph.num_nodes)
    if "flips" in words:
        pairs = pairs[clean[pairs[:, 0], pairs[:, 1]] > 0]
    pairs = pairs[np.isin(pairs, words.get("controlled", pairs)).any(axis=1)]
    singles = np.zeros((len(pairs) + 1, *clean.shape), "f")
    singles[np.arange(len(pairs))[:, None], pairs, pairs[:, ::-1]] = 1
    flipped = singles[list(combinations(range(len(singles)), 2))].sum(axis=1)
    outputs = dense_outputs(name, trained, dense(graph.x), abs(clean - flipped))
    holds = [margins(outputs, graph, node).min() > 0 for node in graph.split.test]

    attacked = search(graph, trained, target_nodes=graph.split.test, flips_per_target=2, **words)

    assert right_targets(trained, attacked) == holds
    assert not all(holds)


def test_it_finds_the_best_two_binary_features_of_a_target():
    graph = csbm()
    graph = replace(graph, x=(graph.x > 0).astype("f"))
    trained, adjacency = fitted(graph, "gcn"), dense(graph.adjacency)[None]
    clean = dense_outputs("gcn", trained, graph.x, adjacency)[0]
    node = max(graph.split.test, key=lambda each: margins(clean, graph, each))

    def margin_with(x):
        return margins(dense_outputs("gcn", trained, x, adjacency)[0], graph, node)

    toggles = np.zeros((graph.num_features, *graph.x.shape), "f")
    toggles[:, node] = np.eye(graph.num_features)
    lowest = min(margin_with(abs(graph.x - a - b)) for a, b in combinations(toggles, 2))

    attacked = search(graph, trained, target_nodes=[node], feature_budget=2)

    assert 0 < lowest == pytest.approx(margin_with(attacked.copy_for(0).x), abs=1e-5)


class FlagsBothExtremes(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x, edge_index):
        oddness = abs(x[:, :1] - 0.3) - 0.1
        return torch.cat([-oddness, oddness], 1)


def test_a_real_column_can_go_between_its_bounds():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 3)).astype("f")
    graph = replace(csbm(), x=x, y=(abs(x[:, 0] - 0.3) > 0.1).astype(np.int64))
    weights = FlagsBothExtremes(3, 2).state_dict()
    trained = graphrobust.train(graph, FlagsBothExtremes, weights=weights, trained_on_split=True)
    odd = graph.split.test[graph.y[graph.split.test] == 1][:8]
    attacked = search(graph, trained, 1000, target_nodes=odd, feature_budget=1)
    assert not any(right_targets(trained, attacked))


def test_fraudsters_match_the_rule_of_thumb_and_do_better_with_their_columns():
    graph = accounts(1200)
    trained = graphrobust.train(graph, Payments, params={"epochs": 40})
    fraudsters = graph.split.test[graph.y[graph.split.test] == 1]
    arcs = {"controlled": fraudsters, "controlled_budget": 3, "flips": "add"}

    def recall(**words):
        attacked = search(graph, trained, 150, RECALL, **words)
        assert len(attacked.perturbation.flips) == 3 * len(fraudsters)
        return graphrobust.measure(trained, attacked, **RECALL)["recall"]

    with_columns = recall(**arcs, feature_budget=2, feature_change=0.2)
    assert with_columns < recall(**arcs) <= rule_of_thumb(graph, trained, fraudsters)


def test_it_attacks_through_the_accounts_that_it_controls():
    graph, trained = csbm(), fitted(csbm(), Sage)
    words = {"controlled": graph.split.train[:4], "controlled_budget": 2, "flips": "add"}
    goal = {"target_nodes": graph.split.test[:12], "joint": True}
    linked, edited = (
        sum(right_targets(trained, search(graph, trained, passes, **goal, **words, **more)))
        for passes, more in ((150, {}), (600, {"feature_budget": 8}))
    )
    drawn = graphrobust.attack(graph, "random", threat="evasion", **goal, **words)
    assert edited < linked < sum(right_targets(trained, drawn))


class ByNodeNumber(PlainGCN):
    """It cannot run on a part of the graph."""

    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + torch.zeros(1500, 1)


@pytest.mark.parametrize("model", ["gcn", ByNodeNumber])
def test_the_surroundings_of_a_target_serve_as_well_as_the_whole_graph(model, monkeypatch):
    graph = graphrobust.generate(nodes=1500, features=8, degree=2, feature_strength=5, epsilon=0.5)
    trained = fitted(graph, model, epochs=10)
    words = {"target_nodes": graph.split.test[:4], "flips_per_target": 1}
    whole = search(graph, trained, 100, **words)
    sizes, real = [], probing.subgraph
    monkeypatch.setattr(single_target, "LARGE", 0)
    monkeypatch.setattr(
        probing, "subgraph", lambda g, nodes: sizes.append(len(nodes)) or real(g, nodes)
    )

    cropped = search(graph, trained, 100, **words)

    assert cropped.perturbation.flips.tolist() == whole.perturbation.flips.tolist()
    assert 0 < max(sizes) < graph.num_nodes / 2


def test_it_keeps_the_flips_and_edits_of_a_stronger_start():
    graph, trained = csbm(), fitted(csbm(), "gcn")
    words = {"target_nodes": graph.split.test[:3], "flips_per_target": 1, "feature_budget": 1}
    strong = search(graph, trained, **words)
    resumed = search(graph, trained, 1, start=strong, **words)
    before, after = (
        graphrobust.evaluate(trained, each).target_outcomes for each in (strong, resumed)
    )
    assert all(new.margin <= old.margin + 1e-6 for old, new in zip(before, after, strict=True))


def test_it_switches_a_category_and_keeps_the_table_valid():
    countries = np.random.default_rng(0).choice(["de", "fr", "us"], 60)
    rows = [f"a{k},{int(each == 'fr')},{k % 7},{each}" for k, each in enumerate(countries)]
    Path("nodes.csv").write_text("\n".join(["id,label,age,country", *rows]))
    Path("edges.csv").write_text("source,target\na0,a1\na2,a3")
    graph = graphrobust.generate(node_table="nodes.csv", edges="edges.csv", split="60/20/20")
    trained = fitted(graph, "mlp", epochs=100)
    assert accuracy(trained, graph) == 1

    attacked = search(graph, trained, 40, feature_budget=1)

    assert accuracy(trained, attacked) == 0
    is_country = [name.startswith("country=") for name in graph.names.features]
    assert (dense(attacked.x)[:, is_country].sum(axis=1) == 1).all()


class SafeWithAnyOldFriend(FlagsBothExtremes):
    """Node 0 is of class 1 while it has a neighbour below 4, and each removal seems to help it."""

    def forward(self, x, edge_index):
        friends = ((edge_index[1] == 0) & (edge_index[0] < 4)).sum()
        lead = torch.full((len(x), 1), (5.0 - friends) if friends else -1.0)
        return torch.cat([-lead, lead], 1)


@pytest.mark.parametrize("flips", [3, 4])
def test_it_finds_removals_that_pay_only_together(flips):
    star = np.zeros((200, 200), "f")
    star[0, 1:4] = star[1:4, 0] = 1
    graph = replace(csbm(), adjacency=sparse.csr_array(star))
    graph = replace(graph, y=np.where(np.arange(200) == 0, 1, graph.y))
    weights = SafeWithAnyOldFriend(16, 2).state_dict()
    trained = graphrobust.train(graph, SafeWithAnyOldFriend, weights=weights, trained_on_split=True)
    attacked = search(graph, trained, target_nodes=[0], flips_per_target=flips)
    assert right_targets(trained, attacked) == [False]
