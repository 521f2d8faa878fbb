"""Running the model on candidate changes, and keeping the best that were seen."""

import logging

import numpy as np

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.search.objective import MetricObjective, TargetsObjective
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.edges import contains, key_pairs
from graphrobust.graphs.features import NO_EDITS, Edits, edited
from graphrobust.support.progress import Advance

log = logging.getLogger(__name__)

# MERGED: The search's account of its forward passes and of the best flips that it has seen.
_LEVEL_SHARE = 0.02  # of the whole drop


class Evaluator:
    """Any flips within the budget that are run through `outputs` can become the result.

    They are judged by the goal's own value, and among equals the most flips win. `best` has them,
    and `edits` the feature edits that went with them. Flips on which the model gives no number
    are worse than any, and end the search.
    """

    def __init__(
        self,
        victim: Victim,
        goal: MetricObjective | TargetsObjective,
        clean: np.ndarray,
        budget: int,
        advance: Advance,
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


# MERGED: Where a search takes place: a model on some of the graph's nodes, under the task's rules.
class SearchSpace:
    """Its node i is the graph's `nodes[i]`. The `ledger` and the `rules` use its own numbers."""

    def __init__(self, task: AttackTask, nodes: np.ndarray, ledger: Evaluator) -> None:
        self.nodes = nodes
        self.ledger = ledger
        self.rules = task.allowed_changes().among(nodes)
        self.feature_rules = task.feature_rules

    @property
    def flips(self) -> np.ndarray:
        """The best so far, as pairs of the graph's nodes."""
        return self.nodes[key_pairs(self.ledger.best, len(self.nodes))]

    @property
    def edits(self) -> Edits:
        """The best so far, at the graph's nodes."""
        return self.ledger.edits._replace(nodes=self.nodes[self.ledger.edits.nodes])

    def keys(self, pairs: np.ndarray) -> np.ndarray:
        """Of pairs of the graph's nodes."""
        return self.ledger.victim.links.keys(np.searchsorted(self.nodes, pairs))

    def described(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `AllowedChanges` take flips: the pairs, and which of them are edges before any flip."""
        return key_pairs(keys, len(self.nodes)), contains(self.ledger.victim.edges, keys)

    def rules_after(self, keys: np.ndarray) -> AllowedChanges:
        rules = self.rules.copy()
        rules.spend(*self.described(keys))
        return rules

    def allowed_of(self, keys: np.ndarray, made: np.ndarray) -> np.ndarray:
        """Those of `keys`, taken in order, that the budget and the rules allow after `made`."""
        count = self.ledger.budget - len(made)
        if self.rules.unrestricted:
            return keys[:count]
        return keys[self.rules_after(made).take(*self.described(keys), count)]

    def go_on_from(self, flips: np.ndarray, edits: Edits) -> None:
        """Try another attack's changes to the graph, as far as this threat model allows them."""
        keys = self.keys(flips)
        self.ledger.outputs(np.sort(self.allowed_of(keys, keys[:0])), self._allowed_edits(edits))

    def _allowed_edits(self, edits: Edits) -> Edits:
        if self.feature_rules is None or not edits.count:
            return NO_EDITS
        edits = self.feature_rules.clipped(edits)
        if self.feature_rules.fault(edits):
            return NO_EDITS
        return edits._replace(nodes=np.searchsorted(self.nodes, edits.nodes))


def starts_of(task: AttackTask) -> list[tuple[np.ndarray, Edits]]:
    edits = task.start_edits or (NO_EDITS,) * len(task.starts)
    return list(zip(task.starts, edits, strict=True))
