import math

import numpy as np

from graphrobust.attacks.gradient.block import Block
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.relaxation import SoftFlips, projection_shift
from graphrobust.attacks.task import AttackTask
from graphrobust.support.progress import track

_RESAMPLING_SHARE = 0.8
_CHECK_EVERY = 5


def prbcd(
    task: AttackTask,
    *,
    loss: str,
    targets: str,
    steps: int,
    step_size: float | None,
    block_size: int | None,
) -> np.ndarray:
    """Geisler et al. (NeurIPS 2021), with the schedule and step size of PyG's."""
    with task.running() as device:
        return ascend_in_blocks(
            task, Objective.of(task, device, targets, loss), steps, step_size, block_size
        )


def ascend_in_blocks(
    task: AttackTask,
    objective: Objective,
    steps: int,
    step_size: float | None,
    block_size: int | None,
) -> np.ndarray:
    """Resample the block's unused part at each step, then go back to the best weights and refine them."""
    block, budget = Block(task, objective, block_size), task.budget
    size, resampling = (
        step_size or 1000 * budget / len(task.nodes),
        math.ceil(_RESAMPLING_SHARE * steps),
    )
    flips = best = SoftFlips.none(task.view.adjacency)
    best_loss = -math.inf
    with track(f"prbcd, {budget:,} flips", steps) as advance:
        for step in range(1, steps + 1):
            held = len(flips.pairs) - flips.edges
            new, gains = block.gains(
                flips, max(block.size - held, block.size // 2, 1) if step <= resampling else 0
            )
            values = (
                np.pad(flips.weights, (0, len(new)))
                + size / math.sqrt(max(step - resampling, 1)) * gains
            )
            flips = flips.with_weights(
                np.clip(values - projection_shift(values, budget), 0, 1), new
            )
            if len(flips.pairs) - flips.edges > (most := max(block.size // 2, budget)):
                flips = flips.with_weights(flips.weights * flips.largest(most))
            if step % _CHECK_EVERY == 0 or step in (resampling, steps):
                if (
                    reached := objective.exact(flips.with_weights(flips.largest(budget)))
                ) > best_loss:
                    best, best_loss = flips, reached
                flips = best if step == resampling else flips
            advance(1)
    return task.nodes[best.rounded(budget, objective.exact, task.rng())]
