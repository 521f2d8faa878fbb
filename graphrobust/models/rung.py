"""RUNG: smoothing that cuts the edges between distant predictions."""

from functools import partial
from typing import NamedTuple

from torch import Tensor

from graphrobust.compute.sparse import SparseMatrix, squared_distances
from graphrobust.compute.stop_gradient import stop_gradient
from graphrobust.models.appnp import spread
from graphrobust.models.base import Model, NodeFeatures, Propagation
from graphrobust.models.mlp import MLP

_SOFTENING = 0.01  # keeps the weight of two equal nodes finite


class Prepared(NamedTuple):
    """What RUNG needs of one graph."""

    x: NodeFeatures
    edges: SparseMatrix
    degrees: Tensor  # of A + I, as a column


class RUNG(Model):
    """Hou et al. (NeurIPS 2024): an edge counts less as its ends differ, and past γ not at all.

    Training treats the edges' weights as constants, as its authors do. An attack gets their true
    gradient.
    """

    linear_in_edges = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden: int,
        dropout: float,
        layers: int,
        fidelity: float,
        gamma: float,
    ) -> None:
        super().__init__()
        self.mlp = MLP(in_channels, out_channels, hidden=hidden, dropout=dropout)
        self.steps = layers
        self.fidelity = fidelity
        self.gamma = gamma

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Prepared:
        return Prepared(x, adjacency, adjacency.row_sums()[:, None] + 1)

    def forward(self, prepared: Prepared) -> Tensor:
        x, edges, degrees = prepared
        # In G = F/√d̃ a step is G ← ((W⊙A)G + λd̃G⁰)/(Σⱼ(W⊙A) + λd̃).
        roots = degrees.sqrt()
        signal = self.mlp(x) / roots
        anchor_weights = self.fidelity * degrees
        anchors = anchor_weights * signal
        for _ in range(self.steps):
            weighted = self._reweighted(edges, stop_gradient(signal) if self.training else signal)
            totals = weighted.row_sums()[:, None] + anchor_weights
            signal = (weighted @ signal + anchors) / totals
        return signal * roots

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation:
        """With equal weights on all edges it is close to personalised PageRank."""
        teleport = self.fidelity / (1 + self.fidelity)
        return partial(spread, adjacency.plus_identity().normalized(), teleport, self.steps)

    def _reweighted(self, edges: SparseMatrix, signal: Tensor) -> SparseMatrix:
        inverse = (squared_distances(edges.pattern, signal, signal) + _SOFTENING).rsqrt()
        weights = (inverse - 1 / self.gamma).relu() / 2
        return edges.with_values(weights * edges.values, symmetric=edges.symmetric)
