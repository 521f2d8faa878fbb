"""GIN: sums over the neighbours, which tell apart as many graphs as message passing can."""

from itertools import pairwise

from torch import Tensor, nn

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model, NodeFeatures
from graphrobust.models.layers import Dropout, Linear


class _Layer(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.first = Linear(inputs, hidden, bias=False)
        self.norm = nn.BatchNorm1d(hidden)
        self.dropout = Dropout(dropout)
        self.second = Linear(hidden, outputs)

    def forward(self, x: NodeFeatures, looped: SparseMatrix) -> Tensor:
        hidden = self.dropout.relu_unscaled_(self.norm(looped @ self.first(x)))
        return self.second(hidden, self.dropout.scale)


class GIN(Model):
    """Xu et al. (ICLR 2019) with ε = 0: each layer is an MLP of (A + I) H, with a batch norm."""

    linear_in_edges = False  # it is, but the factors of so many layers would not be thin

    def __init__(
        self, in_channels: int, out_channels: int, *, hidden: int, dropout: float, layers: int
    ) -> None:
        super().__init__()
        widths = pairwise([in_channels, *[hidden] * (layers - 1), out_channels])
        rates = [*[0.0] * (layers - 1), dropout]
        self.layers = nn.ModuleList(
            _Layer(inputs, hidden, outputs, rate)
            for (inputs, outputs), rate in zip(widths, rates, strict=True)
        )

    def prepare(
        self, x: NodeFeatures, adjacency: SparseMatrix
    ) -> tuple[NodeFeatures, SparseMatrix]:
        return x, adjacency.plus_identity()

    def forward(self, prepared: tuple[NodeFeatures, SparseMatrix]) -> Tensor:
        x, looped = prepared
        first, *others = self.layers
        hidden = first(x, looped)
        for layer in others:
            hidden = layer(hidden.relu_(), looped)
        return hidden
