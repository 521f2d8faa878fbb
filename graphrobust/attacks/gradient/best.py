"""The flips with the highest scores, among all pairs."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from graphrobust.attacks.gradient.entries import Neighbours
from graphrobust.attacks.gradient.pairs import PairGradient
from graphrobust.graphs.edges import contains, edge_pairs, pair_keys


def best_flips(
    gradient: PairGradient,
    adjacency: sparse.csr_array,
    barred: np.ndarray,
    allowed: Callable[[np.ndarray, int], np.ndarray],
    count: int,
) -> np.ndarray:
    """Up to `count` keys, the best first, and none of the sorted keys `barred`.

    `allowed(pairs, change)` is asked about additions with 1 and about removals with −1.
    """
    keys = barred[:0]
    scores = np.empty(0, np.float32)

    def offer(pairs: np.ndarray, new_scores: np.ndarray, change: int = 1) -> float:
        nonlocal keys, scores
        new_keys = pair_keys(pairs, adjacency.shape[0])
        usable = allowed(pairs, change) & ~contains(barred, new_keys)
        keys = np.concatenate([keys, new_keys[usable]])
        scores = np.concatenate([scores, new_scores[usable]])
        if len(keys) < count:
            return -np.inf
        kept = np.argpartition(-scores, count - 1)[:count]
        keys, scores = keys[kept], scores[kept]
        return float(scores.min())

    edges = edge_pairs(adjacency)
    floor = offer(edges, -gradient.at(edges), change=-1)
    gradient.search(floor, offer, skipped=Neighbours(adjacency.indptr, adjacency.indices))
    return keys[np.argsort(-scores, kind="stable")]
