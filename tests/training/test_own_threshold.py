"""A threshold belongs to a model, and a gate has its own name and metric."""

import shutil

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import precision_recall_curve

import graphrobust
from graphrobust import InputError, WorkError
from tests.helpers import cli, with_shuffled_test_labels

GRAPH = graphrobust.generate(nodes=150, features=8, degree=4, split="30/30/40", seed=1)
QUICK = {"epochs": 15}
SPEC = {"datasets": GRAPH, "seeds": 1, "positive": 1, "params": QUICK}
AUDIT = {"method": "audit", "ratio": 0.02, "params": {"effort": "quick"}}

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture(scope="module")
def trained():
    return graphrobust.train(GRAPH, "gcn", params=QUICK, positive=1, at_precision=0.9)


def test_validation_chooses_the_best_recall_at_the_precision(trained):
    val = GRAPH.split.val
    risk, actual = softmax(trained.scores(GRAPH), axis=1)[val, 1], GRAPH.y[val] == 1
    precisions, recalls, _ = precision_recall_curve(actual, risk)
    flagged = trained.predict(GRAPH)[val] == 1
    np.testing.assert_array_equal(flagged, risk >= trained.info.threshold.probability)
    assert actual[flagged].mean() >= 0.9
    assert flagged[actual].mean() == recalls[precisions >= 0.9].max()
    shuffled = with_shuffled_test_labels(GRAPH)
    again = graphrobust.train(shuffled, "gcn", params=QUICK, positive=1, at_precision=0.9)
    assert again.digest == trained.digest


def test_the_checkpoint_keeps_it_for_scores_and_attacks_until_another_is_given(trained):
    own = trained.info.threshold.probability
    trained.save("model.safetensors")
    GRAPH.save("graph.npz")
    record = cli("evaluate model.safetensors --graph graph.npz").record
    assert (record["positive"], record["threshold"]) == ("1", own)
    assert record["positives"] == (GRAPH.y[GRAPH.split.test] == 1).sum()
    assert graphrobust.evaluate(trained, GRAPH, positive=1, threshold=0.2).threshold == 0.2
    assert graphrobust.evaluate(trained, GRAPH, positive=0).accuracy == record["accuracy"]
    seen = []

    def spy(task, **_):
        seen.append(task.metric.threshold)
        return graphrobust.Found(np.array([[0, 1]]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphrobust.attacks.methods.search.search", spy)
        graphrobust.attack(GRAPH, "search", ratio=0.1, victim=trained)
    assert seen == [own]
    given = {"model": "gcn", "weights": "model.safetensors", "trained_on_split": True}
    (cell,) = graphrobust.run(SPEC | {"models": given, "threshold": 0.01}, out="results")
    assert cell["threshold"] == own


def test_what_gives_no_threshold_is_refused():
    for words, message in (
        ({"threshold": 0.5}, "positive"),
        ({"positive": 1}, "at_precision"),
        ({"positive": 1, "threshold": 0.5, "at_precision": 0.5}, "one of them"),
        ({"positive": "fraud", "threshold": 0.5}, "no class"),
    ):
        with pytest.raises(InputError, match=message):
            graphrobust.train(GRAPH, "gcn", **words)
    with pytest.raises(WorkError, match="No threshold"):
        graphrobust.train(
            GRAPH,
            lambda x, edge_index: x[:, :2] * 0,
            positive=1,
            at_precision=0.9,
            trained_on_split=True,
        )


def test_a_baseline_survives_a_new_threshold():
    spec = SPEC | {"metric": "recall", "models": {"model": "gcn", "threshold": 0.5}}
    graphrobust.run(spec, out="results")
    shutil.copytree("results", "baseline")
    spec |= {"gates": {"name": "no worse", "baseline": "baseline"}}
    for threshold, passes in ((0.45, True), (0.99, False)):
        spec["models"] = {"model": "gcn", "threshold": threshold}
        assert graphrobust.run(spec, out="results", dry_run=True)
        result = graphrobust.run(spec, out="results")
        assert result.passed == passes
    assert result.missed[0].startswith("no worse,") and "was 0.5, and is 0.99" in result.missed[0]


def test_one_spec_holds_recall_under_attack_and_clean_precision():
    gates = [
        {"name": "caught", "method": "audit", "metric": "recall", "min_accuracy": 0.1},
        {"name": "precise", "method": "clean", "metric": "precision", "min_accuracy": 0.6},
    ]
    models = [{"model": "mlp", "name": "fair", "at_precision": 0.7}]
    models += [{"model": "mlp", "name": "flags all", "threshold": 1e-9}]
    spec = SPEC | {"models": models, "attacks": AUDIT, "gates": gates}
    result = graphrobust.run(spec, out="results")
    assert [miss.split(" on ")[0] for miss in result.missed] == [
        "caught, flags all",
        "precise, flags all",
    ]
    assert {record["metric"] for record in result} == {"recall"}
    assert "other-metric" not in result.text()

    gates[1]["method"] = "audit"
    result = graphrobust.run(spec | {"metric": "recall", "models": models[:1]}, out="results")
    assert ["no worst case" in miss for miss in result.missed] == [True]
    framing = AUDIT | {"name": "framing", "params": {"effort": "quick", "metric": "precision"}}
    gates[:] = [gates[1] | {"method": "framing"}]
    spec |= {"metric": "recall", "models": models[:1], "attacks": [AUDIT, framing]}
    assert graphrobust.run(spec, out="results").passed
