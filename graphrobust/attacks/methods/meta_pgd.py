"""Meta-PGD (Mujkanovic et al., NeurIPS 2022): poisoning through a model's own training."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.journal import Journal
from graphrobust.attacks.meta.candidates import CandidateSampler
from graphrobust.attacks.meta.replica import PoisoningLoss, Replica
from graphrobust.attacks.meta.unrolled_training import EarlyStoppingGradient, require_room
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.edges import key_pairs, pair_keys
from graphrobust.support.deadline import require_time
from graphrobust.support.errors import WorkError
from graphrobust.support.progress import track

log = logging.getLogger(__name__)

_LEAST_BLOCK = 10_000
_SHARPENING = 8  # the last step multiplies the weights by 1 + this / steps
_MOVEMENT = 4.0  # how far a good pair's weight moves over all steps, unless step_size is set
_START_WEIGHT = 0.8
_FIRST_STREAM = 2**32  # past those that other parts draw from
_FILLING_ROUNDS = 3

Gains = Callable[[SoftFlips, int], tuple[np.ndarray, np.ndarray]]


def meta_pgd(
    task: AttackTask,
    *,
    loss: str,
    steps: int,
    step_size: float | None,
    epochs: int,
    block_size: int | None,
) -> Found:
    """Projected ascent through the model's own training."""
    journal = Journal(task)
    size = block_size or max(_LEAST_BLOCK, 10 * task.budget)
    # BLAS serves only the linear model's small steps. Its idle threads would spin against torch's.
    with task.running() as device, threadpool_limits(1, "blas"):
        replica = Replica.of(task, device)
        require_room(task, replica, epochs, size)
        goal = PoisoningLoss(task, replica, loss)
        gradient_at = EarlyStoppingGradient(task, replica, goal, epochs)
        candidates = CandidateSampler(task, replica, goal)

        def gains_at(flips: SoftFlips, step: int) -> tuple[np.ndarray, np.ndarray]:
            """New pairs, and the gradient by flip weight: the old pairs' first.

            It is taken on whole flips, drawn by their weights. Thousands of faint edges would ruin
            any model, and nothing of that would outlast the rounding.
            """
            rng = task.rng(_FIRST_STREAM + step)
            whole = (rng.random(len(flips.weights)) < flips.weights).astype(np.float32)
            drawn = replace(flips, weights=whole)
            new = candidates.draw(drawn, size, rng)
            values = np.pad(drawn.edge_weights, (0, len(new)))
            pairs = np.concatenate([flips.pairs, new])
            gains = gradient_at(pairs, values, int(rng.integers(2**32)))
            if not np.isfinite(gains).all():
                raise WorkError("The meta-gradient is not finite. Set more epochs.")
            gains[: flips.edges] *= -1
            return new, gains

        flips = _ascend(task, journal, gains_at, steps, step_size or min(_MOVEMENT / steps, 1))
        whole = _filled(task, flips, gains_at, steps)
    return Found(whole, seconds=journal.seconds)


def _ascend(
    task: AttackTask, journal: Journal, gains_at: Gains, steps: int, step_size: float
) -> SoftFlips:
    flips = SoftFlips.none(task.view.adjacency, task.allowed_in_view())
    flips = _from_starts(task, flips) if any(map(len, task.starts)) else flips
    done = 0
    if saved := journal.read("steps", "pairs", "weights"):
        done, flips = int(saved[0]), replace(flips, pairs=saved[1], weights=saved[2])
        log.info("Resuming meta-pgd after %d steps.", done)
    with track(f"meta-pgd, {task.budget:,} flips", steps - done) as advance:
        for step in range(done + 1, steps + 1):
            require_time()
            new, gains = gains_at(flips, step)
            sharpened = flips.weights * (1 + _SHARPENING * step / steps**2)
            values = np.pad(sharpened, (0, len(new)))
            values += step_size * gains / _typical_gain(flips, new, gains, task.budget)
            flips = flips.projected(values, new, task.budget)
            journal.write(steps=np.array(step), pairs=flips.pairs, weights=flips.weights)
            advance(1)
    return flips


def _from_starts(task: AttackTask, none: SoftFlips) -> SoftFlips:
    """Each start's flips share a weight that leaves room for others."""
    pairs = np.searchsorted(task.nodes, np.concatenate(task.starts))
    keys, counts = np.unique(pair_keys(pairs, none.nodes), return_counts=True)
    widened = none.with_whole(key_pairs(keys, none.nodes))
    places = np.searchsorted(keys, pair_keys(widened.pairs, none.nodes)).clip(max=len(keys) - 1)
    values = widened.weights * counts[places] * _START_WEIGHT / len(task.starts)
    return widened.projected(values, pairs[:0], task.budget)


def _typical_gain(flips: SoftFlips, new: np.ndarray, gains: np.ndarray, budget: int) -> float:
    """Of the best flips that are allowed. Steps in this unit suit any model, loss and goal."""
    if flips.rules:
        present = np.arange(len(gains)) < flips.edges
        gains = gains[flips.rules.allowed(np.concatenate([flips.pairs, new]), present)]
    best = np.sort(gains[gains > 0])[-budget:]
    return float(best.mean()) if len(best) else math.inf


def _filled(task: AttackTask, soft: SoftFlips, gains_at: Gains, steps: int) -> np.ndarray:
    """The largest weights as whole flips. The next best pairs take what is left of the budget."""
    flips = soft.with_weights(soft.largest(task.budget))
    for step in range(steps + 1, steps + 1 + _FILLING_ROUNDS):
        if flips.count == task.budget:
            break
        new, gains = gains_at(replace(flips, rules=flips.rules_left()), step)
        ranks = np.empty(len(gains))
        ranks[np.argsort(gains, kind="stable")] = np.arange(1, len(gains) + 1)
        ranks[np.flatnonzero(flips.weights)] = 2 * len(gains)
        ranked = flips.with_weights(ranks, new)
        flips = ranked.with_weights(ranked.largest(task.budget))
    return task.nodes[flips.pairs[flips.weights > 0]]
