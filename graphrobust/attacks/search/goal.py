"""What the search lowers: a metric, the targets that are right, or one target's margin."""

import logging

import numpy as np

from graphrobust.attacks.search.costs import Costs, costs_for
from graphrobust.attacks.search.scale import Scale
from graphrobust.metrics.metric import Metric

log = logging.getLogger(__name__)

_BARELY = 1e-6  # the margin of a node that is right only by a tie


class Goal:
    """The metric of `nodes`, given each node's label in `truth` and the `clean` outputs.

    `labels` are as `Scale` has them, and only the `counted` nodes can change the metric.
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
        self._scale = Scale(metric, nodes, truth, clean)
        self.labels = self._scale.labels
        self.counted = nodes[self.labels[nodes] == 1] if metric.name == "recall" else nodes

    def value(self, outputs: np.ndarray) -> float:
        """The metric itself."""
        score = self._metric.score(outputs.take(self.nodes, axis=0), self._truth)
        assert score is not None
        return score

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return self._scale.scores(outputs, self.labels)

    def costs(self, scores: np.ndarray, softness: float) -> Costs:
        return costs_for(self._metric, scores, self.labels, self.nodes, softness)


class Targets:
    """The share of `nodes` that are right, as evaluation counts it. `labels` are the scale's."""

    def __init__(self, scale: Scale, labels: np.ndarray, nodes: np.ndarray) -> None:
        self._scale = scale
        self.labels = labels
        self.nodes = self.counted = nodes

    def value(self, outputs: np.ndarray) -> float:
        return float(np.mean(self._rows(outputs).argmax(axis=1) == self.labels[self.nodes]))

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return self._scale.scores(outputs, self.labels)

    def costs(self, scores: np.ndarray, softness: float) -> Costs:
        return costs_for(Metric(), scores, self.labels, self.nodes, softness)

    def _rows(self, outputs: np.ndarray) -> np.ndarray:
        return self._scale.scores(outputs[self.nodes], self.labels[self.nodes])


class Target(Targets):
    """One node, which is wrong once its `value` is not above 0."""

    def __init__(self, scale: Scale, labels: np.ndarray, node: int) -> None:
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
