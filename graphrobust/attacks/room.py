"""Random flips within a task's rules. They also show how much room an attack has left unused."""

from collections.abc import Callable

import numpy as np

from graphrobust.attacks.allowed_changes import Rules
from graphrobust.attacks.methods.coin import flippable_edges
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.arcs import arc_keys
from graphrobust.graphs.edges import contains, distinct, edge_pairs

PairTest = Callable[[np.ndarray, bool], np.ndarray]

_LEAST_DRAW = 4096


class Room:
    """What is left after `made`. Each flip touches a node of the mask `anchors`, if there is one.

    `suits(pairs, present)` narrows the choice further.
    """

    def __init__(
        self,
        task: AttackTask,
        made: np.ndarray,
        single_arcs: bool = False,
        anchors: np.ndarray | None = None,
        suits: PairTest | None = None,
    ) -> None:
        self._single_arcs = single_arcs
        self._rng = task.rng(3 if task.goal is None else 8 + int(task.goal[0]))
        self._reachable = task.mask(task.nodes)
        self._anchors = self._reachable if anchors is None else anchors & self._reachable
        self._suits = suits or (lambda pairs, present: np.ones(len(pairs), dtype=bool))
        graph = task.graph
        self._edges = flippable_edges(graph) if single_arcs else edge_pairs(graph.adjacency)
        self._edge_keys = arc_keys(self._edges)
        self._made = np.sort(arc_keys(made))
        self._rules: Rules = task.fresh_rules()
        self._rules.spend(made, contains(self._edge_keys, arc_keys(made)))

    def take(self, count: int) -> np.ndarray:
        """A fair coin decides between removing and adding, until one kind runs out."""
        removed = self._removals(int(self._rng.binomial(count, 0.5)))
        added = self._additions(count - len(removed))
        return np.concatenate([removed, added, self._removals(count - len(removed) - len(added))])

    def _removals(self, count: int) -> np.ndarray:
        return self._taken(self._edges, True, count) if count else self._edges[:0]

    def _additions(self, count: int) -> np.ndarray:
        """Draws that find nothing grow, until one is the whole space or too large to hold."""
        found = [self._edges[:0]]
        size = max(4 * count, _LEAST_DRAW)
        while count and self._rules.additions:
            pairs, is_all = self._draw(size)
            absent = pairs[~contains(self._edge_keys, arc_keys(pairs))]
            found.append(self._taken(absent, False, count))
            count -= len(found[-1])
            if is_all or (not len(found[-1]) and size > 2**20):
                break
            size *= 1 if len(found[-1]) else 8
        return np.concatenate(found)

    def _draw(self, size: int) -> tuple[np.ndarray, bool]:
        """Pairs of nodes with flips left, and whether they are all that the rules may allow."""
        free = self._reachable & (self._rules.flips_left > 0)
        own = free & self._rules.controlled
        products = [(own & self._anchors, free), (own & ~self._anchors, free & self._anchors)]
        drawn = []
        sides = [(np.flatnonzero(first), np.flatnonzero(second)) for first, second in products]
        space = sum(len(first) * len(second) for first, second in sides)
        for first, second in sides:
            if part := len(first) * len(second):
                share = -(-size * part // space)
                numbers = np.arange(part) if space <= size else self._rng.integers(part, size=share)
                rows, columns = np.divmod(numbers, len(second))
                drawn.append(np.stack([first[rows], second[columns]], axis=1))
        pairs = np.concatenate([self._edges[:0], *drawn])
        pairs = np.concatenate([pairs, pairs[:, ::-1]]) if self._single_arcs else np.sort(pairs)
        _, firsts = np.unique(arc_keys(pairs), return_index=True)
        pairs = pairs[firsts]
        return pairs[pairs[:, 0] != pairs[:, 1]], space <= size

    def _taken(self, pairs: np.ndarray, present: bool, count: int) -> np.ndarray:
        pairs = pairs[self._reachable[pairs].all(axis=1) & self._anchors[pairs].any(axis=1)]
        pairs = pairs[self._suits(pairs, present) & ~contains(self._made, arc_keys(pairs))]
        pairs = self._rng.permutation(pairs)
        taken = pairs[self._rules.take(pairs, np.full(len(pairs), present), count)]
        self._made = distinct(np.concatenate([self._made, arc_keys(taken)]))
        return taken


def drawn_within_rules(
    task: AttackTask, anchors: np.ndarray, suits: PairTest | None = None
) -> Found:
    """Flips at the goal, or for want of one at `anchors`, until the budget or the room ends."""
    touched = task.mask(anchors if task.goal is None else task.goal)
    room = Room(task, np.empty((0, 2), np.int64), task.graph.directed, touched, suits)
    return Found(room.take(task.budget), exhausted=True)


def further_flips(task: AttackTask, made: np.ndarray, single_arcs: bool) -> int:
    """How many more flips of the budget the rules would have allowed. Targets must be touched."""
    if len(made) >= task.budget:
        return 0
    anchors = None if task.goal is None else task.mask(task.goal)
    if anchors is not None and not task.fresh_rules().controlled[task.goal].all():
        anchors = None  # the attacker can also work through the nodes that it controls
    return len(Room(task, made, single_arcs, anchors).take(task.budget - len(made)))
