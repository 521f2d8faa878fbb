"""What a search may change: some of the graph's nodes, a budget, and the allowed changes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.edges import contains, in_part, in_whole
from graphrobust.graphs.features import NO_EDITS, Edits

NO_FLIPS = np.empty(0, np.int64)


class SideRules(NamedTuple):
    """Masks of the nodes, with a row for each side of an edge.

    A flip's two nodes must be among the `ends` of their sides, and one of them among the `own`.
    Those that are `able` have a partner with which that holds.
    """

    ends: np.ndarray
    own: np.ndarray
    able: np.ndarray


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
        self.out_of_time = task.out_of_time

    @cached_property
    def sides(self) -> SideRules:
        sides, relations = self.graph.sides, self.graph.relations.tolist() or [None]
        masks = np.array([self.rules.ends(relation) for relation in relations])
        ends, own = (masks[sides.places, first + sides.is_incoming] for first in (0, 2))
        has_partner, has_own_partner = (m.any(axis=1)[sides.opposites, None] for m in (ends, own))
        return SideRules(ends, own, ends & has_partner & (own | has_own_partner))

    @cached_property
    def labelled(self) -> np.ndarray | None:
        """On a graph with types, a mask of the nodes that have logits of their own."""
        arcs = self.victim.view.arcs
        return arcs.node_types == arcs.schema.labelled if arcs and arcs.schema else None

    def keys(self, pairs: np.ndarray) -> np.ndarray:
        """The flips of pairs that are given in the whole graph's numbering."""
        return self.graph.keys(in_part(pairs, self.nodes))

    def pairs(self, flips: np.ndarray) -> np.ndarray:
        """The inverse of `keys`."""
        return in_whole(self.graph.pairs(flips), self.nodes)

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
        return self.graph.pairs(flips), self.is_removal(flips)
