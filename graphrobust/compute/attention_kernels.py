"""GAT's attention on a fixed graph as compiled loops, for heads of at most 16 outputs.

`ends` is nodes × 2 × heads: each node's part of a score, as the row and as the column. `shares` and
`kept` are heads × entries, and `values` nodes × heads × outputs.
"""

from typing import Any

import numpy as np

from graphrobust.compute.jit import jit
from graphrobust.compute.kernels import Csr
from graphrobust.compute.lanes import load, store, total, zeros

_SLOPE = np.float32(0.2)
_HIGHEST = np.float32(20)


@jit(nogil=True)
def exponents(matrix: Csr, ends: np.ndarray) -> np.ndarray:
    """Each score, less the highest of its row."""
    indptr, indices, weights = matrix
    nodes, _, heads = ends.shape
    scores, tops = np.empty((heads, len(indices)), np.float32), np.empty(heads, np.float32)
    for row in range(nodes):
        entries = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        tops[:] = -np.inf
        # The heads go innermost, since the CPU mispredicts the end of each loop over a row.
        for entry in entries:
            column, is_present = np.uint64(indices[entry]), weights[entry] > 0
            for head in range(heads):
                score = ends[row, 0, head] + ends[column, 1, head]
                scores[head, entry] = score = max(score, _SLOPE * score)
                if is_present:
                    tops[head] = max(tops[head], score)
        for entry in entries:
            for head in range(heads):
                scores[head, entry] = min(scores[head, entry] - tops[head], _HIGHEST)
    return scores


@jit(nogil=True)
def mix(matrix: Csr, shares: np.ndarray, kept: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The rows' means by `shares`, which are left summing to 1."""
    if values.shape[2] <= 8:
        return _mix(zeros(8), matrix, shares, kept, values)
    return _mix(zeros(16), matrix, shares, kept, values)


@jit(nogil=True, error_model="numpy", forceinline=True)
def _mix(
    none: Any, matrix: Csr, shares: np.ndarray, kept: np.ndarray, values: np.ndarray
) -> np.ndarray:
    indptr, indices, _ = matrix
    nodes, heads, width = values.shape
    mixed = np.empty_like(values)
    for row in range(nodes):
        entries = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        for head in range(heads):
            whole = np.float32(0)
            for entry in entries:
                whole += shares[head, entry]
            sums, inverse = none, np.float32(1) / whole
            for entry in entries:
                shares[head, entry] = share = shares[head, entry] * inverse
                lanes = load(sums, values, (indices[entry] * heads + head) * width, width)
                sums += lanes * (share * kept[head, entry])
            store(sums, mixed, (row * heads + head) * width, width)
    return mixed


@jit(nogil=True)
def backward(
    matrix: Csr,
    ends: np.ndarray,
    shares: np.ndarray,
    kept: np.ndarray,
    values: np.ndarray,
    mixed: np.ndarray,
    upstream: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients for `ends`, and for `values` with each head's padded to 8 or 16."""
    if values.shape[2] <= 8:
        return _backward(zeros(8), 8, matrix, ends, shares, kept, values, mixed, upstream)
    return _backward(zeros(16), 16, matrix, ends, shares, kept, values, mixed, upstream)


@jit(nogil=True, forceinline=True)
def _backward(
    none: Any,
    padded: int,
    matrix: Csr,
    ends: np.ndarray,
    shares: np.ndarray,
    kept: np.ndarray,
    values: np.ndarray,
    mixed: np.ndarray,
    upstream: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    indptr, indices, _ = matrix
    nodes, heads, width = values.shape
    # Without the padding, a masked store would stall the next head's load.
    for_ends, for_values = np.zeros_like(ends), np.zeros((nodes, heads, padded), np.float32)
    for row in range(nodes):
        for head in range(heads):
            own = load(none, upstream, (row * heads + head) * width, width)
            for_whole = total(own * load(own, mixed, (row * heads + head) * width, width))
            for_row = np.float32(0)
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                column = np.uint64(indices[entry])
                at = indices[entry] * heads + head
                share, factor = shares[head, entry], kept[head, entry]
                for_share = factor * total(own * load(own, values, at * width, width))
                sums = load(own, for_values, at * padded, padded) + own * (share * factor)
                store(sums, for_values, at * padded, padded)
                is_positive = ends[row, 0, head] + ends[column, 1, head] > 0
                slope = _SLOPE + (np.float32(1) - _SLOPE) * np.float32(is_positive)
                for_score = share * (for_share - for_whole) * slope
                for_row += for_score
                for_ends[column, 1, head] += for_score
            for_ends[row, 0, head] = for_row
    return for_ends, for_values
