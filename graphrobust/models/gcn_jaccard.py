"""GCN-Jaccard: a GCN without the edges between unlike nodes."""

from typing import Any

import torch
from torch import Tensor

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.models.base import NodeFeatures
from graphrobust.models.gcn import GCN
from graphrobust.models.similarity import check_filter, cosine, jaccard


class GCNJaccard(GCN):
    """Wu et al. (IJCAI 2019): a GCN without the edges whose ends' features are unlike."""

    linear_in_edges = False
    binary: Tensor

    def __init__(
        self, in_channels: int, out_channels: int, *, threshold: float, **params: Any
    ) -> None:
        super().__init__(in_channels, out_channels, **params)
        self.threshold = threshold
        self.register_buffer("binary", torch.tensor(False))

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        """The training graph chooses the measure, so that no attacker's features can switch it."""
        values = x.values if isinstance(x, SparseMatrix) else x
        self.binary = ((values == 0) | (values == 1)).all()
        check_filter(self, "gcn-jaccard", x, adjacency)

    def admits(self, x: NodeFeatures, pattern: Pattern) -> Tensor:
        similarity = jaccard if self.binary else cosine
        with torch.no_grad():
            return similarity(x, pattern) >= self.threshold

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Any:
        kept = adjacency.values * self.admits(x, adjacency.pattern)
        return super().prepare(x, adjacency.with_values(kept, symmetric=adjacency.symmetric))
