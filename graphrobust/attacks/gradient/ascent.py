"""Projected gradient ascent over all node pairs: the loop of PGD and MinMax."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from graphrobust.attacks.gradient.entries import Neighbours
from graphrobust.attacks.gradient.filling import filled
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.pairs import PairGradient
from graphrobust.attacks.gradient.relaxation import CHECK_EVERY, Best, SoftFlips, projection_shift
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.support.memory import require_memory
from graphrobust.support.progress import track

# Only a step too small to spend the budget reaches this. Without it the weights could fill n × n.
MOST_NEW_PAIRS = 2**20
# The last step multiplies the weights by 1 + SHARPENING / steps.
SHARPENING = 14


def require_room(task: AttackTask, method: str, device: torch.device) -> None:
    pairs = task.graph.num_edges + 50 * task.budget + 2 * MOST_NEW_PAIRS
    require_memory(
        150 * pairs + 4000 * len(task.nodes),
        f"{method} on this graph",
        "Use prbcd instead.",
        device,
    )


def ascend(
    task: AttackTask,
    objective: Objective,
    method: str,
    steps: int,
    step_size: float,
    *,
    sharpen: bool = False,
    before_step: Callable[[SparseMatrix], None] = lambda adjacency: None,
) -> np.ndarray:
    """The flips, in the graph's numbering.

    Left alone, the budget spreads over thousands of small weights, and rounding loses most of
    their effect. To `sharpen` is to multiply the weights by a rising factor before each
    projection, which then moves the budget from the small weights to the large ones. The step
    then keeps its size, so that a weight can still catch up.
    """
    flips = SoftFlips.none(task.view.adjacency)
    best = Best(flips, task.budget, objective.exact)
    with track(f"{method}, {task.budget:,} flips", steps) as advance:
        for step in range(1, steps + 1):
            adjacency = flips.adjacency(objective.nodes.device)
            before_step(adjacency)
            gradient = objective.pair_gradient(adjacency)
            if sharpen:
                flips = replace(flips, weights=flips.weights * (1 + SHARPENING * step / steps**2))
            size = step_size if sharpen else step_size / math.sqrt(step)
            flips = projected_step(flips, adjacency.pattern, gradient, size, task.budget)
            if sharpen and (step % CHECK_EVERY == 0 or step == steps):
                best.offer(flips)
            advance(1)
    last = best.flips if sharpen else flips
    return filled(task, objective, last.rounded(task.budget, objective.exact, task.rng()))


def projected_step(
    flips: SoftFlips, pattern: Pattern, gradient: PairGradient, size: float, budget: int
) -> SoftFlips:
    """One step for every pair, then the projection. `pattern` is that of the adjacency of `flips`.

    A pair at 0 stays there unless its step exceeds the projection's shift. The pairs seen so far give a
    lower bound on that shift, which is the floor of the search for the others.
    """
    values = flips.weights + size * flips.signs * gradient.at(flips.pairs)
    shift = floor = projection_shift(values, budget)
    found_pairs, found_values, pending = [flips.pairs[:0]], [values[:0]], 0

    def settle() -> None:
        nonlocal found_pairs, found_values, pending, shift, floor
        pairs, steps = np.concatenate(found_pairs), np.concatenate(found_values)
        shift = projection_shift(np.concatenate([values, steps]), budget, shift)
        least = (
            np.partition(steps, -MOST_NEW_PAIRS)[-MOST_NEW_PAIRS]
            if len(steps) > MOST_NEW_PAIRS
            else 0
        )
        floor = max(floor, shift, float(least))
        found_pairs, found_values, pending = (
            [pairs.compress(steps > floor, axis=0)],
            [steps.compress(steps > floor)],
            0,
        )

    def collect(pairs: np.ndarray, gradients: np.ndarray) -> float:
        nonlocal pending
        found_pairs.append(pairs)
        found_values.append(size * gradients)
        pending += len(pairs)
        if (
            pending > (len(values) + len(found_values[0])) // 3
        ):  # settling costs a pass over them all
            settle()
        return floor / size

    gradient.search(
        floor / size,
        collect,
        Neighbours(pattern.indptr.cpu().numpy(), pattern.indices.cpu().numpy()),
    )
    settle()
    return flips.with_weights(
        np.clip(np.concatenate([values, *found_values]) - shift, 0, 1), *found_pairs
    )
