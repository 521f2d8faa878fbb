"""FAGCN: a model with signed attention on each edge."""

from torch import Tensor, nn

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model, NodeFeatures
from graphrobust.models.layers import Dropout, Linear


class FAGCN(Model):
    """Bo et al. (AAAI 2021): each edge learns a signed weight, so it can smooth or sharpen."""

    linear_in_edges = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden: int,
        dropout: float,
        layers: int,
        residual: float,
    ) -> None:
        super().__init__()
        self.first = Linear(in_channels, hidden, glorot=True)
        self.last = Linear(hidden, out_channels, glorot=True)
        gates = [Linear(hidden, 2, bias=False, glorot=True) for _ in range(layers)]
        self.gates = nn.ModuleList(gates)
        self.dropout = Dropout(dropout)
        self.residual = residual

    def prepare(
        self, x: NodeFeatures, adjacency: SparseMatrix
    ) -> tuple[NodeFeatures, SparseMatrix]:
        return x, adjacency.normalized()

    def forward(self, prepared: tuple[NodeFeatures, SparseMatrix]) -> Tensor:
        x, operator = prepared
        embedded = self.first(self.dropout.unscaled(x), self.dropout.scale).relu_()
        hidden = start = self.dropout(embedded)
        for gate in self.gates:
            own, other = gate(hidden).T
            signs = (operator.pattern.at_rows(own) + operator.pattern.at_columns(other)).tanh()
            signed = self.dropout(operator.with_values(signs * operator.values))
            hidden = (signed @ hidden).add_(start, alpha=self.residual)
        return self.last(hidden)
