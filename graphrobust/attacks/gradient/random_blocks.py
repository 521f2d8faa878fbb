"""Random blocks of candidate pairs, as PRBCD and GRBCD search them, and greedy flips from those.

The greedy flips are GRBCD's step, and also how every gradient attack spends what is left of its
budget.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.relations import Block, hops_from, nearest
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import (
    PairSpace,
    contains,
    distinct,
    flip_keys,
    in_part,
    in_whole,
    key_pairs,
    key_rows,
)
from graphrobust.support.errors import WorkError
from graphrobust.support.memory import require_memory

_LEAST_BLOCK_SIZE = 100_000
_POOL_BLOCKS = 20
_FILLING_ROUNDS = 4
_NEGLIGIBLE = 1e-3  # of a loss that is a mean over nodes
_FLAT_ONCE_WRONG = ("margin", "masked-cross-entropy")


class RandomBlock:
    """Draws candidate pairs with an attacked node at one end.

    If the model filters edges, it draws only those that pass. On a graph with types it needs the
    `rules`, and gives each changeable relation its share.
    """

    def __init__(
        self,
        task: AttackTask,
        objective: Objective,
        size: int | None,
        rules: AllowedChanges | None = None,
    ) -> None:
        self.size = size or max(_LEAST_BLOCK_SIZE, 20 * task.budget)
        self._objective = objective
        self._rng = task.rng(1)
        self._nodes = len(task.nodes)
        self._blocks = _blocks(objective.nodes, task.view.adjacency, rules)
        space = sum(block.size for block in self._blocks)
        needed = 200 * (min(self.size, space) + task.graph.num_edges)
        require_memory(needed, f"A block of {self.size:,} pairs", "Set a smaller block_size.")
        self._pool = None
        has_filter = not task.graph.schema and self._admitted(np.arange(1, 2)) is not None
        if has_filter:
            passed: Any = [self._admitted(self._any(self.size)) for _ in range(_POOL_BLOCKS)]
            self._pool = self._rng.permutation(distinct(np.concatenate(passed)))

    def gains(self, flips: SoftFlips, room: int) -> tuple[np.ndarray, np.ndarray]:
        """As `gains_of`, for up to `room` new pairs."""
        return gains_of(self._objective, flips, self.draw(room))

    def draw(self, count: int) -> np.ndarray:
        """The sorted keys of up to `count` pairs."""
        return self._any(count) if self._pool is None else self._from_pool(count)

    def _any(self, count: int) -> np.ndarray:
        """Sorted keys. A space no larger than the block is taken whole."""
        keys = [np.empty(0, np.int64)]
        for block in self._blocks:
            space, share = block.size, -(-count // len(self._blocks))
            numbers = np.arange(space) if share >= space else self._rng.integers(space, size=share)
            pairs = block.flips(numbers)
            keys.append(flip_keys(pairs, self._nodes)[pairs[:, 0] != pairs[:, 1]])
        return distinct(np.concatenate(keys))

    def _from_pool(self, count: int) -> np.ndarray:
        assert self._pool is not None
        self._pool = np.roll(self._pool, count)
        return np.sort(self._pool[:count])

    def _admitted(self, keys: np.ndarray) -> np.ndarray | None:
        rows, columns = np.divmod(keys, self._nodes)
        indptr = np.searchsorted(rows, np.arange(self._nodes + 1))
        ones = np.ones(len(keys), np.float32)
        upper = sparse.csr_array((ones, columns, indptr), (self._nodes, self._nodes))
        with torch.no_grad():
            pattern = SparseMatrix.from_scipy(upper, self._objective.device).pattern
            passed = self._objective.model.admits(self._objective.x, pattern)
        return None if passed is None else keys[passed.cpu().numpy()]


def _blocks(
    attacked: np.ndarray, adjacency: sparse.csr_array, rules: AllowedChanges | None
) -> list[Block]:
    """Sets of flips to draw from."""
    nodes = np.arange(adjacency.shape[0])
    if rules is None:
        return [Block(attacked, nodes)]
    near: dict[int | None, np.ndarray] = {None: np.isin(nodes, attacked)}
    if (
        rules.relations
    ):  # one that the attacked nodes are no end of acts through the nearest that is
        hops = hops_from(adjacency, attacked)
        ends = {relation: rules.ends(relation) for relation in rules.relations.changeable}
        near = {each: nearest(hops, own.sources | own.targets) for each, own in ends.items()}
    free = rules.most_flips(removals=False) > 0
    own = free & rules.controlled
    blocks = []
    for relation, is_attacked in near.items():
        masks = [(own & is_attacked, free), (free & ~own & is_attacked, own)]
        if not rules.controlled.all():  # a controlled node can mislead its neighbours
            masks.append((own & ~is_attacked, free))
        blocks += [block for pair in masks for block in rules.blocks(*pair, relation)]
    return blocks


def not_among(flips: SoftFlips, keys: np.ndarray) -> np.ndarray:
    """The pairs of those keys that are not among the flips' pairs."""
    absent = keys[~contains(np.sort(flip_keys(flips.pairs, flips.nodes)), keys)]
    return (key_pairs if flips.pairs.shape[1] == 2 else key_rows)(absent, flips.nodes)


