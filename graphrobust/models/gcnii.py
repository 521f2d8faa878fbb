"""GCNII: a deep GCN with an initial residual."""

import math

import torch
from torch import Tensor, nn

from graphrobust.compute.optim import ParameterGroup
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model, NodeFeatures, Propagation
from graphrobust.models.layers import Dropout, Linear

_NEGLIGIBLE = 0.1  # the share of the signal that is left for the deeper layers


class GCNII(Model):
    """Chen et al. (ICML 2020): a deep GCN with an initial residual and near-identity weights."""

    linear_in_edges = False  # it is, but the factors of so many layers would not be thin

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden: int,
        dropout: float,
        layers: int,
        residual: float,
        theta: float,
        layer_weight_decay: float,
    ) -> None:
        super().__init__()
        self.first = Linear(in_channels, hidden)
        self.last = Linear(hidden, out_channels)
        bound = hidden**-0.5
        self.weights = nn.Parameter(torch.empty(layers, hidden, hidden).uniform_(-bound, bound))
        self.dropout = Dropout(dropout)
        self.strengths = [math.log(theta / layer + 1) for layer in range(1, layers + 1)]
        self.residual = residual
        self.layer_weight_decay = layer_weight_decay

    def prepare(
        self, x: NodeFeatures, adjacency: SparseMatrix
    ) -> tuple[NodeFeatures, SparseMatrix]:
        return x, adjacency.plus_identity().normalized()

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation:
        """With the identity for each layer's weights, it is personalised PageRank."""
        operator = self.prepare(x, adjacency)[1]
        kept = 1 - self.residual
        layers = max(1, sum(kept**layer > _NEGLIGIBLE for layer in range(len(self.strengths))))

        def spread(signal: Tensor) -> Tensor:
            hidden = signal
            for _ in range(layers):
                hidden = (operator @ hidden).lerp(signal, self.residual)
            return hidden

        return spread

    def forward(self, prepared: tuple[NodeFeatures, SparseMatrix]) -> Tensor:
        x, operator = prepared
        scale = self.dropout.scale
        strengths = self.weights.new_tensor(self.strengths)[:, None, None]
        identity = torch.eye(self.weights.shape[1]).to(self.weights)
        mappings = identity * (1 - strengths) + strengths * self.weights
        damped = operator.values * ((1 - self.residual) * scale)
        operator = operator.with_values(damped, symmetric=operator.symmetric)
        start = self.first(self.dropout.unscaled(x), scale).relu_()
        hidden = self.dropout.unscaled(start)
        residual = self.residual * start
        for mapping in mappings:
            hidden = self.dropout.relu_unscaled_((operator @ hidden).add_(residual) @ mapping)
        return self.last(hidden, scale)

    def parameter_groups(self, lr: float, weight_decay: float) -> list[ParameterGroup]:
        return [
            ParameterGroup([*self.first.parameters(), *self.last.parameters()], lr, weight_decay),
            ParameterGroup([self.weights], lr, self.layer_weight_decay),
        ]
