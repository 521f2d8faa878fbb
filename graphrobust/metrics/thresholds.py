"""Choosing the probability from which a model flags a node."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphrobust.metrics.metric import TRADED_FOR, Metric
from graphrobust.metrics.scores import probabilities
from graphrobust.support.errors import InputError
from graphrobust.support.options import AT_PRECISION, THRESHOLD

_EDGE = 1e-12  # a threshold lies strictly between 0 and 1
BOUGHT_BY_A_THRESHOLD = ("recall", "precision", "f1")


@dataclass(frozen=True)
class ThresholdRule:
    """How a model gets a threshold for the class `positive`: as given, or for a precision."""

    positive: str
    threshold: float | None = None
    at_precision: float | None = None

    @staticmethod
    def of(positive: Any, threshold: Any, at_precision: Any) -> "ThresholdRule | None":
        """From a user's words. None if they ask for no threshold."""
        if threshold is None and at_precision is None:
            return None
        if threshold is not None and at_precision is not None:
            raise InputError(
                "--threshold and --at-precision each set the model's threshold. Give one of them."
            )
        if positive is None:
            raise InputError("A model's threshold is about one class. Name it with --positive.")
        if threshold is None:
            return ThresholdRule(str(positive), None, AT_PRECISION.check(at_precision))
        return ThresholdRule(str(positive), THRESHOLD.check(threshold))


@dataclass(frozen=True)
class OperatingPoint:
    """Where models are compared in `metric`, so that none gains by flagging more nodes or fewer.

    Each gets the threshold at which its clean score in `held` is `least` or more. Without `held`
    the metric stays as it is.
    """

    metric: Metric
    held: str | None = None
    least: float = 0.0

    @staticmethod
    def like(metric: Metric, outputs: np.ndarray, labels: np.ndarray) -> "OperatingPoint":
        """At the metric's `at_precision`, or else where a model with these outputs is."""
        if metric.name not in BOUGHT_BY_A_THRESHOLD:
            return OperatingPoint(metric)
        if metric.at_precision:
            return OperatingPoint(metric, "precision", metric.at_precision)
        held = TRADED_FOR.get(metric.name, "precision")
        if not (least := replace(metric, name=held).score(outputs, labels)):
            raise InputError(
                f"The model flags none of its class in validation, so it has no {held} to keep. "
                "Give --at-precision."
            )
        return OperatingPoint(metric, held, least)

    def metric_for(self, outputs: np.ndarray, labels: np.ndarray) -> Metric:
        """For a model with these clean outputs."""
        if self.held is None:
            return self.metric
        other = replace(self.metric, name=TRADED_FOR[self.held])
        return replace(
            self.metric, threshold=matching_threshold(other, self.least, outputs, labels)
        )

    @property
    def at_precision(self) -> float | None:
        return self.least if self.held == "precision" else None


def cuts_between(shares: np.ndarray) -> np.ndarray:
    """A threshold in each gap between these probabilities, falling from the one that flags none."""
    levels = np.unique(np.concatenate([[0.0, 1.0], shares]))[::-1]
    return ((levels[:-1] + levels[1:]) / 2).clip(_EDGE, 1 - _EDGE)


def matching_threshold(
    metric: Metric, least: float, outputs: np.ndarray, labels: np.ndarray
) -> float:
    """The threshold with the best recall at `least` precision, or the other way round.

    If none reaches that, it is the one that flags no node.
    """
    shares = probabilities(outputs)[:, metric.positive]
    cuts, positives = cuts_between(shares), np.sort(shares[labels == metric.positive])
    hits = len(positives) - np.searchsorted(positives, cuts)
    flagged = len(shares) - np.searchsorted(np.sort(shares), cuts)
    curves = {"recall": hits / max(len(positives), 1), "precision": hits / flagged.clip(min=1)}
    reaches = curves[TRADED_FOR[metric.name]] >= least
    return float(cuts[np.where(reaches, curves[metric.name], 0).argmax()])


def threshold_for_precision(
    positive: int, least: float, outputs: np.ndarray, labels: np.ndarray
) -> float | None:
    """The threshold with the best recall at this precision or more. None if none reaches it."""
    threshold = matching_threshold(Metric("recall", positive), least, outputs, labels)
    reached = Metric("precision", positive, threshold).score(outputs, labels) or 0
    return threshold if reached >= least else None
