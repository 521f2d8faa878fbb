"""A CSR matrix for torch whose product is fast and twice differentiable in both operands.

The kernel is `embedding_bag`, which exists for CPU and CUDA. Its own backward pass is over ten
times slower than a second call on the transpose, so we supply that. Each backward pass here is made
of the same three functions, so it can be differentiated in turn.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.compute import compiled

_GATHER_ELEMENTS = 2**22  # bounds the temporaries of a row gathered for each entry
# The most entries for the compiled loops. Past the CPU's cache, `embedding_bag` wins.
_MOST_COMPILED = 2**19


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
        if not self.indices.is_cpu:
            return Pattern.from_entries(self.indices, self.rows, (self.width, self.height))
        turned = _turned(self.indptr.numpy(), self.indices.numpy(), self.width)
        indptr, rows, order = map(torch.from_numpy, turned)
        return Pattern(indptr, rows, self.height), order

    @cached_property
    def with_diagonal(self) -> tuple["Pattern", Tensor]:
        """The pattern with a loop last in each row, and its order of the entries and the loops."""
        count = len(self.indices)
        nodes = torch.arange(self.height + 1).to(self.indices)
        entries = torch.arange(count).to(self.indices)
        indptr = self.indptr + nodes
        order = self.indices.new_empty(count + self.height)
        order[entries + self.rows] = entries
        order[indptr[1:] - 1] = count + nodes[:-1]
        indices = torch.cat([self.indices, nodes[:-1]]).index_select(0, order)
        return Pattern(indptr, indices, self.width), order


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A pattern with its values. `symmetric` is a promise that spares autograd a transpose."""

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
        """The symmetric matrix of k × 2 distinct pairs, differentiable in their weights."""
        index_type = np.int32 if max(2 * len(pairs), nodes) < 2**31 else np.int64
        ends = pairs.astype(index_type).ravel()
        bounds, owners, places = _turned(np.arange(0, len(ends) + 1, 2), ends, nodes)
        indptr, indices, pair_of_entry = (
            torch.as_tensor(each, device=weights.device)
            for each in (bounds, ends[places ^ 1], owners)
        )
        values = weights.index_select(0, pair_of_entry)
        return SparseMatrix(Pattern(indptr, indices, nodes), values, symmetric=True)

    @property
    def constant(self) -> bool:
        """Whether no gradient is wanted for the entries."""
        return not self.values.requires_grad

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.height, self.pattern.width

    @property
    def T(self) -> "SparseMatrix":
        if self.symmetric:
            return self
        # One that was kept might have been made without gradients.
        return self._transposed if self.constant else self._transpose()

    @cached_property
    def _transposed(self) -> "SparseMatrix":
        return self._transpose()

    def _transpose(self) -> "SparseMatrix":
        pattern, order = self.pattern.transposed
        return SparseMatrix(pattern, self.values.index_select(0, order))

    def with_values(self, values: Tensor, *, symmetric: bool = False) -> "SparseMatrix":
        return SparseMatrix(self.pattern, values, symmetric)

    def to_scipy(self) -> sparse.csr_array:
        tensors = (self.values.detach(), self.pattern.indices, self.pattern.indptr)
        arrays = tuple(tensor.cpu().numpy() for tensor in tensors)
        return sparse.csr_array(arrays, self.shape, copy=True)

    def repeated(self, count: int) -> "SparseMatrix":
        """`count` copies along the diagonal."""
        pattern = self.pattern
        entries = len(self.values)
        index_type = torch.int32 if count * entries < 2**31 else torch.int64
        copies = torch.arange(count, dtype=index_type, device=self.values.device)[:, None]
        indptr = torch.cat([pattern.indptr[:1], (pattern.indptr[1:] + copies * entries).flatten()])
        indices = (pattern.indices + copies * pattern.width).flatten()
        whole = Pattern(indptr, indices, count * pattern.width)
        return SparseMatrix(whole, self.values.repeat(count), self.symmetric)

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...] | None:
        """What the compiled kernels take, if they suit this matrix."""
        pattern = self.pattern
        if not compiled.suits(self.values, max(self.shape)) or len(self.values) > _MOST_COMPILED:
            return None
        return pattern.indptr.numpy(), pattern.indices.numpy(), compiled.array(self.values)

    def multiply(self, dense: Tensor) -> Tensor:
        """The product outside autograd."""
        pattern = self.pattern
        weights = self.values
        if weights.requires_grad or dense.requires_grad:  # or the kernel prepares a backward pass
            weights, dense = weights.detach(), dense.detach()
        # By position: no frequency scaling, mode "sum", dense gradient, weights, CSR offsets.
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
        values = torch.cat([self.values, diagonal]).index_select(0, order)
        return SparseMatrix(pattern, values, self.symmetric)

    def normalized(self, power: float = -0.5) -> "SparseMatrix":
        """D^power · M · D^power, with D the row sums."""
        scale = degree_power(self.row_sums(), power)
        factors = self.pattern.at_rows(scale) * self.pattern.at_columns(scale)
        return SparseMatrix(self.pattern, self.values * factors, self.symmetric)


