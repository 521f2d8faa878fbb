"""The search's account of its forward passes and of the best flips that it has seen."""

from collections.abc import Callable

import numpy as np

from graphrobust.attacks.search.goal import Goal
from graphrobust.attacks.victim import Victim

_LEVEL_SHARE = 0.02  # of the whole drop


class Ledger:
    """Any flips within the budget that are run through `outputs` can become the result."""

    def __init__(
        self, victim: Victim, goal: Goal, budget: int, advance: Callable[[int], None]
    ) -> None:
        self.victim = victim
        self.goal = goal
        self.budget = budget
        self.passes = 0
        self.best = np.empty(0, np.int64)
        self.lowest = np.inf
        self._records: list[tuple[int, float]] = []
        self._advance = advance

    def outputs(self, flips: np.ndarray, *, judge: bool = True) -> np.ndarray:
        outputs = self.victim.outputs(flips)
        self.passes += 1
        self._advance(1)
        if judge and len(flips) <= self.budget:
            value = self.goal.value(outputs)
            if value < self.lowest:
                self._records.append((self.passes, value))
            if (value, -len(flips)) <= (self.lowest, -len(self.best)):
                self.best, self.lowest = flips, value
        return outputs

    def scores(self, flips: np.ndarray, *, judge: bool = True) -> np.ndarray:
        return self.goal.scores(self.outputs(flips, judge=judge))

    def levelled_off(self) -> bool:
        """Whether the last fifth of the passes gave little of the whole drop."""
        clean = self._records[0][1]
        earlier = min([clean, *(value for at, value in self._records if at <= 0.8 * self.passes)])
        return self.lowest == 0 or earlier - self.lowest <= _LEVEL_SHARE * (clean - self.lowest)
