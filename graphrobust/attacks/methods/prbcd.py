import math

import numpy as np

from graphrobust.attacks.gradient.block import Block
from graphrobust.attacks.gradient.filling import filled
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.relaxation import CHECK_EVERY, Best, SoftFlips, projection_shift
from graphrobust.attacks.task import AttackTask
from graphrobust.support.progress import track

_RESAMPLING_SHARE = 0.8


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
        objective = Objective.of(task, device, targets, loss)
        return ascend_in_blocks(task, objective, steps, step_size, block_size)


def ascend_in_blocks(
    task: AttackTask,
    objective: Objective,
    steps: int,
    step_size: float | None,
    block_size: int | None,
) -> np.ndarray:
    """Resample the block's unused part at each step. Then refine the best weights so far."""
    budget = task.budget
    block = Block(task, objective, block_size)
    first_size = step_size or 1000 * budget / len(task.nodes)
    last_resampling = math.ceil(_RESAMPLING_SHARE * steps)
    most_held = max(block.size // 2, budget)
    flips = SoftFlips.none(task.view.adjacency)
    best = Best(flips, budget, objective.exact)
    with track(f"prbcd, {budget:,} flips", steps) as advance:
        for step in range(1, steps + 1):
            unused = max(block.size - flips.non_edges, block.size // 2, 1)
            new, gains = block.gains(flips, unused if step <= last_resampling else 0)
            size = first_size / math.sqrt(max(step - last_resampling, 1))
            values = np.pad(flips.weights, (0, len(new))) + size * gains
            projected = np.clip(values - projection_shift(values, budget), 0, 1)
            flips = flips.with_weights(projected, new)
            if flips.non_edges > most_held:
                flips = flips.with_weights(flips.weights * flips.largest(most_held))
            if step % CHECK_EVERY == 0 or step in (last_resampling, steps):
                best.offer(flips)
            if step == last_resampling:
                flips = best.flips
            advance(1)
    whole = best.flips.rounded(budget, objective.exact, task.rng())
    return filled(task, objective, whole, block_size)
