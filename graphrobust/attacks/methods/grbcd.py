import math

import numpy as np

from graphrobust.attacks.gradient.block import Block
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.task import AttackTask
from graphrobust.support.progress import track


def grbcd(
    task: AttackTask, *, loss: str, targets: str, steps: int, block_size: int | None
) -> np.ndarray:
    """Geisler et al. (NeurIPS 2021): each step makes the best flips of a new block. None is ever undone."""
    steps, flips = min(steps, task.budget), SoftFlips.none(task.view.adjacency)
    with task.running() as device, track(f"grbcd, {task.budget:,} flips", steps) as advance:
        block = Block(task, Objective.of(task, device, targets, loss), block_size)
        for left in range(steps, 0, -1):
            new, gains = block.gains(flips, block.size)
            weights = np.pad(flips.weights, (0, len(new)))
            useful = np.flatnonzero((gains > 0) & (weights == 0))
            count = min(math.ceil((task.budget - np.count_nonzero(weights)) / left), len(useful))
            if count:
                weights[useful[np.argpartition(-gains[useful], count - 1)[:count]]] = 1
            flips = flips.with_weights(weights, new)
            advance(1)
    return task.nodes[flips.pairs[flips.weights > 0]]
