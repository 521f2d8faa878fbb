"""Layers that take sparse or dense features alike."""

import numpy as np
import torch
from torch import Tensor, nn

from graphrobust.models.base import NodeFeatures
from graphrobust.sparse import SparseMatrix


class Linear(nn.Module):
    """x·W + b. W is stored in × out, the layout that the sparse product reads without a copy."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True, glorot: bool = False) -> None:
        super().__init__()
        bound = (6 / (inputs + outputs)) ** 0.5 if glorot else inputs**-0.5
        self.weight = nn.Parameter(torch.empty(inputs, outputs).uniform_(-bound, bound))
        initial = torch.zeros(outputs) if glorot else torch.empty(outputs).uniform_(-bound, bound)
        self.bias = nn.Parameter(initial) if bias else None

    def forward(self, x: NodeFeatures) -> Tensor:
        product = x @ self.weight
        return product if self.bias is None else product.add_(self.bias)


class Dropout(nn.Module):
    """Dropout that skips a sparse matrix's zeros and draws its mask several times faster on a CPU."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: NodeFeatures) -> NodeFeatures:
        if not self.training or self.rate == 0:
            return x
        return x.with_values(self._drop(x.values)) if isinstance(x, SparseMatrix) else self._drop(x)

    def _drop(self, values: Tensor) -> Tensor:
        if values.device.type != "cpu":
            return nn.functional.dropout(values, self.rate)
        # One 64-bit draw decides four entries, or eight where a byte can express the rate exactly.
        width = 1 if (self.rate * 256).is_integer() else 2
        levels = 256**width
        threshold = min(round(self.rate * levels), levels - 1)
        source = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = source.random_raw(values.numel() * width // 8 + 1).view(f"u{width}")[: values.numel()]
        kept = torch.from_numpy((draws >= threshold).view(np.uint8)).view(values.shape)
        return values * kept.to(values.dtype).mul_(levels / (levels - threshold))
