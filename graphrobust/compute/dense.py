"""Dense products, each in the form that is fastest on a CPU, and thin factors of a matrix.

MKL, which `@` calls, takes up to five times as long on thin operands on AMD's CPUs.
"""

from typing import Any

import torch
from torch import Tensor

from graphrobust.compute import compiled
from graphrobust.compute.runtime import share_out, spans

_NARROW = 16
_WIDE = 512
# In entries: of a tall operand, of one that is read again and again, and of one that is summed
# into. Past the CPU's caches, a library's blocking and threads win.
_MOST_COMPILED = 2**22
_MOST_READ = 2**19
_MOST_SUMMED = 2**17
_ROWS_AT_ONCE = 256
_ROUNDING = 2e-6  # of the matrix's norm: about what a float32 product loses
_TINY = 1e-30
_PROBES = 8  # random vectors, which show what thin factors leave out
_FIRST_TRY = 48  # columns of thin factors


def times(tall: Tensor, weights: Tensor) -> Tensor:
    """tall · weights, for a matrix with a row for each node."""
    if not compiled.suits(tall, len(tall)):
        return tall @ weights
    if tall.shape[1] >= _WIDE and not tall.requires_grad and _suits_onednn(tall):
        return _WideProduct.apply(tall, weights)
    if tall.numel() <= _MOST_COMPILED and tall.shape[1:] == weights.shape[:-1]:
        is_taped = torch.is_grad_enabled() and (tall.requires_grad or weights.requires_grad)
        return _SmallProduct.apply(tall, weights) if is_taped else product(tall, weights)
    if weights.shape[1] <= _NARROW:
        return (weights.T.contiguous() @ tall.T).T.contiguous()
    return tall @ weights


def product(left: Tensor, right: Tensor, threads: int = 1) -> Tensor:
    """left · right, outside autograd."""
    if right.numel() > _MOST_READ or not _suits_loops(left, right) or left.shape[1] != len(right):
        return left @ right
    from graphrobust.compute import dense_kernels

    out = left.new_empty(len(left), right.shape[1])
    rows, other, sums = map(compiled.array, (left, right, out))

    def fill(span: tuple[int, int]) -> None:
        dense_kernels.product(rows[slice(*span)], other, sums[slice(*span)], False, 0)

    share_out(fill, spans(len(out), threads), threads)
    return out


def transposed_product(left: Tensor, right: Tensor, threads: int = 1) -> Tensor:
    """leftᵀ · right, outside autograd."""
    is_large = left.shape[1] * right.shape[1] > _MOST_SUMMED
    if is_large or not _suits_loops(left, right) or len(left) != len(right):
        return left.T @ right
    if left.shape[1] > right.shape[1]:
        return transposed_product(right, left, threads).T
    from graphrobust.compute import dense_kernels

    out = left.new_zeros(left.shape[1], right.shape[1])
    rows, other, sums = compiled.array(left).T, compiled.array(right), out.numpy()

    def add(span: tuple[int, int]) -> None:
        dense_kernels.add_product(rows[slice(*span)], other, sums[slice(*span)])

    share_out(add, spans(len(out), threads), threads)
    return out


def add_outer_(square: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """square += left · rightᵀ, outside autograd."""
    if not _suits_onednn(square):
        return square.addmm_(left, right.T)
    right = right.contiguous()
    for rows, own in zip(square.split(_ROWS_AT_ONCE), left.split(_ROWS_AT_ONCE), strict=True):
        rows += _by_onednn(own, right)
    return square


def symmetric_times(matrix: Tensor, thin: Tensor) -> Tensor:
    """For a constant symmetric matrix, whose backward pass is the same product."""
    return _SymmetricProduct.apply(matrix, thin)


def thin_factors(first: Tensor, second: Tensor, *, widest: int) -> tuple[Tensor, Tensor] | None:
    """The product of the factors as left · rightᵀ, but for rounding, without forming it.

    The columns are its principal axes, the greatest first, and those of `right` have length 1.
    None if that needs over `widest` of them.
    """
    generator = torch.Generator().manual_seed(0)
    width = min(_FIRST_TRY, widest)
    while 0 < width <= widest:
        sketch = torch.randn(second.shape[1], width + _PROBES, generator=generator)
        sketch = first @ (second @ sketch.to(second))
        basis, probes = torch.linalg.qr(sketch[:, :width]).Q, sketch[:, width:]
        if (probes - basis @ (basis.T @ probes)).norm() <= _ROUNDING * probes.norm():
            inside = (basis.T @ first @ second).double()
            squares, axes = torch.linalg.eigh(inside @ inside.T)
            count = max(int((squares.cumsum(0) > _ROUNDING**2 * squares.sum()).sum()), 1)
            axes, sizes = axes[:, -count:].flip(1), squares[-count:].flip(0).sqrt().clamp_min(_TINY)
            return basis @ (axes * sizes).to(basis), (inside.T @ (axes / sizes)).to(basis)
        width *= 2
    return None


def _suits_loops(*operands: Tensor) -> bool:
    return all(compiled.suits(each, compiled.LEAST_NODES) for each in operands)


def _suits_onednn(matrix: Tensor) -> bool:
    return compiled.suits(matrix, len(matrix)) and torch.backends.mkldnn.is_available()


def _by_onednn(left: Tensor, right: Tensor) -> Tensor:
    """left · rightᵀ."""
    return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right, None, "none", [], "")


class _SmallProduct(torch.autograd.Function):
    """A product that stays in the CPU's cache, by the compiled loops."""

    @staticmethod
    def forward(ctx: Any, tall: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(tall, weights)
        return product(tall, weights)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
        tall, weights = ctx.saved_tensors
        for_tall = times(upstream, weights.T) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return for_tall, None
        if torch.is_grad_enabled():  # a second derivative is wanted
            return for_tall, tall.T @ upstream
        return for_tall, transposed_product(tall, upstream)


class _WideProduct(torch.autograd.Function):
    """Many constant features times a layer's weights, by oneDNN."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(features)
        return _by_onednn(features, weights.detach().T)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        (features,) = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted
            return None, features.T @ upstream
        return None, _by_onednn(upstream.T, features.T).T


class _SymmetricProduct(torch.autograd.Function):
    """`symmetric_times` for autograd."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, thin: Tensor) -> Tensor:
        ctx.matrix = matrix
        return times(matrix, thin)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, symmetric_times(ctx.matrix, upstream)
