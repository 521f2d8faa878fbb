from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from graphrobust.compute.optim import Adam
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model, NodeFeatures
from graphrobust.models.layers import Dropout, Linear

Prepared = tuple[NodeFeatures, SparseMatrix, SparseMatrix]


class _Gaussian(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mean, self.variance = (
            Linear(inputs, outputs, bias=False, glorot=True) for _ in range(2)
        )

    def forward(
        self, mean: NodeFeatures, variance: NodeFeatures, scale: float
    ) -> tuple[Tensor, Tensor]:
        return elu(self.mean(mean, scale)), self.variance(variance, scale).relu_()


class RobustGCN(Model):
    """Zhu et al. (KDD 2019): hidden states are Gaussians, and uncertain neighbours count for less."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden: int,
        dropout: float,
        gamma: float,
        kl_penalty: float,
        l2_penalty: float,
    ) -> None:
        super().__init__()
        self.first, self.second = _Gaussian(in_channels, hidden), _Gaussian(hidden, out_channels)
        self.dropout, self.gamma, self.kl_penalty, self.l2_penalty = (
            Dropout(dropout),
            gamma,
            kl_penalty,
            l2_penalty,
        )

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Prepared:
        looped = adjacency.plus_identity()
        return x, looped.normalized(), looped.normalized(-1.0)

    def forward(self, prepared: Prepared) -> Tensor:
        return self._layers(prepared)[1][0]

    def train_epoch(
        self, prepared: Prepared, loss_of: Callable[[Tensor], Tensor], optimizer: Adam
    ) -> None:
        first, (mean, variance) = self._layers(prepared)
        sample = mean + torch.randn_like(mean) * (variance + 1e-8).sqrt()
        optimizer.minimize(loss_of(sample) + self.penalty(*first))

    def penalty(self, mean: Tensor, variance: Tensor) -> Tensor:
        """On the first layer. The divergence from N(0, I) lacks its constant."""
        divergence = (mean.square() + variance - (variance + 1e-8).log()).sum() / (
            2 * mean.shape[1]
        )
        return self.kl_penalty * divergence + self.l2_penalty * sum(
            w.square().sum() for w in self.first.parameters()
        )

    def _layers(self, prepared: Prepared) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """The first layer's Gaussians before propagation, and the output's."""
        x, for_mean, for_variance = prepared

        def propagate(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
            attention = (-self.gamma * variance).exp()
            return for_mean @ (mean * attention), for_variance @ (variance * attention.square())

        x = self.dropout.unscaled(x)
        first = self.first(x, x, self.dropout.scale)
        return first, propagate(
            *self.second(*map(self.dropout.unscaled, propagate(*first)), self.dropout.scale)
        )
