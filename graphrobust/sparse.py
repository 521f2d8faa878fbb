"""A CSR matrix for torch whose product is fast and differentiable in both operands.

The kernel is `embedding_bag`, which exists for CPU and CUDA and needs nothing compiled. Its own
backward pass is over ten times slower than a second call on the transpose, so we supply that.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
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
    def from_entries(rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> tuple["Pattern", Tensor]:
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

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        return Pattern.from_entries(self.indices, self.rows, (self.width, self.height))

    @cached_property
    def with_diagonal(self) -> tuple["Pattern", Tensor]:
        nodes = torch.arange(self.height, dtype=self.indices.dtype, device=self.indices.device)
        rows, columns = torch.cat([self.rows, nodes]), torch.cat([self.indices, nodes])
        return Pattern.from_entries(rows, columns, (self.height, self.width))


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """`symmetric` is a promise by the caller that spares the backward pass a transpose."""

    pattern: Pattern
    values: Tensor
    symmetric: bool = False

    @staticmethod
    def from_scipy(
        matrix: Any, device: torch.device, dtype: torch.dtype = torch.float32, *, symmetric: bool = False
    ) -> "SparseMatrix":
        indices = torch.tensor(matrix.indices, device=device)
        indptr = torch.tensor(matrix.indptr, dtype=indices.dtype, device=device)
        values = torch.tensor(matrix.data, dtype=dtype, device=device)
        return SparseMatrix(Pattern(indptr, indices, matrix.shape[1]), values, symmetric)

    @staticmethod
    def from_edges(edge_index: Tensor, edge_weight: Tensor, nodes: int) -> "SparseMatrix":
        """As in PyG, a message goes from `edge_index[0]` to `edge_index[1]`, which is the row."""
        pattern, order = Pattern.from_entries(edge_index[1], edge_index[0], (nodes, nodes))
        return SparseMatrix(pattern, edge_weight.index_select(0, order))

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

    def with_values(self, values: Tensor) -> "SparseMatrix":
        return SparseMatrix(self.pattern, values)

    def multiply(self, dense: Tensor) -> Tensor:
        """The product outside autograd."""
        pattern, weights = self.pattern, self.values
        if weights.requires_grad or dense.requires_grad:  # or the kernel would prepare its own backward pass
            weights, dense = weights.detach(), dense.detach()
        # Positional arguments: no frequency scaling, mode "sum", dense gradient, weights, CSR offsets.
        return torch.embedding_bag(dense.contiguous(), pattern.indices, pattern.indptr, False, 0, False, weights, True)[
            0
        ]

    def __matmul__(self, dense: Tensor) -> Tensor:
        if torch.is_grad_enabled() and (dense.requires_grad or self.values.requires_grad):
            return _Product.apply(self, self.values, dense)
        return self.multiply(dense)

    def row_sums(self) -> Tensor:
        return (self @ self.values.new_ones(self.pattern.width, 1)).squeeze(1)

    def plus_identity(self) -> "SparseMatrix":
        pattern, order = self.pattern.with_diagonal
        values = torch.cat([self.values, self.values.new_ones(pattern.height)])
        return SparseMatrix(pattern, values.index_select(0, order), self.symmetric)

    def normalized(self, power: float = -0.5) -> "SparseMatrix":
        """D^power · M · D^power, with D the row sums."""
        scale = degree_power(self.row_sums(), power)
        factors = scale.index_select(0, self.pattern.rows) * scale.index_select(0, self.pattern.indices)
        return SparseMatrix(self.pattern, self.values * factors, self.symmetric)


def degree_power(degrees: Tensor, power: float) -> Tensor:
    """degrees^power, and 0 where a degree is not positive. Masking first keeps the gradient finite."""
    positive = degrees > 0
    return torch.where(positive, degrees, 1.0).pow(power) * positive


def entry_products(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """(left · rightᵀ) at the pattern's entries only."""
    step = max(1, _GATHER_ELEMENTS // left.shape[1])
    return torch.cat(
        [
            torch.linalg.vecdot(left.index_select(0, rows), right.index_select(0, columns))
            for rows, columns in zip(pattern.rows.split(step), pattern.indices.split(step), strict=True)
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
        return (
            None,
            entry_products(ctx.matrix.pattern, upstream, ctx.saved_tensors[0]) if for_values else None,
            ctx.matrix.T.multiply(upstream) if for_dense else None,
        )
