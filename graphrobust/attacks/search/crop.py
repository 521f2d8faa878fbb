"""The part of a large graph that one target's scores depend on."""

import numpy as np
from scipy import sparse


def around(adjacency: sparse.csr_array, node: int, ends: np.ndarray, hops: int) -> np.ndarray:
    """The ascending nodes within `hops` of `node`, once the `ends` are its neighbours."""
    inside = np.union1d(ends, [node])
    for _ in range(hops - 1):
        inside = np.union1d(inside, adjacency[inside].indices)
    return inside
