"""H = S·X, the training nodes' propagated features, in the form that is cheapest to multiply by."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.compute import compiled, dense, dense_kernels
from graphrobust.compute.jit import jit, jit_part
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


class TrainingRows(ABC):
    """H for the graph of the last `renew`."""

    def __init__(self, x: NodeFeatures, device: torch.device) -> None:
        self._x, self._device = x, device

    @abstractmethod
    def renew(self, reach: sparse.csr_array, threads: int) -> None:
        """`reach` is S. The `threads` that may share the products change no result."""

    @abstractmethod
    def times(self, weights: Tensor) -> Tensor: ...

    @abstractmethod
    def transposed_times(self, per_row: Tensor) -> Tensor: ...

    @abstractmethod
    def kernel(self) -> Tensor:
        """H·Hᵀ."""

    def times_features(self, weights: Tensor) -> Tensor:
        """X · weights."""
        x = self._x
        return dense.times(x, weights) if isinstance(x, Tensor) else x @ weights

    def columns(self, gradient: RowGradient, labels: slice = slice(None)) -> Tensor:
        left, right, per_row = gradient
        if per_row is None:
            return left @ right[:, labels]
        return self.transposed_times(per_row[:, labels]).addmm_(left, right[:, labels])

    def tables(self, gradient: RowGradient, scale: Tensor, spreading: SparseMatrix) -> Tensor:
        """spreading · T and T = diag(scale) · X · gradient."""
        tables = scale.new_empty(2, len(scale), gradient.right.shape[1])
        for block in _blocks(tables.shape[2]):
            table = self.times_features(self.columns(gradient, block)).mul_(scale[:, None])
            tables[0, :, block], tables[1, :, block] = spreading @ table, table
        return tables


class FormedRows(TrainingRows):
    """H as a dense matrix, of which it keeps the `transpose`.

    A flip changes few rows of S, and only those are made again. Each is made as it would be afresh,
    so the result does not depend on the earlier graphs.
    """

    def __init__(self, x: NodeFeatures, device: torch.device, labelled: int) -> None:
        super().__init__(x, device)
        self._sparse_x = None if isinstance(x, Tensor) else x.to_scipy()
        self._reach = sparse.csr_array((labelled, x.shape[0]), dtype=np.float32)
        self.transpose = torch.zeros(x.shape[1], labelled, dtype=torch.float32, device=device)

    def renew(self, reach: sparse.csr_array, threads: int) -> None:
        changed = np.flatnonzero(np.diff((reach - self._reach).indptr))
        self._reach = reach
        if isinstance(self._x, Tensor):
            rows = SparseMatrix.from_scipy(reach[changed], self._device) @ self._x
        else:
            rows = torch.as_tensor((reach[changed] @ self._sparse_x).toarray()).to(self.transpose)
        self.transpose[:, torch.as_tensor(changed, device=self._device)] = rows.T

    def times(self, weights: Tensor) -> Tensor:
        return (weights.T.contiguous() @ self.transpose).T

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return self.transpose @ per_row

    def kernel(self) -> Tensor:
        return self.transpose.T @ self.transpose


class FactoredRows(TrainingRows):
    """H as its two sparse factors, so the cost follows the features' entries and not their number.

    On a CPU each chain of products is compiled whole for a block of labels. One call then serves a
    block, so threads that take a block each do not wait for the interpreter.
    """

    _x: SparseMatrix

    def renew(self, reach: sparse.csr_array, threads: int) -> None:
        self._reach, self._threads = SparseMatrix.from_scipy(reach, self._device), threads

    def times(self, weights: Tensor) -> Tensor:
        return self._reach @ (self._x @ weights)

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return self._x.T @ (self._reach.T @ per_row)

    def kernel(self) -> Tensor:
        count = self._reach.shape[0]
        if chain := _compiled([self._reach, self._x]):
            kernel = torch.empty(count, count, dtype=torch.float32)
            self._share_out(partial(_fill_kernel, *chain, self._x.shape[1], kernel.numpy()))
            return kernel
        identity = torch.eye(count, device=self._device)
        parts = [self.times(self.transposed_times(identity[:, block])) for block in _blocks(count)]
        return torch.cat(parts, 1)

    def tables(self, gradient: RowGradient, scale: Tensor, spreading: SparseMatrix) -> Tensor:
        x = self._x
        scaled = x.with_values(x.values * scale.index_select(0, x.pattern.rows))
        chain = _compiled([self._reach.T, x.T, scaled, spreading])
        if not chain or gradient.per_row is None:
            return super().tables(gradient, scale, spreading)
        per_row, *thin = map(compiled.array, (gradient.per_row, gradient.left, gradient.right))
        tables = scale.new_empty(2, len(scale), len(per_row))
        self._share_out(partial(_fill_tables, chain, per_row, tuple(thin), tables.numpy()))
        return tables

    def _share_out(self, work: Callable[[tuple[int, int]], None]) -> None:
        share_out(work, spans(self._reach.shape[0], self._threads), self._threads)


def training_rows(
    x: NodeFeatures, device: torch.device, labelled: int, *, must_form: bool
) -> TrainingRows:
    """H in its cheapest form."""
    if must_form or isinstance(x, Tensor) or _SPARSE_COST * len(x.values) > labelled * x.shape[1]:
        return FormedRows(x, device, labelled)
    return FactoredRows(x, device)


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]


def _compiled(chain: Sequence[SparseMatrix]) -> tuple[tuple[np.ndarray, ...], ...]:
    """Each matrix as the loops take it, or nothing if they do not suit one."""
    arrays = tuple(matrix.arrays for matrix in chain if matrix.arrays)
    return arrays if len(arrays) == len(chain) else ()


@jit_part()
def _block(rows: int) -> np.ndarray:
    """Its rows start where the cache's lines do."""
    space = np.empty(rows * _CHAIN_BLOCK + 16, np.float32)
    start = np.int64(-space.ctypes.data % np.uint64(64)) // 4
    return space[start : start + rows * _CHAIN_BLOCK].reshape(rows, _CHAIN_BLOCK)


@jit_part()
def _times(matrix: Csr, block: np.ndarray) -> np.ndarray:
    out = _block(len(matrix[0]) - 1)
    product(matrix, block, out)
    return out


@jit_part()
def _read(whole: np.ndarray, start: int) -> np.ndarray:
    block, width = _block(len(whole)), whole.shape[1]
    for row in range(len(whole)):
        lanes = load(
            zeros(_CHAIN_BLOCK), whole, row * width + start, min(_CHAIN_BLOCK, width - start)
        )
        store(lanes, block, row * _CHAIN_BLOCK, _CHAIN_BLOCK)
    return block


@jit_part()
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
