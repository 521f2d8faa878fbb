"""The MLP floor has its best chance, and is compared at the model's own precision."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve

import graphrobust
from graphrobust.analysis.mlp_floor import best_mlp, mlp_score
from graphrobust.graphs.split import Split
from graphrobust.metrics.metric import Metric
from tests.helpers import random_graph, with_shuffled_test_labels

pytestmark = pytest.mark.usefixtures("without_figures")

RECALL = {"metric": "recall", "positive": "1", "threshold": 0.8}
MODEL = {"class_weights": "balanced", "epochs": 60}


@cache
def accounts(validated=True):
    """One in ten is a fraudster, which shows in three columns."""
    rng, nodes = np.random.default_rng(0), np.arange(600)
    y = (nodes % 10 == 0).astype(int)
    x = rng.normal(1.2 * y[:, None], size=(600, 3)).astype(np.float32)
    split = Split(nodes[:200], nodes[200 : 300 if validated else 200], nodes[300:])
    return replace(random_graph(600, 0.002, classes=2), x=x, y=y, split=split)


def curve(shares, graph):
    test = graph.split.test
    precisions, recalls, _ = precision_recall_curve(graph.y[test], shares[test])
    return {"precision": precisions, "recall": recalls}


def linear_recall(graph, precision):
    train = graph.split.train
    linear = LogisticRegression().fit(graph.x[train], graph.y[train])
    found = curve(linear.predict_proba(graph.x)[:, 1], graph)
    return found["recall"][found["precision"] >= precision].max()


@pytest.mark.parametrize(("name", "other"), [("recall", "precision"), ("precision", "recall")])
def test_it_is_read_off_the_curve_where_the_other_score_equals_the_models(name, other):
    graph, metric = accounts(), Metric(name, 1, 0.99)
    found = curve(softmax(best_mlp(graph, metric, 1, "cpu", 1).scores(graph), axis=1)[:, 1], graph)
    floor = mlp_score(graph, metric, {other: 0.6}, 1, "cpu", 1)
    assert floor == pytest.approx(found[name][found[other] >= 0.6].max()) and floor > 0.4


@pytest.mark.parametrize("name", ["balanced_accuracy", "macro_f1", "f1"])
def test_neither_a_rare_class_nor_a_columns_scale_holds_it_down(name):
    graph = replace(
        accounts(), x=accounts().x * np.float32([1, 1e4, 1e-3]) + np.float32([0, 1e6, 0])
    )
    metric = Metric(name, 1, 0.99) if name == "f1" else Metric(name)
    assert mlp_score(graph, metric, {}, 1, "cpu", 1) > (0.3 if name == "f1" else 0.7)


def test_no_test_label_chooses_the_mlp():
    graph, metric = accounts(), Metric("recall", 1)
    graphs = graph, with_shuffled_test_labels(graph)
    np.testing.assert_array_equal(*(best_mlp(g, metric, 1, "cpu", 1).scores(graph) for g in graphs))


def test_an_audit_a_spec_and_a_certificate_have_it_for_imported_weights_without_validation():
    graph, given = accounts(validated=False), {"trained_on_split": True}
    graphrobust.train(accounts(), "gcn", params=MODEL).save("given.safetensors")
    weights = graphrobust.load("given.safetensors").weights
    trained = graphrobust.train(graph, "gcn", weights=weights, **given)
    (worst,) = graphrobust.audit(trained, graph, ratio=0.01, effort="quick", **RECALL)
    assert worst["mlp_score"] >= linear_recall(graph, worst["clean_precision"]) - 0.15 > 0.3
    assert "no-better-than-mlp" in {each["code"] for each in worst["warnings"]}

    attack = {"method": "audit", "ratio": 0.01, "params": {"effort": "quick"}}
    model = {"model": "gcn", "weights": "given.safetensors"} | given
    spec = {"datasets": graph, "attacks": attack, "models": model, "seeds": [trained.info.seed]}
    assert graphrobust.run(spec | RECALL).records[1]["mlp_score"] == worst["mlp_score"]

    voting = graphrobust.train(graph, "gcn", weights=weights, harden="vote", **given)
    (record,) = graphrobust.certify(voting, graph, radius=0, **RECALL)
    assert record["mlp_score"] >= linear_recall(graph, record["clean_precision"]) - 0.15 > 0.3


def test_the_audits_of_two_models_are_reported_together_each_with_its_own_floor():
    graph, quick = accounts(), {"ratio": 0.01, "effort": "quick", **RECALL}
    models = [graphrobust.train(graph, name, params=MODEL) for name in ("gcn", "appnp")]
    audits = [graphrobust.audit(trained, graph, **quick) for trained in models]
    both = graphrobust.report([each.folder for each in audits])
    floors = {record["model_name"]: record["recall"] for record in both if "floor_of" in record}
    assert floors == {f"mlp floor of {each[0]['model']}": each[0]["mlp_score"] for each in audits}
    assert "(floor)" not in both.text()
