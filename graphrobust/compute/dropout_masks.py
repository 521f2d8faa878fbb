"""Dropout's masks, a byte for each entry. On a CPU they are drawn far faster than torch's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

Threshold = np.uint8 | np.uint16  # an entry is kept if a draw of this type reaches it


@dataclass(frozen=True, eq=False)
class Mask:
    """Which entries of a tensor outlast dropout."""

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


def dropped_share(threshold: Threshold) -> float:
    return int(threshold) / 256**threshold.itemsize


def draw_mask(values: Tensor, threshold: Threshold) -> Mask:
    """A mask of this tensor's shape. Results for a seed depend on these very random numbers."""
    if not values.is_cpu:
        return Mask(torch.rand_like(values) >= dropped_share(threshold))
    count = values.numel()
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = source.random_raw(count * threshold.itemsize // 8 + 1).view(threshold.dtype)
    kept = draws[:count] >= threshold
    return Mask(torch.from_numpy(kept.view(np.uint8)).view(values.shape))


def masked(values: Tensor, mask: Mask) -> Tensor:
    """A copy with 0 at the dropped entries."""
    if values.requires_grad:
        return _Masked.apply(values, mask)
    return mask.applied(values, out=values.new_empty(values.shape))


class _Masked(torch.autograd.Function):
    """`masked` for autograd."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, mask: Mask) -> Tensor:
        ctx.mask = mask
        return masked(values.detach(), mask)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return masked(upstream, ctx.mask), None