def gains_of(
    objective: Objective, flips: SoftFlips, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of `keys` that `flips` lacks, and the gradient by flip weight: old pairs first."""
    new = not_among(flips, keys)
    gradient = objective.gradient_at(flips, new)
    if gradient is None or not np.isfinite(gradient).all():
        raise WorkError(
            "The attack's gradient is missing or not finite. Check the model, or use search, "
            "which needs no gradient."
        )
    gradient[: flips.edges] *= -1
    return new, gradient


def with_best(
    flips: SoftFlips, new: np.ndarray, gains: np.ndarray, count: int, above: float = 0.0
) -> SoftFlips:
    """With up to `count` more flips: the pairs, present or `new`, of the highest gains."""
    weights = np.pad(flips.weights, (0, len(new)))
    useful = np.flatnonzero((gains > above) & (weights == 0))
    if rules := flips.rules_left():
        best_first = useful[np.argsort(-gains[useful], kind="stable")]
        pairs = np.concatenate([flips.pairs, new])[best_first]
        weights[best_first[rules.take(pairs, best_first < flips.edges, count)]] = 1
    elif count := min(count, len(useful)):
        weights[useful[np.argpartition(-gains[useful], count - 1)[:count]]] = 1
    return flips.with_weights(weights, new)


def filled(
    task: AttackTask, objective: Objective, flips: SoftFlips, block_size: int | None = None
) -> np.ndarray:
    """The pairs of these whole flips in the graph's numbering, and as many more as fit the budget.

    Rounding leaves a part of the budget, and so does a loss that no flip raises. The next best
    flips take it: first those that do harm, and then those that help the model least.
    """
    goal = min(task.budget, math.comb(flips.nodes, 2))
    if objective.loss in _FLAT_ONCE_WRONG:  # it would not see a flip that puts a node right again
        objective = replace(objective, loss="probability-margin")
    if flips.count < goal:
        block = RandomBlock(task, objective, block_size, flips.rules_left())
        for left in range(min(_FILLING_ROUNDS, goal - flips.count), 0, -1):
            share = math.ceil((goal - flips.count) / left)
            flips = with_best(flips, *block.gains(flips, block.size), share)
    if flips.rules and flips.count < goal:
        flips = _filled_within_rules(task, objective, flips, block_size)
    elif missing := goal - flips.count:
        space = PairSpace.within(np.arange(flips.nodes))
        drawn = space.sample(min(4 * missing + len(flips.pairs), space.size), task.rng(2))
        new, gains = gains_of(objective, flips, flip_keys(drawn, flips.nodes))
        flips = with_best(flips, new, gains, missing, above=-math.inf)
    return in_whole(flips.pairs[flips.weights > 0], task.nodes)


def _filled_within_rules(
    task: AttackTask, objective: Objective, flips: SoftFlips, block_size: int | None
) -> SoftFlips:
    """Rules can leave only flips that help the model. Making them would pass for robustness."""
    block = RandomBlock(task, objective, block_size, flips.rules_left())
    new, gains = block.gains(flips, block.size)
    full = with_best(flips, new, gains, task.budget - flips.count, above=-math.inf)
    if missing := task.budget - full.count:
        made = in_whole(full.pairs[full.weights > 0], task.nodes)
        full = full.with_whole(in_part(task.random_flips(missing, made), task.nodes))
    helps = flips.count and objective.exact(full) < objective.exact(flips) - _NEGLIGIBLE
    return flips if helps else full
