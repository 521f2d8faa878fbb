"""H = S·X, the training nodes' propagated features, in the form that is cheapest to multiply by."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.compute import compiled, dense, dense_kernels
from graphrobust.compute.jit import jit
from graphrobust.compute.runtime import share_out, spans
from graphrobust.compute.simd import load, store, zeros
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.compute.sparse_kernels import Csr, product
from graphrobust.models.base import NodeFeatures

_SPARSE_COST = 2.5  # of a multiply-add, against a dense product's
_BLOCK = 64  # columns: a chain of sparse products on so few stays in the CPU's cache
_CHAIN_BLOCK = 32  # the same for the compiled chains


class RowGradient(NamedTuple):
    """The gradient for Hᵀ: left · right, plus Hᵀ · per_row in the kernel form."""

    left: Tensor
    right: Tensor
    per_row: Tensor | None

    def columns(self, h: "FormedRows | FactoredRows", labels: slice) -> Tensor:
        if self.per_row is None:
            return self.left @ self.right[:, labels]
        return h.transposed_times(self.per_row[:, labels]).addmm_(self.left, self.right[:, labels])


class FormedRows:
    """H as a dense matrix."""

    def __init__(self, h: Tensor) -> None:
        self.h = h
        self.blocks = _blocks(len(h), 4 * _BLOCK)

    def times(self, weights: Tensor) -> Tensor:
        return dense.times(self.h, weights)

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return (per_row.T @ self.h).T

    def kernel(self) -> Tensor:
        """H·Hᵀ."""
        return self.h @ self.h.T


class FactoredRows:
    """H as its two sparse factors.

    With sparse features, the cost follows their entries and not their number.
    """

    def __init__(self, reach: SparseMatrix, x: SparseMatrix) -> None:
        self.reach = reach
        self.x = x
        self.blocks = _blocks(reach.shape[0], _BLOCK)

    def times(self, weights: Tensor) -> Tensor:
        return self.reach @ (self.x @ weights)

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return self.x.T @ (self.reach.T @ per_row)

    def kernel(self) -> Tensor:
        identity = torch.eye(self.reach.shape[0], device=self.x.values.device)
        parts = [self.times(self.transposed_times(identity[:, block])) for block in self.blocks]
        return torch.cat(parts, 1)


class ChainedRows(FactoredRows):
    """H as its factors, with each chain of products compiled whole for a block of labels.

    One call then serves a block, so `threads` that take a block each do not wait for the
    interpreter. They change no result.
    """

    def __init__(self, reach: SparseMatrix, x: SparseMatrix, threads: int) -> None:
        super().__init__(reach, x)
        self._share_out = partial(share_out, parts=spans(reach.shape[0], threads), threads=threads)

    def kernel(self) -> Tensor:
        kernel = np.empty((self.reach.shape[0],) * 2, np.float32)
        operands = self.reach.arrays, self.x.arrays, self.x.shape[1], kernel
        self._share_out(partial(_fill_kernel, *operands))
        return torch.from_numpy(kernel)

    def tables(self, for_h: RowGradient, scale: Tensor, spreading: SparseMatrix) -> Tensor:
        """spreading · T and T = diag(scale) · X · for_h."""
        x = self.x
        scaled = x.with_values(x.values * scale.index_select(0, x.pattern.rows))
        chain = tuple(matrix.arrays for matrix in (self.reach.T, x.T, scaled, spreading))
        assert for_h.per_row is not None  # the primal form has H itself
        per_row, *thin = map(compiled.array, (for_h.per_row, for_h.left, for_h.right))
        tables = torch.empty(2, x.shape[0], len(per_row), dtype=torch.float32)
        self._share_out(partial(_fill_tables, chain, per_row, tuple(thin), tables.numpy()))
        return tables


def training_rows(
    reach: sparse.csr_array, x: NodeFeatures, device: torch.device, threads: int, *, must_form: bool
) -> FormedRows | FactoredRows:
    """H in its cheapest form. `reach` is S."""
    rows = SparseMatrix.from_scipy(reach, device)
    if isinstance(x, Tensor):
        return FormedRows(rows @ x)
    entries = reach.nnz + len(x.values)
    if not must_form and _SPARSE_COST * entries < reach.shape[0] * x.shape[1]:
        return ChainedRows(rows, x, threads) if rows.arrays and x.arrays else FactoredRows(rows, x)
    h = (reach @ x.to_scipy()).toarray().astype(np.float32, copy=False)
    return FormedRows(torch.as_tensor(h, device=device))


def _blocks(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


@jit(nogil=True)
def _block(rows: int) -> np.ndarray:
    """Its rows start where the cache's lines do."""
    space = np.empty(rows * _CHAIN_BLOCK + 16, np.float32)
    start = np.int64(-space.ctypes.data % np.uint64(64)) // 4
    return space[start : start + rows * _CHAIN_BLOCK].reshape(rows, _CHAIN_BLOCK)


