"""Compiled loops over a CSR matrix, for what torch does slowly on a CPU."""

from typing import Any

import numpy as np

from graphrobust.compute.jit import jit, jit_part
from graphrobust.compute.simd import load, store, total, zeros

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]  # indptr, indices and values


@jit_part(forceinline=True)
def _some_columns(
    none: Any, matrix: Csr, dense: np.ndarray, out: np.ndarray, start: int, count: int
) -> None:
    indptr, indices, values = matrix
    width = dense.shape[1]
    for row in range(len(out)):
        sums = none
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sums += load(none, dense, indices[entry] * width + start, count) * values[entry]
        at = row * width + start
        # Whole rows are stored unmasked, which is faster. The next rows overwrite what spills.
        store(sums, out, at, out.size - at if count == width else count)


@jit(nogil=True)
def product(matrix: Csr, dense: np.ndarray, out: np.ndarray) -> None:
    """In float32. The part of a row that is being summed stays in registers."""
    width = dense.shape[1]
    start = np.intp(0)
    while width - start >= 64:
        _some_columns(zeros(64), matrix, dense, out, start, np.intp(64))
        start += 64
    if width - start >= 32:
        _some_columns(zeros(32), matrix, dense, out, start, np.intp(32))
        start += 32
    if width - start > 16:
        _some_columns(zeros(32), matrix, dense, out, start, width - start)
    elif width - start > 8:
        _some_columns(zeros(16), matrix, dense, out, start, width - start)
    elif width > start:
        _some_columns(zeros(8), matrix, dense, out, start, width - start)


@jit(nogil=True, fastmath={"contract", "reassoc"})
def series(
    matrix: Csr, stride: int, weights: np.ndarray, signal: np.ndarray, other: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Σ weights[k] · M^(stride·k) · signal, and each power's inner product with `other`."""
    power, spare = signal.copy(), np.empty_like(signal)
    sums = np.zeros(signal.size, np.float32)
    inner = np.empty(len(weights), np.float32)
    flat_other = other.reshape(-1)
    for k in range(len(weights)):
        for _ in range(stride if k else 0):
            product(matrix, power, spare)
            power, spare = spare, power
        flat, weight, dot = power.reshape(-1), weights[k], np.float32(0)
        for at in range(len(flat)):
            sums[at] += weight * flat[at]
            dot += flat[at] * flat_other[at]
        inner[k] = dot
    return sums.reshape(signal.shape), inner


@jit(nogil=True)
def short_entry_products(
    indptr: np.ndarray, indices: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """As `entry_products`, for float32 rows of at most 16, where a loop's set-up would dominate."""
    products = np.empty(len(indices), np.float32)
    width = left.shape[1]
    for node in range(len(indptr) - 1):
        row = load(zeros(16), left, node * width, width)
        for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            products[entry] = total(row * load(row, right, indices[entry] * width, width))
    return products


@jit(fastmath=True, nogil=True)
def entry_products(
    indptr: np.ndarray, indices: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    products = np.empty(len(indices), left.dtype)
    for node in range(len(indptr) - 1):
        row = left[node]
        for entry in range(indptr[node], indptr[node + 1]):
            column = right[indices[entry]]
            summed = left.dtype.type(0)
            for k in range(len(row)):
                summed += row[k] * column[k]
            products[entry] = summed
    return products


@jit(fastmath=True, nogil=True)
def entry_distances(
    indptr: np.ndarray, indices: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    distances = np.empty(len(indices), left.dtype)
    for node in range(len(indptr) - 1):
        for entry in range(indptr[node], indptr[node + 1]):
            other = indices[entry]
            summed = left.dtype.type(0)
            for k in range(left.shape[1]):
                difference = left[node, k] - right[other, k]
                summed += difference * difference
            distances[entry] = summed
    return distances
