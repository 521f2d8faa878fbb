"""RobustGCN: a GCN with Gaussian hidden states."""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from graphrobust.compute.optim import Adam
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Loss, Model, NodeFeatures, Propagation
from graphrobust.models.gcn import twice
from graphrobust.models.layers import Dropout, Linear

Prepared = tuple[NodeFeatures, SparseMatrix, SparseMatrix]


class _Gaussian(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mean = Linear(inputs, outputs, bias=False, glorot=True)
        self.variance = Linear(inputs, outputs, bias=False, glorot=True)

    def forward(
        self, mean: NodeFeatures, variance: NodeFeatures, scale: float
    ) -> tuple[Tensor, Tensor]:
        return elu(self.mean(mean, scale)), self.variance(variance, scale).relu_()


class RobustGCN(Model):
    """Zhu et al. (KDD 2019): hidden states are Gaussians; uncertain neighbours count less."""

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
        self.first = _Gaussian(in_channels, hidden)
        self.second = _Gaussian(hidden, out_channels)
        self.dropout = Dropout(dropout)
        self.gamma = gamma
        self.kl_penalty = kl_penalty
        self.l2_penalty = l2_penalty

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Prepared:
        looped = adjacency.plus_identity()
        return x, looped.normalized(), looped.normalized(-1.0)

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation:
        """That of the means, with even attention."""
        return twice(adjacency.plus_identity().normalized())

    def forward(self, prepared: Prepared) -> Tensor:
        _, (mean, _) = self._layers(prepared)
        return mean

    def train_epoch(self, prepared: Prepared, loss_of: Loss, optimizer: Adam) -> None:
        first, (mean, variance) = self._layers(prepared)
        sample = mean + torch.randn_like(mean) * (variance + 1e-8).sqrt()
        optimizer.minimize(loss_of(sample) + self.penalty(*first))

    def penalty(self, mean: Tensor, variance: Tensor) -> Tensor:
        """On the first layer. The divergence from N(0, I) lacks its constant."""
        terms = mean.square() + variance - (variance + 1e-8).log()
        divergence = terms.sum() / (2 * mean.shape[1])
        size = sum(weight.square().sum() for weight in self.first.parameters())
        return self.kl_penalty * divergence + self.l2_penalty * size

    def _layers(self, prepared: Prepared) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """The first layer's Gaussians before propagation, and the output's."""
        x, for_mean, for_variance = prepared

        def propagate(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
            attention = (-self.gamma * variance).exp()
            return for_mean @ (mean * attention), for_variance @ (variance * attention.square())

        x = self.dropout.unscaled(x)
        first = self.first(x, x, self.dropout.scale)
        mean, variance = map(self.dropout.unscaled, propagate(*first))
        second = self.second(mean, variance, self.dropout.scale)
        return first, propagate(*second)
