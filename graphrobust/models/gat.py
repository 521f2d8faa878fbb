"""GAT: two layers of graph attention."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu

from graphrobust.compute import dense
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model, NodeFeatures
from graphrobust.models.layers import Dropout, Linear
from graphrobust.support.errors import InputError


@dataclass(frozen=True, eq=False)
class _LoopedEdges:
    looped: SparseMatrix
    heads: int

    @cached_property
    def for_each_head(self) -> SparseMatrix:
        """A diagonal block for each head, so that one product serves them all."""
        return self.looped if self.heads == 1 else self.looped.repeated(self.heads)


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

    def forward(self, x: NodeFeatures, edges: _LoopedEdges) -> Tensor:
        projected = self.linear(self.dropout.unscaled(x), self.dropout.scale)
        own_head = torch.eye(self.heads).to(projected)[:, :, None]
        scorers = (self.attention * own_head).view(2 * self.heads, -1)
        ends = dense.times(projected, scorers.T).unflatten(1, (2, self.heads))
        values = projected.unflatten(1, (self.heads, -1))
        return self._mixed(edges.for_each_head, ends, values).flatten(1) + self.bias

    def _mixed(self, edges: SparseMatrix, ends: Tensor, values: Tensor) -> Tensor:
        pattern = edges.pattern
        own, other = ends.permute(1, 2, 0).flatten(1)
        scores = leaky_relu(pattern.at_rows(own) + pattern.at_columns(other), 0.2)
        present = scores.detach().where(edges.values > 0, -torch.inf)
        top = torch.segment_reduce(present, "max", offsets=pattern.indptr)
        exponents = (scores - pattern.at_rows(top)).clamp_max(20)
        shares = edges.with_values(exponents.exp() * edges.values)
        by_head = values.transpose(0, 1).flatten(0, 1)
        mixed = (self.dropout(shares) @ by_head) / shares.row_sums()[:, None]
        return mixed.unflatten(0, (self.heads, -1)).transpose(0, 1)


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
    ) -> tuple[NodeFeatures, _LoopedEdges, _LoopedEdges]:
        looped = adjacency.plus_identity()
        return x, _LoopedEdges(looped, self.first.heads), _LoopedEdges(looped, 1)

    def forward(self, prepared: tuple[NodeFeatures, _LoopedEdges, _LoopedEdges]) -> Tensor:
        x, for_first, for_second = prepared
        return self.second(elu(self.first(x, for_first)), for_second)
