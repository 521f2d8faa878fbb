"""Which of a pass's moves caused what, and which of them to keep."""

import numpy as np

from graphrobust.attacks.search.compiled import compiled
from graphrobust.attacks.search.links import Links
from graphrobust.attacks.search.moves import Moves


@compiled
def owners_of(graph: Links, moves: Moves, hops: int) -> np.ndarray:
    """For each node the move with the strongest path to it, or −1. Degrees weaken a path."""
    starts, entries = graph.starts, graph.entries
    nodes = len(starts) - 1
    owners, former_owners = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    strength, spread = np.zeros(nodes, np.float32), np.zeros(nodes, np.float32)
    damping = np.empty(nodes, np.float32)
    for node in range(nodes):
        owners[node] = -1
        damping[node] = 1 / np.sqrt(np.float32(starts[node + 1] - starts[node] + 1))
    for row in range(len(moves.move)):
        for end in (moves.centres[row], moves.entries[row] >> 1):
            owners[end] = moves.move[row]
            strength[end] = 1
    frontier = np.empty(nodes, np.int64)
    for _ in range(hops):
        size = 0
        for node in range(nodes):
            if strength[node] > spread[node]:
                spread[node], former_owners[node] = strength[node], owners[node]
                frontier[size] = node
                size += 1
        for node in frontier[:size]:
            passed = spread[node] * damping[node]
            for at in range(starts[node], starts[node + 1]):
                other = entries[at] >> 1
                if passed * damping[other] > strength[other]:
                    strength[other] = passed * damping[other]
                    owners[other] = former_owners[node]
    return owners


def credits(owners: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """For each move, the sum of its nodes' changes of cost."""
    return np.bincount(owners + 1, changes)[1:]


def auction(credit: np.ndarray, spending: np.ndarray, room: int) -> tuple[np.ndarray, float]:
    """The moves that pay, at the lowest price of a flip at which they fit the room; that price."""
    keep = (credit < 0) | ((credit == 0) & (spending >= 0))
    excess = spending[keep].sum() - room
    if excess <= 0:
        return keep, 0.0
    # As the price rises, moves that spend drop out, and moves that save come in.
    turning = np.flatnonzero(np.where(keep, spending > 0, spending < 0))
    prices = -credit[turning] / spending[turning]
    order = np.argsort(prices, kind="stable")
    count = np.searchsorted(np.cumsum(abs(spending[turning[order]])), excess) + 1
    keep[turning[order[:count]]] ^= True
    return keep, float(prices[order[:count]].max())