def _turned(indptr: np.ndarray, indices: np.ndarray, width: int) -> list[np.ndarray]:
    """The transpose's `indptr` and `indices`, and where each of its entries was."""
    places = np.arange(len(indices), dtype=indices.dtype)
    arrays = places, indices, indptr.astype(indices.dtype, copy=False)
    turned = sparse.csr_array(arrays, (len(indptr) - 1, width)).tocsc()
    return [
        each.astype(indices.dtype, copy=False)
        for each in (turned.indptr, turned.indices, turned.data)
    ]


def degree_power(degrees: Tensor, power: float) -> Tensor:
    """degrees^power, or 0 where a degree is not positive. Masking first keeps gradients finite."""
    positive = degrees > 0
    return torch.where(positive, degrees, 1.0).pow(power) * positive


def row_products(left: Tensor, rows: Tensor, right: Tensor, columns: Tensor) -> Tensor:
    """(left · rightᵀ) at the given entries only."""
    step = max(1, _GATHER_ELEMENTS // left.shape[1])
    chunks = [
        torch.linalg.vecdot(left.index_select(0, some_rows), right.index_select(0, some_columns))
        for some_rows, some_columns in zip(rows.split(step), columns.split(step), strict=True)
    ]
    return torch.cat(chunks)


def squared_distances(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """‖leftᵢ − rightⱼ‖² for each entry (i, j), in little memory. Equal rows give exactly 0."""
    return _SquaredDistances.apply(pattern, left, right)


def gathered_distances(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """The same for any device, outside autograd."""
    step = max(1, _GATHER_ELEMENTS // left.shape[1])
    chunks = zip(pattern.rows.split(step), pattern.indices.split(step), strict=True)
    return torch.cat([(left[rows] - right[columns]).square().sum(1) for rows, columns in chunks])


class _Product(torch.autograd.Function):
    """matrix · dense."""

    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, values: Tensor, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        if ctx.needs_input_grad[1]:
            ctx.save_for_backward(dense)
        return matrix.multiply(dense)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        _, for_values, for_dense = ctx.needs_input_grad
        pattern = ctx.matrix.pattern
        return (
            None,
            pattern.products(upstream, ctx.saved_tensors[0]) if for_values else None,
            # Not by `@`, to which a subclass may add a scale of its own.
            SparseMatrix.__matmul__(ctx.matrix.T, upstream) if for_dense else None,
        )


class _Gather(torch.autograd.Function):
    """A node's value for each entry. Unlike `index_select`'s on a GPU, its gradient repeats."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, by_row: bool, per_node: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.by_row = by_row
        return per_node.contiguous().index_select(0, pattern.rows if by_row else pattern.indices)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None, Tensor]:
        matrix = SparseMatrix(ctx.pattern, upstream.contiguous())
        return None, None, (matrix if ctx.by_row else matrix.T).row_sums()


class _EntryProducts(torch.autograd.Function):
    """`Pattern.products` for autograd."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        if left.device.type != "cpu":
            return row_products(left, pattern.rows, right, pattern.indices)
        from graphrobust.compute import sparse_kernels

        is_short = left.shape[1] <= 16 and compiled.suits(left, len(left))
        kernel = sparse_kernels.short_entry_products if is_short else sparse_kernels.entry_products
        factors = compiled.array(left), compiled.array(right)
        products = kernel(pattern.indptr.numpy(), pattern.indices.numpy(), *factors)
        return torch.from_numpy(products)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor]:
        left, right = ctx.saved_tensors
        matrix = SparseMatrix(ctx.pattern, upstream.contiguous())
        return None, matrix @ right, matrix.T @ left


class _SquaredDistances(torch.autograd.Function):
    """`squared_distances` for autograd."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        if left.device.type != "cpu":
            return gathered_distances(pattern, left, right)
        from graphrobust.compute.sparse_kernels import entry_distances

        ends = map(compiled.array, (left, right))
        distances = entry_distances(pattern.indptr.numpy(), pattern.indices.numpy(), *ends)
        return torch.from_numpy(distances)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor]:
        left, right = ctx.saved_tensors
        pull = SparseMatrix(ctx.pattern, 2 * upstream.contiguous())
        return (
            None,
            pull.row_sums()[:, None] * left - pull @ right,
            pull.T.row_sums()[:, None] * right - pull.T @ left,
        )
