"""Layers that take sparse or dense features alike."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphrobust.compute import dense, dropout_masks
from graphrobust.compute.dropout_masks import Mask, masked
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
        weight = self.weight if scale == 1 else self.weight * scale
        product = dense.times(x, weight) if isinstance(x, Tensor) else x @ weight
        return product if self.bias is None else product.add_(self.bias)


class Dropout(nn.Module):
    """Dropout that skips a sparse matrix's zeros, and draws its mask faster on a CPU."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        # One 64-bit draw decides four entries, or eight if a byte can express the rate exactly.
        draw = np.uint8 if (rate * 256).is_integer() else np.uint16
        levels = 256 ** np.dtype(draw).itemsize
        self._threshold = draw(min(round(rate * levels), levels - 1))
        self._rate = dropout_masks.dropped_share(self._threshold)

    @property
    def scale(self) -> float:
        """What makes up for the dropped entries."""
        return 1 / (1 - self._rate) if self.training else 1.0

    def forward(self, x: NodeFeatures) -> NodeFeatures:
        if self.scale == 1:
            return x
        if isinstance(x, SparseMatrix):
            return x.with_values(masked(x.values, self._mask(x)) * self.scale)
        return masked(x, self._mask(x)) * self.scale

    def unscaled(self, x: Any) -> Any:
        """Dropout that leaves `scale` to the next layer, saving two passes over wide features."""
        if self.scale == 1:
            return x
        if isinstance(x, SparseMatrix):
            return x.with_values(masked(x.values, self._mask(x)))
        return masked(x, self._mask(x))

    def relu_unscaled_(self, hidden: Tensor) -> Tensor:
        """ReLU and dropout in place, leaving `scale` to the next layer."""
        return hidden.relu_() if self.scale == 1 else self._mask(hidden).with_relu_(hidden)

    def _mask(self, x: NodeFeatures) -> Mask:
        values = x.values if isinstance(x, SparseMatrix) else x
        return dropout_masks.draw_mask(values, self._threshold)
