"""A greedy attack on one target: its graph so far, and the flips that the rules still allow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphrobust.attacks.targeted.surrogates import TwoLayerSurrogate, labels_of
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.features import NO_EDITS, Edits
from graphrobust.graphs.split import UNLABELLED

Costs = Callable[[int], np.ndarray]  # from an anchor to the cost of its flip with each node

_FIRST_TRIED = 16  # the rules seldom refuse all of the best flips, and then need see no others


class ScoredFlip(NamedTuple):
    """A flip, and its cost to the attacker: the lower, the more harm."""

    cost: float
    anchor: int
    partner: int


class GreedyFlips:
    """The flips against one target so far, and the choice of the next.

    Nodes are numbered as in the task's view. Every flip has an end among the `anchors`.
    """

    def __init__(self, task: AttackTask, surrogate: TwoLayerSurrogate) -> None:
        self.task = task
        self.graph = surrogate.on(task)
        self.target, self.label = target_of(task)
        self.anchors = [self.target]
        self.flips: list[tuple[int, int]] = []
        self.rules = task.allowed_in_view()

    @property
    def has_budget(self) -> bool:
        return len(self.flips) < self.task.budget

    def go_through_neighbours(self, count: int, costs: Costs) -> None:
        """Spare the target's own pairs. The anchors are the neighbours that it relies on most."""
        neighbours = self.graph.neighbours(self.target)
        rules = self.rules
        is_free = rules.controlled[neighbours] & rules.open[neighbours]
        order = np.lexsort((costs(self.target)[neighbours], ~is_free))
        self.anchors = neighbours[order[:count]].tolist()

    def allowed(self, anchor: int, partners: np.ndarray) -> np.ndarray:
        """For each partner, whether its pair with the anchor could be the next flip."""
        pairs = np.stack([np.full(len(partners), anchor), partners], axis=1)
        present = self.graph.linked(anchor)[partners]
        taken = np.zeros(len(self.graph), dtype=bool)
        taken[[node for flip in self.flips if anchor in flip for node in flip]] = True
        taken[[anchor, self.target]] = True
        return ~taken[partners] & self.rules.allowed(pairs, present)

    def cheapest(self, costs: Costs) -> ScoredFlip | None:
        """Of the flips that the rules allow. An infinite cost rules one out."""
        found = (self._cheapest_at(anchor, costs(anchor)) for anchor in self.anchors)
        return min(filter(None, found), default=None)

    def make(self, flip: ScoredFlip) -> None:
        pair = (flip.anchor, flip.partner)
        was_edge = flip.partner in self.graph.neighbours(flip.anchor)
        self.rules.spend(np.array([pair]), np.array([was_edge]))
        self.graph.flip(*pair)
        self.flips.append(pair)

    def found(self, edits: Edits = NO_EDITS, *, exhausted: bool = True) -> Found:
        pairs = np.array(self.flips, np.int64).reshape(-1, 2)
        return Found(self.task.nodes[pairs], edits=edits, exhausted=exhausted)

    def _cheapest_at(self, anchor: int, costs: np.ndarray) -> ScoredFlip | None:
        place = min(_FIRST_TRIED, len(costs) - 1)
        for limit in (np.partition(costs, place)[place], np.inf):
            partners = np.flatnonzero(costs < limit)
            partners = partners[self.allowed(anchor, partners)]
            if len(partners):
                best = int(partners[costs[partners].argmin()])
                return ScoredFlip(float(costs[best]), anchor, best)
        return None


def target_of(task: AttackTask) -> tuple[int, int]:
    """The target's place in the view, and the label that the attacker takes it to have."""
    (target,) = task.goal_positions().tolist()
    known = task.view.y[target]
    return target, int(labels_of(task)[target] if known == UNLABELLED else known)
