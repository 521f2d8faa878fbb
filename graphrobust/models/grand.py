import torch
from torch import Tensor, nn

from graphrobust.compute.optim import Adam
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Loss, Model, NodeFeatures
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
        power = self.first(self.dropout.unscaled(x), self.dropout.scale)
        if self.training:
            power = power * self.node_dropout(power.new_ones(len(power), 1))
        total = power
        for _ in range(self.order):
            power = operator @ power
            total = total + power
        hidden = torch.add(self.bias, total, alpha=1 / (self.order + 1))
        return self.second(self.dropout.relu_unscaled_(hidden), self.dropout.scale)

    def train_epoch(self, prepared: Prepared, loss_of: Loss, optimizer: Adam) -> None:
        draws = [self(prepared) for _ in range(self.draws)]
        supervised = torch.stack([loss_of(logits) for logits in draws]).mean()
        optimizer.minimize(supervised + self.consistency * self.disagreement(torch.stack(draws)))

    def disagreement(self, logits: Tensor) -> Tensor:
        """The mean squared distance of the draws' probabilities to their sharpened mean."""
        probabilities = logits.softmax(-1)
        sharpened = (probabilities.detach().mean(0).log() / self.temperature).softmax(-1)
        return (probabilities - sharpened).square().sum(-1).mean()
