"""The annealing's moves, and how one forward pass can test many of them.

A move belongs to one node, its *centre*. It undoes some of that node's flips, makes new ones, or
both. The other ends of those flips are its *partners*. `Reservations` keep a pass's moves apart,
and `attribute` then says which of them caused each node's change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphrobust.attacks.adjacency_lists import AdjacencyLists, partner_of
from graphrobust.compute.jit import jit_inner, jit_loop

FREE, BESIDE, END = 0, 1, 2


class Moves(NamedTuple):
    """A batch of moves, with an element for each flip that one of them makes or undoes.

    `move` numbers them from 0. A flip is one of its centre's `entries`, with one of the `partners`,
    and has one of the `keys`. `signs` is 1 where an edge appears and else −1. `spent` is 1 for a
    new flip and else −1.
    """

    move: np.ndarray
    centres: np.ndarray
    entries: np.ndarray
    signs: np.ndarray
    spent: np.ndarray
    keys: np.ndarray
    partners: np.ndarray

    @property
    def net_flips(self) -> np.ndarray:
        """How much of the budget each move takes. A negative number gives some back."""
        return np.bincount(self.move, self.spent)

    def only(self, chosen: np.ndarray) -> "Moves":
        """Those of a mask over the moves."""
        kept = Moves(*(column[chosen[self.move]] for column in self))
        return kept._replace(move=np.cumsum(chosen)[kept.move] - 1)

    @staticmethod
    def joined(parts: Sequence["Moves"]) -> "Moves":
        whole = Moves(*map(np.concatenate, zip(*parts, strict=True)))
        return whole._replace(move=np.cumsum(np.diff(whole.centres, prepend=-1) != 0) - 1)


class Reservations(NamedTuple):
    """The nodes that a pass's moves have taken, so that their effects do not overlap.

    `marks` says of each node whether it is the `END` of a flip under test, close `BESIDE` one, or
    `FREE`. Two neighbours are close if the product of their degrees is within `closeness`: a change
    to one then reaches the other. A node that is not `counted` may lie beside several moves, and a
    `shareable` one may even be the partner in several.
    """

    marks: np.ndarray
    counted: np.ndarray
    shareable: np.ndarray
    closeness: float


@jit_inner
def is_free(reserved: Reservations, graph: AdjacencyLists, node: int) -> bool:
    if reserved.marks[node] != FREE:
        return False
    starts = graph.starts
    limit = reserved.closeness / (starts[node + 1] - starts[node] + 1)
    if limit >= 2:
        for at in range(starts[node], starts[node + 1]):
            other = partner_of(graph.sides, graph.entries[at])
            contested = reserved.marks[other] == BESIDE and reserved.counted[other]
            if contested and starts[other + 1] - starts[other] + 1 <= limit:
                return False
    return True


@jit_inner
def reserve(reserved: Reservations, graph: AdjacencyLists, node: int) -> None:
    """Marks the node as an end, and its close neighbours as beside one."""
    starts = graph.starts
    limit = reserved.closeness / (starts[node + 1] - starts[node] + 1)
    reserved.marks[node] = END
    for at in range(starts[node], starts[node + 1]):
        other = partner_of(graph.sides, graph.entries[at])
        is_close = starts[other + 1] - starts[other] + 1 <= limit
        if is_close and reserved.marks[other] == FREE and not reserved.shareable[other]:
            reserved.marks[other] = BESIDE


@jit_inner
def reserve_all(
    reserved: Reservations, graph: AdjacencyLists, centres: np.ndarray, partners: np.ndarray
) -> None:
    for node in centres:
        reserve(reserved, graph, node)
    for node in partners:
        if not reserved.shareable[node]:
            reserve(reserved, graph, node)


@jit_loop
def attribute(graph: AdjacencyLists, moves: Moves, hops: int) -> np.ndarray:
    """Each node's cause: the move with the strongest path to it, or −1. Degrees weaken a path."""
    starts, entries = graph.starts, graph.entries
    nodes = len(starts) - 1
    causes, former_causes = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    strength, spread = np.zeros(nodes, np.float32), np.zeros(nodes, np.float32)
    damping = np.empty(nodes, np.float32)
    for node in range(nodes):
        causes[node] = -1
        damping[node] = 1 / np.sqrt(np.float32(starts[node + 1] - starts[node] + 1))
    for row in range(len(moves.move)):
        for end in (moves.centres[row], moves.partners[row]):
            causes[end] = moves.move[row]
            strength[end] = 1
    frontier = np.empty(nodes, np.int64)
    for _ in range(hops):
        size = 0
        for node in range(nodes):
            if strength[node] > spread[node]:
                spread[node], former_causes[node] = strength[node], causes[node]
                frontier[size] = node
                size += 1
        for node in frontier[:size]:
            passed = spread[node] * damping[node]
            for at in range(starts[node], starts[node + 1]):
                other = partner_of(graph.sides, entries[at])
                if passed * damping[other] > strength[other]:
                    strength[other] = passed * damping[other]
                    causes[other] = former_causes[node]
    return causes


def sum_by_cause(causes: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """For each move, the sum of the changes of the nodes that `attribute` gave it."""
    return np.bincount(causes + 1, changes)[1:]
