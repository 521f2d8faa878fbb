"""The loss that attacks each metric."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphrobust.metrics.losses import attack_loss
from graphrobust.metrics.metric import METRICS, Metric


def good_predictions(seed, classes):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.r_[np.ones(12, int), np.zeros(80, int), [classes - 1] * 8])
    logits = 3 * np.eye(classes)[labels] + rng.normal(size=(100, classes))
    return torch.tensor(logits, dtype=torch.float32), torch.tensor(labels)


@pytest.mark.parametrize("name", METRICS)
@given(st.integers(0, 999), st.sampled_from([None, 0.2]), st.booleans())
def test_climbing_the_loss_lowers_the_metric(name, seed, threshold, as_probabilities):
    metric = Metric(name, 1, threshold, at_precision=0.6)
    logits, labels = good_predictions(seed, 2 if name == "roc_auc" else 3)
    before = metric.score(logits.numpy(), labels.numpy())
    for _ in range(4):
        outputs = logits.requires_grad_().softmax(1) if as_probabilities else logits
        loss = attack_loss(metric, "probability-margin", outputs.requires_grad_(), labels)
        (gradient,) = torch.autograd.grad(loss, logits)
        logits = logits.detach() + gradient / gradient.abs().max()
    assert metric.score(logits.numpy(), labels.numpy()) < before - 0.05


def test_recall_sees_only_positives_and_pushes_hardest_at_the_threshold():
    probabilities = torch.tensor([0.1, 0.2, 0.5, 0.2])
    logits = torch.stack([1 - probabilities, probabilities], 1).log().requires_grad_()
    labels = torch.tensor([1, 1, 1, 0])
    attack_loss(Metric("recall", 1, 0.2), "probability-margin", logits, labels).backward()
    assert logits.grad[:, 1].argmin() == 1
    assert not logits.grad[3].any()


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_a_smoothed_curve_tends_to_the_true_area(name, monkeypatch):
    monkeypatch.setattr("graphrobust.metrics.losses._BLUR", 0.002)
    monkeypatch.setattr("graphrobust.metrics.losses._CURVE_POINTS", 5000)
    logits, labels = good_predictions(0, 2)
    logits[:, 1] -= 3 * labels
    metric = Metric(name, 1)
    smoothed = -float(attack_loss(metric, "margin", logits, labels))
    assert smoothed == pytest.approx(metric.score(logits.numpy(), labels.numpy()), abs=0.02)
