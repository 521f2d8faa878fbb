"""All pairs' weights as an n × n matrix, for when so many are above 0 that a list is slower."""

import numpy as np
import torch

from graphrobust.attacks.gradient.pairs import PairGradient
from graphrobust.attacks.gradient.relaxation import SoftFlips, projection_shift
from graphrobust.attacks.gradient.tape import TapedDense
from graphrobust.compute.dense import add_outer_
from graphrobust.support.memory import available_bytes

_MOST_NODES = 8192
_CROWDED = 0.04  # of n²: this many listed pairs cost a step as much as the matrix does


def is_crowded(flips: SoftFlips, most_listed: int) -> bool:
    nodes = flips.nodes
    if (
        flips.rules
        or nodes > _MOST_NODES
        or flips.non_edges < min(_CROWDED * nodes**2, most_listed)
    ):
        return False
    return available_bytes() > 16 * nodes**2


class CrowdedFlips:
    """`_adjacency` is the relaxed one, so at a clean edge it holds 1 − the weight."""

    def __init__(self, flips: SoftFlips) -> None:
        self._edges = flips.pairs[: flips.edges]
        self._both_ways = tuple(np.concatenate([self._edges, self._edges[:, ::-1]]).T)
        self._adjacency = torch.zeros(flips.nodes, flips.nodes)
        entries, (rows, columns) = self._adjacency.numpy(), flips.pairs.T
        entries[rows, columns] = entries[columns, rows] = flips.edge_weights
        self._shift = 0.0

    def taped(self) -> TapedDense:
        return TapedDense(self._adjacency)

    def step(self, gradient: PairGradient, size: float, budget: int) -> None:
        """For every pair, and then the projection."""
        rows, columns = gradient.factors
        add_outer_(self._adjacency, size * rows, columns).fill_diagonal_(0)
        self._swap_edges_and_weights()
        weights = self._adjacency.numpy().reshape(-1)
        self._shift = projection_shift(weights, 2 * budget, guess=self._shift)
        self._adjacency.sub_(self._shift).clamp_(0, 1)
        self._swap_edges_and_weights()

    def listed(self) -> SoftFlips:
        entries = self._adjacency.numpy()
        is_added = np.triu(entries > 0, 1)
        is_added[self._both_ways] = False
        pairs = np.concatenate([self._edges, np.argwhere(is_added)])
        weights, edges = entries[*pairs.T], len(self._edges)
        weights[:edges] = 1 - weights[:edges]
        return SoftFlips(len(entries), edges, pairs, weights)

    def _swap_edges_and_weights(self) -> None:
        entries = self._adjacency.numpy()
        entries[self._both_ways] = 1 - entries[self._both_ways]
