"""Class weights, the stopping metric, and what a model says of a graph that does not suit it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.utils.class_weight import compute_class_weight

import graphrobust
from graphrobust import InputError, NotApplicableError
from graphrobust.graphs.edges import toggle
from graphrobust.graphs.features import as_features
from graphrobust.models import MODELS
from graphrobust.training.trainer import Trainer
from tests.helpers import CPU
from tests.models.support import easy_graph

GRAPH = graphrobust.generate(nodes=300, features=8, split="40/30/30", seed=2)
LOPSIDED = replace(GRAPH, y=GRAPH.y * (np.arange(300) % 4 == 0))


def test_balanced_class_weights_are_scikit_learns_and_find_the_rare_class():
    labels = LOPSIDED.y[LOPSIDED.split.train]
    theirs = compute_class_weight("balanced", classes=np.arange(2), y=labels)
    plain, balanced, listed = (
        graphrobust.train(LOPSIDED, "gcn", params={"class_weights": weights, "epochs": 40})
        for weights in ("none", "balanced", theirs)
    )
    torch.testing.assert_close(balanced.weights, listed.weights)
    assert balanced.predict(LOPSIDED).mean() > plain.predict(LOPSIDED).mean() + 0.1


@pytest.mark.parametrize(
    ("name", "score"),
    [
        ("balanced-accuracy", lambda y, z: balanced_accuracy_score(y, z.argmax(1))),
        ("average_precision", lambda y, z: average_precision_score(y, z[:, 1] - z[:, 0])),
    ],
)
def test_the_epoch_with_the_best_metric_is_kept(name, score, monkeypatch):
    nodes = LOPSIDED.split["val"]
    scores = []
    epoch = Trainer.epoch

    def recording(trainer):
        logits = epoch(trainer)
        scores.append(score(LOPSIDED.y[nodes], logits[nodes].numpy()))
        return logits

    monkeypatch.setattr(Trainer, "epoch", recording)
    params = {"stop_on": name, "class_weights": "1,7", "epochs": 25, "lr": 0.1}
    trained = graphrobust.train(LOPSIDED, "gcn", params=params)
    assert score(LOPSIDED.y[nodes], trained.scores(LOPSIDED)[nodes]) == pytest.approx(max(scores))
    assert trained.info.val_score == pytest.approx(max(scores))


def test_tuning_chooses_by_the_stopping_metric():
    params = {"stop_on": "balanced_accuracy", "epochs": 40}
    tune = {"class_weights": ["none", "balanced"]}
    info = graphrobust.train(LOPSIDED, "gcn", params=params, tune=tune).info
    assert info.params["class_weights"] == "balanced"
    assert info.tuning[0]["val_accuracy"] > info.val_accuracy


def test_the_new_settings_are_recorded_only_when_given():
    assert not {"class_weights", "stop_on"} & set(MODELS["gcn"].resolve())


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"class_weights": "1,2,3"}, "has 3 values"),
        ({"class_weights": "even"}, "should be balanced"),
        ({"class_weights": "0,0"}, "should be balanced"),
        ({"class_weights": "1,-2"}, "greater than or equal to 0"),
        ({"stop_on": "recall"}, "macro_f1"),
    ],
)
def test_wrong_settings_are_refused(params, words):
    with pytest.raises(InputError, match=words):
        graphrobust.train(GRAPH, "gcn", params=params)


def test_prognn_is_validated_once_an_epoch():
    params = MODELS["prognn"].resolve({"epochs": 3})
    trainer = Trainer(MODELS["prognn"].build(params, 40, 2), easy_graph(), params, CPU)
    passes = []
    trainer.model.register_forward_hook(lambda model, *rest: passes.append(model.training))
    trainer.fit("")
    assert passes.count(False) == 3


@pytest.mark.parametrize("name", ["gcn-jaccard", "gnnguard"])
def test_a_filter_that_leaves_no_graph_says_so(name):
    graph = easy_graph()
    with pytest.raises(NotApplicableError, match="one-hot ids"):
        graphrobust.train(replace(graph, x=as_features(sparse.eye_array(120))), name)
    strict, usual = (
        graphrobust.train(graph, name, params={"epochs": 1, "threshold": threshold}).info
        for threshold in (0.9, 0.01)
    )
    assert "all but ignores the graph" in strict.warnings[0]
    assert usual.warnings == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"adjacency": toggle(GRAPH.adjacency, np.array([[0, 1]]))}, "differ in their edges\\."),
        ({"x": GRAPH.x + 1}, "differ in their features\\."),
        ({"x": GRAPH.x[:, :5]}, "had 8 features, and this one has 5 features"),
        ({"y": 1 - GRAPH.y}, "differ in their labels\\."),
        ({"split": replace(GRAPH.split, val=GRAPH.split.val[1:])}, "differ in their split\\."),
    ],
)
def test_another_graph_is_refused_with_what_differs(change, words):
    trained = graphrobust.train(GRAPH, "mlp", params={"epochs": 1})
    with pytest.raises(InputError, match=words):
        graphrobust.evaluate(trained, replace(GRAPH, **change))
