"""H = S·X, the training nodes' propagated features, in the form that is cheapest to multiply by."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.compute import dense
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import NodeFeatures

_SPARSE_COST = 2.5  # of a multiply-add, against a dense product's
_BLOCK = 64  # columns: a chain of sparse products on so few stays in the CPU's cache


def _blocks(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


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
        self._reach = reach
        self._x = x
        self.blocks = _blocks(reach.shape[0], _BLOCK)

    def times(self, weights: Tensor) -> Tensor:
        return self._reach @ (self._x @ weights)

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return self._x.T @ (self._reach.T @ per_row)

    def kernel(self) -> Tensor:
        identity = torch.eye(self._reach.shape[0], device=self._x.values.device)
        parts = [self.times(self.transposed_times(identity[:, block])) for block in self.blocks]
        return torch.cat(parts, 1)


def training_rows(
    reach: sparse.csr_array, x: NodeFeatures, device: torch.device, *, must_form: bool
) -> FormedRows | FactoredRows:
    """`reach` is S."""
    rows = SparseMatrix.from_scipy(reach, device)
    if isinstance(x, Tensor):
        return FormedRows(rows @ x)
    entries = reach.nnz + len(x.values)
    if not must_form and _SPARSE_COST * entries < reach.shape[0] * x.shape[1]:
        return FactoredRows(rows, x)
    h = (reach @ x.to_scipy()).toarray().astype(np.float32, copy=False)
    return FormedRows(torch.as_tensor(h, device=device))
