import math

import numpy as np

from graphrobust.attacks.gradient.block import Block
from graphrobust.attacks.gradient.filling import filled, with_best
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.task import AttackTask
from graphrobust.support.progress import track


def grbcd(
    task: AttackTask, *, loss: str, targets: str, steps: int, block_size: int | None
) -> np.ndarray:
    """Geisler et al. (NeurIPS 2021): each step makes the best flips of a new block, for good."""
    steps = min(steps, task.budget)
    flips = SoftFlips.none(task.view.adjacency)
    with task.running() as device, track(f"grbcd, {task.budget:,} flips", steps) as advance:
        objective = Objective.of(task, device, targets, loss)
        block = Block(task, objective, block_size)
        for left in range(steps, 0, -1):
            share = math.ceil((task.budget - flips.count) / left)
            flips = with_best(flips, *block.gains(flips, block.size), share)
            advance(1)
        return filled(task, objective, flips, block_size)
