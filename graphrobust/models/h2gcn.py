"""H2GCN: a model that keeps one and two hops apart."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model, NodeFeatures, Preparer
from graphrobust.models.layers import Dropout, Linear
from graphrobust.support.memory import require_memory


class H2GCN(Model):
    """Zhu et al. (NeurIPS 2020): a node, its neighbours and their neighbours, kept apart."""

    def __init__(
        self, in_channels: int, out_channels: int, *, hidden: int, dropout: float, layers: int
    ) -> None:
        super().__init__()
        self.first = Linear(in_channels, hidden, bias=False, glorot=True)
        self.last = Linear(hidden * (2 ** (layers + 1) - 1), out_channels, bias=False, glorot=True)
        self.dropout = Dropout(dropout)
        self.rounds = layers

    def prepare(
        self, x: NodeFeatures, adjacency: SparseMatrix
    ) -> tuple[NodeFeatures, SparseMatrix, SparseMatrix]:
        return self.preparer_near(adjacency)(x, adjacency)

    def preparer_near(self, adjacency: SparseMatrix) -> Preparer:
        """Which pairs are two hops apart has no gradient, so it stays as it is in `adjacency`."""
        edges = (adjacency.to_scipy() > 0).astype(np.float32)
        device = adjacency.values.device
        nodes = edges.shape[0]
        walks = float(np.sum(np.diff(edges.indptr).astype(float) ** 2))
        needed = 60 * min(walks, nodes**2) + 20 * nodes * len(self.last.weight)
        remedy = "Use evennet or gprgnn instead."
        require_memory(needed, "h2gcn's two-hop neighbourhoods", remedy, device)
        nearer = (edges + sparse.eye_array(nodes, format="csr")).astype(bool)
        reached = ((edges @ edges) > 0) > nearer
        pairs = SparseMatrix.from_scipy(reached, device, adjacency.values.dtype, symmetric=True)
        two_hops = pairs.normalized()
        return lambda x, changed: (x, changed.normalized(), two_hops)

    def forward(self, prepared: tuple[NodeFeatures, SparseMatrix, SparseMatrix]) -> Tensor:
        x, one_hop, two_hops = prepared
        rounds = [self.first(x).relu_()]
        for _ in range(self.rounds):
            rounds.append(torch.cat([one_hop @ rounds[-1], two_hops @ rounds[-1]], 1))
        return self.last(self.dropout.unscaled(torch.cat(rounds, 1)), self.dropout.scale)
