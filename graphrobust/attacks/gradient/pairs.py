"""The gradient of a loss for every node pair, kept as thin factors and searched a tile at a time.

A pair's gradient is F_ij + F_ji, where F = left · rightᵀ + Σ mix · tableᵀ. A ceiling on each row
of F rules out most pairs unseen, so the search is exact, and far cheaper than n².
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.attacks.gradient import entries
from graphrobust.attacks.gradient.ceilings import column_maxima, greatest_shares, row_ceilings
from graphrobust.compute import dense
from graphrobust.support.errors import WorkError

_TILE_ENTRIES = {"cpu": 2**18, "cuda": 2**24}  # on a CPU, what stays in its cache until the scan
_LEAST_FULL_HEIGHT = 32
# A share of the largest ceiling: float32 error must not rule out a pair that just qualifies.
_ROUNDING = 1e-5

Collector = Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True, eq=False)
class MixedRows:
    """A term mix · tableᵀ whose `mix` is sparse and not negative, so its width costs little."""

    mix: sparse.csr_array
    table: Tensor

    def bound(self) -> tuple[Tensor, Tensor]:
        """Two vectors whose outer product is nowhere below the term."""
        highest = column_maxima(self.table).clamp_min(0)
        for_rows = torch.as_tensor(self.mix @ highest.cpu().numpy(), device=highest.device)
        return for_rows, greatest_shares(self.table, highest)


@dataclass(frozen=True, eq=False)
class PairGradient:
    left: Tensor
    right: Tensor
    mixed: Sequence[MixedRows] = ()
    on_edges: np.ndarray | None = None  # at the graph's `edge_pairs`, if its maker had them

    def at(self, pairs: np.ndarray) -> np.ndarray:
        """The gradient of each of k × 2 pairs."""
        values = self._kernels.thin(*self.factors, pairs)
        for term in self.mixed:
            values += self._kernels.mixed(term.mix, term.table, pairs)
        return values

    def plus_node_terms(self, terms: np.ndarray) -> "PairGradient":
        """With terms[i] + terms[j] added to each pair."""
        own = torch.as_tensor(terms).to(self.left)
        left = torch.column_stack([self.left, own])
        return PairGradient(
            left, torch.column_stack([self.right, torch.ones_like(own)]), self.mixed
        )

    def search(self, floor: float, collect: Collector, skipped: entries.Neighbours) -> None:
        """Give `collect` each pair outside `skipped` whose gradient exceeds the floor.

        It gets the pairs and their gradients in batches, the most promising first, and answers
        with the floor from then on.
        """
        rows, columns, ceilings, nodes = self._by_falling_ceiling()
        slack = _ROUNDING * float(abs(ceilings).max())
        start = 0
        height = 2  # the first tiles are small, since the floor rises fastest then
        while True:
            stop = int(np.count_nonzero(ceilings > floor - slack - ceilings[start]))
            if stop <= start + 1:
                return
            full_height = _TILE_ENTRIES[rows.device.type] // (stop - start)
            height = min(height, max(_LEAST_FULL_HEIGHT, full_height))
            end = min(stop - 1, start + height)
            tile = dense.product(rows[start:end], columns, slice(start, stop))
            tile_floor = floor - slack if self.mixed else floor
            pairs, values = self._kernels.scan(tile, tile_floor, nodes[start:stop], skipped)
            if self.mixed:  # the tile held upper bounds
                values = self.at(pairs)
                pairs, values = pairs[values > floor], values[values > floor]
            if len(values):
                floor = collect(pairs, values)
            start = end
            height *= 4

    def _by_falling_ceiling(self) -> tuple[Tensor, Tensor, np.ndarray, np.ndarray]:
        """The two factors of the tiles, with each row's ceiling and node."""
        left, right = self.left, self.right
        if self.mixed:
            lefts, rights = zip(*(term.bound() for term in self.mixed), strict=True)
            left, right = torch.column_stack([left, *lefts]), torch.column_stack([right, *rights])
        ceilings = row_ceilings(left, right).cpu().numpy()
        if not np.isfinite(ceilings).all():
            raise WorkError(
                "The attack's gradient is not finite. Use search, which needs no gradient."
            )
        nodes = np.argsort(-ceilings)
        order = torch.as_tensor(nodes, device=left.device)
        left, right = left.index_select(0, order), right.index_select(0, order)
        return torch.cat([left, right], 1), torch.cat([right.T, left.T]), ceilings[nodes], nodes

    @property
    def _kernels(self) -> entries.Kernels:
        return entries.ON_CPU if self.left.device.type == "cpu" else entries.ON_ANY_DEVICE

    @cached_property
    def factors(self) -> tuple[Tensor, Tensor]:
        """Of the thin part, with both directions of a pair."""
        return torch.cat([self.left, self.right], 1), torch.cat([self.right, self.left], 1)
