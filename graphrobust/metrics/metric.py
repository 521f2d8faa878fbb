"""The figure that a gate tests and an aimed attack pursues."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphrobust.metrics import scores
from graphrobust.support.errors import InputError, unknown_name
from graphrobust.support.options import AT_PRECISION, THRESHOLD

OF_ALL_CLASSES = ("accuracy", "balanced_accuracy", "macro_f1", "roc_auc")
OF_ONE_CLASS = ("recall", "precision", "f1", "average_precision", "recall_at_precision")
METRICS = (*OF_ALL_CLASSES, *OF_ONE_CLASS)
HITS = {f"hits_at_{k}": k for k in (1, 3, 10, 20, 50, 100)}  # those of OGB and the literature
OF_LINKS = (*HITS, "mrr")  # they rank the links among the pairs that are none
OF_THE_RANKING = ("roc_auc", "average_precision", "recall_at_precision", *OF_LINKS)  # no decision
LINK_CLASSES = ("no link", "link")
TRADED_FOR = {"recall": "precision", "precision": "recall"}  # a threshold buys one with the other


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

    @property
    def has_two_sides(self) -> bool:
        """Whether it sees only the positive class and the rest."""
        return self.name in OF_ONE_CLASS

    @property
    def ranked_class(self) -> int:
        """The class that a metric of one class, or of the ranking, wants to see on top."""
        is_fixed = self.name in ("roc_auc", *OF_LINKS)
        return 1 if is_fixed or self.positive is None else self.positive

    def for_targets(self, labels: np.ndarray, one_at_a_time: bool) -> "Metric":
        """What an attack on targets with these labels pursues.

        It is to turn them. A few nodes, perhaps of one class, leave other metrics flat.
        """
        if self.name == "recall" and self.positive in labels and not one_at_a_time:
            return self
        return Metric("accuracy", self.positive, self.threshold)

    def score(self, outputs: np.ndarray, labels: np.ndarray) -> float | None:
        """Of a model's outputs for these nodes. None if their labels leave it undefined."""
        if self.name == "roc_auc":
            return scores.roc_auc(outputs, labels)
        if self.name in OF_ALL_CLASSES:
            return getattr(scores, self.name)(self._decided(outputs), labels)
        positive = self.ranked_class
        actual = labels == positive
        if not actual.any():
            return None
        if self.name in HITS:
            return scores.hits_at(scores.log_odds(outputs, positive), actual, HITS[self.name])
        if self.name == "mrr":
            return scores.mrr(scores.log_odds(outputs, positive), actual)
        if self.name == "average_precision":
            return scores.average_precision(scores.log_odds(outputs, positive), actual)
        if self.name == "recall_at_precision":
            assert self.at_precision is not None
            ranking = scores.log_odds(outputs, positive)
            return scores.recall_at_precision(ranking, actual, self.at_precision)
        return getattr(scores, self.name)(self.flagged(outputs), actual)

    def flagged(self, outputs: np.ndarray) -> np.ndarray:
        """Which nodes the model calls positive."""
        assert self.positive is not None
        if self.threshold is None:
            return outputs.argmax(axis=1) == self.positive
        return scores.probabilities(outputs)[:, self.positive] >= self.threshold

    def decisions(self, outputs: np.ndarray) -> np.ndarray:
        """Each node's class. A threshold alone decides for or against the positive one."""
        return self._decided(outputs).argmax(axis=1)

    def margins(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """How far, in probability, each node is from a wrong decision. Below 0 it is wrong."""
        shares = scores.probabilities(outputs)
        classes = np.arange(shares.shape[1])
        is_own = classes == labels[:, None]
        own = shares[is_own]
        if self.threshold is None:
            return own - np.where(is_own, 0, shares).max(axis=1)
        excess = shares[:, self.positive] - self.threshold
        lead = own - np.where(is_own | (classes == self.positive), 0, shares).max(axis=1)
        return np.where(labels == self.positive, excess, np.minimum(-excess, lead))

    def _decided(self, outputs: np.ndarray) -> np.ndarray:
        """Outputs that are highest for the class that is decided on."""
        if self.threshold is None:
            return outputs
        decided = outputs.astype(np.float64)
        decided[:, self.positive] = np.where(self.flagged(outputs), np.inf, -np.inf)
        return decided


def mlp_in(metric: str) -> str:
    """How a sentence names the MLP floor of this metric."""
    return f"an MLP at the same {TRADED_FOR[metric]}" if metric in TRADED_FOR else "an MLP"


def metric_name(name: Any) -> str:
    """The name as `METRICS` spells it, whatever its case and its word separators."""
    spelt = str(name).strip().lower().replace("@", "_at_").replace("-", "_").replace(" ", "_")
    if spelt.startswith("hits") and spelt not in HITS:
        known = ", ".join(f"hits@{k}" for k in HITS.values())
        raise InputError(f"Cannot use the metric '{name}'. Choose from: {known}.")
    if spelt not in (*METRICS, *OF_LINKS):
        raise unknown_name("metric", str(name), (*METRICS, *OF_LINKS))
    return spelt


def checked_metric(
    classes: Sequence[str],
    name: str | None = None,
    positive: Any = None,
    threshold: float | None = None,
    at_precision: float | None = None,
) -> Metric:
    """The metric as a user gave it, for a graph whose `class_names` are `classes`."""
    name = "accuracy" if name is None else metric_name(name)
    if threshold is not None:
        threshold = THRESHOLD.check(threshold)
    if at_precision is not None:
        at_precision = AT_PRECISION.check(at_precision)
    if name == "roc_auc" and len(classes) != 2:
        raise InputError(
            f"roc_auc needs two classes, and this graph has {len(classes)}. "
            "Use average_precision with --positive."
        )
    if tuple(classes) == LINK_CLASSES:
        positive = LINK_CLASSES[1] if positive is None else positive
    elif name in OF_LINKS:
        raise InputError(
            f"{name} ranks links among the pairs that are none, so it needs --task link. "
            "Use roc_auc, or average_precision with --positive."
        )
    if positive is not None:
        return Metric(name, class_number(positive, classes), threshold, at_precision)
    needs = {name: name in OF_ONE_CLASS, "A threshold": threshold, "A precision": at_precision}
    for what, needed in needs.items():
        if needed:
            raise InputError(
                f"{what} is about one class. Name it with --positive: {_some(classes)}."
            )
    return Metric(name)


def class_number(positive: Any, classes: Sequence[str]) -> int:
    """By its exact name, or else by the one name that differs only in case."""
    wanted = str(positive).strip()
    if wanted in classes:
        return list(classes).index(wanted)
    alike = [k for k, name in enumerate(classes) if name.casefold() == wanted.casefold()]
    if len(alike) != 1:
        raise InputError(f"The graph has no class '{wanted}'. Choose from: {_some(classes)}.")
    return alike[0]


def _some(classes: Sequence[str], most: int = 12) -> str:
    return ", ".join(classes[:most]) + (", …" if len(classes) > most else "")
