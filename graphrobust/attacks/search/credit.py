"""Which of a pass's moves caused what, and which of them to keep."""

import numpy as np
from numba import njit

from graphrobust.attacks.search.links import Links
from graphrobust.attacks.search.moves import Moves


@njit(cache=True, nogil=True, error_model="numpy")
def credits(graph: Links, moves: Moves, changes: np.ndarray, hops: int) -> np.ndarray:
    """Each node's change of cost goes to the move with the strongest path to it."""
    starts, entries = graph.starts, graph.entries
    nodes = len(changes)
    owner = np.full(nodes, -1, np.int32)
    strength = np.zeros(nodes, np.float32)
    for row in range(len(moves.move)):
        for end in (moves.centres[row], moves.entries[row] >> 1):
            owner[end] = moves.move[row]
            strength[end] = 1
    damping = np.empty(nodes, np.float32)
    for node in range(nodes):
        damping[node] = 1 / np.sqrt(np.float32(starts[node + 1] - starts[node] + 1))
    spread = np.zeros(nodes, np.float32)
    for _ in range(hops):
        reached, owners = strength.copy(), owner.copy()
        for node in range(nodes):
            if reached[node] > spread[node]:
                spread[node] = reached[node]
                passed = reached[node] * damping[node]
                for at in range(starts[node], starts[node + 1]):
                    other = entries[at] >> 1
                    if passed * damping[other] > strength[other]:
                        strength[other] = passed * damping[other]
                        owner[other] = owners[node]
    totals = np.zeros(moves.move[-1] + 1)
    for node in range(nodes):
        if owner[node] >= 0:
            totals[owner[node]] += changes[node]
    return totals


def accepted(credit: np.ndarray, spent: np.ndarray, room: int) -> tuple[np.ndarray, float]:
    """The moves that pay at the lowest price of a flip at which they fit, and that price."""
    keep = (credit < 0) | ((credit == 0) & (spent > 0))
    excess = spent[keep].sum() - room
    if excess <= 0:
        return keep, 0.0
    # As the price rises, moves that spend drop out, and moves that save come in.
    turning = np.flatnonzero(np.where(keep, spent > 0, spent < 0))
    prices = -credit[turning] / spent[turning]
    order = np.argsort(prices, kind="stable")
    count = np.searchsorted(np.cumsum(abs(spent[turning[order]])), excess) + 1
    keep[turning[order[:count]]] ^= True
    return keep, float(prices[order[:count]].max(initial=0))
