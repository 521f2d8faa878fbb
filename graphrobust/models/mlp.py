"""An MLP: the baseline that reads no edge."""

from torch import Tensor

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
        scale = self.dropout.scale
        hidden = self.first(self.dropout.unscaled(x), scale)
        return self.second(self.dropout.relu_unscaled_(hidden), scale)
