"""What the search lowers, and the smooth loss for each node that stands in for it.

An objective's *value*, such as the accuracy, decides which graph is best. It moves in steps, so the
search follows a `NodeLoss` of the margins. `LogitScale` makes those alike for every model.
"""

import copy
import logging
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from graphrobust.compute.jit import jit_inner, jit_loop
from graphrobust.metrics.metric import Metric
from graphrobust.metrics.scores import are_probabilities

log = logging.getLogger(__name__)

_RANKINGS = ("roc_auc", "average_precision", "recall_at_precision")

_TYPICAL_MARGIN = 2.5  # logits are scaled so that a scored node's margin is this on average
_TIE = 0.01  # what an earlier class leads by when two outputs are equal
_FAR = 100.0  # a margin that no move can be hoped to overcome
_BARELY = 1e-6  # the margin of a node that is right only by a tie

# A loss curve is a table over `_MARGINS`, half of which lie within `_KNEE` of 0.
_POINTS = 257
_KNEE = 1.0
_SQUASHED = np.linspace(-1, 1, _POINTS).clip(-0.999, 0.999)
_MARGINS = _KNEE * _SQUASHED / (1 - abs(_SQUASHED))
_NORMAL_QUANTILES = ndtri((np.arange(16) + 0.5) / 16)
_STEEPER_WHEN_WRONG = 20  # pushing a node that is wrong already further down is worth little


class NodeLoss(NamedTuple):
    """A smooth loss whose sum over the nodes follows the objective. The search lowers it.

    Node i has `weights[i]` times its label's row of `curves` at its margin.
    """

    labels: np.ndarray
    weights: np.ndarray
    curves: np.ndarray

    def linear(self) -> "NodeLoss":
        """With the margin itself as each node's loss."""
        return self._replace(curves=np.tile(_MARGINS.astype(np.float32), (len(self.curves), 1)))


class SearchObjective(ABC):
    """A value of the victim's outputs at `nodes`. At 0 or below, the search has nothing left to do.

    Only the `counted` nodes can change it. `labels` are as the scale has them. `noise` is how far
    the margins that will be scored may stray from those that the search sees.
    """

    def __init__(
        self, metric: Metric, scale: "LogitScale", labels: np.ndarray, nodes: np.ndarray
    ) -> None:
        self._metric = metric
        self._scale = scale
        self.labels = labels
        self.nodes = nodes
        self.noise = 0.0

    @cached_property
    def counted(self) -> np.ndarray:
        is_recall = self._metric.name == "recall"
        return self.nodes[self.labels[self.nodes] == 1] if is_recall else self.nodes

    @property
    def adds_up(self) -> bool:
        """Whether it is a mean over the counted nodes, so that a part of them can stand for all."""
        return self._metric.name in ("accuracy", "recall")

    @abstractmethod
    def value(self, outputs: np.ndarray) -> float: ...

    def expected_value(self, outputs: np.ndarray) -> float:
        """The value. Under noise it is higher for nodes that another draw may put right."""
        if not self.noise:
            return self.value(outputs)
        chances = ndtr(self._margins(outputs) / self.noise).mean()
        value = chances if self.adds_up else (chances + self.value(outputs)) / 2
        return round(float(value), 4)  # or no flip would count as harmless

    def allow_for(self, draws: np.ndarray) -> None:
        """Sets `noise` from a random model's outputs at several draws."""
        self.noise = float(np.std([self._margins(each) for each in draws], axis=0, ddof=1).mean())

    def among(self, places: np.ndarray, scored: np.ndarray) -> Self:
        """For the subgraph on `places`, and only the `scored` ones of its counted nodes."""
        part = copy.copy(self)
        part.labels = self.labels[places]
        part.nodes = part.counted = np.searchsorted(places, scored)
        return part

    def harmful_directions(self, rivals: np.ndarray, classes: int) -> np.ndarray:
        """For each counted node, the change of the model's outputs that lowers its margin."""
        labels, units = self.labels[self.counted], np.eye(classes)
        if self._scale.positive is None:
            return units[rivals] - units[labels]
        return np.where(labels == 1, -1, 1)[:, None] * (units[self._scale.positive] - 1 / classes)

    def _margins(self, outputs: np.ndarray) -> np.ndarray:
        labels = self.labels[self.counted]
        return margins_and_rivals(self._scale.logits(outputs[self.counted], labels), labels)[0]

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        return self._scale.logits(outputs, self.labels)

    def is_at_an_end(self, margins: np.ndarray) -> bool:
        """Whether no further change could lower the value, given each node's margin."""
        is_any_right = (margins[self.counted] > -3 * self.noise).any()
        return self._metric.name not in _RANKINGS and not is_any_right

    def loss(self, logits: np.ndarray, softness: float) -> NodeLoss:
        """It follows the value near these logits: the closer, the lower the softness."""
        nodes, metric, classes = self.nodes, self._metric, logits.shape[1]
        margins, rivals = (each[nodes] for each in margins_and_rivals(logits, self.labels))
        labels = self.labels[nodes]
        weights = np.zeros(len(logits), np.float32)
        if metric.name in _RANKINGS:
            curves = _ranking_curves(metric, margins, labels, softness)
            weights[nodes] = 1
        else:
            stretched = np.where(_MARGINS < 0, _STEEPER_WHEN_WRONG, 1) * _MARGINS
            curves = np.tile(_soft_step(stretched, softness), (classes, 1))
            stakes = _stakes(metric.name, labels, rivals, margins > 0, classes)
            weights[nodes] = stakes / stakes.max()
        if self.noise:
            strayed = _MARGINS + self.noise * _NORMAL_QUANTILES[:, None]
            curves = np.stack([np.interp(strayed, _MARGINS, each).mean(axis=0) for each in curves])
        return NodeLoss(self.labels, weights, curves.astype(np.float32))


