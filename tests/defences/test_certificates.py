"""Certificates against enumeration, and `certify` from the command line, a spec and Python."""

import csv
import itertools
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

import graphrobust
from graphrobust import NotApplicableError
from graphrobust.attacks.victim import Victim
from graphrobust.defences.certificates import (
    SmoothCertificate,
    VoteCertificate,
    certificate_of,
    least_probability,
    lower_bound,
)
from graphrobust.defences.smoothing import Noise
from graphrobust.graphs.edges import toggle
from graphrobust.graphs.views import view
from graphrobust.metrics.metric import METRICS, Metric
from graphrobust.training.model_under_test import ModelUnderTest
from tests.attacks.search.support import Sage
from tests.helpers import CPU, cli, random_graph
from tests.models.support import easy_graph

TINY = random_graph(8, density=0.35, seed=3)


@pytest.fixture
def undrawn(without_figures, monkeypatch):
    monkeypatch.setattr("graphrobust.reports.figure_files.save", lambda *_: None)


class Fickle(torch.nn.Module):
    """Any change of the edges redraws every prediction, though most stay with a node's own."""

    uses_node_numbers = True

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x, edge_index):
        noise = torch.Generator().manual_seed(int((edge_index.prod(0) + edge_index[0] ** 3).sum()))
        return 4 * x[:, :3] + 2 * torch.rand(len(x), 3, generator=noise) + self.unused


@cache
def voting(**params):
    params = {"epochs": 20, "parts": 5, **params}
    return graphrobust.train(easy_graph(), "gcn", harden="vote", params=params)


def test_no_set_of_flips_within_a_voting_radius_changes_a_prediction(undrawn, monkeypatch):
    # Each examination would start a process to look for a cache, which takes seconds.
    monkeypatch.setattr("graphrobust.training.examination._in_a_new_process", lambda *_: None)
    trained = graphrobust.train(TINY, Fickle, harden="vote", params={"parts": 5, "epochs": 1})
    radii = graphrobust.certify(trained, TINY).radii
    assert {0, 1, 2} <= set(radii)
    victim = Victim(ModelUnderTest(trained, CPU).instance(), view(TINY, "test"), CPU)
    keys = victim.links.keys(np.array(list(itertools.combinations(range(8), 2))))
    clean = trained.predict(TINY)
    for count in (1, 2):
        sets = itertools.combinations(np.sort(keys), count)
        changed = np.any([victim.outputs(np.array(s)).argmax(1) != clean for s in sets], axis=0)
        assert changed.any()
        assert not changed[radii >= count].any()


def test_a_flip_before_training_changes_only_its_own_parts_model():
    params = {"parts": 3, "train_on": "own-part", "epochs": 6, "patience": 1}
    poisoned = replace(TINY, adjacency=toggle(TINY.adjacency, np.array([[0, 5]])))
    before, after = (
        graphrobust.train(graph, "gcn", harden="vote", params=params).weights
        for graph in (TINY, poisoned)
    )
    assert len({name[0] for name in before if not before[name].equal(after[name])}) == 1


def test_a_voting_radius_is_the_most_votes_that_may_change():
    ballots = np.array(list(itertools.product(range(3), repeat=5)))
    votes = np.eye(3, dtype=int)[ballots].sum(1)
    distances = (ballots[:, None] != ballots).sum(2)
    differs = votes.argmax(1)[:, None] != votes.argmax(1)
    nearest = np.where(differs, distances, 9).min(1)
    np.testing.assert_array_equal(VoteCertificate(votes).radii, nearest - 1)


@pytest.mark.parametrize("threshold", [None, 0.4])
@pytest.mark.parametrize("name", METRICS)
def test_no_change_of_votes_takes_a_metric_below_its_certified_score(name, threshold):
    rng = np.random.default_rng(0)
    classes = 2 if name == "roc_auc" else 3
    labels = np.arange(9) % classes
    ballots = np.where(
        rng.random((9, 7)) < 0.6, labels[:, None], rng.integers(classes, size=(9, 7))
    )
    metric = Metric(name, 1, threshold, 0.6)

    def votes(each):
        return np.eye(classes, dtype=int)[each].sum(1)

    def score(each):
        return metric.score(votes(each).astype(np.float32) / 7, labels)

    certificate = VoteCertificate(votes(ballots))
    assert certificate.at(0).least_score(metric, labels) == pytest.approx(score(ballots))
    least = certificate.at(1).least_score(metric, labels)
    for _ in range(15):
        changed = ballots.copy()
        wrong = (labels + rng.integers(1, classes, size=9)) % classes
        changed[np.arange(9), (ballots == labels[:, None]).argmax(1)] = wrong
        assert 0 < least <= score(changed) + 1e-9


