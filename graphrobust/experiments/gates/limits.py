"""Thresholds that decide the exit status. A mistake is an error, and never a pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphrobust.support.errors import InputError

ROUNDING = 1e-12  # 0.9 - 0.8 must not miss a limit of 0.1


def is_empty_attack(record: Mapping[str, Any]) -> bool:
    """An attack that was asked for, at a ratio too small for one flip."""
    return bool(record.get("ratio")) and record.get("budget") == 0


@dataclass(frozen=True)
class Gates:
    min_accuracy: float | None = None
    max_drop: float | None = None

    def __post_init__(self) -> None:
        for flag, limit in (("--min-accuracy", self.min_accuracy), ("--max-drop", self.max_drop)):
            if limit is not None and not 0 <= limit <= 1:
                raise InputError(
                    f"{flag} is {limit:g}, but it is a fraction from 0 to 1: write 60% as 0.6."
                )

    def __bool__(self) -> bool:
        return self.min_accuracy is not None or self.max_drop is not None

    def missed(self, record: Mapping[str, Any]) -> list[str]:
        """A sentence for each gate that an `evaluate` record misses."""
        if self and record.get("default_graph"):
            raise InputError(
                "A gate refuses the built-in graph that `attack` uses when it is given none: "
                "name a graph, or add `-` after `attack`."
            )
        if self and is_empty_attack(record):
            raise InputError(
                f"A gate refuses ratio {record['ratio']:g}, which is less than one flip. Raise it."
            )
        misses = []
        if self.min_accuracy is not None and record["accuracy"] < self.min_accuracy - ROUNDING:
            misses.append(f"accuracy {record['accuracy']:.4f} is below {self.min_accuracy:g}")
        if self.max_drop is not None:
            drop = record["accuracy_drop"]
            if drop is None:
                remedy = (
                    "Train without --no-clean-twin"
                    if record.get("method")
                    else "Add an `attack` stage"
                )
                raise InputError(f"--max-drop has no drop in accuracy to test. {remedy}.")
            if drop > self.max_drop + ROUNDING:
                misses.append(f"the drop of {drop:.4f} is above {self.max_drop:g}")
        return misses
