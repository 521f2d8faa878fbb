"""A smooth cost for each node, whose sum stands for the metric. The search lowers it."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from graphrobust.attacks.search.compiled import compiled, inner
from graphrobust.metrics.metric import Metric

RANKINGS = ("roc_auc", "average_precision", "recall_at_precision")

_POINTS = 257
_KNEE = 1.0  # half of a curve's points lie within this margin of 0
_SQUASHED = np.linspace(-1, 1, _POINTS).clip(-0.999, 0.999)
_MARGINS = _KNEE * _SQUASHED / (1 - abs(_SQUASHED))
_STEEPER_WHEN_WRONG = 20  # pushing a node that has fallen further down is worth little


class Costs(NamedTuple):
    """Node i costs `weights[i]` times its label's curve at its margin."""

    labels: np.ndarray
    weights: np.ndarray
    curves: np.ndarray


def costs_for(
    metric: Metric, scores: np.ndarray, labels: np.ndarray, nodes: np.ndarray, softness: float
) -> Costs:
    """They follow the metric of `nodes` near these scores, the closer the lower the softness."""
    leads, rivals = margins(scores, labels)
    classes = scores.shape[1]
    weights = np.zeros(len(scores), np.float32)
    if metric.name in RANKINGS:
        curves = _ranking_curves(metric, leads[nodes], labels[nodes], softness)
        weights[nodes] = 1
    else:
        stretched = np.where(_MARGINS < 0, _STEEPER_WHEN_WRONG, 1) * _MARGINS
        curves = np.tile(_step(stretched, softness), (classes, 1))
        worth = _worth(metric.name, labels[nodes], rivals[nodes], leads[nodes] > 0, classes)
        weights[nodes] = worth / worth.max()
    return Costs(labels, weights, curves.astype(np.float32))


def _step(lead: np.ndarray, softness: float) -> np.ndarray:
    return 0.5 + 0.5 * lead / (abs(lead) + softness)


def _worth(
    name: str, labels: np.ndarray, rivals: np.ndarray, right: np.ndarray, classes: int
) -> np.ndarray:
    """What the metric loses when each node turns from its label to its rival class."""
    sizes = np.bincount(labels, minlength=classes)
    hits = np.bincount(labels, right, classes)
    called = np.bincount(np.where(right, labels, rivals), minlength=classes)
    if name == "recall":
        return labels.astype(float)
    if name == "balanced_accuracy":
        return 1 / sizes[labels]
    if name == "precision":
        return np.where(labels == 1, called[1] - hits[1] + 1, hits[1] + 0.1)
    if name == "f1":
        f1 = 2 * hits[1] / (sizes[1] + called[1])
        return np.where(labels == 1, 2 - f1, f1)
    if name == "macro_f1":
        totals = np.maximum(sizes + called, 1)
        f1s = 2 * hits / totals
        return ((2 - f1s) / totals)[labels] + (f1s / totals)[rivals]
    return np.ones(len(labels))


def _ranking_curves(
    metric: Metric, lead: np.ndarray, labels: np.ndarray, softness: float
) -> np.ndarray:
    """The metric as a function of where one negative, or one positive, is put among the rest."""
    positives = np.histogram(_position(lead[labels == 1]), _POINTS, (0, _POINTS))[0]
    negatives = np.histogram(_position(-lead[labels == 0]), _POINTS, (0, _POINTS))[0]
    # Entry i, j says how far a node at point i counts as above one at point j.
    above = _step(_MARGINS[:, None] - _MARGINS, softness)
    if metric.name == "roc_auc":
        as_positive = above @ negatives
        as_negative = -(above @ positives)
    else:
        true = positives @ above + 0.5
        flagged = true + negatives @ above
        precision = true / flagged
        reward, slope = precision, np.ones(_POINTS)
        if metric.name == "recall_at_precision":
            passing = expit((precision - metric.at_precision) / 0.15)
            reward, slope = passing, passing * (1 - passing) / 0.15
        as_positive = reward + above @ (positives * slope * (1 - precision) / flagged)
        as_negative = -(above @ (positives * slope * precision / flagged))
    curves = np.stack([as_negative[::-1], as_positive])
    curves -= curves.min(axis=1, keepdims=True)
    return curves / max(curves.max(), 1e-12)


def _position(lead: np.ndarray) -> np.ndarray:
    return (1 + lead / (abs(lead) + _KNEE)) * (_POINTS - 1) / 2 + 0.5


@inner
def cost_at(curves: np.ndarray, label: int, lead: float) -> float:
    position = (1 + lead / (abs(lead) + _KNEE)) * ((_POINTS - 1) / 2)
    below = min(max(int(position), 0), _POINTS - 2)
    low = curves[label, below]
    return low + (position - below) * (curves[label, below + 1] - low)


@compiled
def margins(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each node's label leads the best other class, and which class that is."""
    leads, rivals = np.empty(len(scores), np.float32), np.zeros(len(scores), np.int64)
    for node in range(len(scores)):
        best, best_rival = np.float32(-np.inf), 0
        for rival in range(scores.shape[1]):
            score = np.float32(-np.inf) if rival == labels[node] else scores[node, rival]
            best_rival = rival if score > best else best_rival
            best = max(best, score)
        rivals[node] = best_rival
        leads[node] = scores[node, labels[node]] - best
    return leads, rivals


@compiled
def node_costs(costs: Costs, scores: np.ndarray) -> np.ndarray:
    leads, _ = margins(scores, costs.labels)
    each = np.zeros(len(scores), np.float32)
    for node in range(len(scores)):
        each[node] = costs.weights[node] * cost_at(costs.curves, costs.labels[node], leads[node])
    return each
