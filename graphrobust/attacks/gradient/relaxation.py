"""Flips relaxed to weights from 0 to 1 within the budget: their projection and their rounding."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.compute.jit import jit
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import edge_pairs, flip_keys
from graphrobust.graphs.views import View

_ROUNDING_DRAWS = 20
CHECK_EVERY = 5  # steps between offers to `BestIterate`, each of which costs a forward pass


@dataclass(frozen=True, eq=False)
class SoftFlips:
    """A relaxed set of flips.

    A weight for each of `pairs`, which start with the clean graph's `edges`. Others have 0. On a
    graph with types, each has its relation in a third column.

    With `rules`, which are never spent, projecting and rounding keep to them.
    """

    nodes: int
    edges: int
    pairs: np.ndarray
    weights: np.ndarray
    rules: AllowedChanges | None = None

    @staticmethod
    def none(adjacency: sparse.csr_array, rules: AllowedChanges | None = None) -> "SoftFlips":
        pairs = edge_pairs(adjacency)
        weights = np.zeros(len(pairs), np.float32)
        binding = None if rules is None or rules.unrestricted else rules
        return SoftFlips(adjacency.shape[0], len(pairs), pairs, weights, binding)

    @staticmethod
    def on(seen: View, rules: AllowedChanges | None = None) -> "SoftFlips":
        """As `none`, for a view that may have types."""
        if not (seen.arcs and seen.arcs.schema):
            return SoftFlips.none(seen.adjacency, rules)
        rows = seen.arcs.edges
        return SoftFlips(len(seen.y), len(rows), rows, np.zeros(len(rows), np.float32), rules)

    @property
    def non_edges(self) -> int:
        return len(self.pairs) - self.edges

    @property
    def count(self) -> int:
        """The pairs with a weight above 0."""
        return int(np.count_nonzero(self.weights))

    @property
    def signs(self) -> np.ndarray:
        """1 − 2a: what a flip adds to the adjacency."""
        return np.repeat(np.array([-1, 1], np.float32), [self.edges, self.non_edges])

    @property
    def edge_weights(self) -> np.ndarray:
        return np.concatenate([1 - self.weights[: self.edges], self.weights[self.edges :]])

    def with_weights(self, weights: np.ndarray, *new_pairs: np.ndarray) -> "SoftFlips":
        """`weights` cover the present pairs, then the new. Non-edges of weight 0 are forgotten."""
        kept = weights > 0
        kept[: self.edges] = True
        pairs = np.concatenate([self.pairs, *new_pairs]).compress(kept, axis=0)
        return replace(self, pairs=pairs, weights=weights.compress(kept).astype(np.float32))

    def with_whole(self, flips: np.ndarray) -> "SoftFlips":
        """With the weight 1 for these pairs i < j too."""
        keys, own = flip_keys(flips, self.nodes), flip_keys(self.pairs, self.nodes)
        new = flips[~np.isin(keys, own)]
        weights = np.where(np.isin(own, keys), 1, self.weights)
        return self.with_weights(np.concatenate([weights, np.ones(len(new))]), new)

    def projected(self, values: np.ndarray, new: np.ndarray, budget: int) -> "SoftFlips":
        """With weights near `values`, which cover the present pairs and then the `new`."""
        if self.rules is None:
            return self.with_weights(np.clip(values - projection_shift(values, budget), 0, 1), new)
        pairs = np.concatenate([self.pairs, new])
        present = np.arange(len(pairs)) < self.edges
        if not self.rules.limits_each_node:
            values = values * self.rules.allowed(pairs, present)
            values = values - projection_shift(values, budget)
        return self.with_weights(self.rules.projected(pairs, present, values, budget), new)

    def rules_left(self) -> AllowedChanges | None:
        """What these whole flips have left of the rules."""
        if self.rules is None:
            return None
        made = np.flatnonzero(self.weights)
        return self.rules.after(self.pairs[made], made < self.edges)

    def adjacency(self, device: torch.device) -> SparseMatrix:
        """It has an entry for each of `pairs`, even where that is 0."""
        weights = torch.as_tensor(self.edge_weights, device=device)
        return SparseMatrix.from_pairs(self.pairs, weights, self.nodes)

    def largest(self, count: int, by_the_rules: bool = True) -> np.ndarray:
        """A mask of the `count` largest weights, without any that are 0."""
        positive = np.flatnonzero(self.weights)
        largest_first = positive[np.argsort(-self.weights[positive], kind="stable")]
        if self.rules and by_the_rules:
            present = largest_first < self.edges
            taken = self.rules.copy().take(self.pairs[largest_first], present, count)
            largest_first = largest_first[taken]
        chosen = np.zeros(len(self.pairs), dtype=bool)
        chosen[largest_first[:count]] = True
        return chosen

    def rounded(
        self, budget: int, loss: Callable[["SoftFlips"], float], rng: np.random.Generator
    ) -> "SoftFlips":
        """The best of the largest weights and of some random draws that are within the budget."""
        draws = [rng.random(len(self.pairs)) < self.weights for _ in range(_ROUNDING_DRAWS)]
        if self.rules:
            draws = [replace(self, weights=self.weights * draw).largest(budget) for draw in draws]
        candidates = [self.largest(budget), *(draw for draw in draws if draw.sum() <= budget)]
        return max(map(self.with_weights, candidates), key=loss)


class BestIterate:
    """Of the weights offered, those whose largest give the highest loss as whole flips."""

    def __init__(self, first: SoftFlips, budget: int, loss: Callable[[SoftFlips], float]) -> None:
        self.flips = first
        self._budget = budget
        self._loss = loss
        self._reached = -math.inf
        self.offers_since = 0

    def offer(self, flips: SoftFlips) -> None:
        reached = self._loss(flips.with_weights(flips.largest(self._budget)))
        self.offers_since += 1
        if reached > self._reached:
            self.offers_since = 0
            self.flips = flips
            self._reached = reached


def projection_shift(
    values: np.ndarray, budget: int, at_least: float = 0.0, guess: float = 0.0
) -> float:
    """The least μ ≥ `at_least` with Σ clip(values − μ, 0, 1) ≤ budget. More values only raise it.

    The sum is piecewise linear in μ, so Newton's method ends in a few passes. Bisection guards it.
    """
    low, high = at_least, math.inf
    shift = max(guess, at_least)
    while True:
        total, slope = _clipped_sum(values, shift)
        if abs(total - budget) < 1e-7 * budget or (total < budget and shift == at_least):
            return shift
        if total > budget:
            low = shift
        else:
            high = shift
        if high - low <= 1e-12 * max(1, low):
            return high
        newton = shift + (total - budget) / slope if slope else math.nan
        if low < newton < high:
            shift = newton
        elif guess > at_least == low:  # the answer may be `at_least` itself
            shift = guess = at_least
        else:
            shift = (low + (float(values.max()) if high == math.inf else high)) / 2


@jit(fastmath=True, nogil=True)
def _clipped_sum(values: np.ndarray, shift: float) -> tuple[float, int]:
    total = 0.0
    inside = 0
    for at in range(len(values)):
        weight = values[at] - shift
        total += min(max(weight, 0.0), 1.0)
        inside += (weight > 0) & (weight < 1)
    return total, inside
