"""A few rows times a large matrix. BLAS would first repack that, which takes longer than this."""

import numpy as np

from graphrobust.compute.jit import jit
from graphrobust.compute.lanes import load, store, zeros

_CACHED_ENTRIES = 2**20


@jit(nogil=True, forceinline=True)
def _add_strip(
    rows: np.ndarray, matrix: np.ndarray, out: np.ndarray, band: range, start: int, count: int
) -> None:
    """What a band of the matrix's rows add to `count` of the columns, for four rows at a time."""
    last, width, padded = len(rows) - 1, matrix.shape[1], out.shape[1]
    for top in range(0, len(rows), 4):
        at = top * padded + start
        a, b = load(zeros(16), out, at, 16), load(zeros(16), out, at + padded, 16)
        c, d = load(a, out, at + 2 * padded, 16), load(a, out, at + 3 * padded, 16)
        for_a, for_b = rows[top], rows[min(top + 1, last)]
        for_c, for_d = rows[min(top + 2, last)], rows[min(top + 3, last)]
        for k in range(np.uint64(band.start), np.uint64(band.stop)):
            lanes = load(a, matrix, np.int64(k) * width + start, count)
            a += lanes * for_a[k]
            b += lanes * for_b[k]
            c += lanes * for_c[k]
            d += lanes * for_d[k]
        store(a, out, at, 16)
        store(b, out, at + padded, 16)
        store(c, out, at + 2 * padded, 16)
        store(d, out, at + 3 * padded, 16)


@jit(nogil=True)
def few_rows_times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Both are C-contiguous float32."""
    height, width = len(rows), matrix.shape[1]
    out = np.zeros((-(-height // 4) * 4, -(-width // 16) * 16), np.float32)
    whole = width - width % 16
    # A band stays in the first cache. From memory, the CPU fetches only a few rows ahead at once.
    depth = 32 if matrix.size < _CACHED_ENTRIES else 8
    for first in range(0, len(matrix), depth):
        band = range(first, min(first + depth, len(matrix)))
        for start in range(0, whole, 16):
            _add_strip(rows, matrix, out, band, start, 16)
        if whole < width:
            _add_strip(rows, matrix, out, band, whole, width - whole)
    product = np.empty((height, width), np.float32)
    for row in range(height):
        for column in range(width):
            product[row, column] = out[row, column]
    return product
