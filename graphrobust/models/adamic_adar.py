"""Adamic-Adar: the baseline for links that reads no feature and learns no embedding."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import EDGE_VALUES, FEATURES, Model, NodeFeatures
from graphrobust.models.decoders import PreparedPairs, as_link_logits

_PAIRS_AT_ONCE = 2**14


class AdamicAdar(Model):
    """Adamic and Adar (2003): the sum of 1 / log(degree) over a pair's common neighbours.

    Training fits only a bias and a positive scale, which make that a logit and keep its ranking.
    """

    linear_in_edges = False
    ignores = (FEATURES, EDGE_VALUES)

    def __init__(self) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.tensor(2.0))
        self.bias = nn.Parameter(torch.tensor(-0.5))

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> PreparedPairs:
        return PreparedPairs(adjacency, self.items)

    def forward(self, prepared: PreparedPairs) -> Tensor:
        assert prepared.items
        index = adamic_adar(prepared.graph, prepared.items.pairs)
        return as_link_logits(self.log_scale.exp() * index + self.bias)


def adamic_adar(adjacency: SparseMatrix, pairs: np.ndarray) -> Tensor:
    """Of k × 2 pairs. It is differentiable in the edges' weights."""
    values, pattern = adjacency.values, adjacency.pattern
    rarity = 1 / adjacency.row_sums().clamp_min(2).log()
    indices, indptr = pattern.indices.cpu().numpy(), pattern.indptr.cpu().numpy()
    places = sparse.csr_array((np.arange(1, len(indices) + 1), indices, indptr), adjacency.shape)
    sums = []
    for some in np.split(pairs, range(_PAIRS_AT_ONCE, len(pairs), _PAIRS_AT_ONCE)):
        left, right = places[some[:, 0]], places[some[:, 1]]
        first, second = (left * right.sign()).tocoo(), (left.sign() * right).tocoo()
        pair, common, one, other = (
            torch.as_tensor(each.astype(np.int64), device=values.device)
            for each in (first.row, first.col, first.data - 1, second.data - 1)
        )
        # In double precision the order of the terms cannot break a tie.
        terms = (values[one] * values[other] * rarity[common]).double()
        sums.append(terms.new_zeros(len(some)).index_add(0, pair, terms))
    return torch.cat(sums).to(values)
