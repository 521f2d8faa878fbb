"""What the search lowers, and the smooth loss for each node that stands in for it."""

import logging
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from graphrobust.attacks.search.compiled import compiled, inner
from graphrobust.metrics.metric import Metric
from graphrobust.metrics.scores import are_probabilities

log = logging.getLogger(__name__)

# MERGED: A smooth cost for each node, whose sum stands for the metric. The search lowers it.
RANKINGS = ("roc_auc", "average_precision", "recall_at_precision")

_POINTS = 257
_KNEE = 1.0  # half of a curve's points lie within this margin of 0
_SQUASHED = np.linspace(-1, 1, _POINTS).clip(-0.999, 0.999)
_MARGINS = _KNEE * _SQUASHED / (1 - abs(_SQUASHED))
_STEEPER_WHEN_WRONG = 20  # pushing a node that has fallen further down is worth little


class NodeLoss(NamedTuple):
    """Node i costs `weights[i]` times its label's curve at its margin."""

    labels: np.ndarray
    weights: np.ndarray
    curves: np.ndarray


def costs_for(
    metric: Metric, scores: np.ndarray, labels: np.ndarray, nodes: np.ndarray, softness: float
) -> NodeLoss:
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
    return NodeLoss(labels, weights, curves.astype(np.float32))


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
def node_losses(costs: NodeLoss, scores: np.ndarray) -> np.ndarray:
    leads, _ = margins(scores, costs.labels)
    each = np.zeros(len(scores), np.float32)
    for node in range(len(scores)):
        each[node] = costs.weights[node] * cost_at(costs.curves, costs.labels[node], leads[node])
    return each


# MERGED: The common scale on which the search reads any model's outputs.
_TYPICAL_MARGIN = 2.5  # scores are scaled so that a scored node's margin is this on average
_TIE = 0.01  # what an earlier class leads by when two outputs are equal
_FAR = 100.0  # a score that no move can be hoped to overcome


class LogitScale:
    """Fitted to the `clean` outputs of `nodes`, given each node's label in `truth`.

    A metric of one class is read as a task of two: `labels` are then 1 for that class and else 0.
    """

    def __init__(
        self, metric: Metric, nodes: np.ndarray, truth: np.ndarray, clean: np.ndarray
    ) -> None:
        self._metric = metric
        self._positive = metric.positive if metric.has_two_sides else None
        if metric.name == "roc_auc":
            self._positive = 1
        own = truth[nodes] if self._positive is None else truth[nodes] == self._positive
        self.labels = np.zeros(len(clean), np.int64)
        self.labels[nodes] = own

        self._floor = _least_probability(clean)
        self._boundary = self._boundary_in(clean, nodes)
        leads, _ = margins(self._logits(clean), self.labels)
        typical = np.mean([abs(leads[nodes][own == each]).mean() for each in np.unique(own)])
        self._factor = np.float32(_TYPICAL_MARGIN / typical if typical > 1e-30 else 1)

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Logits of a typical size, whatever the model returns for nodes with these labels."""
        scores = self._logits(outputs) * self._factor
        if self._floor is not None:  # rounding makes ties
            scores -= self._tie_breaks(scores.shape[1])
        if not np.isfinite(scores).all():
            # Such a graph cannot be evaluated, so these nodes are made to look safe.
            broken = np.flatnonzero(~np.isfinite(scores).all(axis=1))
            scores[broken] = 0
            scores[broken, labels[broken]] = _FAR
        return scores

    def _logits(self, outputs: np.ndarray) -> np.ndarray:
        if self._positive is not None:
            both = np.zeros((len(outputs), 2), np.float32)
            both[:, 1] = self._lead_of(self._positive, outputs) - self._boundary
            return both
        positive = self._metric.positive
        if positive is None or self._metric.threshold is None:
            return np.ascontiguousarray(self._logarithms(outputs), np.float32)
        # The positive class takes the lead where the threshold flags it.
        logits = np.array(self._logarithms(outputs), np.float32, order="C")
        with np.errstate(invalid="ignore"):
            best_other = np.delete(logits, positive, axis=1).max(axis=1)
            logits[:, positive] = best_other + self._lead_of(positive, outputs) - self._boundary
        return logits

    def _logarithms(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self._floor is None else np.log(np.maximum(outputs, self._floor))

    def _lead_of(self, positive: int, outputs: np.ndarray) -> np.ndarray:
        by_class = self._logarithms(outputs).T
        rest = np.delete(by_class, positive, axis=0)
        by_odds = self._metric.name in RANKINGS or self._metric.threshold is not None
        with np.errstate(invalid="ignore"):
            rival = np.logaddexp.reduce(rest) if by_odds else np.maximum.reduce(rest)
            return by_class[positive] - rival

    def _boundary_in(self, clean: np.ndarray, nodes: np.ndarray) -> float:
        """The positive class's lead at which a node counts as positive."""
        if self._metric.name in RANKINGS:
            assert self._positive is not None
            negatives = 1 - self.labels[nodes].mean()
            return float(np.quantile(self._lead_of(self._positive, clean)[nodes], negatives))
        if self._metric.threshold is None:
            return 0.0
        return float(logit(np.clip(self._metric.threshold, 1e-9, 1 - 1e-9)))

    def _tie_breaks(self, classes: int) -> np.ndarray:
        """A tie goes to the first class, and a probability equal to the threshold is flagged."""
        order = np.arange(classes, dtype=np.float32)
        if self._positive is not None and (self._positive == 0 or self._metric.threshold):
            order = order[::-1]
        elif self._positive is None and self._metric.threshold:
            order[: self._metric.positive] += 1
            order[self._metric.positive] = 0
        return _TIE * order / (classes - 1)


