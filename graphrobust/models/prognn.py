from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits
from torch import Tensor

from graphrobust.compute.optim import Adam
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Loss, NodeFeatures, as_dense
from graphrobust.models.gcn import GCN
from graphrobust.support.memory import require_memory

_MOMENTUM = 0.9
_INNER_STEPS = 2


@dataclass(frozen=True, eq=False)
class _Observed:
    """The graph as given. Only training needs its dense forms."""

    x: NodeFeatures
    adjacency: SparseMatrix

    @cached_property
    def dense(self) -> Tensor:
        return as_dense(self.adjacency)

    @cached_property
    def feature_products(self) -> Tensor:
        return self.x @ as_dense(self.x).T


class _Normalized:
    """D^-½ (S + I) D^-½ as an operator, since forming it would take passes over n × n."""

    def __init__(self, structure: Tensor) -> None:
        self._structure = structure
        self._scale = (structure.sum(1, keepdim=True) + 1).rsqrt()

    def __matmul__(self, dense: Tensor) -> Tensor:
        scaled = self._scale * dense
        return self._scale * (self._structure @ scaled + scaled)


class ProGNN(GCN):
    """Jin et al. (KDD 2020): a GCN on a learned sparse, low-rank and feature-smooth S near A."""

    # As in its reference code, because the loss rises while S is being cleaned.
    keeps_best_accuracy = True
    structure: Tensor

    def __init__(
        self,
        *channels: int,
        sparsity: float,
        low_rank: float,
        task_weight: float,
        smoothness: float,
        structure_lr: float,
        shrink_every: int,
        **params: Any,
    ) -> None:
        super().__init__(*channels, **params)
        self.sparsity = sparsity
        self.low_rank = low_rank
        self.task_weight = task_weight
        self.smoothness = smoothness
        self.structure_lr = structure_lr
        self.shrink_every = shrink_every
        self._updates = 0
        self.register_buffer("structure", torch.empty(0))

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Any:
        return _Observed(x, adjacency)

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        """It is over the learned structure, and not over the graph."""

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        nodes = adjacency.shape[0]
        remedy = "Use gcn-svd or gcn-jaccard instead."
        require_memory(60 * nodes**2, f"prognn on {nodes:,} nodes", remedy, adjacency.values.device)
        self.structure = as_dense(adjacency)
        self._velocity = torch.zeros_like(self.structure)

    def load_state_dict(self, state_dict: Any, *arguments: Any, **options: Any) -> Any:
        if "structure" in state_dict:
            self.structure = self.structure.new_empty(state_dict["structure"].shape)
        return super().load_state_dict(state_dict, *arguments, **options)

    def forward(self, observed: Any) -> Tensor:
        return self._classify(observed.x, self.structure)

    def train_epoch(self, observed: Any, loss_of: Loss, optimizer: Adam) -> None:
        self.eval()
        self._update_structure(observed, loss_of)
        self.train()
        for _ in range(_INNER_STEPS):
            super().train_epoch(observed, loss_of, optimizer)

    def _classify(self, x: NodeFeatures, structure: Tensor) -> Tensor:
        return super().forward((x, _Normalized(structure)))

    def _update_structure(self, observed: _Observed, loss_of: Loss) -> None:
        s = self.structure.detach().requires_grad_()
        distance = (s - observed.dense).norm()
        loss = distance + self.task_weight * loss_of(self._classify(observed.x, s))
        if self.smoothness:
            loss = loss + self.smoothness * _roughness(s, observed.feature_products)
        (gradient,) = torch.autograd.grad(loss, s)
        # A symmetric S lets `eigh` stand in for the slower SVD.
        self._velocity.mul_(_MOMENTUM).add_(gradient + gradient.T, alpha=0.5)
        self.structure.sub_(self._velocity, alpha=self.structure_lr)
        self._updates += 1
        if self._updates % self.shrink_every == 0:
            self._shrink_eigenvalues(self.shrink_every * self.structure_lr * self.low_rank)
        self.structure.sub_(self.structure_lr * self.sparsity).clamp_(0, 1)

    def _shrink_eigenvalues(self, shrinkage: float) -> None:
        if shrinkage and self.structure.isfinite().all():  # else the trainer reports a divergence
            values, vectors = _eigh(self.structure)
            # Taking off the small change keeps the rounding error small too.
            change = values.clamp(-shrinkage, shrinkage)
            self.structure.addmm_(vectors * change, vectors.T, alpha=-1)


def _roughness(structure: Tensor, feature_products: Tensor) -> Tensor:
    """The trace of XᵀL̂X."""
    degrees = structure.sum(1)
    scale = (degrees + 1e-3).rsqrt()
    on_nodes = (degrees * scale**2) @ feature_products.diagonal()
    on_edges = scale @ (structure * feature_products) @ scale
    return on_nodes - on_edges


def _eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    if matrix.device.type != "cpu":
        return torch.linalg.eigh(matrix)
    # SciPy's LAPACK measures faster than torch's.
    with threadpool_limits(torch.get_num_threads(), "blas"):
        values, vectors = eigh(matrix.numpy(), driver="evd", check_finite=False)
    return torch.from_numpy(values), torch.from_numpy(vectors)
