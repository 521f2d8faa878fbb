"""A random number for each pair of nodes, which no other pair of the graph can change."""

import numpy as np

_STEP = 0x9E3779B97F4A7C15


def pair_hashes(pairs: np.ndarray, seed: int) -> np.ndarray:
    """64 bits for each of k × 2 pairs, the same for (u, v) and (v, u)."""
    first, second = pairs.astype(np.uint64).T
    keys = np.minimum(first, second) << np.uint64(32) | np.maximum(first, second)
    return mixed(mixed(keys, 0), seed + 1)


def mixed(hashes: np.ndarray, number: int) -> np.ndarray:
    """SplitMix64's output `number` from each state. Stored models depend on these very bits."""
    bits = hashes + np.uint64((number + 1) * _STEP % 2**64)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def uniform(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(11)) * 2.0**-53
