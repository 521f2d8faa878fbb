from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from graphrobust.compute import compiled
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import EDGE_VALUES, EDGES, Model, NodeFeatures
from graphrobust.models.layers import Dropout, Linear


class MLP(Model):
    """Dropout, linear, ReLU, dropout, linear. No attack on the edges can move it."""

    linear_in_edges = False  # it makes no product to read a gradient from
    ignores = (EDGES, EDGE_VALUES)

    def __init__(self, in_channels: int, out_channels: int, *, hidden: int, dropout: float) -> None:
        super().__init__()
        self.first = Linear(in_channels, hidden)
        self.second = Linear(hidden, out_channels)
        self.dropout = Dropout(dropout)

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> NodeFeatures:
        return x

    def forward(self, x: NodeFeatures) -> Tensor:
        dropped, scale = self.dropout.unscaled_features(x), self.dropout.scale
        first, second = self.first, self.second
        if isinstance(dropped, SparseMatrix) and dropped.suits_fused_layers:
            mask = self.dropout.bit_mask(x.shape[0], len(second.weight))
            layers = first.weight, first.bias, second.weight, second.bias
            return _OnSparseFeatures.apply(dropped, mask, np.float32(scale), *layers)
        return second(self.dropout.relu_unscaled_(first(dropped, scale)), scale)


class _OnSparseFeatures(torch.autograd.Function):
    """Both layers as one autograd node: on a graph of Cora's size, calling torch costs the most."""

    @staticmethod
    def forward(ctx: Any, x: SparseMatrix, mask: Any, scale: Any, *layers: Tensor) -> Tensor:
        assert x.shape[1] == len(layers[0])  # the loops check no bound
        arrays = tuple(map(compiled.array, layers))
        hidden, out = compiled.kernels("mlp_kernels").forward(x.arrays, mask, scale, arrays)
        ctx.saved = x, mask, scale, arrays[2] * scale, hidden
        return torch.from_numpy(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, mask, scale, second, hidden = ctx.saved
        found = compiled.kernels("mlp_kernels").backward(
            mask, second, hidden, compiled.array(upstream)
        )
        for_hidden, for_second, for_bias = map(torch.from_numpy, found)
        for_first = x.T.multiply(for_hidden).mul_(scale)
        return None, None, None, for_first, for_bias, for_second.T * scale, upstream.sum(0)
