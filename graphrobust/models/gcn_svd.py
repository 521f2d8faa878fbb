"""GCN-SVD: a GCN on a low-rank adjacency."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits
from torch import Tensor

from graphrobust.compute.sparse import Pattern, SparseMatrix, degree_power
from graphrobust.models.base import NodeFeatures, Preparer, Propagation
from graphrobust.models.gcn import GCN, twice


class _LowRank:
    """D^-½ (left · rightᵀ + I) D^-½, kept factored."""

    def __init__(self, left: Tensor, right: Tensor) -> None:
        scale = degree_power(left @ right.sum(0) + 1, -0.5)[:, None]
        self._left = scale * left
        self._right = (scale * right).T
        self._loops = scale.square()

    def __matmul__(self, dense: Tensor) -> Tensor:
        return torch.addmm(self._loops * dense, self._left, self._right @ dense)


class GCNSVD(GCN):
    """Entezari et al. (WSDM 2020): a GCN on the best approximation of A of a low rank."""

    def __init__(self, in_channels: int, out_channels: int, *, rank: int, **params: Any) -> None:
        super().__init__(in_channels, out_channels, **params)
        self.rank = rank

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Any:
        basis = _basis(adjacency.pattern, adjacency.values, self.rank)
        return x, _LowRank(basis @ (basis.T @ (adjacency @ basis)), basis)

    def preparer_near(self, adjacency: SparseMatrix) -> Preparer:
        """ΠA′ + A′Π − ΠA′Π, with Π = UUᵀ frozen at `adjacency`. For A′ = A it is UΛUᵀ.

        ΠA′Π alone would miss how an edge to a hub moves a node within the eigenvectors, which is
        the weak spot.
        """
        basis = _basis(adjacency.pattern, adjacency.values, self.rank)
        return lambda x, changed: (x, _near(basis, changed))

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation:
        basis = _latest_basis(adjacency.pattern, adjacency.values, self.rank)
        return twice(_near(basis, adjacency))


def _near(basis: Tensor, adjacency: SparseMatrix) -> _LowRank:
    image = adjacency @ basis
    outside = image - basis @ (basis.T @ image)
    return _LowRank(torch.cat([basis, outside], 1), torch.cat([image, basis], 1))


def _basis(pattern: Pattern, values: Tensor, rank: int) -> Tensor:
    matrix = SparseMatrix(pattern, values).to_scipy().astype(np.float64)
    return torch.as_tensor(_leading_eigenvectors(matrix, rank)).to(values).contiguous()


_latest_basis = lru_cache(maxsize=1)(_basis)  # a step of Metattack asks twice for the same


def _leading_eigenvectors(matrix: Any, count: int) -> np.ndarray:
    nodes = matrix.shape[0]
    if not matrix.count_nonzero():  # any basis serves, and ARPACK would fail
        return np.eye(nodes, 1)
    if count >= nodes - 1:  # beyond ARPACK, and as small as the factors
        values, vectors = np.linalg.eigh(matrix.toarray())
        return vectors[:, np.argsort(-abs(values))[:count]]
    start = np.random.default_rng(0).standard_normal(nodes)
    with threadpool_limits(1, "blas"):  # its small products lose by threads
        return eigsh(matrix, count, which="LM", v0=start, tol=1e-7)[1]
