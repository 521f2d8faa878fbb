"""GRBCD (Geisler et al., NeurIPS 2021): greedy flips from random blocks of pairs."""

import math
from functools import partial

import numpy as np

from graphrobust.attacks.gradient.feature_edits import with_edits
from graphrobust.attacks.gradient.new_nodes import first_flips, with_new_nodes_in_turn
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.random_blocks import RandomBlock, filled, with_best
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.support.progress import track


def grbcd(
    task: AttackTask, *, loss: str, targets: str, steps: int, block_size: int | None
) -> Found:
    """Each step makes the best flips of a new block, for good."""
    with task.running() as device:

        def attack(task: AttackTask, steps: int) -> Found:
            greedy = partial(_greedy, task, min(steps, task.budget), block_size)
            return with_edits(task, Objective.of(task, device, targets, loss), greedy)

        return with_new_nodes_in_turn(task, device, targets, steps, attack)


def _greedy(
    task: AttackTask, steps: int, block_size: int | None, objective: Objective
) -> np.ndarray:
    flips = first_flips(task)
    with track(f"grbcd, {task.budget:,} flips", steps) as advance:
        block = RandomBlock(task, objective, block_size, flips.rules_left())
        for left in range(steps, 0, -1):
            share = math.ceil((task.budget - flips.count) / left)
            flips = with_best(flips, *block.gains(flips, block.size), share)
            advance(1)
        return filled(task, objective, flips, block_size)
