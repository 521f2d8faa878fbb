"""Each metric against scikit-learn's, and the checks of what a user names."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sklearn

import graphrobust
from graphrobust import InputError
from graphrobust.metrics.metric import METRICS, OF_ONE_CLASS, Metric, checked_metric

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@st.composite
def predictions(draw, most_classes=4):
    """Logits or probabilities with repeated rows, labels in which class 1 occurs, probabilities."""
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    count = draw(st.integers(2, most_classes))
    logits = rng.choice(rng.normal(size=(12, count)), 30)
    labels = rng.choice(count, 30, p=rng.dirichlet(np.ones(count)))
    labels[:2] = 0, 1
    probabilities = softmax(logits, axis=1)
    return draw(st.sampled_from([logits, probabilities])), labels, probabilities


@given(predictions())
def test_the_metrics_of_all_classes(case):
    outputs, labels, probabilities = case
    predicted = probabilities.argmax(axis=1)
    expected = {
        "accuracy": sklearn.accuracy_score(labels, predicted),
        "balanced_accuracy": sklearn.balanced_accuracy_score(labels, predicted),
        "macro_f1": sklearn.f1_score(labels, predicted, average="macro"),
    }
    assert {name: Metric(name).score(outputs, labels) for name in expected} == pytest.approx(
        expected
    )


@given(predictions(), st.sampled_from([None, 0.1, 0.5, 0.99]))
def test_the_metrics_of_one_class_at_a_threshold(case, threshold):
    outputs, labels, probabilities = case
    if threshold is None:
        flagged = probabilities.argmax(axis=1) == 1
    else:
        flagged = probabilities[:, 1] >= threshold
    for name in ("recall", "precision", "f1"):
        expected = getattr(sklearn, f"{name}_score")(labels == 1, flagged, zero_division=0)
        assert Metric(name, 1, threshold).score(outputs, labels) == pytest.approx(expected)


@given(predictions(), st.sampled_from([0.2, 0.5, 0.9, 1.0]))
def test_the_metrics_of_the_ranking(case, least):
    outputs, labels, probabilities = case
    actual, ranking = labels == 1, probabilities[:, 1]
    found = Metric("average_precision", 1).score(outputs, labels)
    assert found == pytest.approx(sklearn.average_precision_score(actual, ranking))

    cuts = [ranking >= value for value in ranking]
    recalls = [cut[actual].mean() for cut in cuts if actual[cut].mean() >= least]
    found = Metric("recall_at_precision", 1, at_precision=least).score(outputs, labels)
    assert found == pytest.approx(max(recalls, default=0))


@given(predictions(most_classes=2))
def test_roc_auc(case):
    outputs, labels, probabilities = case
    expected = sklearn.roc_auc_score(labels, probabilities[:, 1])
    assert Metric("roc_auc").score(outputs, labels) == pytest.approx(expected)


def test_saturated_probabilities_keep_their_order():
    tiny = np.array([1e-30, 1e-20, 1e-15, 0.0], np.float32)
    outputs = np.column_stack([1 - tiny, tiny])
    labels = np.array([0, 1, 1, 0])
    assert Metric("roc_auc").score(outputs, labels) == 1
    assert Metric("average_precision", 1).score(outputs, labels) == 1


@pytest.mark.parametrize("name", OF_ONE_CLASS)
def test_a_class_that_no_node_has_gives_no_score(name):
    assert Metric(name, 1, at_precision=0.5).score(np.eye(2), np.zeros(2, int)) is None


@pytest.mark.parametrize(
    ("classes", "positive", "number"),
    [
        (["legit", "Fraud"], " fraud ", 1),
        (["A", "a"], "A", 0),
        (["0", "1"], 1, 1),
        (["1", "0"], 1, 0),
        (["false", "true"], True, 1),
    ],
)
def test_a_class_is_found_by_its_name(classes, positive, number):
    found = checked_metric(classes, "Average-Precision", positive)
    assert found == Metric("average_precision", number)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"name": "recal"}, "Did you mean 'recall'"),
        ({"name": "recall"}, "--positive: legit, fraud, spam"),
        ({"threshold": 0.3}, "--positive"),
        ({"positive": 1}, "no class '1'.*legit, fraud"),
        ({"positive": "fraud", "threshold": 30}, "threshold = 30"),
        ({"name": "recall_at_precision", "positive": "fraud"}, "--at-precision"),
        ({"name": "roc_auc"}, "two classes"),
    ],
)
def test_a_wrong_choice_names_its_remedy(given, words):
    with pytest.raises(InputError, match=words):
        checked_metric(["legit", "fraud", "spam"], **given)


@pytest.mark.parametrize("metric", METRICS)
def test_a_gate_tests_the_metric_that_is_named(metric, small):
    attacked = graphrobust.attack(small, "dice", ratio=0.5)
    trained = graphrobust.train(attacked, "gcn", params={"epochs": 20})
    options = {"metric": metric, "positive": 1, "at_precision": 0.5}
    score = graphrobust.measure(trained, attacked, **options)[metric]
    for limit, passes in ((score, True), (min(score + 1e-6, 1), score == 1)):
        record = graphrobust.measure(trained, attacked, **options, min_accuracy=limit)
        assert (record["metric"], record["passed"]) == (metric, passes)
