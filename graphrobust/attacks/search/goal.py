"""What the search lowers: the task's metric, and a smooth cost for each node that stands for it."""

import logging
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.special import expit, logit

from graphrobust.graphs.graph import UNLABELLED
from graphrobust.metrics import scores as metric_scores
from graphrobust.metrics.metric import OF_ONE_CLASS, Metric

log = logging.getLogger(__name__)

_TYPICAL_MARGIN = 2.5  # scores are scaled so that a goal node's margin is this on average
_POINTS = 513
_KNEE = 2.0  # half of a curve's points lie within this of 0
_SQUASHED = np.linspace(-1, 1, _POINTS).clip(-0.999, 0.999)
MARGINS = _KNEE * _SQUASHED / (1 - abs(_SQUASHED))
_RANKINGS = ("roc_auc", "average_precision", "recall_at_precision")


class Costs(NamedTuple):
    """Node i costs `weights[i]` times its label's curve at its margin. Curves are at `MARGINS`."""

    labels: np.ndarray
    weights: np.ndarray
    curves: np.ndarray


class Goal:
    """`nodes` are scored. Where `known` has no label, the clean prediction stands in for it."""

    def __init__(
        self, metric: Metric, nodes: np.ndarray, known: np.ndarray, clean: np.ndarray
    ) -> None:
        self.nodes = nodes
        self.truth = np.where(known == UNLABELLED, _predictions(metric, clean), known)[nodes]
        if metric.score(clean[nodes], self.truth) is None:
            log.warning(
                "The labels that the search knows leave %s undefined, so it lowers accuracy.",
                metric.name,
            )
            metric = Metric()
        self.metric = metric
        self.positive = 1 if metric.name == "roc_auc" else metric.positive
        self.binary = metric.name in (*OF_ONE_CLASS, "roc_auc")
        self.labels = np.zeros(len(clean), np.int64)
        self.labels[nodes] = self.truth == self.positive if self.binary else self.truth
        self.counted = nodes[self.labels[nodes] == 1] if metric.name == "recall" else nodes

        self._floor = _least_probability(clean)
        self._shift, self._scale = 0.0, 1.0
        if metric.name in _RANKINGS:
            self._shift = self._between_the_classes(self.scores(clean)[:, 1])
        elif self.binary and metric.threshold is not None:
            self._shift = float(logit(np.clip(metric.threshold, 1e-9, 1 - 1e-9)))
        lead, _ = margins(self.scores(clean), self.labels)
        by_class = np.bincount(self.labels[nodes], abs(lead[nodes]))
        sizes = np.bincount(self.labels[nodes])
        typical = np.mean(by_class[sizes > 0] / sizes[sizes > 0])
        self._scale = _TYPICAL_MARGIN / typical if typical > 0 else 1.0

    def value(self, outputs: np.ndarray) -> float:
        """The metric itself."""
        score = self.metric.score(outputs.take(self.nodes, axis=0), self.truth)
        assert score is not None
        return score

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        """Outputs on a common scale. A metric of one class leaves two: the rest, and that class."""
        logits = outputs if self._floor is None else np.log(np.maximum(outputs, self._floor))
        if not np.isfinite(logits).all():
            finite = logits[np.isfinite(logits)]
            least, most = finite.min(initial=0), finite.max(initial=0)
            logits = np.nan_to_num(logits, neginf=least - 1, posinf=most + 1)
        if self.binary:
            rest = np.delete(logits, self.positive, axis=1).T.copy()
            by_odds = self.metric.name in _RANKINGS or self.metric.threshold is not None
            rival = np.logaddexp.reduce(rest) if by_odds else rest.max(axis=0)
            lead = logits[:, self.positive] - rival - self._shift
            logits = np.stack([np.zeros_like(lead), lead], axis=1)
        scaled = logits * np.float32(self._scale)
        if self._floor is not None:  # rounding makes ties, which go to the first class
            scaled -= np.arange(scaled.shape[1], dtype=np.float32) * 0.01
        return np.ascontiguousarray(scaled, np.float32)

    def costs(self, scores: np.ndarray, softness: float) -> Costs:
        """Their sum follows the metric near these scores, the closer the lower the softness."""
        lead, rivals = margins(scores, self.labels)
        lead, rivals, labels = lead[self.nodes], rivals[self.nodes], self.labels[self.nodes]
        classes = scores.shape[1]
        weights = np.zeros(len(scores), np.float32)
        if self.metric.name in _RANKINGS:
            curves = _ranking_curves(self.metric, lead, labels, softness)
            weights[self.nodes] = 1
        else:
            curves = np.tile(_step(MARGINS, softness), (classes, 1))
            worth = _worth(self.metric.name, labels, rivals, lead > 0, classes)
            weights[self.nodes] = worth / worth.max()
        return Costs(self.labels, weights, curves.astype(np.float32))

    def _between_the_classes(self, odds: np.ndarray) -> float:
        share = self.labels[self.nodes].mean()
        return float(np.quantile(odds[self.nodes], 1 - share))


def _predictions(metric: Metric, outputs: np.ndarray) -> np.ndarray:
    if metric.name not in OF_ONE_CLASS or metric.threshold is None:
        return outputs.argmax(axis=1)
    others = outputs.astype(np.float64)
    others[:, metric.positive] = -np.inf
    return np.where(metric.flagged(outputs), metric.positive, others.argmax(axis=1))


def _least_probability(outputs: np.ndarray) -> float | None:
    """What a probability of 0 is taken for. None if the outputs are no probabilities."""
    totals = outputs.sum(axis=1)
    coarsely_rounded = 0 <= outputs.min() and outputs.max() <= 1 and abs(totals.mean() - 1) < 0.2
    if not (metric_scores.are_probabilities(outputs) or coarsely_rounded):
        return None
    return max(float(outputs[outputs > 0].min()) / 4, 1e-37)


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
    above = _step(MARGINS[:, None] - MARGINS, softness)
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


@njit(cache=True, nogil=True, inline="always", error_model="numpy")
def cost_at(curves: np.ndarray, label: int, lead: float) -> float:
    position = (1 + lead / (abs(lead) + _KNEE)) * ((_POINTS - 1) / 2)
    below = min(max(int(position), 0), _POINTS - 2)
    low = curves[label, below]
    return low + (position - below) * (curves[label, below + 1] - low)


@njit(cache=True, nogil=True)
def margins(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each node's label leads the best other class, and which class that is."""
    leads, rivals = np.empty(len(scores), np.float32), np.zeros(len(scores), np.int64)
    for node in range(len(scores)):
        best = -np.inf
        for rival in range(scores.shape[1]):
            if rival != labels[node] and scores[node, rival] > best:
                best, rivals[node] = scores[node, rival], rival
        leads[node] = scores[node, labels[node]] - best
    return leads, rivals


@njit(cache=True, nogil=True)
def node_costs(costs: Costs, scores: np.ndarray) -> np.ndarray:
    leads, _ = margins(scores, costs.labels)
    each = np.zeros(len(scores), np.float32)
    for node in range(len(scores)):
        each[node] = costs.weights[node] * cost_at(costs.curves, costs.labels[node], leads[node])
    return each
