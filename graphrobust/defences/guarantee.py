"""What no attack within a radius can change, and the least score that follows in any metric."""

from dataclasses import dataclass, replace

import numpy as np

from graphrobust.metrics import scores
from graphrobust.metrics.metric import OF_THE_RANKING, Metric


@dataclass(frozen=True, eq=False)
class Guarantee:
    """For each node and class: whether it can be predicted, and bounds on its share of votes."""

    possible: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    def among(self, nodes: np.ndarray) -> "Guarantee":
        return Guarantee(self.possible[nodes], self.lowest[nodes], self.highest[nodes])

    def stays_right(self, metric: Metric, labels: np.ndarray) -> np.ndarray:
        """For each node, whether no other class can be decided on."""
        is_own = np.arange(self.possible.shape[1]) == labels[:, None]
        return (self._decided_by(metric).possible == is_own).all(axis=1)

    def least_score(self, metric: Metric, labels: np.ndarray) -> float | None:
        """Each node does its worst at once, as if it had the whole radius to itself."""
        if metric.score(self.lowest, labels) is None:
            return None
        if metric.name in OF_THE_RANKING:
            return self._of_the_ranking(metric, labels)
        if metric.threshold is not None:
            return self._decided_by(metric).least_score(replace(metric, threshold=None), labels)
        if metric.name == "macro_f1":
            classes = np.union1d(labels, np.flatnonzero(self.possible.any(axis=0)))
            each = [scores.f1(self._called(k, labels == k), labels == k) for k in classes]
            return float(np.mean(each))
        if metric.name in ("accuracy", "balanced_accuracy"):
            rivals = self.possible & (np.arange(self.possible.shape[1]) != labels[:, None])
            return metric.score(self.possible.astype(int) + rivals, labels)
        assert metric.positive is not None
        actual = labels == metric.positive
        return getattr(scores, metric.name)(self._called(metric.positive, actual), actual)

    def _decided_by(self, metric: Metric) -> "Guarantee":
        """A threshold alone decides for the positive class, and else the best other one wins."""
        if metric.threshold is None:
            return self
        classes = np.arange(self.possible.shape[1])
        possible = np.zeros_like(self.possible)
        possible[self.lowest[:, metric.positive] < metric.threshold] = True
        for rival in classes[classes != metric.positive]:
            least = self.lowest[:, [rival]]
            possible &= (self.highest > least) | ((self.highest == least) & (classes <= rival))
        possible[:, metric.positive] = self.highest[:, metric.positive] >= metric.threshold
        return replace(self, possible=possible)

    def _called(self, label: int, actual: np.ndarray) -> np.ndarray:
        """The class's own nodes if they must be, and the others if they can be."""
        is_certain = self.possible.sum(axis=1) == 1
        return self.possible[:, label] & (is_certain | ~actual)

    def _worst_shares(self, label: int, actual: np.ndarray) -> np.ndarray:
        return np.where(actual, self.lowest[:, label], self.highest[:, label])

    def _of_the_ranking(self, metric: Metric, labels: np.ndarray) -> float | None:
        positive = 1 if metric.name == "roc_auc" else metric.positive
        assert positive is not None
        actual = labels == positive
        ranking = self._worst_shares(positive, actual)
        if metric.name == "average_precision" and (self.lowest != self.highest).any():
            # A tie among positives raises this score, and an attack could break it.
            ranking = np.lexsort([~actual, ranking]).argsort() / len(ranking)
        as_two_classes = np.stack([1 - ranking, ranking], axis=1)
        return Metric(metric.name, 1, None, metric.at_precision).score(as_two_classes, actual * 1)
