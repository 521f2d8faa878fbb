"""The random draws and the schedules that both kinds of annealing use."""

import numpy as np

from graphrobust.compute.jit import jit_inline


def geometric(first: float, last: float, progress: float) -> float:
    """Between two values, for a progress from 0 to 1."""
    return first * (last / first) ** progress


def stratified_sample(cumulative: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Ascending places, each about as often as its weight says."""
    points = (np.arange(count) + rng.random(count)) * (cumulative[-1] / max(count, 1))
    return np.searchsorted(cumulative, points).clip(max=len(cumulative) - 1)


@jit_inline
def uniform(rng_state: np.ndarray) -> float:
    """In [0, 1), from Knuth's linear congruential generator."""
    rng_state[0] = rng_state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(rng_state[0] >> np.uint64(11)) * 2.0**-53