def test_smoothing_gives_two_known_values():
    noise = Noise(0.01, 0.6)
    assert least_probability(0.99, noise, 1, 0) == pytest.approx(0.6)
    assert least_probability(0.99, noise, 2, 3) == pytest.approx(0.3649678, abs=1e-7)


@pytest.mark.parametrize("noise", [Noise(0.01, 0.6), Noise(0, 0.9), Noise(0.3, 0.2)])
def test_smoothing_agrees_with_enumerating_the_noise(noise):
    for additions, removals in itertools.product(range(3), range(4)):
        clean = np.array([0] * additions + [1] * removals)
        outcomes = np.array(list(itertools.product([0, 1], repeat=len(clean))))
        edge_chances = (
            np.where(each, 1 - noise.p_remove, noise.p_add) for each in (clean, 1 - clean)
        )
        before, after = (np.where(outcomes, c, 1 - c).prod(1) for c in edge_chances)
        for p in (0.55, 0.9, 0.999):
            left, covered = p, 0
            for at in np.argsort(after / before.clip(1e-300)):
                if before[at]:
                    taken = min(left, before[at])
                    left, covered = left - taken, covered + taken / before[at] * after[at]
            assert least_probability(p, noise, additions, removals) == pytest.approx(covered)


def test_the_probability_bound_is_clopper_and_pearsons():
    hits = np.array([0, 1, 60, 100])
    expected = [binomtest(k, 100, alternative="greater").proportion_ci(0.99).low for k in hits]
    np.testing.assert_allclose(lower_bound(hits, 100, 0.99), expected)


def test_a_smoothed_radius_is_of_the_worst_mix_and_a_near_tie_has_none():
    votes = np.array([[10_000, 0], [8_000, 2_000], [5_050, 4_950], [0, 10_000]])

    def radii(flips):
        return SmoothCertificate(
            np.zeros(4, int), votes, Noise(0, 0.9), 0.999, flips
        ).radii.tolist()

    # Additions leave p · 0.9ʳ, and removals 1 − (1 − p)/0.9ʳ, with p 0.9993 and 0.787.
    assert radii("add") == radii("both") == [6, 4, -1, -1]
    assert radii("remove") == [62, 8, -1, -1]


def test_smoothing_certifies_the_class_that_the_model_predicts_on_other_noise(undrawn):
    params = {"epochs": 20, "noise_samples": 20, "p_remove": 0.6, "p_add": 0.01}
    graph = easy_graph()
    trained = graphrobust.train(graph, "gcn", harden="smooth", params=params)
    certificate = certificate_of(trained, graph, CPU, 20, 0.9)
    np.testing.assert_array_equal(certificate.predicted, trained.predict(graph))
    assert not np.allclose(certificate.votes / 20, trained.scores(graph))
    first, second = graphrobust.certify(trained, graph, radius=[0, 1], samples=50, confidence=0.9)
    assert first["clean_accuracy"] >= first["accuracy"] > second["certified_accuracy"] > 0
    assert (first["confidence"], first["samples"], first["holds_for"]) == (0.9, 50, ["evasion"])


def test_the_command_gives_a_record_for_each_radius_with_gates_and_each_nodes_radius():
    easy_graph().save("graph.npz")
    voting().save("model.safetensors")
    run = cli(
        "certify model.safetensors --graph graph.npz --radius 3,0,1 "
        "--min-accuracy 0.1 --radii r.csv"
    )
    assert [(r["radius"], r["passed"]) for r in run.records] == [(0, True), (1, True), (3, False)]
    assert run.code == 1
    assert Path(run.records[0]["plot"]).stat().st_size
    clean, one, three = run.records
    assert clean["certified_accuracy"] == graphrobust.evaluate(voting(), easy_graph()).accuracy
    assert "wrapped model" in one["statement"]
    assert (three["above_floor"], three["warnings"][-1]["code"]) == (False, "not-above-floor")
    with Path("r.csv").open() as file:
        tested = [row for row in csv.DictReader(file) if row["split"] == "test"]
    holding = [row["label"] == row["predicted"] and int(row["radius"]) >= 1 for row in tested]
    assert np.mean(holding) == one["certified_accuracy"]
    table = cli("certify model.safetensors --graph graph.npz --metric f1 --positive 1 --table")
    assert "certified f1" in table.out


