"""The figure that a gate tests and an aimed attack pursues."""

from dataclasses import dataclass

import numpy as np

from graphrobust.metrics import scores
from graphrobust.support.errors import InputError

OF_ALL_CLASSES = ("accuracy", "balanced_accuracy", "macro_f1", "roc_auc")
OF_ONE_CLASS = ("recall", "precision", "f1", "average_precision", "recall_at_precision")
METRICS = (*OF_ALL_CLASSES, *OF_ONE_CLASS)


@dataclass(frozen=True)
class Metric:
    """A score from 0 to 1, where higher is better.

    `positive` is a class's number. With a `threshold`, a node counts as positive from that
    probability on, and else if no class scores higher. `at_precision` is the precision that
    `recall_at_precision` must reach.
    """

    name: str = "accuracy"
    positive: int | None = None
    threshold: float | None = None
    at_precision: float | None = None

    def __post_init__(self) -> None:
        if self.name in OF_ONE_CLASS and self.positive is None:
            raise InputError(f"{self.name} is about one class. Name it with --positive.")
        if self.name == "recall_at_precision" and self.at_precision is None:
            raise InputError("recall_at_precision needs the precision, as in --at-precision 0.9.")

    def score(self, outputs: np.ndarray, labels: np.ndarray) -> float | None:
        """Of a model's outputs for these nodes. None if their labels leave it undefined."""
        if self.name in OF_ALL_CLASSES:
            return getattr(scores, self.name)(outputs, labels)
        assert self.positive is not None
        actual = labels == self.positive
        if not actual.any():
            return None
        if self.name == "average_precision":
            return scores.average_precision(scores.log_odds(outputs, self.positive), actual)
        if self.name == "recall_at_precision":
            assert self.at_precision is not None
            ranking = scores.log_odds(outputs, self.positive)
            return scores.recall_at_precision(ranking, actual, self.at_precision)
        return getattr(scores, self.name)(self.flagged(outputs), actual)

    def flagged(self, outputs: np.ndarray) -> np.ndarray:
        """Which nodes the model calls positive."""
        assert self.positive is not None
        if self.threshold is None:
            return outputs.argmax(axis=1) == self.positive
        return scores.probabilities(outputs)[:, self.positive] >= self.threshold
