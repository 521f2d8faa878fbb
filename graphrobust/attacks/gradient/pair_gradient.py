"""The gradient of a loss for every node pair, kept as thin factors and searched a tile at a time.

A pair's gradient is F_ij + F_ji, where F = left · rightᵀ + Σ mix · tableᵀ. A ceiling on each row
of F rules out most pairs unseen, so the search is exact, and far cheaper than n².
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.gradient.pair_kernels import ON_ANY_DEVICE, ON_CPU, CsrIndices, PairKernels
from graphrobust.compute.compiled import array
from graphrobust.compute.jit import jit
from graphrobust.graphs.edges import contains, edge_keys, edge_pairs, key_pairs, pair_keys
from graphrobust.support.errors import WorkError

_TILE_ENTRIES = 2**21
_GPU_TILE_ENTRIES = 2**24
_LEAST_FULL_HEIGHT = 32
_LIKELY = 0.5  # of the highest ceiling: the best pairs are seldom below it
_FIRST_WORKED_OUT = 256  # pairs, of those that a tile's bounds leave in play
# A share of the largest ceiling: float32 error must not rule out a pair that just qualifies.
_ROUNDING = 1e-5
Collector = Callable[[np.ndarray, np.ndarray], float]
_FEW_ENDS = 0.1  # of the nodes: listing their pairs then costs less than searching past the others'
_LISTED_AT_ONCE = 2**16
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class MixedRows:
    """A term mix · tableᵀ whose `mix` is sparse and not negative, so its width costs little."""

    mix: sparse.csr_array
    table: Tensor

    def bound(self) -> tuple[Tensor, Tensor]:
        """Two vectors whose outer product is nowhere below the term."""
        highest = _column_maxima(self.table).clamp_min(0)
        for_rows = torch.as_tensor(self.mix @ highest.cpu().numpy(), device=highest.device)
        return for_rows, _greatest_shares(self.table, highest)

    def at(self, pairs: np.ndarray) -> np.ndarray:
        return _kernels_for(self.table).mixed(self.mix, self.table, pairs)


@dataclass(frozen=True, eq=False)
class FaintColumns:
    """A term left · rightᵀ that is small beside the rest of F, so a loose bound on it will do."""

    left: Tensor
    right: Tensor

    def bound(self) -> tuple[Tensor, Tensor]:
        return self.left.norm(dim=1), self.right.norm(dim=1)

    def at(self, pairs: np.ndarray) -> np.ndarray:
        return _kernels_for(self.left).thin(self.left, self.right, pairs)


@dataclass(frozen=True, eq=False)
class PairGradient:
    """The gradient for all pairs, as the factors of F. It is read at pairs, or searched."""

    left: Tensor
    right: Tensor
    mixed: Sequence[MixedRows | FaintColumns] = ()  # the tiles hold only their bounds
    # The graph's `edge_pairs` and their gradients, if its maker had them.
    on_edges: tuple[np.ndarray, np.ndarray] | None = None

    def at(self, pairs: np.ndarray) -> np.ndarray:
        """The gradient of each of k × 2 pairs."""
        values = _kernels_for(self.left).thin(self.left, self.right, pairs)
        for term in self.mixed:
            values += term.at(pairs)
        return values

    def plus_node_terms(self, terms: np.ndarray) -> "PairGradient":
        """With terms[i] + terms[j] added to each pair."""
        own = torch.as_tensor(terms).to(self.left)
        left = torch.column_stack([self.left, own])
        return PairGradient(
            left, torch.column_stack([self.right, torch.ones_like(own)]), self.mixed
        )

    def search(self, floor: float, collect: Collector, skipped: CsrIndices) -> None:
        """Give `collect` each pair outside `skipped` whose gradient exceeds the floor.

        It gets the pairs and their gradients in batches, the most promising first, and answers
        with the floor from then on. Where F has `mixed` terms, a pair may come a second time.
        """
        ranking = self._by_falling_ceiling()
        if not self.mixed:
            ranking.search(floor, collect, skipped)
            return
        slack = ranking.slack

        def collect_bounded(least: float, pairs: np.ndarray, bounds: np.ndarray) -> float:
            nonlocal floor
            floor = self._collect_bounded(pairs, bounds + slack, floor, collect)
            return max(floor - slack, least)

        # The tiles hold upper bounds. Until the floor has risen they would let most pairs through,
        # so those that are far below the highest ceiling wait for a second pass, if one is needed.
        for least in (_LIKELY * float(ranking.ceilings[0]), -np.inf):
            ranking.search(max(floor - slack, least), partial(collect_bounded, least), skipped)
            if floor - slack >= least:
                return

    def _collect_bounded(
        self, pairs: np.ndarray, bounds: np.ndarray, floor: float, collect: Collector
    ) -> float:
        """The highest bounds are worked out first, so the floor that they set spares the rest."""
        count = _FIRST_WORKED_OUT
        while len(bounds):
            is_due = bounds >= np.partition(bounds, -min(count, len(bounds)))[-count:][0]
            values = self.at(due := pairs.compress(is_due, axis=0))
            if (is_above := values > floor).any():
                floor = collect(due[is_above], values[is_above])
            is_left = ~is_due & (bounds > floor)
            pairs, bounds, count = pairs.compress(is_left, axis=0), bounds[is_left], 8 * count
        return floor

    def _by_falling_ceiling(self) -> "Ranking":
        bounds = [term.bound() for term in self.mixed]
        rights, lefts = ([bound[side][None] for bound in bounds] for side in (1, 0))
        # With the nodes along the last axis, each pass over so thin a matrix is much faster.
        both = torch.cat([self.right.T, *rights, self.left.T, *lefts])
        ceilings = _finite(_row_ceilings(*both.chunk(2)[::-1]).cpu().numpy())
        nodes = np.argsort(-ceilings)
        order = torch.as_tensor(nodes, device=both.device)
        return Ranking(both.gather(1, order.expand_as(both)), ceilings[nodes], nodes)

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        """Of the thin part, with both directions of a pair."""
        return torch.cat([self.left, self.right], 1), torch.cat([self.right, self.left], 1)


class Ranking(NamedTuple):
    """The `nodes` by falling ceiling. A node's column is its right factor above its left one."""

    columns: Tensor
    ceilings: np.ndarray
    nodes: np.ndarray

    @property
    def slack(self) -> float:
        return _ROUNDING * float(abs(self.ceilings).max())

    def search(self, floor: float, collect: Collector, skipped: CsrIndices) -> None:
        """As `PairGradient.search`, for the product of these factors."""
        (columns, ceilings, nodes), slack = self, self.slack
        start = 0
        height = 2  # the first tiles are small, since the floor rises fastest then
        while True:
            stop = int(np.count_nonzero(ceilings > floor - slack - ceilings[start]))
            if stop <= start + 1:
                return
            full_height = (_TILE_ENTRIES if columns.is_cpu else _GPU_TILE_ENTRIES) // (stop - start)
            height = min(height, max(_LEAST_FULL_HEIGHT, full_height))
            end = min(stop - 1, start + height)
            rows = columns[:, start:end].roll(len(columns) // 2, 0).T
            scan = _kernels_for(columns).scan
            pairs, values = scan(rows, columns, start, floor, nodes[start:stop], skipped)
            if len(values):
                floor = collect(pairs, values)
            start = end
            height *= 4


def best_flips(
    gradient: PairGradient,
    adjacency: sparse.csr_array,
    barred: np.ndarray,
    count: int,
    rules: AllowedChanges | None = None,
    strengths: Callable[[np.ndarray], np.ndarray | None] = lambda pairs: None,
    removals: bool = True,
    apart: bool = False,
    tolerance: float = 1,
) -> np.ndarray:
    """The flips with the highest scores among all pairs.

    Up to `count` keys, the best first, within `rules` and none of the sorted keys `barred`.

    `strengths` may give a factor from 0 to 1 on each pair's gradient. A pair with 0 is never
    chosen, and without `removals` no edge is. Flips that are `apart` share no node, since a
    gradient says little of a node's second flip. Only the first is then sure to be the best.
    With a `tolerance` below 1, no score falls short of the best by more than that share of it.
    """
    keys = barred[:0]
    scores = np.empty(0, np.float32)

    def offer(pairs: np.ndarray, new_scores: np.ndarray, present: bool = False) -> float:
        nonlocal keys, scores
        new_keys = pair_keys(pairs, adjacency.shape[0])
        usable = ~contains(barred, new_keys) & ~contains(np.sort(keys), new_keys)
        if rules is not None:
            usable &= rules.allowed(pairs, np.full(len(pairs), present))
        new_keys, new_scores = new_keys[usable], new_scores[usable]
        if len(new_keys) and (factors := strengths(pairs[usable])) is not None:
            new_keys, new_scores = new_keys[factors > 0], (new_scores * factors)[factors > 0]
        keys = np.concatenate([keys, new_keys])
        scores = np.concatenate([scores, new_scores])
        if apart and count > 1:
            matched = _greedy_matching(key_pairs(keys, adjacency.shape[0]), scores, count)
            keys, scores = keys[matched], scores[matched]
        least = -np.inf
        if tolerance < 1 and len(keys):
            least = float(scores.max() - tolerance * abs(scores.max()))
            keys, scores = keys[scores >= least], scores[scores >= least]
        if len(keys) < count:
            return least
        kept = np.argpartition(-scores, count - 1)[:count]
        keys, scores = keys[kept], scores[kept]
        return float(scores.min())

    floor = -np.inf
    if removals:
        edges, values = gradient.on_edges or (edges := edge_pairs(adjacency), gradient.at(edges))
        gains = -_finite(values)
        # Asking the rules costs more than a score does, so the most promising go first.
        is_promising = gains > gains.max(initial=0) / 2
        floor = offer(edges[is_promising], gains[is_promising], present=True)
        may_beat = ~is_promising & (gains.clip(min=0) > floor)
        if may_beat.any():
            floor = offer(edges[may_beat], gains[may_beat], present=True)
    ends = None if rules is None else rules.controlled & (rules.most_flips(removals=False) > 0)
    if ends is not None and ends.mean() < _FEW_ENDS:
        _list_additions(gradient, adjacency, ends, floor, offer)
    else:
        gradient.search(floor, offer, skipped=CsrIndices(adjacency.indptr, adjacency.indices))
    return keys[np.argsort(-scores, kind="stable")]


def _finite(values: np.ndarray) -> np.ndarray:
    """No comparison holds for NaN, so it would read as if no flip did any harm."""
    if not np.isfinite(values).all():
        raise WorkError("The attack's gradient is not finite. Use search, which needs no gradient.")
    return values


def _greedy_matching(pairs: np.ndarray, scores: np.ndarray, count: int) -> list[int]:
    """The places of up to `count` pairs without a common node, each the best that is left."""
    left, kept = np.arange(len(pairs)), list[int]()
    while len(left) and len(kept) < count:
        kept.append(left[scores[left].argmax()])
        ends, (one, other) = pairs[left], pairs[kept[-1]]
        left = left[((ends != one) & (ends != other)).all(axis=1)]
    return kept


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
        values = _finite(gradient.at(pairs))
        pairs, values = pairs[values > floor], values[values > floor]
        absent = ~contains(edges, pair_keys(pairs, nodes))
        floor = collect(pairs[absent], values[absent])


def _row_ceilings(left: Tensor, right: Tensor) -> Tensor:
    """At least max_j left_i · right_j, by a ball or a box around `right`, whichever is tighter.

    Both have a column for each node.
    """
    centre = right.mean(1)
    spread = right - centre[:, None]
    low, high = spread.amin(1), spread.amax(1)
    reach = torch.maximum(high, -low).square()
    radius = (reach.clamp_min(_TINY).reciprocal() @ spread.square_()).max().sqrt()
    sizes = left.abs()
    box = (high + low) / 2 @ left + (high - low) / 2 @ sizes
    return centre @ left + torch.minimum((reach @ sizes.square_()).sqrt() * radius, box)


def _column_maxima(table: Tensor) -> Tensor:
    return torch.from_numpy(_maxima_loop(array(table))) if table.is_cpu else table.amax(0)


def _greatest_shares(table: Tensor, highest: Tensor) -> Tensor:
    """For each row, the least r ≥ 0 with row ≤ r · highest. No column may exceed `highest`."""
    inverse = highest.clamp_min(_TINY).reciprocal()
    if not table.is_cpu:
        return (table.clamp_min(0) * inverse).amax(1)
    return torch.from_numpy(_shares_loop(array(table), inverse.numpy()))


@jit(nogil=True)
def _shares_loop(table: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """Positive floats are ordered as their bits are, and a maximum of integers is vectorised."""
    shares = np.zeros(len(table), np.int32)
    for row in range(len(table)):
        top = np.int32(0)
        for column in range(len(inverse)):
            top = max(top, np.float32(table[row, column] * inverse[column]).view(np.int32))
        shares[row] = top
    return shares.view(np.float32)


@jit(nogil=True)
def _maxima_loop(table: np.ndarray) -> np.ndarray:
    """A column that holds something other than a number gives that."""
    highest = table[0].copy()
    for row in range(len(table)):
        for column in range(len(highest)):
            value = table[row, column]
            is_higher = (value > highest[column]) | (value != value)
            highest[column] = value if is_higher else highest[column]
    return highest


def _kernels_for(tensor: Tensor) -> PairKernels:
    return ON_CPU if tensor.is_cpu else ON_ANY_DEVICE