class MetricObjective(SearchObjective):
    """The metric of `nodes`, given each node's class in `truth`."""

    def __init__(
        self, metric: Metric, nodes: np.ndarray, truth: np.ndarray, clean_outputs: np.ndarray
    ) -> None:
        self._truth = truth[nodes]
        if metric.score(clean_outputs[nodes], self._truth) is None:
            log.warning(
                "The labels that the search knows leave %s undefined, so it lowers the accuracy.",
                metric.name,
            )
            metric = Metric()
        scale = LogitScale(metric, nodes, truth, clean_outputs)
        super().__init__(metric, scale, scale.labels, nodes)

    def value(self, outputs: np.ndarray) -> float:
        score = self._metric.score(outputs.take(self.nodes, axis=0), self._truth)
        assert score is not None
        return score

    def among(self, places: np.ndarray, scored: np.ndarray) -> Self:
        part = super().among(places, scored)
        part._truth = self._truth[np.searchsorted(self.nodes, scored)]
        return part


class TargetsObjective(SearchObjective):
    """The share of the target `nodes` that are right, as evaluation counts it."""

    def __init__(self, scale: "LogitScale", nodes: np.ndarray) -> None:
        super().__init__(Metric(), scale, scale.labels, nodes)

    def value(self, outputs: np.ndarray) -> float:
        labels = self.labels[self.nodes]
        predicted = self._scale.logits(outputs[self.nodes], labels).argmax(axis=1)
        return float(np.mean(predicted == labels))


class MarginObjective(SearchObjective):
    """The margin of one target `node`, which is wrong once that is not above 0."""

    def __init__(self, scale: "LogitScale", node: int) -> None:
        super().__init__(Metric(), scale, scale.labels, np.array([node]))
        self.label = int(scale.labels[node])

    @property
    def node(self) -> int:
        return int(self.nodes[0])

    def expected_value(self, outputs: np.ndarray) -> float:
        return self.value(outputs) + 2 * self.noise

    def value(self, outputs: np.ndarray) -> float:
        logits = self.target_logits(outputs)
        margin = self.margin(logits)
        return max(margin, _BARELY) if logits.argmax() == self.label else margin

    def target_logits(self, outputs: np.ndarray) -> np.ndarray:
        return self._scale.logits(outputs[self.nodes], self.labels[self.nodes])[0]

    def margin(self, target_logits: np.ndarray) -> float:
        return float(target_logits[self.label] - np.delete(target_logits, self.label).max())


