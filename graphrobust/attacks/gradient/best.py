"""The flips with the highest scores, among all pairs."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from graphrobust.attacks.gradient.entries import Neighbours
from graphrobust.attacks.gradient.pairs import Collector, PairGradient
from graphrobust.attacks.rules import Rules
from graphrobust.graphs.edges import contains, edge_keys, edge_pairs, pair_keys

_FEW = 0.1  # of the nodes: listing their pairs then costs less than searching past the others'
_LISTED_AT_ONCE = 2**16


def best_flips(
    gradient: PairGradient,
    adjacency: sparse.csr_array,
    barred: np.ndarray,
    allowed: Callable[[np.ndarray, int], np.ndarray],
    count: int,
    rules: Rules | None = None,
    strengths: Callable[[np.ndarray], np.ndarray | None] = lambda pairs: None,
) -> np.ndarray:
    """Up to `count` keys, the best first, within `rules` and none of the sorted keys `barred`.

    `allowed(pairs, change)` is asked about additions with 1 and about removals with −1. `strengths`
    may give a factor from 0 to 1 on each pair's gradient. A pair with 0 is never chosen.
    """
    keys = barred[:0]
    scores = np.empty(0, np.float32)

    def offer(pairs: np.ndarray, new_scores: np.ndarray, change: int = 1) -> float:
        nonlocal keys, scores
        new_keys = pair_keys(pairs, adjacency.shape[0])
        usable = allowed(pairs, change) & ~contains(barred, new_keys)
        if rules is not None:
            usable &= rules.allowed(pairs, np.full(len(pairs), change < 0))
        new_keys, new_scores = new_keys[usable], new_scores[usable]
        if len(new_keys) and (factors := strengths(pairs[usable])) is not None:
            new_keys, new_scores = new_keys[factors > 0], (new_scores * factors)[factors > 0]
        keys = np.concatenate([keys, new_keys])
        scores = np.concatenate([scores, new_scores])
        if len(keys) < count:
            return -np.inf
        kept = np.argpartition(-scores, count - 1)[:count]
        keys, scores = keys[kept], scores[kept]
        return float(scores.min())

    edges = edge_pairs(adjacency)
    gains = -(gradient.at(edges) if gradient.on_edges is None else gradient.on_edges)
    # Asking the rules costs more than a score does, so the most promising go first.
    is_promising = gains > gains.max(initial=0) / 2
    floor = offer(edges[is_promising], gains[is_promising], change=-1)
    may_beat = ~is_promising & (gains.clip(min=0) > floor)
    if may_beat.any():
        floor = offer(edges[may_beat], gains[may_beat], change=-1)
    ends = None if rules is None else rules.controlled & (rules.flips_left > 0) & rules.additions
    if ends is not None and ends.mean() < _FEW:
        _list_additions(gradient, adjacency, ends, floor, offer)
    else:
        gradient.search(floor, offer, skipped=Neighbours(adjacency.indptr, adjacency.indices))
    return keys[np.argsort(-scores, kind="stable")]


def _list_additions(
    gradient: PairGradient,
    adjacency: sparse.csr_array,
    ends: np.ndarray,
    floor: float,
    collect: Collector,
) -> None:
    """As `PairGradient.search`, for the non-edges that have an end in the mask `ends`."""
    nodes = len(ends)
    edges, own = edge_keys(adjacency), np.flatnonzero(ends)
    at_once = max(1, _LISTED_AT_ONCE // nodes)
    for start in range(0, len(own), at_once):
        some = own[start : start + at_once]
        pairs = np.stack([np.repeat(some, nodes), np.tile(np.arange(nodes), len(some))], axis=1)
        pairs = pairs[(pairs[:, 0] < pairs[:, 1]) | ~ends[pairs[:, 1]]]  # each once, and no loop
        values = gradient.at(pairs)
        pairs, values = pairs[values > floor], values[values > floor]
        absent = ~contains(edges, pair_keys(pairs, nodes))
        floor = collect(pairs[absent], values[absent])
