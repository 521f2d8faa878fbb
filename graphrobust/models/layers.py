"""Layers that take sparse or dense features alike."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import NodeFeatures


class Linear(nn.Module):
    """x·W + b. W is stored in × out, which the sparse product reads without a copy."""

    def __init__(
        self, inputs: int, outputs: int, *, bias: bool = True, glorot: bool = False
    ) -> None:
        super().__init__()
        bound = (6 / (inputs + outputs)) ** 0.5 if glorot else inputs**-0.5
        self.weight = nn.Parameter(torch.empty(inputs, outputs).uniform_(-bound, bound))
        initial = torch.zeros(outputs) if glorot else torch.empty(outputs).uniform_(-bound, bound)
        self.bias = nn.Parameter(initial) if bias else None

    def forward(self, x: NodeFeatures, scale: float = 1.0) -> Tensor:
        """`scale` multiplies x, at the cost of multiplying W."""
        product = x @ (self.weight if scale == 1 else self.weight * scale)
        return product if self.bias is None else product.add_(self.bias)


class Dropout(nn.Module):
    """Dropout that skips a sparse matrix's zeros, and draws its mask faster on a CPU."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        # One 64-bit draw decides four entries, or eight if a byte can express the rate exactly.
        self._draw = np.dtype(np.uint8 if (rate * 256).is_integer() else np.uint16)
        levels = 256**self._draw.itemsize
        self._threshold = min(round(rate * levels), levels - 1)
        self._rate = self._threshold / levels

    @property
    def scale(self) -> float:
        """What makes up for the dropped entries."""
        return 1 / (1 - self._rate) if self.training else 1.0

    def forward(self, x: NodeFeatures) -> NodeFeatures:
        if self.scale == 1:
            return x
        values = x.values if isinstance(x, SparseMatrix) else x
        dropped = values * self._kept(values).to(values.dtype).mul_(self.scale)
        return x.with_values(dropped) if isinstance(x, SparseMatrix) else dropped

    def relu_unscaled_(self, hidden: Tensor) -> Tensor:
        """ReLU and dropout in place, leaving `scale` to the next layer.

        A dropped entry looks inactive to ReLU's backward pass, so dropout needs none of its own.
        """
        if self.scale != 1:
            _multiply(hidden.detach(), self._kept(hidden), out=hidden.detach())
        return hidden.relu_()

    def unscaled(self, x: Any) -> Any:
        """Dropout that leaves `scale` to the next layer, saving two passes over wide features."""
        if self.scale == 1:
            return x
        values = x.values if isinstance(x, SparseMatrix) else x
        kept = self._kept(values)
        dropped = _Masked.apply(values, kept)
        return x.with_values(dropped) if isinstance(x, SparseMatrix) else dropped

    def _kept(self, values: Tensor) -> Tensor:
        if values.device.type != "cpu":
            return torch.rand_like(values) >= self._rate
        source = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = source.random_raw(values.numel() * self._draw.itemsize // 8 + 1).view(self._draw)
        kept = draws[: values.numel()] >= self._threshold
        return torch.from_numpy(kept.view(np.uint8)).view(values.shape)


def _multiply(values: Tensor, kept: Tensor, *, out: Tensor) -> Tensor:
    if values.device.type != "cpu":
        return torch.mul(values, kept, out=out)
    # torch would first copy the mask as floats.
    np.multiply(values.numpy(), kept.numpy(), out=out.numpy())
    return out


class _Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, kept: Tensor) -> Tensor:
        ctx.kept = kept
        return _multiply(values.detach(), kept, out=torch.empty_like(values))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _Masked.apply(upstream, ctx.kept), None
