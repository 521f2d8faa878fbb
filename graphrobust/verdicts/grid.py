"""The grid of an experiment: where a record stands in it, and how records are grouped."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from graphrobust.analysis.statistics import Estimate, estimate
from graphrobust.verdicts.records import Record


class Budget(NamedTuple):
    """A ratio, or the flips for each target. With neither, only the constraints set a limit."""

    ratio: float
    per_target: int | str | None = None

    @property
    def amount(self) -> float | None:
        """Its place on an axis, if it has one."""
        amount = self.ratio or self.per_target
        return None if isinstance(amount, str) else amount

    @property
    def is_per_target(self) -> bool:
        return self.per_target is not None

    @property
    def order(self) -> tuple[bool, float]:
        return self.is_per_target, math.inf if self.amount is None else self.amount

    def within(self, other: "Budget") -> bool:
        if self.amount is None or other.amount is None:
            return self == other
        return self.is_per_target == other.is_per_target and self.amount <= other.amount

    def __str__(self) -> str:
        if self.per_target is not None:
            return str(self.per_target)
        return f"{self.ratio:g}" if self.ratio else "by node"


BY_NODE = Budget(0)


class Place(NamedTuple):
    """A cell's place, whatever its seed. A clean one has no attack, and no ratio reads as 0."""

    dataset: str
    attack: str | None
    ratio: float
    model: str
    per_target: int | str | None = None

    @staticmethod
    def of(record: Record) -> "Place":
        ratio = record.ratio or 0
        per_target = None if ratio else record.flips_per_target
        return Place(record.dataset_name, record.attack_name, ratio, record.model_name, per_target)

    @property
    def size(self) -> Budget:
        return Budget(self.ratio, self.per_target)

    @property
    def budget(self) -> str:
        return str(self.size) if self.per_target is None else f"{self.per_target} per target"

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
