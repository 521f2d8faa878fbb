"""GCN: two graph convolutions, on which several defences build."""

from typing import Protocol

import torch
from torch import Tensor, nn

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model, NodeFeatures, Propagation
from graphrobust.models.layers import Dropout, Linear


class Operator(Protocol):
    """A propagation matrix, in whatever form it is kept."""

    def __matmul__(self, dense: Tensor) -> Tensor: ...


def twice(operator: Operator) -> Propagation:
    return lambda signal: operator @ (operator @ signal)


class Convolution(nn.Module):
    """operator · x · W + b."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = Linear(inputs, outputs, bias=False, glorot=True)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: NodeFeatures, operator: Operator, scale: float = 1.0) -> Tensor:
        return (operator @ self.linear(x, scale)).add_(self.bias)


class GCN(Model):
    """Kipf and Welling (ICLR 2017): Â · dropout(ReLU(Â X W₁)) · W₂."""

    def __init__(self, in_channels: int, out_channels: int, *, hidden: int, dropout: float) -> None:
        super().__init__()
        self.first = Convolution(in_channels, hidden)
        self.second = Convolution(hidden, out_channels)
        self.dropout = Dropout(dropout)

    def prepare(
        self, x: NodeFeatures, adjacency: SparseMatrix
    ) -> tuple[NodeFeatures, SparseMatrix]:
        return x, adjacency.plus_identity().normalized()

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation | None:
        return twice(adjacency.plus_identity().normalized())

    def forward(self, prepared: tuple[NodeFeatures, Operator]) -> Tensor:
        x, operator = prepared
        hidden = self.dropout.relu_unscaled_(self.first(x, operator))
        return self.second(hidden, operator, self.dropout.scale)
