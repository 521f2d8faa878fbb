"""Naming targets, keeping their copies, and scoring them."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import graphrobust
from graphrobust.attacks.target_nodes import threat_model_for
from graphrobust.graphs.base import Names
from tests.helpers import ROOT, cli, dense, random_graph

QUICK = {"epochs": 30, "hidden": 8}


@pytest.fixture(scope="module")
def graph():
    made = graphrobust.generate(nodes=120, features=8, phi=0.7, seed=1)
    return replace(made, names=Names([f"n{node}" for node in range(120)], ["fair", "Fraud"]))


@pytest.fixture(scope="module")
def trained(graph):
    return graphrobust.train(graph, "gcn", params=QUICK)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.txt", "n7\nn3\n\nn7\n"),
        ("t.txt", "n7 n3"),
        ("t.csv", "n7,n3\n"),
        ("t.csv", "\ufeffscore;Node ID\r\n0,5;n7\r\n1;n3\r\n"),
        ("t.csv", ",id\n0,n7\n1,n3\n"),
        ("t.csv", ",0\n0,n7\n1,n3\n"),
        ("t.csv", "account\nn7\nn3\n"),
        ("t.json", '["n7", "n3"]'),
        ("t.json", '{"idx_test": ["n1"], "attacked_test_nodes": ["n7", "n3"]}'),
    ],
)
def test_a_file_names_nodes_by_the_graphs_own_ids(graph, name, text):
    Path(name).write_text(text)
    assert threat_model_for(graph, {"target_nodes": name}).targets == (7, 3)


def test_a_class_is_its_test_nodes_as_targets_and_all_its_nodes_as_controlled(graph):
    found = threat_model_for(graph, {"target_nodes": "fraud", "controlled": "fraud"})
    assert set(found.controlled_nodes) == set(np.flatnonzero(graph.y == 1))
    assert set(found.targets) == set(found.controlled_nodes) & set(graph.split.test)


def test_the_recipes_choose_as_their_authors_do(graph):
    degrees = dense(graph.adjacency).sum(axis=1)
    test = graph.split.test
    nettack, gab = (
        threat_model_for(graph, {"target_nodes": r}).targets for r in ("nettack", "GAB")
    )
    assert (len(nettack), len(gab), gab[:20]) == (40, 50, nettack[:20])
    assert degrees[[*gab[20:30]]].min() >= degrees[[*gab[40:]]].max()
    assert degrees[[*gab[30:40]]].max() <= degrees[[*gab[40:]]].min()
    assert {*nettack, *gab} <= set(test)
    busy = random_graph(40)
    expected = [node for node in busy.split.test if dense(busy.adjacency)[node].sum() > 10]
    assert [*threat_model_for(busy, {"target_nodes": "pro-gnn"}).targets] == expected


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--target-nodes absent.csv", ["no file, class or id", "Fraud"]),
        ("--target-nodes t.txt", ["line 2", "'n999'"]),
        ("--target-nodes fraud --ratio 0.1 --flips-per-target 1", ["Give one"]),
        ("--flips-per-target 2", ["--target-nodes"]),
        ("--target-nodes fraud --method prbcd --set targets=train", ["Give one"]),
        ("--flips add", ["no budget"]),
        ("--local-budget -1", ["--local-budget"]),
        ("--local-budget 2.5", ["--local-budget"]),
        ("--feature-budget 1 --fixed-columns age", ["no column 'age'"]),
    ],
)
def test_bad_words_are_refused(graph, flags, words):
    graph.save("g.npz")
    Path("t.txt").write_text("n1\nn999\n")
    assert cli(f"attack g.npz --method random {flags}").refused(*words)


@pytest.mark.parametrize("threat", ["evasion", "poisoning"])
def test_each_target_is_scored_on_its_own_copy(graph, threat):
    targets = graph.split.test[:4]
    graphrobust.attack(graph, "dice", target_nodes=targets, threat=threat).save("a.npz")
    attacked = graphrobust.load("a.npz")
    graphrobust.train(attacked, "gcn", params=QUICK).save("m.safetensors")
    result = graphrobust.evaluate(graphrobust.load("m.safetensors"), attacked)

    right = []
    for index, (target, outcome) in enumerate(zip(targets, result.target_outcomes, strict=True)):
        own = replace(attacked.copy_for(index), perturbation=None)
        assert outcome.flips == outcome.degree + 2 == (own.adjacency != graph.adjacency).nnz / 2
        fit = graphrobust.train(own if threat == "poisoning" else graph, "gcn", params=QUICK)
        shares = np.exp(fit.scores(own)[target]) / np.exp(fit.scores(own)[target]).sum()
        assert outcome.margin == pytest.approx(2 * shares[graph.y[target]] - 1, abs=1e-5)
        right.append(outcome.margin > 0)
    assert result.target_accuracy == np.mean(right) < result.clean_target_accuracy
    assert result.accuracy is None


def test_poisoned_copies_need_a_model_that_was_trained_on_them(graph, trained):
    attacked = graphrobust.attack(graph, "random", target_nodes=graph.split.test[:2])
    with pytest.raises(graphrobust.InputError, match="not trained on it"):
        graphrobust.evaluate(trained, attacked)
    with pytest.raises(graphrobust.NotApplicableError, match="given weights"):
        graphrobust.train(attacked, "gcn", weights=trained, trained_on_poisoned=True)


@pytest.mark.parametrize("joint", ["", "--joint"])
def test_a_gate_tests_the_targets(graph, trained, joint):
    graph.save("g.npz")
    trained.save("m.safetensors")
    ids = ",".join(f"n{node}" for node in graph.split.test[:5])
    made = cli(f"attack g.npz --method dice --target-nodes {ids} --flips-per-target 1,20 {joint}")
    assert [(each["budget"], each["threat"]) for each in made.records] == [
        (5, "evasion"),
        (100, "evasion"),
    ]
    tested = f"m.safetensors --graph {made.records[1]['graph']} --margins m.csv"
    run = cli(f"evaluate {tested} --min-accuracy 0.5")
    (record,) = run.records
    assert (run.code, record["metric"], record["targets"]) == (1, "target_accuracy", 5)
    assert record["accuracy"] > 0.5 if joint else record["accuracy"] is None
    rows = list(csv.DictReader(Path("m.csv").read_text().splitlines()))
    assert ",".join(row["id"] for row in rows) == ids
    assert np.mean([float(row["margin"]) > 0 for row in rows]) == record["target_accuracy"]
    assert "target accuracy" in cli(f"evaluate {tested} --table").out.replace("_", " ")


def test_separate_copies_survive_pyg_and_export_as_changes(graph):
    attacked = graphrobust.attack(
        graph, "random", target_nodes=["n3", "n5"], flips_per_target=2, feature_budget=1
    )
    assert graphrobust.Graph.from_pyg(attacked.to_pyg()).digest == attacked.digest != graph.digest
    graphrobust.export(attacked, "g.csv")
    for name, count in (("flips", 2), ("edits", 1)):
        rows = csv.DictReader(Path(f"g-{name}.csv").read_text().splitlines())
        assert [row["aimed_at"] for row in rows] == ["n3"] * count + ["n5"] * count
    with pytest.raises(graphrobust.InputError, match="own copy"):
        graphrobust.export(attacked, "g.graphml")
    attacked.save("a.npz")
    assert cli("inspect a.npz").record["target_ids"] == ["n3", "n5"]
    arrays = dict(np.load("a.npz"))
    assert json.loads(str(arrays["meta"]))["format_version"] == 4
    np.savez("a.npz", **arrays | {"flips": arrays["flips"][:1]})
    with pytest.raises(graphrobust.InputError, match="was changed"):
        graphrobust.load("a.npz")


def test_a_published_nettack_graph_is_adopted_with_its_targets(caplog):
    graph = random_graph(60, density=0.1)
    targets = graph.split.test[:2].tolist()
    made = graphrobust.attack(
        graph, "random", target_nodes=targets, flips_per_target=20, joint=True
    )
    sparse.save_npz("toy_nettack_adj_20.0.npz", made.adjacency)
    with pytest.raises(graphrobust.InputError, match=r"toy_nettacked_nodes\.json"):
        graphrobust.adopt(graph, "toy_nettack_adj_20.0.npz", threat="poisoning")
    sets = {f"idx_{phase}": graph.split[phase].tolist() for phase in ("train", "val", "test")}
    Path("toy_nettacked_nodes.json").write_text(json.dumps(sets | {"attacked_test_nodes": targets}))
    adopted = graphrobust.adopt(graph, "toy_nettack_adj_20.0.npz", threat="poisoning")
    assert (adopted.targets.tolist(), adopted.digest) == (targets, made.digest)
    assert adopted.perturbation.attack.budget == 40
    assert "split" not in caplog.text
    with pytest.raises(graphrobust.InputError, match="has an addition"):
        graphrobust.adopt(graph, "toy_nettack_adj_20.0.npz", threat="poisoning", flips="remove")


def test_a_spec_notices_edited_targets_beside_a_published_graph(without_figures):
    graph = random_graph(60, density=0.1)
    graph.save("g.npz")
    targets = graph.split.test[:3].tolist()
    made = graphrobust.attack(graph, "random", target_nodes=targets, flips_per_target=1, joint=True)
    sparse.save_npz("toy_nettack_adj_2.0.npz", made.adjacency)
    Path("spec.yaml").write_text(
        """
        datasets: g.npz
        attacks: [{from: toy_nettack_adj_2.0.npz, threat: evasion, ratio: 0.1}]
        models: [{model: gcn, params: {epochs: 2}}]
        seeds: 1
        """
    )
    for listed in (targets, graph.split.test[:4].tolist()):
        Path("toy_nettacked_nodes.json").write_text(json.dumps({"attacked_test_nodes": listed}))
        [attacked] = [each for each in graphrobust.run("spec.yaml", out="out") if each["method"]]
        assert attacked["targets"] == len(listed)


def test_a_spec_sweeps_the_flips_and_notices_an_edited_file(graph, without_figures):
    graph.save("g.npz")
    Path("t.txt").write_text("\n".join(f"n{node}" for node in graph.split.test[:5]))
    Path("spec.yaml").write_text(
        """
        datasets: g.npz
        attacks:
          - {method: dice, target_nodes: t.txt, flips_per_target: [0, 1, 20]}
          - {method: random, threat: evasion, controlled: fraud, controlled_budget: 1}
        models: [{model: gcn, params: {epochs: 30, hidden: 8}}]
        seeds: 1
        gates: [{method: dice, flips_per_target: 20, min_accuracy: 0.5}]
        """
    )
    run = cli("run spec.yaml")
    assert [each.get("budget") for each in run.records] == [None, 5, 100, np.sum(graph.y == 1)], (
        run.err
    )
    assert run.code == 1 and "target_accuracy is" in run.err
    Path("t.txt").write_text(f"n{graph.split.test[0]}")
    assert [each.get("targets") for each in cli("run spec.yaml").records] == [None, 1, 1, None]


def test_a_stored_checkpoint_with_a_fit_for_each_copy_gives_its_recorded_margins():
    stem = ROOT / "tests" / "fixtures" / "v2" / "separate-copies"
    stored = [graphrobust.load(stem.with_suffix(suffix)) for suffix in (".safetensors", ".npz")]
    margins = [each.margin for each in graphrobust.evaluate(*stored).target_outcomes]
    assert margins == pytest.approx([0.010436, 0.154324], abs=1e-4)


def test_an_attack_that_puts_targets_right_draws_a_warning(graph, trained):
    wrong = np.intersect1d(graph.split.test, np.flatnonzero(trained.predict(graph) != graph.y))
    attacked = graphrobust.attack(graph, "grbcd", victim=trained, target_nodes=wrong[:2])
    record = graphrobust.measure(trained, attacked)
    assert record["target_accuracy"] > record["clean_target_accuracy"] == 0
    assert "true_labels" in record["warnings"][0]["message"]
