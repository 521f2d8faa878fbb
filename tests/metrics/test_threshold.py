"""Every figure that rests on a decision follows the threshold, and so does what attacks it."""

import csv
import itertools
import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

import graphrobust
from graphrobust.attacks.search.objective import LogitScale
from graphrobust.defences.certificates import VoteCertificate
from graphrobust.metrics.losses import attack_loss
from graphrobust.metrics.metric import Metric
from tests.helpers import cli

pytestmark = pytest.mark.usefixtures("without_figures")

ORACLES = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "macro_f1": lambda labels, decided: metrics.f1_score(labels, decided, average="macro"),
}
CUT = {"positive": "1", "threshold": 0.1}


def decided(shares, positive, threshold):
    others = [k for k in range(shares.shape[1]) if k != positive]
    return np.array(
        [positive if row[positive] >= threshold else max(others, key=row.item) for row in shares]
    )


@cache
def fitted(**options):
    graph = graphrobust.generate(nodes=120, features=8, degree=12, phi=0.5, split="20/20/60")
    params = {"epochs": 30} | ({"parts": 7} if options else {})
    return graph, graphrobust.train(graph, "gcn", params=params, **options)


@given(st.integers(0, 999), st.integers(2, 4), st.floats(0.05, 0.95), st.booleans())
def test_scores_margins_and_the_attacks_goals_agree_on_each_node(seed, classes, cut, as_shares):
    rng = np.random.default_rng(seed)
    # Negative, so that no single row of logits can pass for probabilities.
    logits, labels = rng.normal(size=(24, classes)) - 9, np.arange(24) % classes
    shares, positive = softmax(logits, axis=1), seed % classes
    outputs, expected = shares if as_shares else logits, decided(shares, positive, cut)
    for name, oracle in ORACLES.items():
        metric = Metric(name, positive, cut)
        assert metric.score(outputs, labels) == pytest.approx(oracle(labels, expected))
        scale = LogitScale(metric, np.arange(24), labels, outputs)
        assert (scale.logits(outputs, labels).argmax(1) == expected).mean() > 0.9  # ties aside
        # The margin loss is 0 for exactly those nodes that are wrong already.
        rows = zip(torch.tensor(outputs)[:, None], torch.tensor(labels)[:, None], strict=True)
        standing = [bool(attack_loss(metric, "margin", *row) < 0) for row in rows]
        assert standing == list(expected == labels)
    np.testing.assert_array_equal(metric.margins(outputs, labels) > 0, expected == labels)


@pytest.mark.parametrize("positive", range(3))
def test_a_vote_is_certified_exactly_where_no_changed_ballot_changes_the_decision(positive):
    ballots = np.array(list(itertools.product(range(3), repeat=5)))
    votes = np.eye(3, dtype=int)[ballots].sum(1)
    classes, metric = decided(votes / 5, positive, 0.3), Metric("accuracy", positive, 0.3)
    near = (ballots[:, None] != ballots).sum(2) <= 1
    holds = ~(near & (classes[:, None] != classes)).any(1)
    guarantee = VoteCertificate(votes).at(1)
    np.testing.assert_array_equal(guarantee.stays_right(metric, classes), holds)
    assert guarantee.least_score(metric, classes) == pytest.approx(holds.mean())


def test_the_gate_on_accuracy_tests_what_the_predictions_file_says():
    graph, trained = fitted()
    graph.save("graph.npz")
    trained.save("gcn.safetensors")
    usual = graphrobust.evaluate(trained, graph).accuracy
    command = "evaluate gcn.safetensors --graph graph.npz --positive 1 --threshold 0.1"
    run = cli(f"{command} --min-accuracy {usual - 0.02} --predictions p.csv")
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    right = [row["label"] == row["predicted"] for row in rows if row["split"] == "test"]
    assert run.code == 1 and run.records[0]["accuracy"] == np.mean(right) < usual - 0.02


def test_a_certificate_and_its_radii_are_for_the_decision_at_the_threshold():
    graph, trained = fitted(harden="vote")
    result = graphrobust.certify(trained, graph, radius=[0, 1], radii="radii.csv", **CUT)
    classes, test = decided(trained.scores(graph), 1, 0.1), graph.split.test
    rows = list(csv.DictReader(Path("radii.csv").read_text().splitlines()))
    assert [int(row["predicted"]) for row in rows] == list(classes) != list(trained.predict(graph))
    # Without edges the votes all agree, so no share of them is another decision.
    assert result[0]["edgeless_score"] == graphrobust.certify(trained, graph)[0]["edgeless_score"]
    for record in result:
        safe = (classes == graph.y) & (result.radii >= record["radius"])
        assert record["certified_accuracy"] == pytest.approx(safe[test].mean())


def test_a_spec_aims_at_its_threshold_says_so_and_takes_no_baseline_that_ignored_it():
    attack = {"method": "prbcd", "aim": "adaptive", "ratio": 0.1, "params": {"steps": 3}}
    models = {"model": "gcn", "params": {"epochs": 30}}
    spec = {"datasets": fitted()[0], "attacks": attack, "models": models, "seeds": 1} | CUT
    result = graphrobust.run(spec, out="before")
    assert result.records[1]["attack_params"]["threshold"] == 0.1
    assert result.records[1]["accuracy"] < result.records[1]["clean_accuracy"]
    assert "Accuracy at threshold 0.1" in result.text()

    gated = spec | {"gates": {"baseline": "before"}}
    assert graphrobust.run(gated, out="now").passed
    for path in Path("before/cells").iterdir():
        record = json.loads(path.read_text())
        del record["decided_by"]
        path.write_text(json.dumps(record))
    assert "at threshold" not in graphrobust.report("before").text()
    assert graphrobust.run(gated, out="now").passed is False
