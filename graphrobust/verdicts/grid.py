"""The grid of an experiment: where a record stands in it, and how records are grouped."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from graphrobust.analysis.statistics import Estimate, estimate
from graphrobust.graphs.threat_model import budget_label
from graphrobust.verdicts.records import Record


class Budget(NamedTuple):
    """A ratio, the flips for each target, or a label budget, which may also go with a ratio.

    With none of them, only the constraints set a limit.
    """

    ratio: float
    per_target: int | str | None = None
    labels: float | None = None

    @property
    def amount(self) -> float | None:
        """Its place on an axis, if it has one."""
        amount = self.ratio or self.labels or self.per_target
        return None if isinstance(amount, str) else amount

    @property
    def is_per_target(self) -> bool:
        return self.per_target is not None

    @property
    def unit(self) -> str:
        """What its `amount` counts, for a caption or an axis."""
        if self.labels and not self.ratio:
            is_share = isinstance(self.labels, float)
            return "changed labels" + " as a share of the known ones" * is_share
        return "flips for each target" if self.is_per_target else "flips as a share of the edges"

    @property
    def in_words(self) -> str:
        """With its unit, unless it is a ratio."""
        return budget_label(self.ratio or None, self.per_target, self.labels)

    @property
    def order(self) -> tuple[bool, float]:
        return self.is_per_target, math.inf if self.amount is None else self.amount

    def within(self, other: "Budget") -> bool:
        if self.amount is None or other.amount is None:
            return self == other
        has_no_more_labels = (self.labels or 0) <= (other.labels or 0)
        return self.unit == other.unit and self.amount <= other.amount and has_no_more_labels

    def __str__(self) -> str:
        if self.per_target is not None:
            return str(self.per_target)
        return f"{self.labels:g}" if self.labels and not self.ratio else self.in_words


BY_NODE = Budget(0)


class Place(NamedTuple):
    """A cell's place, whatever its seed. A clean one has no attack, and no ratio reads as 0."""

    dataset: str
    attack: str | None
    ratio: float
    model: str
    per_target: int | str | None = None
    labels: float | None = None

    @staticmethod
    def of(record: Record) -> "Place":
        ratio = record.ratio or 0
        per_target = None if ratio else record.flips_per_target
        cell = record.dataset_name, record.attack_name, ratio, record.model_name
        return Place(*cell, per_target, record.label_budget)

    @property
    def size(self) -> Budget:
        return Budget(self.ratio, self.per_target, self.labels)

    @property
    def budget(self) -> str:
        return self.size.in_words

    @property
    def condition(self) -> str:
        return f"{self.attack} {self.budget}" if self.attack else "clean"

    def __str__(self) -> str:
        return f"{self.model} on {self.dataset}, {self.condition}"


def grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)


def estimate_of(values: Iterable[float | None]) -> Estimate | None:
    measured = [value for value in values if value is not None]
    return estimate(measured) if measured else None
