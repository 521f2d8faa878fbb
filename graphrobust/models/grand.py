"""GRAND: random propagation, trained for consistency."""

from functools import partial

import torch
from torch import Tensor, nn

from graphrobust.compute.optim import Adam
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.compute.stop_gradient import stop_gradient
from graphrobust.models.base import Loss, Model, NodeFeatures, Propagation
from graphrobust.models.layers import Dropout, Linear

Prepared = tuple[NodeFeatures, SparseMatrix]


class GRAND(Model):
    """Feng et al. (NeurIPS 2020): an MLP on the mean of Â⁰X … ÂᴷX, trained to agree with itself.

    The first layer comes before the propagation, with which it commutes, so X stays sparse.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden: int,
        dropout: float,
        order: int,
        node_dropout: float,
        draws: int,
        consistency: float,
        temperature: float,
    ) -> None:
        super().__init__()
        self.first = Linear(in_channels, hidden, bias=False, glorot=True)
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.second = Linear(hidden, out_channels, glorot=True)
        self.dropout = Dropout(dropout)
        self.node_dropout = Dropout(node_dropout)
        self.order = order
        self.draws = draws
        self.consistency = consistency
        self.temperature = temperature

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Prepared:
        return x, adjacency.plus_identity().normalized()

    def forward(self, prepared: Prepared) -> Tensor:
        x, operator = prepared
        signal = self.first(self.dropout.unscaled(x), self.dropout.scale)
        if self.training:
            signal = signal * self.node_dropout(signal.new_ones(len(signal), 1))
        hidden = self._mean_of_powers(operator, signal) + self.bias
        return self.second(self.dropout.relu_unscaled_(hidden), self.dropout.scale)

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation:
        return partial(self._mean_of_powers, self.prepare(x, adjacency)[1])

    def _mean_of_powers(self, operator: SparseMatrix, signal: Tensor) -> Tensor:
        total = signal
        for _ in range(self.order):
            signal = operator @ signal
            total = total + signal
        return total / (self.order + 1)

    def train_epoch(self, prepared: Prepared, loss_of: Loss, optimizer: Adam) -> None:
        draws = [self(prepared) for _ in range(self.draws)]
        supervised = torch.stack([loss_of(logits) for logits in draws]).mean()
        optimizer.minimize(supervised + self.consistency * self.disagreement(torch.stack(draws)))

    def disagreement(self, logits: Tensor) -> Tensor:
        """The mean squared distance of the draws' probabilities to their sharpened mean."""
        probabilities = logits.softmax(-1)
        sharpened = (stop_gradient(probabilities).mean(0).log() / self.temperature).softmax(-1)
        return (probabilities - sharpened).square().sum(-1).mean()
