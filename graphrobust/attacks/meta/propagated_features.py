"""H = S·X, the training nodes' propagated features, in the form that is cheapest to multiply by.

A flip changes few rows of S. So each form keeps what it has made, and `renew` makes only those
rows again. Each is made as it would be afresh, so the result does not depend on the earlier graphs.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.compute import dense
from graphrobust.compute.runtime import share_out
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import NodeFeatures

_SPARSE_COST = 2.5  # of a multiply-add, against a dense product's
_CHAIN_COST = 16  # the same for the two products with X in a chain, which leave the CPU's cache
_BLOCK = 64  # columns: a chain of sparse products on so few stays in the CPU's cache
_RENEWED_AT_ONCE = 16
_NODES_AT_ONCE = 640


class RowGradient(NamedTuple):
    """The gradient for Hᵀ: left · right, plus Hᵀ · per_row in the kernel form."""

    left: Tensor
    right: Tensor
    per_row: Tensor | None


class TrainingRows(ABC):
    """H for the graph of the last `renew`."""

    def __init__(self, x: NodeFeatures, device: torch.device) -> None:
        self._x, self._device = x, device
        self._reach: sparse.csr_array | None = None

    def renew(self, reach: sparse.csr_array) -> None:
        """`reach` is S."""
        changed = np.arange(reach.shape[0])
        if self._reach is not None:
            changed = changed[np.diff((reach - self._reach).indptr) > 0]
        self._reach = reach
        self._make(reach, changed)

    def times_features(self, weights: Tensor) -> Tensor:
        """X · weights."""
        x = self._x
        return dense.times(x, weights) if isinstance(x, Tensor) else x @ weights

    def columns(self, gradient: RowGradient, labels: slice = slice(None)) -> Tensor:
        left, right, per_row = gradient
        if per_row is None:
            return left @ right[:, labels]
        return self.transposed_times(per_row[:, labels]).addmm_(left, right[:, labels])

    def fill_table(self, gradient: RowGradient, scale: Tensor, out: Tensor, threads: int) -> None:
        """out ← scale · X · gradient. `threads` change no result."""
        for start in range(0, out.shape[1], _BLOCK):
            block = slice(start, start + _BLOCK)
            out[:, block] = self.times_features(self.columns(gradient, block)).mul_(scale)

    @abstractmethod
    def _make(self, reach: sparse.csr_array, changed: np.ndarray) -> None: ...

    @abstractmethod
    def times(self, weights: Tensor) -> Tensor: ...

    @abstractmethod
    def transposed_times(self, per_row: Tensor) -> Tensor: ...

    @abstractmethod
    def kernel(self) -> Tensor:
        """H·Hᵀ."""


class FormedRows(TrainingRows):
    """H as a dense matrix, of which it keeps the `transpose`."""

    def __init__(self, x: NodeFeatures, device: torch.device, labelled: int) -> None:
        super().__init__(x, device)
        self._sparse_x = None if isinstance(x, Tensor) else x.to_scipy()
        self.transpose = torch.empty(x.shape[1], labelled, dtype=torch.float32, device=device)

    def _make(self, reach: sparse.csr_array, changed: np.ndarray) -> None:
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
    """H as its two sparse factors, with X·Hᵀ.

    The cost then follows the features' entries and not their number.
    """

    _x: SparseMatrix

    def __init__(self, x: SparseMatrix, device: torch.device, labelled: int) -> None:
        super().__init__(x, device)
        self._sparse_x = x.to_scipy()
        self._overlaps = x.values.new_empty(x.shape[0], labelled)

    def _make(self, reach: sparse.csr_array, changed: np.ndarray) -> None:
        self._rows = SparseMatrix.from_scipy(reach, self._device)
        h = reach[changed] @ self._sparse_x
        for start in range(0, len(changed), _RENEWED_AT_ONCE):
            some = slice(start, start + _RENEWED_AT_ONCE)
            places = torch.as_tensor(changed[some], device=self._device)
            block = self._overlaps.new_zeros(h.shape[1], _RENEWED_AT_ONCE)
            block[:, : len(places)] = torch.as_tensor(h[some].toarray().T)
            self._overlaps[:, places] = (self._x @ block)[:, : len(places)]

    def times(self, weights: Tensor) -> Tensor:
        return self._rows @ (self._x @ weights)

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return self._x.T @ (self._rows.T @ per_row)

    def kernel(self) -> Tensor:
        return self._rows @ self._overlaps

    def fill_table(self, gradient: RowGradient, scale: Tensor, out: Tensor, threads: int) -> None:
        left, right, per_row = gradient
        if per_row is None or self._overlaps.numel() > _CHAIN_COST * len(self._x.values):
            super().fill_table(gradient, scale, out, threads)
            return
        thin, by_label = self._x @ left, torch.cat([per_row.T, right.T], 1)

        def fill(start: int) -> None:
            nodes = slice(start, start + _NODES_AT_ONCE)
            by_node = torch.cat([self._overlaps[nodes], thin[nodes]], 1)
            torch.mul(dense.outer(by_node, by_label), scale[nodes], out=out[nodes])

        share_out(fill, range(0, len(out), _NODES_AT_ONCE), threads)


def training_rows(
    x: NodeFeatures, device: torch.device, labelled: int, *, must_form: bool
) -> TrainingRows:
    """H in its cheapest form."""
    if must_form or isinstance(x, Tensor) or _SPARSE_COST * len(x.values) > labelled * x.shape[1]:
        return FormedRows(x, device, labelled)
    return FactoredRows(x, device, labelled)
