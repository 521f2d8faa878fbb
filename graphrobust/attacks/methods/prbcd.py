"""PRBCD (Geisler et al., NeurIPS 2021): projected ascent over a random block of pairs."""

import math
from functools import partial

import numpy as np

from graphrobust.attacks.gradient.feature_edits import with_edits
from graphrobust.attacks.gradient.new_nodes import first_flips, with_new_nodes_in_turn
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.random_blocks import RandomBlock, filled
from graphrobust.attacks.gradient.relaxation import CHECK_EVERY, BestIterate
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.support.progress import track

_RESAMPLING_SHARE = 0.8
_STEP_FOR_TARGETS = 0.2  # the most that a weight moves
_PATIENCE = 6  # checks without a gain, after which one target is left


def prbcd(
    task: AttackTask,
    *,
    loss: str,
    targets: str,
    steps: int,
    step_size: float | None,
    block_size: int | None,
) -> Found:
    """It has the schedule and step size of PyG's."""
    with task.running() as device:

        def attack(task: AttackTask, steps: int) -> Found:
            ascent = partial(
                ascend_in_blocks, task, steps=steps, step_size=step_size, block_size=block_size
            )
            return with_edits(task, Objective.of(task, device, targets, loss), ascent)

        return with_new_nodes_in_turn(task, device, targets, steps, attack)


def ascend_in_blocks(
    task: AttackTask,
    objective: Objective,
    steps: int,
    step_size: float | None,
    block_size: int | None,
) -> np.ndarray:
    """Resample the block's unused part at each step. Then refine the best weights so far."""
    budget = task.budget
    flips = first_flips(task)
    block = RandomBlock(task, objective, block_size, flips.rules)
    first_size = step_size or 1000 * budget / len(task.nodes)
    last_resampling = math.ceil(_RESAMPLING_SHARE * steps)
    most_held = max(block.size // 2, budget)
    best = BestIterate(flips, budget, objective.exact)
    with track(f"prbcd, {budget:,} flips", steps) as advance:
        for step in range(1, steps + 1):
            unused = max(block.size - flips.non_edges, block.size // 2, 1)
            new, gains = block.gains(flips, unused if step <= last_resampling else 0)
            size = first_size / math.sqrt(max(step - last_resampling, 1))
            if (task.goal is not None or task.starts) and step_size is None:
                # A few nodes' gradient is tiny while the model is sure of them, and then large.
                # That at a new node is far larger than the usual step allows for.
                size *= _STEP_FOR_TARGETS / first_size / max(float(gains.max(initial=0)), 1e-30)
            values = np.pad(flips.weights, (0, len(new))) + size * gains
            flips = flips.projected(values, new, budget)
            if flips.non_edges > most_held:
                flips = flips.with_weights(flips.weights * flips.largest(most_held, False))
            if step % CHECK_EVERY == 0 or step in (last_resampling, steps):
                best.offer(flips)
            if step == last_resampling:
                flips = best.flips
            advance(1)
            if task.threat_model.flips_per_target and best.offers_since >= _PATIENCE:
                break
            if task.out_of_time():
                best.offer(flips)
                break
    whole = best.flips.rounded(budget, objective.exact, task.rng())
    return filled(task, objective, whole, block_size)
