"""The search's account of its forward passes and of the best flips that it has seen."""

import logging

import numpy as np

from graphrobust.attacks.search.goal import Goal, Targets
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.edits import NO_EDITS, Edits, edited
from graphrobust.support.progress import Advance

log = logging.getLogger(__name__)

_LEVEL_SHARE = 0.02  # of the whole drop


class Ledger:
    """Any flips within the budget that are run through `outputs` can become the result.

    They are judged by the goal's own value, and among equals the most flips win. `best` has them,
    and `edits` the feature edits that went with them. Flips on which the model gives no number
    are worse than any, and end the search.
    """

    def __init__(
        self, victim: Victim, goal: Goal | Targets, clean: np.ndarray, budget: int, advance: Advance
    ) -> None:
        """`clean` has the model's outputs without any flip."""
        self.victim = victim
        self.goal = goal
        self.budget = budget
        self.clean_scores = goal.scores(clean)
        self.passes = 1
        self.best = np.empty(0, np.int64)
        self.edits = NO_EDITS
        self.lowest = goal.value(clean)
        self._edited = NO_EDITS, victim
        self._records = [(0, self.lowest)]
        self._has_broken = False
        self._advance = advance
        advance(1)

    def outputs(
        self, flips: np.ndarray, edits: Edits | None = None, *, judge: bool = True
    ) -> np.ndarray:
        """For sorted keys. By default with the best edits."""
        edits = self.edits if edits is None else edits
        outputs = self._victim_with(edits).outputs(flips)
        self.passes += 1
        self._advance(1)
        if not judge or len(flips) > self.budget or self._has_broken:
            return outputs
        if not np.isfinite(outputs).all():
            self.best, self.edits, self.lowest = flips, edits, min(self.lowest, 0)
            self._has_broken = True
        else:
            value = self.goal.value(outputs)
            if value < self.lowest:
                self._records.append((self.passes, value))
            if (value, -len(flips)) <= (self.lowest, -len(self.best)):
                self.best, self.edits, self.lowest = flips, edits, value
        return outputs

    def scores(
        self, flips: np.ndarray, edits: Edits | None = None, *, judge: bool = True
    ) -> np.ndarray:
        return self.goal.scores(self.outputs(flips, edits, judge=judge))

    def scores_without_edges(self) -> np.ndarray:
        """Only a hint for the forecast, so the clean scores serve for a model that needs edges."""
        try:
            outputs = self.outputs(self.victim.edges, judge=False)
        except Exception:
            log.debug("The model cannot run without edges.", exc_info=True)
            return self.clean_scores
        return self.goal.scores(outputs) if np.isfinite(outputs).all() else self.clean_scores

    def levelled_off(self) -> bool:
        """Whether the last fifth of the passes gave little of the whole drop."""
        _, clean = self._records[0]
        earlier = min(value for at, value in self._records if at <= 0.8 * self.passes)
        return self.lowest <= 0 or earlier - self.lowest <= _LEVEL_SHARE * (clean - self.lowest)

    def _victim_with(self, edits: Edits) -> Victim:
        if not edits.count:
            return self.victim
        if self._edited[0] is not edits:
            self._edited = edits, self.victim.with_features(edited(self.victim.view.x, edits))
        return self._edited[1]
