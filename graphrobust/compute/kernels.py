"""Compiled loops for what torch would do on a CPU by gathering a row for each edge."""

import numpy as np

from graphrobust.compute.jit import jit


@jit(fastmath=True, nogil=True)
def entry_products(
    indptr: np.ndarray, indices: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    products = np.empty(len(indices), left.dtype)
    for node in range(len(indptr) - 1):
        row = left[node]
        for entry in range(indptr[node], indptr[node + 1]):
            column = right[indices[entry]]
            total = left.dtype.type(0)
            for k in range(len(row)):
                total += row[k] * column[k]
            products[entry] = total
    return products


@jit(fastmath=True, nogil=True)
def entry_distances(
    indptr: np.ndarray, indices: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    distances = np.empty(len(indices), left.dtype)
    for node in range(len(indptr) - 1):
        for entry in range(indptr[node], indptr[node + 1]):
            other = indices[entry]
            total = left.dtype.type(0)
            for k in range(left.shape[1]):
                difference = left[node, k] - right[other, k]
                total += difference * difference
            distances[entry] = total
    return distances
