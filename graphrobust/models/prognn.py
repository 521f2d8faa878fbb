from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits
from torch import Tensor

from graphrobust.compute.optim import Adam
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import NodeFeatures, as_dense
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
    """D^-½ (S + I) D^-½ as an operator, which spares the passes over n × n that forming it would take."""

    def __init__(self, structure: Tensor) -> None:
        self._structure, self._scale = structure, (structure.sum(1, keepdim=True) + 1).rsqrt()

    def __matmul__(self, dense: Tensor) -> Tensor:
        scaled = self._scale * dense
        return self._scale * (self._structure @ scaled + scaled)


class ProGNN(GCN):
    """Jin et al. (KDD 2020): a GCN on a learned sparse, low-rank and feature-smooth structure S near A."""

    keeps_best_accuracy = (
        True  # as its reference code does: the loss rises while S is being cleaned
    )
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
        self.sparsity, self.low_rank, self.task_weight, self.smoothness = (
            sparsity,
            low_rank,
            task_weight,
            smoothness,
        )
        self.structure_lr, self.shrink_every, self._updates = structure_lr, shrink_every, 0
        self.register_buffer("structure", torch.empty(0))

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Any:
        return _Observed(x, adjacency)

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        nodes, device = adjacency.shape[0], adjacency.values.device
        require_memory(
            60 * nodes**2,
            f"prognn on {nodes:,} nodes",
            "Use gcn-svd or gcn-jaccard instead.",
            device,
        )
        self.structure = as_dense(adjacency)
        self._velocity = torch.zeros_like(self.structure)

    def load_state_dict(self, state_dict: Any, *arguments: Any, **options: Any) -> Any:
        self.structure = self.structure.new_empty(state_dict["structure"].shape)
        return super().load_state_dict(state_dict, *arguments, **options)

    def forward(self, observed: Any) -> Tensor:
        return self._classify(observed.x, self.structure)

    def train_epoch(
        self, observed: Any, loss_of: Callable[[Tensor], Tensor], optimizer: Adam
    ) -> None:
        self.eval()
        self._update_structure(observed, loss_of)
        self.train()
        for _ in range(_INNER_STEPS):
            super().train_epoch(observed, loss_of, optimizer)

    def _classify(self, x: NodeFeatures, structure: Tensor) -> Tensor:
        return super().forward((x, _Normalized(structure)))

    def _update_structure(self, observed: _Observed, loss_of: Callable[[Tensor], Tensor]) -> None:
        s = self.structure.detach().requires_grad_()
        loss = (s - observed.dense).norm() + self.task_weight * loss_of(
            self._classify(observed.x, s)
        )
        if self.smoothness:
            degrees, products = s.sum(1), observed.feature_products
            scale = (degrees + 1e-3).rsqrt()
            trace = (degrees * scale**2) @ products.diagonal() - scale @ (
                s * products
            ) @ scale  # of XᵀL̂X
            loss = loss + self.smoothness * trace
        (gradient,) = torch.autograd.grad(loss, s)
        # A symmetric S lets `eigh` stand in for the slower SVD.
        self._velocity.mul_(_MOMENTUM).add_(gradient + gradient.T, alpha=0.5)
        s = self.structure.sub_(self._velocity, alpha=self.structure_lr)
        self._updates += 1
        shrinkage = (
            0
            if self._updates % self.shrink_every
            else self.shrink_every * self.structure_lr * self.low_rank
        )
        if shrinkage and s.isfinite().all():  # else the trainer reports the divergence
            values, vectors = _eigh(s)
            # Taking off the small change keeps the rounding error small too.
            change = values.clamp(-shrinkage, shrinkage)
            s.addmm_(vectors * change, vectors.T, alpha=-1)
        s.sub_(self.structure_lr * self.sparsity).clamp_(0, 1)


def _eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    if matrix.device.type != "cpu":
        return torch.linalg.eigh(matrix)
    with threadpool_limits(
        torch.get_num_threads(), "blas"
    ):  # SciPy's LAPACK measures faster than torch's
        values, vectors = eigh(matrix.numpy(), driver="evd", check_finite=False)
    return torch.from_numpy(values), torch.from_numpy(vectors)
