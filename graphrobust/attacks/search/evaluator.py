"""Running the victim on candidate changes, counting the passes, and keeping the best changes."""

import logging
import math

import numpy as np

from graphrobust.attacks.search.objective import SearchObjective
from graphrobust.attacks.search.search_space import NO_FLIPS, SearchSpace
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.features import NO_EDITS, Edits, edited, with_rows
from graphrobust.support.progress import Advance

log = logging.getLogger(__name__)


class Evaluator:
    """The search's only way to run the victim, so that every pass can give the result.

    `best_flips` and `best_edits` are the changes within the budget that gave the objective its
    lowest value, `best_value`. Among equals the most flips win, and then the latest. Changes on
    which the victim gives no number are worse than any, and end the search. `best_rows` are the
    features of any new nodes.
    """

    def __init__(
        self,
        space: SearchSpace,
        objective: SearchObjective,
        clean_outputs: np.ndarray,
        advance: Advance = lambda passes: None,
    ) -> None:
        self.space = space
        self.objective = objective
        self.clean_logits = objective.logits(clean_outputs)
        self.passes = 1
        self.best_flips = NO_FLIPS
        self.best_edits = NO_EDITS
        self.best_rows: np.ndarray | None = None
        self.best_value = objective.expected_value(clean_outputs)
        self._has_broken = False
        self._last_edited: tuple[Edits, np.ndarray | None, Victim] = NO_EDITS, None, space.victim
        self.advance = advance
        advance(1)

    def outputs(
        self,
        flips: np.ndarray,
        edits: Edits | None = None,
        *,
        rows: np.ndarray | None = None,
        keep_best: bool = True,
    ) -> np.ndarray:
        """One pass with these sorted flips, and by default with the best edits and rows.

        Unless `keep_best` is false, the changes must be ones that the space allows.
        """
        edits = self.best_edits if edits is None else edits
        rows = self.best_rows if rows is None else rows
        outputs = self.victim_with(edits, rows).outputs(flips)
        self.count_passes()
        if keep_best and len(flips) <= self.space.budget and not self._has_broken:
            self._keep_if_best(flips, edits, rows, outputs)
        return outputs

    def logits(
        self,
        flips: np.ndarray,
        edits: Edits | None = None,
        *,
        rows: np.ndarray | None = None,
        keep_best: bool = True,
    ) -> np.ndarray:
        """As `outputs`, on the objective's scale."""
        return self.objective.logits(self.outputs(flips, edits, rows=rows, keep_best=keep_best))

    def count_passes(self, count: int = 1) -> None:
        self.passes += count
        self.advance(count)

    def goes_on(self, passes: float = math.inf) -> bool:
        """Whether there is something to gain, and time for it within so many passes."""
        return self.best_value > 0 and self.passes < passes and not self.space.out_of_time()

    def redraw(self) -> None:
        """Gives a random model other noise, by which the best changes are then judged anew."""
        if self.space.victim.calls.redraw() and not self._has_broken:
            outputs = self.outputs(self.best_flips, keep_best=False)
            self.best_value = self.objective.expected_value(outputs)

    def victim_with(self, edits: Edits | None = None, rows: np.ndarray | None = None) -> Victim:
        """With these features, and by default the best."""
        edits = self.best_edits if edits is None else edits
        rows = self.best_rows if rows is None else rows
        victim = self.space.victim
        if not edits.count and rows is None:
            return victim
        if self._last_edited[0] is not edits or self._last_edited[1] is not rows:
            x = edited(victim.view.x, edits)
            x = x if rows is None else with_rows(x[: -len(rows)], rows)
            self._last_edited = edits, rows, victim.with_features(x)
        return self._last_edited[2]

    def logits_without_edges(self) -> np.ndarray:
        """Only a hint for the effect model, so the clean ones serve if the victim needs edges."""
        try:
            outputs = self.outputs(self.space.victim.edges, keep_best=False)
        except Exception:
            log.debug("The model cannot run without edges.", exc_info=True)
            return self.clean_logits
        return self.objective.logits(outputs) if np.isfinite(outputs).all() else self.clean_logits

    def warm_start(self, pairs: np.ndarray, edits: Edits, rows: np.ndarray | None = None) -> None:
        """Try changes that are given in the whole graph's numbering, as far as they are allowed."""
        space = self.space
        self.outputs(np.sort(space.take(space.keys(pairs))), space.allowed_edits(edits), rows=rows)

    def result(self) -> tuple[np.ndarray, Edits]:
        """The best flips as pairs, and the best edits, in the whole graph's numbering."""
        nodes = self.space.nodes[self.best_edits.nodes]
        return self.space.pairs(self.best_flips), self.best_edits._replace(nodes=nodes)

    def _keep_if_best(
        self, flips: np.ndarray, edits: Edits, rows: np.ndarray | None, outputs: np.ndarray
    ) -> None:
        if not np.isfinite(outputs).all():
            self.best_flips, self.best_edits, self.best_rows = flips, edits, rows
            self.best_value = min(self.best_value, 0)
            self._has_broken = True
            return
        value = self.objective.expected_value(outputs)
        if (value, -len(flips)) <= (self.best_value, -len(self.best_flips)):
            self.best_flips, self.best_edits, self.best_rows = flips, edits, rows
            self.best_value = value


def warm_starts(task: AttackTask) -> list[tuple[np.ndarray, Edits, np.ndarray | None]]:
    """The flips, edits and new rows of each earlier attack that the task goes on from."""
    edits = task.start_edits or (NO_EDITS,) * len(task.starts)
    rows = task.start_rows or (None,) * len(task.starts)
    return list(zip(task.starts, edits, rows, strict=True))
