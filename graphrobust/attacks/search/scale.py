"""The common scale on which the search reads any model's outputs."""

import numpy as np
from scipy.special import logit

from graphrobust.attacks.search.costs import RANKINGS, margins
from graphrobust.metrics.metric import Metric
from graphrobust.metrics.scores import are_probabilities

_TYPICAL_MARGIN = 2.5  # scores are scaled so that a scored node's margin is this on average
_TIE = 0.01  # what an earlier class leads by when two outputs are equal
_FAR = 100.0  # a score that no move can be hoped to overcome


class Scale:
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
