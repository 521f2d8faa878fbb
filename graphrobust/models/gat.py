import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model, NodeFeatures
from graphrobust.models.layers import Dropout, Linear
from graphrobust.support.errors import InputError


class Attention(nn.Module):
    """An edge's weight multiplies its share of the softmax, so weight 0 is the same as no edge."""

    def __init__(self, inputs: int, outputs: int, heads: int, dropout: Dropout) -> None:
        super().__init__()
        self.linear = Linear(inputs, heads * outputs, bias=False, glorot=True)
        bound = (6 / (heads + outputs)) ** 0.5
        self.attention = nn.Parameter(torch.empty(2, heads, 1, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(heads * outputs))
        self.heads = heads
        self.dropout = dropout

    def forward(self, x: NodeFeatures, edges: SparseMatrix) -> Tensor:
        """`edges` has a diagonal block for each head, so that one product serves them all."""
        pattern = edges.pattern
        projected = self.linear(self.dropout.unscaled(x), self.dropout.scale)
        values = projected.unflatten(1, (self.heads, -1)).transpose(0, 1).contiguous()
        own, other = (self.attention * values).sum(-1).flatten(1)
        scores = leaky_relu(pattern.at_rows(own) + pattern.at_columns(other), 0.2)
        present = scores.detach().where(edges.values > 0, -torch.inf)
        top = torch.segment_reduce(present, "max", offsets=pattern.indptr)
        exponents = (scores - pattern.at_rows(top)).clamp_max(20)
        shares = edges.with_values(exponents.exp() * edges.values)
        mixed = (self.dropout(shares) @ values.flatten(0, 1)) / shares.row_sums()[:, None]
        return mixed.view_as(values).transpose(0, 1).flatten(1) + self.bias


class GAT(Model):
    """Veličković et al. (ICLR 2018): `heads` heads concatenated, ELU, then one head."""

    linear_in_edges = False

    def __init__(
        self, in_channels: int, out_channels: int, *, hidden: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        if hidden % heads:
            raise InputError(
                f"gat shares its {hidden} hidden units among {heads} heads. Make hidden a multiple."
            )
        self.first = Attention(in_channels, hidden // heads, heads, Dropout(dropout))
        self.second = Attention(hidden, out_channels, 1, Dropout(dropout))

    def prepare(
        self, x: NodeFeatures, adjacency: SparseMatrix
    ) -> tuple[NodeFeatures, SparseMatrix, SparseMatrix]:
        looped = adjacency.plus_identity()
        return x, looped.repeated(self.first.heads), looped

    def forward(self, prepared: tuple[NodeFeatures, SparseMatrix, SparseMatrix]) -> Tensor:
        x, for_heads, looped = prepared
        return self.second(elu(self.first(x, for_heads)), looped)
