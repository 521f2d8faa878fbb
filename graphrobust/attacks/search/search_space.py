"""What a search may change: some of the graph's nodes, a budget, and the allowed changes."""

import numpy as np

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.edges import contains, key_pairs
from graphrobust.graphs.features import NO_EDITS, Edits

NO_FLIPS = np.empty(0, np.int64)


class SearchSpace:
    """The task's limits on the subgraph that `victim` runs on, whose node i is `nodes[i]`.

    `graph` is that subgraph before any flip. `rules` are never spent. With the mask `ends`, a flip
    must also have both of its ends there.
    """

    def __init__(
        self, task: AttackTask, nodes: np.ndarray, victim: Victim, ends: np.ndarray | None = None
    ) -> None:
        self.nodes = nodes
        self.victim = victim
        self.graph = victim.links
        self.budget = task.budget
        rules = task.allowed_changes().among(nodes)
        self.rules = rules if ends is None else rules.confined_to(ends)
        self.feature_rules = task.feature_rules

    def keys(self, pairs: np.ndarray) -> np.ndarray:
        """The flips of pairs that are given in the whole graph's numbering."""
        return self.graph.keys(np.searchsorted(self.nodes, pairs))

    def pairs(self, flips: np.ndarray) -> np.ndarray:
        """The inverse of `keys`."""
        return self.nodes[key_pairs(flips, len(self.nodes))]

    def rules_after(self, flips: np.ndarray) -> AllowedChanges:
        return self.rules.after(*self._described(flips))

    def each_allowed(self, flips: np.ndarray, after: np.ndarray) -> np.ndarray:
        """For each of `flips`, whether it alone may follow those of `after`."""
        return self.rules_after(after).allowed(*self._described(flips))

    def take(
        self, flips: np.ndarray, after: np.ndarray = NO_FLIPS, count: int | None = None
    ) -> np.ndarray:
        """Those of `flips`, in their order, that may together follow those of `after`.

        They are at most `count`, by default what is left of the budget.
        """
        count = self.budget - len(after) if count is None else count
        if self.rules.unrestricted:
            return flips[:count]
        return flips[self.rules_after(after).take(*self._described(flips), count)]

    def allowed_edits(self, edits: Edits) -> Edits:
        """Edits of the whole graph's nodes in this numbering, or none if they break a rule."""
        if self.feature_rules is None or not edits.count:
            return NO_EDITS
        edits = self.feature_rules.clipped(edits)
        if self.feature_rules.fault(edits):
            return NO_EDITS
        return edits._replace(nodes=np.searchsorted(self.nodes, edits.nodes))

    def is_removal(self, flips: np.ndarray) -> np.ndarray:
        return contains(self.victim.edges, flips)

    def _described(self, flips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As the rules take flips."""
        return key_pairs(flips, len(self.nodes)), self.is_removal(flips)
