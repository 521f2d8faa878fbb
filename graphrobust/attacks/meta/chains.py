"""The chains of sparse products through H = S·X, compiled whole for a block of labels.

One call then serves a block, so threads that take a block each do not wait for the interpreter.
"""

import numpy as np

from graphrobust.compute import dense_kernels
from graphrobust.compute.jit import jit
from graphrobust.compute.kernels import Csr, product
from graphrobust.compute.lanes import load, store, zeros

BLOCK = 32  # columns: so few of each operand stay in the CPU's cache along the chain


@jit(nogil=True)
def _block(rows: int) -> np.ndarray:
    """Its rows start where the cache's lines do."""
    space = np.empty(rows * BLOCK + 16, np.float32)
    start = np.int64(-space.ctypes.data % np.uint64(64)) // 4
    return space[start : start + rows * BLOCK].reshape(rows, BLOCK)


@jit(nogil=True)
def _times(matrix: Csr, block: np.ndarray) -> np.ndarray:
    out = _block(len(matrix[0]) - 1)
    product(matrix, block, out)
    return out


@jit(nogil=True)
def _read(whole: np.ndarray, start: int) -> np.ndarray:
    block, width = _block(len(whole)), whole.shape[1]
    for row in range(len(whole)):
        lanes = load(zeros(BLOCK), whole, row * width + start, min(BLOCK, width - start))
        store(lanes, block, row * BLOCK, BLOCK)
    return block


@jit(nogil=True)
def _write(block: np.ndarray, whole: np.ndarray, start: int) -> None:
    width = whole.shape[1]
    for row in range(len(whole)):
        lanes = load(zeros(BLOCK), block, row * BLOCK, BLOCK)
        store(lanes, whole, row * width + start, min(BLOCK, width - start))


@jit(nogil=True)
def fill_kernel(
    reach: Csr, x: Csr, features: int, kernel: np.ndarray, span: tuple[int, int]
) -> None:
    """Those columns of H·Hᵀ."""
    (indptr, nodes, shares), (x_indptr, x_indices, x_values) = reach, x
    for start in range(span[0], span[1], BLOCK):
        rows_of_h = _block(features)
        rows_of_h[:] = 0
        for column in range(np.uint64(min(BLOCK, len(kernel) - start))):
            label = start + np.int64(column)
            for at in range(indptr[label], indptr[label + 1]):
                node, share = nodes[at], shares[at]
                for entry in range(np.uint64(x_indptr[node]), np.uint64(x_indptr[node + 1])):
                    rows_of_h[np.uint64(x_indices[entry]), column] += share * x_values[entry]
        _write(_times(reach, _times(x, rows_of_h)), kernel, start)


@jit(nogil=True)
def fill_tables(
    chain: tuple[Csr, Csr, Csr, Csr],
    per_row: np.ndarray,
    thin: tuple[np.ndarray, np.ndarray],
    tables: np.ndarray,
    span: tuple[int, int],
) -> None:
    """For the chain Sᵀ, Xᵀ, Y, P: those columns of P·T and T = Y·(XᵀSᵀ·per_row + thin₀·thin₁)."""
    for start in range(span[0], span[1], BLOCK):
        per_feature = _times(chain[1], _times(chain[0], _read(per_row, start)))
        dense_kernels.product(thin[0], _read(thin[1], start), per_feature, True, 0)
        table = _times(chain[2], per_feature)
        _write(table, tables[1], start)
        _write(_times(chain[3], table), tables[0], start)
