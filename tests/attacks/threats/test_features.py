"""Feature edits on a table's columns, and the gradient attacks under constraints."""

from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest

import graphrobust
from graphrobust.attacks.feature_rules import FeatureRules
from graphrobust.attacks.target_nodes import threat_model_for
from graphrobust.graphs.features import edited
from tests.helpers import cli, dense


@pytest.fixture
def accounts():
    rng = np.random.default_rng(0)
    rows = ["id,label,Account Age,amount,verified,country"]
    for node in range(60):
        amount = "" if node % 5 == 0 else f"{rng.normal(node % 2 * 50, 20):.2f}"
        country = rng.choice(["de", "fr", "us"])
        label = ["fair", "fraud"][node % 2]
        rows.append(f"a{node},{label},{rng.integers(900)},{amount},{rng.integers(2)},{country}")
    Path("nodes.csv").write_text("\n".join(rows))
    edges = [f"a{node},a{(node + 2) % 60}" for node in range(60)]
    Path("edges.csv").write_text("\n".join(["source,target", *edges]))
    assert not cli(
        "generate --node-table nodes.csv --edges edges.csv --split 60/20/20 --out g.npz"
    ).code
    return graphrobust.load("g.npz")


@pytest.mark.parametrize("method", ["random", "prbcd"])
def test_edits_keep_a_table_valid_and_the_file_gives_back_the_clean_graph(accounts, method):
    words = {"controlled": "fraud", "feature_budget": 2, "fixed_columns": "account_age"}
    graphrobust.attack(accounts, method, **words).save("a.npz")
    attacked = graphrobust.load("a.npz")
    assert attacked.clean.digest == accounts.digest
    before, after = (
        dict(zip(g.names.features, dense(g.x).T, strict=True)) for g in (accounts, attacked)
    )
    changed = {name: before[name] != after[name] for name in before}
    countries = [name for name in before if name.startswith("country=")]
    moved = np.any([changed[name] for name in countries], axis=0)
    columns = moved.astype(int) + changed["amount"] + changed["verified"]
    assert moved.any() and changed["amount"].any()
    assert columns.max() == 2 and not columns[accounts.y == 0].any()
    assert (sum(after[name] for name in countries) == 1).all()
    assert np.isin([after[name] for name in [*countries, "verified"]], (0, 1)).all()
    assert not (changed["Account Age"] | changed["amount is missing"]).any()
    assert not changed["amount"][before["amount is missing"] == 1].any()


def test_the_best_edits_for_a_gradient_are_those_of_brute_force(accounts):
    rules = FeatureRules(threat_model_for(accounts, {"feature_budget": 2}), accounts)
    x = dense(accounts.x)
    place = {name: at for at, name in enumerate(accounts.names.features)}
    options = [
        [{place[name]: bound} for bound in (x[:, place[name]].min(), x[:, place[name]].max())]
        for name in ("Account Age", "amount", "verified")
    ]
    countries = [at for name, at in place.items() if name.startswith("country=")]
    options.append([{at: at == chosen for at in countries} for chosen in countries])
    for node in (1, 2, 3, 4):
        gains = np.random.default_rng(node).normal(size=x.shape[1]) / np.ptp(x, axis=0)
        best = max(
            sum(gains[at] * (value - x[node, at]) for at, value in (first | second).items())
            for two in combinations(options, 2)
            for first, second in product(*two)
        )
        after = dense(edited(accounts.x, rules.best(np.array([node]), gains[None])))
        assert (after[node] - x[node]) @ gains == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize(
    "words",
    [
        {"local_budget": 0.5},
        {"target_nodes": "1", "controlled": "0", "ratio": 0.6},
        {"target_nodes": "gab", "flips_per_target": 2, "joint": True},
        {"feature_budget": 2, "controlled": "1"},
    ],
)
def test_prbcd_beats_random_changes_under_the_same_threat_model(words):
    graph = graphrobust.generate(nodes=100, features=8, phi=0.6, seed=1)
    trained = graphrobust.train(graph, "gcn", params={"epochs": 40, "hidden": 8})
    if words.get("target_nodes") == "gab":
        words = {**words, "target_nodes": graph.split.test[:10]}
    params = {"steps": 15, "true_labels": True}
    aimed = graphrobust.attack(graph, "prbcd", victim=trained, params=params, **words)
    blind = graphrobust.attack(graph, "random", threat="evasion", **words)
    strong, weak = (graphrobust.measure(trained, each) for each in (aimed, blind))
    assert strong[strong["metric"]] < weak[weak["metric"]] - 0.1
    assert not strong["unspent"]
