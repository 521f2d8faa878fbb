"""A CSR matrix for torch whose product is fast and differentiable in both operands.

The kernel is `embedding_bag`, which exists for CPU and CUDA and needs nothing compiled. Its own
backward pass is over ten times slower than a second call on the transpose, so we supply that.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.autograd.function import once_differentiable

_GATHER_ELEMENTS = 2**22  # bounds the temporaries of a gradient for the stored values


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where a matrix has entries. What derives from that alone is computed once, here."""

    indptr: Tensor
    indices: Tensor
    width: int

    @staticmethod
    def from_entries(
        rows: Tensor, columns: Tensor, shape: tuple[int, int]
    ) -> tuple["Pattern", Tensor]:
        """The pattern, and the order in which it stores the given entries."""
        sorted_rows, order = torch.sort(rows, stable=True)
        bounds = torch.arange(shape[0] + 1, dtype=rows.dtype, device=rows.device)
        indptr = torch.searchsorted(sorted_rows, bounds).to(columns.dtype)
        return Pattern(indptr, columns[order], shape[1]), order.to(columns.dtype)

    @property
    def height(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.indices))

    def at_rows(self, per_node: Tensor) -> Tensor:
        """For each entry, its row's value."""
        return _Gather.apply(self, True, per_node)

    def at_columns(self, per_node: Tensor) -> Tensor:
        return _Gather.apply(self, False, per_node)

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        """(left · rightᵀ) at the entries only. Its backward pass keeps no row for each entry."""
        return _EntryProducts.apply(self, left, right)

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        return Pattern.from_entries(self.indices, self.rows, (self.width, self.height))

    @cached_property
    def with_diagonal(self) -> tuple["Pattern", Tensor]:
        """The pattern with a loop after each row's entries, and the order in which it stores entries and loops."""
        count = len(self.indices)
        nodes, entries = (
            torch.arange(self.height + 1).to(self.indices),
            torch.arange(count).to(self.indices),
        )
        indptr = self.indptr + nodes
        order = self.indices.new_empty(count + self.height)
        order[entries + self.rows] = entries
        order[indptr[1:] - 1] = count + nodes[:-1]
        return Pattern(
            indptr, torch.cat([self.indices, nodes[:-1]]).index_select(0, order), self.width
        ), order


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """`symmetric` is a promise by the caller that spares the backward pass a transpose."""

    pattern: Pattern
    values: Tensor
    symmetric: bool = False

    @staticmethod
    def from_scipy(
        matrix: Any,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        *,
        symmetric: bool = False,
    ) -> "SparseMatrix":
        indices = torch.tensor(matrix.indices, device=device)
        indptr = torch.tensor(matrix.indptr, dtype=indices.dtype, device=device)
        values = torch.tensor(matrix.data, dtype=dtype, device=device)
        return SparseMatrix(Pattern(indptr, indices, matrix.shape[1]), values, symmetric)

    @staticmethod
    def from_pairs(pairs: np.ndarray, weights: Tensor, nodes: int) -> "SparseMatrix":
        """The symmetric matrix with a weight for each of k × 2 distinct pairs, differentiable in the weights."""
        ends = pairs.astype(np.int32 if max(2 * len(pairs), nodes) < 2**31 else np.int64).ravel()
        # Entry e of this matrix sits in row e at column ends[e], so its transpose lists each node's entries.
        steps = np.arange(len(ends) + 1, dtype=ends.dtype)
        by_node = sparse.csr_array(
            (ends.reshape(-1, 2)[:, ::-1].ravel(), ends, steps), (len(ends), nodes)
        ).tocsc()
        indptr, indices, source = (
            torch.as_tensor(array, device=weights.device)
            for array in (by_node.indptr, by_node.data, by_node.indices // 2)
        )
        return SparseMatrix(
            Pattern(indptr.to(indices), indices, nodes),
            weights.index_select(0, source),
            symmetric=True,
        )

    @property
    def constant(self) -> bool:
        """Whether no gradient is wanted for the entries."""
        return not self.values.requires_grad

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.height, self.pattern.width

    @property
    def T(self) -> "SparseMatrix":
        return self if self.symmetric else self._transposed

    @cached_property
    def _transposed(self) -> "SparseMatrix":
        pattern, order = self.pattern.transposed
        return SparseMatrix(pattern, self.values.index_select(0, order))

    def with_values(self, values: Tensor, *, symmetric: bool = False) -> "SparseMatrix":
        return SparseMatrix(self.pattern, values, symmetric)

    def to_scipy(self) -> sparse.csr_array:
        arrays = (self.values.detach(), self.pattern.indices, self.pattern.indptr)
        return sparse.csr_array(
            tuple(array.cpu().numpy() for array in arrays), self.shape, copy=True
        )

    def repeated(self, count: int) -> "SparseMatrix":
        """`count` copies along the diagonal."""
        pattern, entries = self.pattern, len(self.values)
        steps = torch.arange(count, dtype=torch.int32 if count * entries < 2**31 else torch.int64)[
            :, None
        ]
        steps = steps.to(self.values.device)
        indptr = torch.cat([pattern.indptr[:1], (pattern.indptr[1:] + steps * entries).flatten()])
        indices = (pattern.indices + steps * pattern.width).flatten()
        return SparseMatrix(
            Pattern(indptr, indices, count * pattern.width),
            self.values.repeat(count),
            self.symmetric,
        )

    def multiply(self, dense: Tensor) -> Tensor:
        """The product outside autograd."""
        pattern, weights = self.pattern, self.values
        if (
            weights.requires_grad or dense.requires_grad
        ):  # or the kernel would prepare its own backward pass
            weights, dense = weights.detach(), dense.detach()
        # Positional arguments: no frequency scaling, mode "sum", dense gradient, weights, CSR offsets.
        return torch.embedding_bag(
            dense.contiguous(), pattern.indices, pattern.indptr, False, 0, False, weights, True
        )[0]

    def __matmul__(self, dense: Tensor) -> Tensor:
        if torch.is_grad_enabled() and (dense.requires_grad or self.values.requires_grad):
            return _Product.apply(self, self.values, dense)
        return self.multiply(dense)

    def row_sums(self) -> Tensor:
        return (self @ self.values.new_ones(self.pattern.width, 1)).squeeze(1)

    def plus_identity(self) -> "SparseMatrix":
        return self.plus_diagonal(self.values.new_ones(self.pattern.height))

    def plus_diagonal(self, diagonal: Tensor) -> "SparseMatrix":
        pattern, order = self.pattern.with_diagonal
        return SparseMatrix(
            pattern, torch.cat([self.values, diagonal]).index_select(0, order), self.symmetric
        )

    def normalized(self, power: float = -0.5) -> "SparseMatrix":
        """D^power · M · D^power, with D the row sums."""
        scale = degree_power(self.row_sums(), power)
        factors = self.pattern.at_rows(scale) * self.pattern.at_columns(scale)
        return SparseMatrix(self.pattern, self.values * factors, self.symmetric)


def degree_power(degrees: Tensor, power: float) -> Tensor:
    """degrees^power, and 0 where a degree is not positive. Masking first keeps the gradient finite."""
    positive = degrees > 0
    return torch.where(positive, degrees, 1.0).pow(power) * positive


def row_products(left: Tensor, rows: Tensor, right: Tensor, columns: Tensor) -> Tensor:
    """(left · rightᵀ) at the given entries only."""
    step = max(1, _GATHER_ELEMENTS // left.shape[1])
    return torch.cat(
        [
            torch.linalg.vecdot(
                left.index_select(0, some_rows), right.index_select(0, some_columns)
            )
            for some_rows, some_columns in zip(rows.split(step), columns.split(step), strict=True)
        ]
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, values: Tensor, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        if ctx.needs_input_grad[1]:
            ctx.save_for_backward(dense)
        return matrix.multiply(dense)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        _, for_values, for_dense = ctx.needs_input_grad
        pattern = ctx.matrix.pattern
        return (
            None,
            pattern.products(upstream, ctx.saved_tensors[0]) if for_values else None,
            ctx.matrix.T.multiply(upstream) if for_dense else None,
        )


class _Gather(torch.autograd.Function):
    """Its backward pass sums in a fixed order. `index_select`'s does not on a GPU, so runs would not repeat."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, by_row: bool, per_node: Tensor) -> Tensor:
        ctx.pattern, ctx.by_row = pattern, by_row
        return per_node.contiguous().index_select(0, pattern.rows if by_row else pattern.indices)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None, Tensor]:
        matrix = SparseMatrix(ctx.pattern, upstream.contiguous())
        return None, None, (matrix if ctx.by_row else matrix.T).row_sums()


class _EntryProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        if left.device.type != "cpu":
            return row_products(left, pattern.rows, right, pattern.indices)
        from graphrobust.compute.kernels import (
            entry_products,  # Numba takes half a second to import
        )

        arrays = (
            pattern.indptr,
            pattern.indices,
            left.detach().contiguous(),
            right.detach().contiguous(),
        )
        return torch.from_numpy(entry_products(*(array.numpy() for array in arrays)))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor]:
        matrix, (left, right) = SparseMatrix(ctx.pattern, upstream.contiguous()), ctx.saved_tensors
        return None, matrix.multiply(right), matrix.T.multiply(left)
