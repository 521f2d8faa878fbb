"""Models that pass an MLP's output through a learned polynomial of one propagation matrix."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from graphrobust.compute import compiled
from graphrobust.compute.optim import ParameterGroup
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model, NodeFeatures, Propagation
from graphrobust.models.layers import Dropout
from graphrobust.models.mlp import MLP


class PolynomialModel(Model):
    """Z = Σ_k w_k · M^(stride·k) · dropout(MLP(X)). M is P, or with `loops` Â."""

    stride: ClassVar[int] = 1
    loops: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden: int,
        dropout: float,
        order: int,
        alpha: float,
        propagation_dropout: float,
        filter_lr: float,
    ) -> None:
        super().__init__()
        self.mlp = MLP(in_channels, out_channels, hidden=hidden, dropout=dropout)
        self.dropout = Dropout(propagation_dropout)
        self.coefficients = nn.Parameter(torch.tensor(self.initial_coefficients(order, alpha)))
        self.filter_lr = filter_lr

    @staticmethod
    def initial_coefficients(order: int, alpha: float) -> list[float]:
        """Personalised PageRank's, with the whole tail on the last."""
        return [alpha * (1 - alpha) ** k for k in range(order)] + [(1 - alpha) ** order]

    def prepare(
        self, x: NodeFeatures, adjacency: SparseMatrix
    ) -> tuple[NodeFeatures, SparseMatrix]:
        edges = adjacency.plus_identity() if self.loops else adjacency
        return x, edges.normalized()

    def forward(self, prepared: tuple[NodeFeatures, SparseMatrix]) -> Tensor:
        x, operator = prepared
        return self._filtered(operator, self.dropout(self.mlp(x)))

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation:
        return partial(self._filtered, self.prepare(x, adjacency)[1])

    def _filtered(self, operator: SparseMatrix, signal: Tensor) -> Tensor:
        if not operator.constant:
            powers = _powers(operator.__matmul__, signal, self.stride, len(self.coefficients))
            return torch.stack(list(powers), dim=-1) @ self.coefficients
        return _FixedGraphFilter.apply(operator, self.stride, self.coefficients, signal)

    def parameter_groups(self, lr: float, weight_decay: float) -> list[ParameterGroup]:
        return [
            ParameterGroup(list(self.mlp.parameters()), lr, weight_decay),
            ParameterGroup([self.coefficients], self.filter_lr, 0.0),
        ]


def _powers(
    step: Callable[[Tensor], Tensor], signal: Tensor, stride: int, count: int
) -> Iterator[Tensor]:
    yield signal
    for _ in range(count - 1):
        for _ in range(stride):
            signal = step(signal)
        yield signal


def _series(
    operator: SparseMatrix, stride: int, weights: Tensor, signal: Tensor, other: Tensor
) -> tuple[Tensor, Tensor]:
    """The filtered signal, and each power's inner product with `other`."""
    if operator.arrays:
        from graphrobust.compute import sparse_kernels

        operands = map(compiled.array, (weights, signal, other))
        total, inner = sparse_kernels.series(operator.arrays, stride, *operands)
        return torch.from_numpy(total), torch.from_numpy(inner)
    total, inner = torch.zeros_like(signal), []
    powers = _powers(operator.multiply, signal, stride, len(weights))
    for weight, power in zip(weights, powers, strict=True):
        total.addcmul_(power, weight)
        inner.append(torch.dot(power.flatten(), other.flatten()))
    return total, torch.stack(inner)


class _FixedGraphFilter(torch.autograd.Function):
    """The filter as one autograd node. ⟨g, Mᵏs⟩ = ⟨(Mᵀ)ᵏg, s⟩, so no power has to be stored."""

    @staticmethod
    def forward(
        ctx: Any, operator: SparseMatrix, stride: int, weights: Tensor, signal: Tensor
    ) -> Tensor:
        ctx.operator = operator
        ctx.stride = stride
        ctx.save_for_backward(weights, signal)
        return _series(operator, stride, weights, signal, signal)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None, Tensor, Tensor]:
        weights, signal = ctx.saved_tensors
        for_signal, for_weights = _series(ctx.operator.T, ctx.stride, weights, upstream, signal)
        return None, None, for_weights, for_signal