@jit(nogil=True)
def _times(matrix: Csr, block: np.ndarray) -> np.ndarray:
    out = _block(len(matrix[0]) - 1)
    product(matrix, block, out)
    return out


@jit(nogil=True)
def _read(whole: np.ndarray, start: int) -> np.ndarray:
    block, width = _block(len(whole)), whole.shape[1]
    for row in range(len(whole)):
        lanes = load(
            zeros(_CHAIN_BLOCK), whole, row * width + start, min(_CHAIN_BLOCK, width - start)
        )
        store(lanes, block, row * _CHAIN_BLOCK, _CHAIN_BLOCK)
    return block


@jit(nogil=True)
def _write(block: np.ndarray, whole: np.ndarray, start: int) -> None:
    width = whole.shape[1]
    for row in range(len(whole)):
        lanes = load(zeros(_CHAIN_BLOCK), block, row * _CHAIN_BLOCK, _CHAIN_BLOCK)
        store(lanes, whole, row * width + start, min(_CHAIN_BLOCK, width - start))


@jit(nogil=True)
def _fill_kernel(
    reach: Csr, x: Csr, features: int, kernel: np.ndarray, span: tuple[int, int]
) -> None:
    """Those columns of H·Hᵀ."""
    (indptr, nodes, shares), (x_indptr, x_indices, x_values) = reach, x
    for start in range(span[0], span[1], _CHAIN_BLOCK):
        rows_of_h = _block(features)
        rows_of_h[:] = 0
        for column in range(np.uint64(min(_CHAIN_BLOCK, len(kernel) - start))):
            label = start + np.int64(column)
            for at in range(indptr[label], indptr[label + 1]):
                node, share = nodes[at], shares[at]
                for entry in range(np.uint64(x_indptr[node]), np.uint64(x_indptr[node + 1])):
                    rows_of_h[np.uint64(x_indices[entry]), column] += share * x_values[entry]
        _write(_times(reach, _times(x, rows_of_h)), kernel, start)


@jit(nogil=True)
def _fill_tables(
    chain: tuple[Csr, Csr, Csr, Csr],
    per_row: np.ndarray,
    thin: tuple[np.ndarray, np.ndarray],
    tables: np.ndarray,
    span: tuple[int, int],
) -> None:
    """For the chain Sᵀ, Xᵀ, Y, P: those columns of P·T and T = Y·(XᵀSᵀ·per_row + thin₀·thin₁)."""
    for start in range(span[0], span[1], _CHAIN_BLOCK):
        per_feature = _times(chain[1], _times(chain[0], _read(per_row, start)))
        dense_kernels.product(thin[0], _read(thin[1], start), per_feature, True, 0)
        table = _times(chain[2], per_feature)
        _write(table, tables[1], start)
        _write(_times(chain[3], table), tables[0], start)
