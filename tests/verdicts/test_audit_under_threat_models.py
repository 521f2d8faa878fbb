"""The audit under a threat model."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import graphrobust
from graphrobust import InputError
from graphrobust.attacks import ATTACKS
from graphrobust.verdicts import audit_suite
from graphrobust.verdicts.gates import needs_flips
from tests.helpers import cli

pytestmark = pytest.mark.usefixtures("without_figures")

BRIEFLY = {"epochs": 30}


@pytest.fixture(scope="module")
def graph():
    return graphrobust.generate(nodes=100, features=8, degree=6, phi=0.7, split="30/20/50", seed=1)


@pytest.fixture(scope="module")
def trained(graph):
    return graphrobust.train(graph, "gcn", params=BRIEFLY)


@pytest.fixture(autouse=True)
def little_effort(monkeypatch):
    monkeypatch.setattr(audit_suite, "EFFORTS", {"standard": audit_suite.Effort(3, 30)})


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("graphrobust.reports.figure_files.save", lambda *_: None)


@pytest.fixture
def command(graph, trained):
    graph.save("graph.npz")
    trained.save("gcn.safetensors")
    return "audit gcn.safetensors --graph graph.npz"


def test_each_count_turns_its_target_and_none_is_above_nettacks(graph, trained):
    goal = {"target_nodes": graph.split.test[:6]}
    result = graphrobust.audit(trained, graph, flips_per_target=[1, 3], **goal)
    fewest = result[0]["fewest_flips"]
    counts = np.array([np.inf if each["flips"] is None else each["flips"] for each in fewest])
    assert [each["degree"] for each in fewest] == [*graph.adjacency[goal["target_nodes"]].sum(1)]
    assert len(set(counts)) > 2 and "3 flips per target" in str(result)
    assert [each["target_accuracy"] for each in result] == [np.mean(counts > k) for k in (1, 3)]
    for budget in (1, 2, 3):
        nettack = graphrobust.attack(graph, "nettack", flips_per_target=budget, **goal)
        outcomes = graphrobust.evaluate(trained, nettack).target_outcomes
        assert (counts[[not each.right for each in outcomes]] <= budget).all()

    proof = graphrobust.load(result[1]["graph"])
    for index in np.flatnonzero(np.isfinite(counts)):
        copy, target = proof.copy_for(index), proof.targets[index]
        data = copy.to_pyg()
        assert (copy.adjacency != graph.adjacency).nnz == 2 * counts[index]
        assert trained.module(data.x, data.edge_index)[target].argmax() != graph.y[target]
    with (result.folder / "targets.csv").open() as file:
        listed = [row["flips"] for row in csv.DictReader(file)]
    assert listed == ["" if each["flips"] is None else str(each["flips"]) for each in fewest]
    bands = result[0]["flips_by_degree"]
    assert sum(band["turned"] for band in bands) == np.sum(np.isfinite(counts) & (counts > 0))


def test_a_command_and_a_spec_gate_on_the_same_counts(graph, command, undrawn):
    Path("ids.txt").write_text("\n".join(map(str, graph.split.test[:3])))
    run = cli(f"{command} --target-nodes ids.txt --min-flips 4")
    (record,) = run.records
    least = min(each["flips"] for each in record["fewest_flips"] if each["right"] and each["flips"])
    assert run.code == 1 and "with fewer than 4 flips" in run.err
    spec = {
        "datasets": "graph.npz",
        "attacks": {"method": "audit", "target_nodes": "ids.txt", "flips_per_target": 3},
        "models": {"model": "gcn", "params": BRIEFLY},
        "seeds": 1,
        "gates": [{"min_flips": least}, {"min_flips": least + 1}],
    }
    result = graphrobust.run(spec)
    assert result[1]["fewest_flips"] == record["fewest_flips"]
    assert [miss[:6] for miss in result.missed] == ["gate 2"]
    no_audit = {**spec, "attacks": {**spec["attacks"], "method": "random", "threat": "evasion"}}
    assert len(graphrobust.run(no_audit).missed) == 2


def test_node_and_feature_budgets_need_no_ratio_and_are_kept(graph, command):
    threat = "--controlled 1 --controlled-budget 1 --flips add --feature-budget 1"
    record = cli(f"{command} {threat} --metric recall --positive 1").record
    assert record["ratio"] is record["rauc"] is None and record["reached"]
    assert record["recall"] < record["clean_recall"] - 0.3 and record["left_out"] == []
    worst = graphrobust.load(record["graph"])
    assert worst.added.all() and np.bincount(worst.perturbation.edits.nodes).max() == 1
    assert np.bincount(worst.perturbation.flips.ravel(), minlength=100)[graph.y == 1].max() == 1


def test_an_mlp_is_searched_when_features_may_change(graph, undrawn):
    mlp = graphrobust.train(graph, "mlp", params=BRIEFLY)
    goal = {"target_nodes": graph.split.test[:3], "feature_budget": 8}
    result = graphrobust.audit(mlp, graph, min_flips=1, flips_per_target=0, **goal)
    assert result[0]["target_accuracy"] == 0 and result.passed is False
    assert {each["flips"] for each in result[0]["fewest_flips"]} == {0}


def test_members_that_cannot_honour_it_are_named_and_an_adaptive_one_must_remain(monkeypatch):
    suite, reach, words = audit_suite.Suite(), audit_suite.Reach(), {"local_budget": 1}
    unable = {"prbcd"}
    monkeypatch.setattr(
        type(ATTACKS["search"]),
        "unhonoured",
        lambda entry, words: [*words] if entry.name in unable else [],
    )
    assert [member.attack.name for member in suite.members(reach, words)] == ["random", "search"]
    assert suite.left_out(reach, words)[0] == "prbcd (transfer) cannot honour --local-budget"
    unable.add("search")
    with pytest.raises(InputError, match="No adaptive attack of the suite remains"):
        suite.members(reach, words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--min-flips 2", "Give --target-nodes"),
        ("--target-nodes 1 --joint --min-flips 2", "neither --ratio nor --joint"),
        ("--target-nodes 1 --flips-per-target 2 --min-flips 5", "Raise it to 4"),
        ("--target-nodes 1 --flips-per-target 0", "nothing to audit"),
        ("--target-nodes 1 --metric macro_f1", "add --joint"),
        ("--target-nodes missing.csv", "is no file"),
        ("--local-budget 0", "allows no flip"),
        ("--feature-budget 1 --attack dice", "dice cannot honour"),
    ],
)
def test_what_would_show_nothing_is_refused(command, options, words):
    assert cli(f"{command} {options}").refused(words)


def test_the_gate_passes_only_on_evidence():
    def target(flips, budget=5, right=True):
        return {"id": "a", "right": right, "flips": flips, "budget": budget}

    wrong = target(0, right=False)
    assert needs_flips([target(3), target(None, budget=2), wrong], 3)[0]
    for targets in ([target(2)], [target(None, budget=1)], [wrong]):
        assert not needs_flips(targets, 3)[0]


def test_targets_that_share_a_budget_are_turned_whatever_the_metric(graph, trained, undrawn):
    tests = graph.split.test
    targets = tests[(graph.y[tests] == 1) & (trained.predict(graph)[tests] == 1)][:2]
    aim = {"target_nodes": targets, "ratio": 0.1, "positive": "1", "min_accuracy": 0.1}
    result = graphrobust.audit(trained, graph, metric="average_precision", **aim)
    members = graphrobust.report(result.folder).records
    adaptive = [each["target_accuracy"] for each in members if each["aim"] == "adaptive"]
    assert adaptive == [0, 0] and result[0]["target_accuracy"] == 0 and not result.passed


@pytest.mark.parametrize("method", ["search", "grbcd"])
def test_targets_are_pushed_past_the_threshold_that_scores_them(graph, trained, method):
    """With a threshold this high, a node is not yet flagged when its class turns."""
    tests = graph.split.test
    flagged = softmax(trained.scores(graph), axis=1)[tests, 1]
    negatives = tests[(graph.y[tests] == 0) & (flagged < 0.5)][:3]
    aim = {"positive": "1", "threshold": 0.8}
    effort = {"passes": 60} if method == "search" else {}
    params = {**aim, **effort, "metric": "f1", "true_labels": True}
    attacked = graphrobust.attack(
        graph, method, ratio=0.3, target_nodes=negatives, victim=trained, params=params
    )
    assert graphrobust.evaluate(trained, attacked, **aim).target_accuracy == 0


def test_target_accuracy_is_not_taken_for_accuracy_without_targets(command, graph, trained):
    gate = "--metric target_accuracy --min-accuracy 0.1"
    assert cli(f"{command} {gate}").refused("no targets")
    assert cli(f"evaluate gcn.safetensors --graph graph.npz {gate}").refused("no targets")
    with pytest.raises(InputError, match="no targets"):
        graphrobust.measure(trained, graph, metric="target_accuracy")
    with pytest.raises(InputError, match="no targets"):
        graphrobust.run({"datasets": "csbm", "models": "gcn", "metric": "target_accuracy"})