def _least_probability(outputs: np.ndarray) -> float | None:
    """What a probability of 0 is taken for. None if the outputs are no probabilities."""
    in_range = outputs.min() >= 0 and outputs.max() <= 1
    coarsely_rounded = in_range and abs(outputs.sum(axis=1).mean() - 1) < 0.2
    if not (are_probabilities(outputs) or coarsely_rounded):
        return None
    return max(float(outputs[outputs > 0].min()) / 4, 1e-37)


# MERGED: What the search lowers: a metric, the targets that are right, or one target's margin.
_BARELY = 1e-6  # the margin of a node that is right only by a tie


class MetricObjective:
    """The metric of `nodes`, given each node's label in `truth` and the `clean` outputs.

    `labels` are as `LogitScale` has them, and only the `counted` nodes can change the metric.
    """

    def __init__(
        self, metric: Metric, nodes: np.ndarray, truth: np.ndarray, clean: np.ndarray
    ) -> None:
        self.nodes = nodes
        self._truth = truth[nodes]
        if metric.score(clean[nodes], self._truth) is None:
            log.warning(
                "The labels that the search knows leave %s undefined, so it lowers the accuracy.",
                metric.name,
            )
            metric = Metric()
        self._metric = metric
        self._scale = LogitScale(metric, nodes, truth, clean)
        self.labels = self._scale.labels
        self.counted = nodes[self.labels[nodes] == 1] if metric.name == "recall" else nodes

    def value(self, outputs: np.ndarray) -> float:
        """The metric itself."""
        score = self._metric.score(outputs.take(self.nodes, axis=0), self._truth)
        assert score is not None
        return score

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return self._scale.scores(outputs, self.labels)

    def costs(self, scores: np.ndarray, softness: float) -> NodeLoss:
        return costs_for(self._metric, scores, self.labels, self.nodes, softness)


class TargetsObjective:
    """The share of `nodes` that are right, as evaluation counts it. `labels` are the scale's."""

    def __init__(self, scale: LogitScale, labels: np.ndarray, nodes: np.ndarray) -> None:
        self._scale = scale
        self.labels = labels
        self.nodes = self.counted = nodes

    def value(self, outputs: np.ndarray) -> float:
        return float(np.mean(self._rows(outputs).argmax(axis=1) == self.labels[self.nodes]))

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return self._scale.scores(outputs, self.labels)

    def costs(self, scores: np.ndarray, softness: float) -> NodeLoss:
        return costs_for(Metric(), scores, self.labels, self.nodes, softness)

    def _rows(self, outputs: np.ndarray) -> np.ndarray:
        return self._scale.scores(outputs[self.nodes], self.labels[self.nodes])


class MarginObjective(TargetsObjective):
    """One node, which is wrong once its `value` is not above 0."""

    def __init__(self, scale: LogitScale, labels: np.ndarray, node: int) -> None:
        super().__init__(scale, labels, np.array([node]))
        self.node = node
        self.label = int(labels[node])

    def value(self, outputs: np.ndarray) -> float:
        """Its margin."""
        scores = self.own_scores(outputs)
        margin = float(scores[self.label] - np.delete(scores, self.label).max())
        return max(margin, _BARELY) if scores.argmax() == self.label else margin

    def own_scores(self, outputs: np.ndarray) -> np.ndarray:
        return self._rows(outputs)[0]
