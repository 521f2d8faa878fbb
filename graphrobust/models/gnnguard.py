"""GNNGuard: a GCN whose edges are weighted by similarity in each layer."""

from typing import Any

from torch import Tensor

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.compute.stop_gradient import stop_gradient
from graphrobust.models.base import NodeFeatures, Propagation
from graphrobust.models.gcn import GCN
from graphrobust.models.similarity import check_filter, cosine


class GNNGuard(GCN):
    """Zhang and Zitnik (NeurIPS 2020): each layer weights edges by how alike their ends are."""

    linear_in_edges = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        threshold: float,
        carry_cuts: bool,
        **params: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, **params)
        self.threshold = threshold
        self.carry_cuts = carry_cuts

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        check_filter(self, "gnnguard", x, adjacency)

    def admits(self, x: NodeFeatures, pattern: Pattern) -> Tensor:
        return cosine(x, pattern) >= self.threshold

    def edge_strengths(self, x: NodeFeatures, pattern: Pattern) -> Tensor:
        similarity = cosine(x, pattern)
        return similarity * (similarity >= self.threshold)

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation:
        """The first layer's operator serves for both."""
        kept = adjacency.with_values((adjacency.values > 0).to(adjacency.values))
        own = 1 / (kept.row_sums()[:, None] + 1)
        totals = adjacency.row_sums().clamp_min(max(self.threshold, 1e-12))[:, None]

        def layer(signal: Tensor) -> Tensor:
            return (adjacency @ signal) / totals + own * signal

        return lambda signal: layer(layer(signal))

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Any:
        kept, by_features = self._guarded(x, adjacency)
        return x, kept if self.carry_cuts else adjacency, by_features

    def forward(self, prepared: Any) -> Tensor:
        x, edges, by_features = prepared
        hidden = self.first(x, by_features).relu_()
        _, by_hidden = self._guarded(stop_gradient(hidden) if self.training else hidden, edges)
        return self.second(self.dropout.unscaled(hidden), by_hidden, self.dropout.scale)

    def _guarded(
        self, inputs: NodeFeatures, edges: SparseMatrix
    ) -> tuple[SparseMatrix, SparseMatrix]:
        """The edges that a layer keeps, and its operator."""
        similarity = cosine(inputs, edges.pattern)
        kept = edges.with_values(edges.values * (similarity >= self.threshold))
        weights = kept.values * similarity
        # A row with a whole edge sums to the threshold at least. The floor only steadies an
        # attack's partial edges.
        totals = kept.with_values(weights).row_sums().clamp_min(max(self.threshold, 1e-12))
        shares = kept.with_values(weights / edges.pattern.at_rows(totals))
        return kept, shares.plus_diagonal(1 / (kept.row_sums() + 1))
