"""Dropout's masks: a byte for each entry, or a bit where the compiled loops serve.

On a CPU both kinds are cut from the same random numbers, so a seed gives the same mask either way.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrobust.compute import compiled, dense
from graphrobust.compute.threads import share_out, spans

Threshold = np.uint8 | np.uint16  # an entry is kept if a draw of this type reaches it


@dataclass(frozen=True, eq=False)
class ByteMask:
    kept: Tensor

    def applied(self, values: Tensor, out: Tensor) -> Tensor:
        if not values.is_cpu:
            return torch.mul(values, self.kept, out=out)
        # torch would first copy the mask as floats.
        np.multiply(values.numpy(), self.kept.numpy(), out=out.numpy())
        return out

    def with_relu_(self, hidden: Tensor) -> Tensor:
        """A dropped entry looks inactive to ReLU's backward pass, so the mask needs none."""
        self.applied(hidden.detach(), out=hidden.detach())
        return hidden.relu_()


@dataclass(frozen=True, eq=False)
class BitMask:
    words: np.ndarray

    def applied(self, values: Tensor, out: Tensor) -> Tensor:
        _kernels().apply(self.words, compiled.array(values), out.numpy())
        return out

    def with_relu_(self, hidden: Tensor) -> Tensor:
        return _MaskedRelu.apply(hidden.contiguous(), self)

    def product(self, values: Tensor, other: Tensor, *, transposed: bool = False) -> Tensor:
        """(masked values) · other outside autograd, skipping what is dropped."""
        out = other.new_zeros(values.shape[transposed], other.shape[1])
        kernel = _kernels().transposed_product if transposed else _kernels().product
        operands = self.words, compiled.array(values), compiled.array(other), out.numpy()
        threads = compiled.threads()
        share_out(lambda rows: kernel(*operands, *rows), spans(len(out), threads), threads)
        return out


Mask = ByteMask | BitMask


def dropped_share(threshold: Threshold) -> float:
    return int(threshold) / 256**threshold.itemsize


def draw_mask(values: Tensor, nodes: int, threshold: Threshold) -> Mask:
    if not values.is_cpu:
        return ByteMask(torch.rand_like(values) >= dropped_share(threshold))
    count = values.numel()
    if compiled.suits(values, nodes):
        return BitMask(draw_words(count, threshold))
    draws = _source().random_raw(count * threshold.itemsize // 8 + 1).view(threshold.dtype)
    kept = draws[:count] >= threshold
    return ByteMask(torch.from_numpy(kept.view(np.uint8)).view(values.shape))


def draw_words(count: int, threshold: Threshold) -> np.ndarray:
    words = keep_all(count)
    _kernels().draw(_source().state["state"]["state"], threshold, words)
    return words


def keep_all(count: int) -> np.ndarray:
    """The words of a `BitMask`, and the spare one that the loops may read."""
    return np.full(count // 64 + 2, 2**64 - 1, np.uint64)


def _source() -> np.random.SFC64:
    return np.random.SFC64(int(torch.randint(2**62, ())))


def masked(values: Tensor, mask: Mask) -> Tensor:
    if values.requires_grad:
        return _Masked.apply(values, mask)
    return mask.applied(values, out=values.new_empty(values.shape))


@dataclass(frozen=True, eq=False)
class MaskedFeatures:
    """Constant features, half or more of them dropped. They are multiplied without being formed."""

    values: Tensor
    mask: BitMask

    def __matmul__(self, weights: Tensor) -> Tensor:
        if weights.shape[1] % 64:
            return dense.times(masked(self.values, self.mask), weights)
        return _MaskedProduct.apply(self, False, weights)


def _kernels() -> Any:
    return compiled.kernels("mask_kernels")


class _Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, mask: Mask) -> Tensor:
        ctx.mask = mask
        return masked(values.detach(), mask)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return masked(upstream, ctx.mask), None


class _MaskedRelu(_Masked):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, mask: BitMask) -> Tensor:  # type: ignore[override]
        ctx.mask = mask
        ctx.mark_dirty(hidden)
        _kernels().apply_with_relu(mask.words, compiled.array(hidden))
        return hidden


class _MaskedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: MaskedFeatures, transposed: bool, other: Tensor) -> Tensor:
        ctx.features = features
        ctx.transposed = transposed
        return features.mask.product(features.values, other, transposed=transposed)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _MaskedProduct.apply(ctx.features, not ctx.transposed, upstream)
