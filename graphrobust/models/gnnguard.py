from typing import Any

from torch import Tensor

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.models.base import NodeFeatures
from graphrobust.models.gcn import GCN
from graphrobust.models.similarity import cosine


class GNNGuard(GCN):
    """Zhang and Zitnik (NeurIPS 2020): each layer weights an edge by how alike its ends' inputs are."""

    linear_in_edges = False

    def __init__(
        self, in_channels: int, out_channels: int, *, threshold: float, **params: Any
    ) -> None:
        super().__init__(in_channels, out_channels, **params)
        self.threshold = threshold

    def admits(self, x: NodeFeatures, pattern: Pattern) -> Tensor:
        return cosine(x, pattern) >= self.threshold

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Any:
        return x, adjacency, self._guarded(x, adjacency)

    def forward(self, prepared: Any) -> Tensor:
        x, adjacency, by_features = prepared
        hidden = self.first(x, by_features).relu_()
        by_hidden = self._guarded(hidden.detach() if self.training else hidden, adjacency)
        return self.second(self.dropout.unscaled(hidden), by_hidden, self.dropout.scale)

    def _guarded(self, inputs: NodeFeatures, adjacency: SparseMatrix) -> SparseMatrix:
        similarity = cosine(inputs, adjacency.pattern)
        kept = adjacency.with_values(adjacency.values * (similarity >= self.threshold))
        weights = kept.values * similarity
        # A row with a whole edge sums to the threshold at least. The floor only steadies an attack's partial edges.
        totals = kept.with_values(weights).row_sums().clamp_min(max(self.threshold, 1e-12))
        return kept.with_values(weights / adjacency.pattern.at_rows(totals)).plus_diagonal(
            1 / (kept.row_sums() + 1)
        )
