"""Making whole flips greedily: GRBCD's step, and the way every gradient attack ends its budget."""

import math
from dataclasses import replace

import numpy as np

from graphrobust.attacks.gradient.block import Block, gains_of
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.room import Room
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.edges import pair_keys
from graphrobust.graphs.pairs import PairSpace

_ROUNDS = 4
_NEGLIGIBLE = 1e-3  # of a loss that is a mean over nodes
_FLAT_ONCE_WRONG = ("margin", "masked-cross-entropy")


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
        block = Block(task, objective, block_size, flips.rules_left())
        for left in range(min(_ROUNDS, goal - flips.count), 0, -1):
            share = math.ceil((goal - flips.count) / left)
            flips = with_best(flips, *block.gains(flips, block.size), share)
    if flips.rules and flips.count < goal:
        flips = _filled_within_rules(task, objective, flips, block_size)
    elif missing := goal - flips.count:
        space = PairSpace.within(np.arange(flips.nodes))
        drawn = space.sample(min(4 * missing + len(flips.pairs), space.size), task.rng(2))
        new, gains = gains_of(objective, flips, pair_keys(drawn, flips.nodes))
        flips = with_best(flips, new, gains, missing, above=-math.inf)
    return task.nodes[flips.pairs[flips.weights > 0]]


def _filled_within_rules(
    task: AttackTask, objective: Objective, flips: SoftFlips, block_size: int | None
) -> SoftFlips:
    """Rules can leave only flips that help the model. Making them would pass for robustness."""
    block = Block(task, objective, block_size, flips.rules_left())
    new, gains = block.gains(flips, block.size)
    full = with_best(flips, new, gains, task.budget - flips.count, above=-math.inf)
    if missing := task.budget - full.count:
        made = task.nodes[full.pairs[full.weights > 0]]
        full = full.with_whole(np.searchsorted(task.nodes, Room(task, made).take(missing)))
    helps = flips.count and objective.exact(full) < objective.exact(flips) - _NEGLIGIBLE
    return flips if helps else full