def test_poisoning_is_certified_only_if_no_vote_saw_the_other_parts(undrawn):
    graph = easy_graph()
    (record,) = graphrobust.certify(
        voting(train_on="own-part"), graph, radius=1, threat="poisoning"
    )
    assert (record["holds_for"], record["edgeless_score"]) == (["evasion", "poisoning"], None)
    params = {"parts": 2, "train_on": "own-part", "epochs": 1}
    tuned = graphrobust.train(graph, "gcn", harden="vote", params=params, tune={"hidden": [2, 4]})
    for trained, remedy in ((voting(), "own-part"), (tuned, "tuned")):
        with pytest.raises(NotApplicableError, match=remedy):
            graphrobust.certify(trained, graph, threat="poisoning")


def test_what_has_no_certificate_is_refused():
    class Random(Sage):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index) + 9 * torch.rand(len(x), 1) * x[:, :3]

    easy_graph().save("graph.npz")
    train = "train graph.npz --model gcn --set epochs=1"
    assert cli(f"{train} --out plain.safetensors | certify -").refused("--harden vote")
    assert cli("certify plain.safetensors").refused("--harden vote")
    attacked = "attack graph.npz --method dice --ratio 0.1 | train - --model gcn --set epochs=1"
    assert cli(f"{attacked} --harden vote | certify -").refused("clean graph")
    assert cli("certify - --radius -1").refused("--radius")
    assert cli("certify - --confidence 99").refused("confidence")
    with pytest.raises(NotApplicableError, match="each time"):
        graphrobust.certify(graphrobust.train(TINY, Random, harden="vote"), TINY)


def test_a_spec_certifies_as_python_does_and_gates_on_a_radius(undrawn):
    params = {"epochs": 20, "parts": 5}
    spec = {
        "datasets": easy_graph(),
        "seeds": easy_graph().seed,
        "models": ["mlp", {"model": "gcn", "harden": "vote", "params": params, "certify": [1, 3]}],
        "gates": [
            {"radius": [1, 2, 3], "min_accuracy": 0.1},
            {"radius": 1, "model": "mlp", "max_drop": 1},
        ],
    }
    result = graphrobust.run(spec, out="results")
    (expected,) = graphrobust.certify(voting(), easy_graph(), radius=1)
    assert result[1]["certificate"]["certified"][0]["score"] == expected["certified_accuracy"]
    unknown, too_low, plain = result.missed
    assert "not certified" in unknown and "radius 3" in too_low and "no cell" in plain
    with pytest.raises(graphrobust.InputError, match="plain model"):
        graphrobust.run(spec | {"models": {"model": "gcn", "certify": 1}}, out="other")


def test_a_targeted_audit_has_both_sides_and_they_never_cross(monkeypatch):
    names = []
    monkeypatch.setattr(
        "graphrobust.reports.figure_files.save", lambda chart, _: names.extend(dict(chart.legend))
    )
    graph, targets = easy_graph(), easy_graph().split.test[:2]
    goal = {"target_nodes": targets, "flips_per_target": 1}
    result = graphrobust.audit(voting(), graph, effort="quick", **goal)
    (record,) = result
    clean, one = (each["score"] for each in record["certificate"]["certified"])
    assert 0 < one <= record["target_accuracy"] <= clean == record["clean_target_accuracy"]
    assert {"worst case", "certified", "mlp (floor)", "no edges (floor)"} <= set(names)
    assert "wrapped model" in str(result)
    right = voting().predict(graph) == graph.y
    radii = np.where(right, graphrobust.certify(voting(), graph).radii, None)[targets]
    assert [each["certified"] for each in record["fewest_flips"]] == radii.tolist()


def test_with_a_threshold_a_node_stays_right_while_its_share_stays_on_its_side():
    guarantee = VoteCertificate(np.array([[7, 3], [6, 4], [9, 1], [8, 2]])).at(1)
    holds = guarantee.stays_right(Metric("recall", 1, 0.25), np.array([1, 1, 0, 0]))
    assert holds.tolist() == [False, True, True, False]
