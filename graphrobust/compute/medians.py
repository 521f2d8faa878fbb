"""Each row's weighted median of its neighbours, a dimension at a time."""

import numpy as np
from scipy import sparse

from graphrobust.compute.jit import jit

_HALF = 0.5 - 1e-9  # a sum that is one half but for rounding counts as that


def median_nodes(weights: sparse.csc_array, x: np.ndarray) -> np.ndarray:
    """For each row and each column of x, the node that has the (lower) weighted median.

    The rows of `weights` sum to 1. One sort of a column serves every row: going through the nodes
    in that order, a row's median is the node at which its weight reaches one half.
    """
    orders = np.argsort(np.ascontiguousarray(x.T), axis=1).astype(np.uint32)
    indptr, rows = weights.indptr.astype(np.uint64), weights.indices.astype(np.uint32)
    return _sweep(indptr, rows, weights.data, orders).T


@jit(nogil=True)
def _sweep(
    indptr: np.ndarray, rows: np.ndarray, weights: np.ndarray, orders: np.ndarray
) -> np.ndarray:
    medians = np.zeros(orders.shape, np.int64)
    missing = np.empty(orders.shape[1])
    for dimension in range(len(orders)):
        missing[:] = _HALF
        for node in orders[dimension]:
            for entry in range(indptr[node], indptr[node + 1]):
                row = rows[entry]
                left = missing[row] - weights[entry]
                if left <= 0:
                    medians[dimension, row] = node
                    left = np.inf
                missing[row] = left
    return medians
