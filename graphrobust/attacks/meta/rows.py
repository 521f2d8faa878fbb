"""H = S·X, the training nodes' propagated features, in the form that is cheapest to multiply by."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.attacks.meta import chains
from graphrobust.compute import compiled, dense
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.compute.threads import share_out, spans
from graphrobust.models.base import NodeFeatures

_SPARSE_COST = 2.5  # of a multiply-add, against a dense product's
_BLOCK = 64  # columns: a chain of sparse products on so few stays in the CPU's cache


def _blocks(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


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
    """With sparse features, the cost follows their entries and not their number."""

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
    """By compiled chains, which `threads` share without changing any result."""

    def __init__(self, reach: SparseMatrix, x: SparseMatrix, threads: int) -> None:
        super().__init__(reach, x)
        self._share_out = partial(share_out, parts=spans(reach.shape[0], threads), threads=threads)

    def kernel(self) -> Tensor:
        kernel = np.empty((self.reach.shape[0],) * 2, np.float32)
        operands = self.reach.arrays, self.x.arrays, self.x.shape[1], kernel
        self._share_out(partial(chains.fill_kernel, *operands))
        return torch.from_numpy(kernel)

    def tables(self, for_h: RowGradient, scale: Tensor, spreading: SparseMatrix) -> Tensor:
        """spreading · T and T = diag(scale) · X · for_h."""
        x = self.x
        scaled = x.with_values(x.values * scale.index_select(0, x.pattern.rows))
        chain = tuple(matrix.arrays for matrix in (self.reach.T, x.T, scaled, spreading))
        assert for_h.per_row is not None  # the primal form has H itself
        per_row, *thin = map(compiled.array, (for_h.per_row, for_h.left, for_h.right))
        tables = torch.empty(2, x.shape[0], len(per_row), dtype=torch.float32)
        self._share_out(partial(chains.fill_tables, chain, per_row, tuple(thin), tables.numpy()))
        return tables


def training_rows(
    reach: sparse.csr_array, x: NodeFeatures, device: torch.device, threads: int, *, must_form: bool
) -> FormedRows | FactoredRows:
    """`reach` is S."""
    rows = SparseMatrix.from_scipy(reach, device)
    if isinstance(x, Tensor):
        return FormedRows(rows @ x)
    entries = reach.nnz + len(x.values)
    if not must_form and _SPARSE_COST * entries < reach.shape[0] * x.shape[1]:
        return ChainedRows(rows, x, threads) if rows.arrays and x.arrays else FactoredRows(rows, x)
    h = (reach @ x.to_scipy()).toarray().astype(np.float32, copy=False)
    return FormedRows(torch.as_tensor(h, device=device))