class LogitScale:
    """Turns any model's outputs, be they huge logits or rounded probabilities, into like logits.

    It is fitted to the clean outputs of `nodes`, given each node's class in `truth`. A metric of
    one class is read as a task of two: `labels` are then 1 for that class and else 0.
    """

    def __init__(
        self, metric: Metric, nodes: np.ndarray, truth: np.ndarray, clean_outputs: np.ndarray
    ) -> None:
        self._metric = metric
        self.positive = metric.positive if metric.has_two_sides else None
        if metric.name == "roc_auc":
            self.positive = 1
        own = truth[nodes] if self.positive is None else truth[nodes] == self.positive
        self.labels = np.zeros(len(clean_outputs), np.int64)
        self.labels[nodes] = own

        self._floor = _least_probability(clean_outputs)
        self._boundary = self._decision_boundary(clean_outputs, nodes)
        margins, _ = margins_and_rivals(self._unscaled(clean_outputs), self.labels)
        typical = np.mean([abs(margins[nodes][own == each]).mean() for each in np.unique(own)])
        self._factor = np.float32(_TYPICAL_MARGIN / typical if typical > 1e-30 else 1)

    def logits(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For the outputs of nodes with these labels."""
        logits = self._unscaled(outputs) * self._factor
        if self._floor is not None:  # rounding makes ties
            logits -= self._tie_breaks(logits.shape[1])
        if not np.isfinite(logits).all():
            # Such a graph cannot be evaluated, so these nodes are made to look safe.
            broken = np.flatnonzero(~np.isfinite(logits).all(axis=1))
            logits[broken] = 0
            logits[broken, labels[broken]] = _FAR
        return logits

    def _unscaled(self, outputs: np.ndarray) -> np.ndarray:
        if self.positive is not None:
            both = np.zeros((len(outputs), 2), np.float32)
            both[:, 1] = self._margin_of(self.positive, outputs) - self._boundary
            return both
        positive = self._metric.positive
        if positive is None or self._metric.threshold is None:
            return np.ascontiguousarray(self._logarithms(outputs), np.float32)
        # The positive class takes the lead where the threshold flags it.
        logits = np.array(self._logarithms(outputs), np.float32, order="C")
        with np.errstate(invalid="ignore"):
            best_other = np.delete(logits, positive, axis=1).max(axis=1)
            logits[:, positive] = best_other + self._margin_of(positive, outputs) - self._boundary
        return logits

    def _logarithms(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self._floor is None else np.log(np.maximum(outputs, self._floor))

    def _margin_of(self, positive: int, outputs: np.ndarray) -> np.ndarray:
        by_class = self._logarithms(outputs).T
        rest = np.delete(by_class, positive, axis=0)
        by_odds = self._metric.name in _RANKINGS or self._metric.threshold is not None
        with np.errstate(invalid="ignore"):
            rival = np.logaddexp.reduce(rest) if by_odds else np.maximum.reduce(rest)
            return by_class[positive] - rival

    def _decision_boundary(self, clean_outputs: np.ndarray, nodes: np.ndarray) -> float:
        """The positive class's margin at which a node counts as positive."""
        if self._metric.name in _RANKINGS:
            assert self.positive is not None
            margins = self._margin_of(self.positive, clean_outputs)[nodes]
            return float(np.quantile(margins, 1 - self.labels[nodes].mean()))
        if self._metric.threshold is None:
            return 0.0
        return float(logit(np.clip(self._metric.threshold, 1e-9, 1 - 1e-9)))

    def _tie_breaks(self, classes: int) -> np.ndarray:
        """A tie goes to the first class, and a probability equal to the threshold is flagged."""
        order = np.arange(classes, dtype=np.float32)
        if self.positive is not None and (self.positive == 0 or self._metric.threshold):
            order = order[::-1]
        elif self.positive is None and self._metric.threshold:
            order[: self._metric.positive] += 1
            order[self._metric.positive] = 0
        return _TIE * order / (classes - 1)


@jit_loop
def margins_and_rivals(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each node's label leads the best other class, and which class that is."""
    margins, rivals = np.empty(len(logits), np.float32), np.zeros(len(logits), np.int64)
    for node in range(len(logits)):
        best, best_rival = np.float32(-np.inf), 0
        for rival in range(logits.shape[1]):
            value = np.float32(-np.inf) if rival == labels[node] else logits[node, rival]
            best_rival = rival if value > best else best_rival
            best = max(best, value)
        rivals[node] = best_rival
        margins[node] = logits[node, labels[node]] - best
    return margins, rivals


@jit_loop
def node_losses(loss: NodeLoss, logits: np.ndarray) -> np.ndarray:
    margins, _ = margins_and_rivals(logits, loss.labels)
    losses = np.zeros(len(logits), np.float32)
    for node in range(len(logits)):
        losses[node] = loss.weights[node] * curve_at(loss.curves, loss.labels[node], margins[node])
    return losses


@jit_inner
def curve_at(curves: np.ndarray, label: int, margin: float) -> float:
    position = (1 + margin / (abs(margin) + _KNEE)) * ((_POINTS - 1) / 2)
    below = min(max(int(position), 0), _POINTS - 2)
    low = curves[label, below]
    return low + (position - below) * (curves[label, below + 1] - low)


def _soft_step(margins: np.ndarray, softness: float) -> np.ndarray:
    return 0.5 + 0.5 * margins / (abs(margins) + softness)


def _stakes(
    name: str, labels: np.ndarray, rivals: np.ndarray, right: np.ndarray, classes: int
) -> np.ndarray:
    """What the metric loses when each node turns from its label to its rival class."""
    sizes = np.bincount(labels, minlength=classes)
    hits = np.bincount(labels, right, classes)
    predicted = np.bincount(np.where(right, labels, rivals), minlength=classes)
    if name == "recall":
        return labels.astype(float)
    if name == "balanced_accuracy":
        return 1 / sizes[labels]
    if name == "precision":
        return np.where(labels == 1, predicted[1] - hits[1] + 1, hits[1] + 0.1)
    if name == "f1":
        f1 = 2 * hits[1] / (sizes[1] + predicted[1])
        return np.where(labels == 1, 2 - f1, f1)
    if name == "macro_f1":
        totals = np.maximum(sizes + predicted, 1)
        f1s = 2 * hits / totals
        return ((2 - f1s) / totals)[labels] + (f1s / totals)[rivals]
    return np.ones(len(labels))


def _ranking_curves(
    metric: Metric, margins: np.ndarray, labels: np.ndarray, softness: float
) -> np.ndarray:
    """The metric as a function of where one negative, or one positive, is put among the rest."""
    positives, negatives = _histogram(margins[labels == 1]), _histogram(-margins[labels == 0])
    # Entry i, j says how far a node at point i counts as above one at point j.
    above = _soft_step(_MARGINS[:, None] - _MARGINS, softness)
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


def _histogram(margins: np.ndarray) -> np.ndarray:
    """How many of the margins lie nearest to each point of a curve."""
    positions = (1 + margins / (abs(margins) + _KNEE)) * (_POINTS - 1) / 2 + 0.5
    return np.histogram(positions, _POINTS, (0, _POINTS))[0]


def _least_probability(outputs: np.ndarray) -> float | None:
    """What a probability of 0 is taken for. None if the outputs are no probabilities."""
    in_range = outputs.min() >= 0 and outputs.max() <= 1
    coarsely_rounded = in_range and abs(outputs.sum(axis=1).mean() - 1) < 0.2
    if not (are_probabilities(outputs) or coarsely_rounded):
        return None
    return max(float(outputs[outputs > 0].min()) / 4, 1e-37)
