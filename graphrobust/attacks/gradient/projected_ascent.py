"""Projected gradient ascent over all node pairs: the loop of PGD and MinMax."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.pair_gradient import PairGradient
from graphrobust.attacks.gradient.pair_kernels import CsrIndices
from graphrobust.attacks.gradient.random_blocks import filled
from graphrobust.attacks.gradient.relaxation import (
    CHECK_EVERY,
    BestIterate,
    SoftFlips,
    projection_shift,
)
from graphrobust.attacks.gradient.taped_adjacency import Taped, TapedDense, TapedMatrix
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.dense import add_outer_
from graphrobust.compute.sparse import Pattern
from graphrobust.support.memory import available_bytes, require_memory
from graphrobust.support.progress import track

# Only a step too small to spend the budget reaches this. Without it the weights could fill n × n.
MOST_NEW_PAIRS = 2**20
# The last step multiplies the weights by 1 + SHARPENING / steps.
SHARPENING = 14
_MOST_DENSE_NODES = 8192
_CROWDED = 0.04  # of n²: this many listed pairs cost a step as much as the matrix does


def require_room(task: AttackTask, method: str, device: torch.device) -> None:
    pairs = task.graph.num_edges + 50 * task.budget + 2 * MOST_NEW_PAIRS
    needed = 150 * pairs + 4000 * len(task.nodes)
    require_memory(needed, f"{method} on this graph", "Use prbcd instead.", device)


def ascend(
    task: AttackTask,
    objective: Objective,
    method: str,
    steps: int,
    step_size: float,
    *,
    sharpen: bool = False,
    before_step: Callable[[Taped], None] = lambda adjacency: None,
) -> np.ndarray:
    """The flips, in the graph's numbering.

    Left alone, the budget spreads over thousands of small weights, and rounding loses most of
    their effect. To `sharpen` is to multiply the weights by a rising factor before each
    projection, which then moves the budget from the small weights to the large ones. The step
    then keeps its size, so that a weight can still catch up.
    """
    flips = SoftFlips.none(task.view.adjacency, task.allowed_in_view())
    best = BestIterate(flips, task.budget, objective.exact)
    device = objective.device
    may_crowd = not sharpen and task.victim is None and device.type == "cpu"
    crowd = None
    with track(f"{method}, {task.budget:,} flips", steps) as advance:
        for step in range(1, steps + 1):
            adjacency = crowd.taped() if crowd else TapedMatrix.of(flips.adjacency(device))
            before_step(adjacency)
            gradient = objective.pair_gradient(adjacency)
            if sharpen:
                flips = replace(flips, weights=flips.weights * (1 + SHARPENING * step / steps**2))
            size = step_size if sharpen else step_size / math.sqrt(step)
            if isinstance(adjacency, TapedMatrix):
                stepped = projected_step(flips, adjacency.pattern, gradient, size, task.budget)
                # The list may have been cut short, so the matrix takes the same step again.
                if may_crowd and is_crowded(stepped, MOST_NEW_PAIRS - 1):
                    crowd = DenseFlips(flips)
                flips = stepped
            if crowd:
                crowd.step(gradient, size, task.budget)
            if sharpen and (step % CHECK_EVERY == 0 or step == steps):
                best.offer(flips)
            advance(1)
    last = crowd.listed() if crowd else best.flips if sharpen else flips
    return filled(task, objective, last.rounded(task.budget, objective.exact, task.rng()))


def projected_step(
    flips: SoftFlips, pattern: Pattern, gradient: PairGradient, size: float, budget: int
) -> SoftFlips:
    """One step for every pair, then the projection. `pattern` is that of the flips' adjacency."""
    stepped = flips.weights + size * flips.signs * gradient.at(flips.pairs)
    if flips.rules:
        stepped *= flips.rules.allowed(flips.pairs, flips.signs < 0)
    newcomers = _Newcomers(stepped, size, budget, flips.rules)
    present = CsrIndices(pattern.indptr.cpu().numpy(), pattern.indices.cpu().numpy())
    if flips.rules is None or flips.rules.additions:
        gradient.search(newcomers.least_gradient, newcomers.collect, present)
    newcomers.settle()
    values = np.concatenate([stepped, *newcomers.steps])
    if flips.rules:
        return flips.projected(values, np.concatenate(newcomers.pairs), budget)
    return flips.with_weights(np.clip(values - newcomers.shift, 0, 1), *newcomers.pairs)


class _Newcomers:
    """The pairs of weight 0 whose step exceeds the projection's shift. All others stay at 0.

    The pairs seen so far give a lower bound on that shift, which is the floor of the search for
    more. `pairs` and `steps` hold a settled batch, and then those found since.
    """

    def __init__(
        self, stepped: np.ndarray, size: float, budget: int, rules: AllowedChanges | None
    ) -> None:
        self._rules = rules
        self._stepped = stepped
        self._size = size
        self._budget = budget
        self.shift = self._floor = projection_shift(stepped, budget)
        self.pairs = [np.empty((0, 2), np.int64)]
        self.steps = [stepped[:0]]
        self._unsettled = 0

    @property
    def least_gradient(self) -> float:
        return self._floor / self._size

    def collect(self, pairs: np.ndarray, gradients: np.ndarray) -> float:
        if self._rules:
            allowed = self._rules.allowed(pairs, np.zeros(len(pairs), dtype=bool))
            pairs, gradients = pairs[allowed], gradients[allowed]
        self.pairs.append(pairs)
        self.steps.append(self._size * gradients)
        self._unsettled += len(pairs)
        settled = len(self._stepped) + len(self.steps[0])
        if self._unsettled > settled // 3:  # settling costs a pass over them all
            self.settle()
        return self.least_gradient

    def settle(self) -> None:
        """Raise the shift and the floor, and forget the pairs that fall below."""
        pairs, steps = np.concatenate(self.pairs), np.concatenate(self.steps)
        values = np.concatenate([self._stepped, steps])
        self.shift = projection_shift(values, self._budget, self.shift)
        self._floor = max(self._floor, self.shift)
        if len(steps) > MOST_NEW_PAIRS:
            least_kept = np.partition(steps, -MOST_NEW_PAIRS)[-MOST_NEW_PAIRS]
            self._floor = max(self._floor, float(least_kept))
        above = steps > self._floor
        self.pairs = [pairs.compress(above, axis=0)]
        self.steps = [steps.compress(above)]
        self._unsettled = 0


def is_crowded(flips: SoftFlips, most_listed: int) -> bool:
    """Whether `DenseFlips` would take a step faster than the list does, and fits in memory."""
    nodes = flips.nodes
    if (
        flips.rules
        or nodes > _MOST_DENSE_NODES
        or flips.non_edges < min(_CROWDED * nodes**2, most_listed)
    ):
        return False
    return available_bytes() > 16 * nodes**2


class DenseFlips:
    """All pairs' weights as an n × n matrix, for when so many are above 0 that a list is slower.

    `_adjacency` is the relaxed one, so at a clean edge it holds 1 − the weight.
    """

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
