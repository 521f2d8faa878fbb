"""Pro-GNN: a GCN that learns a clean structure as it trains."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits
from torch import Tensor

from graphrobust.compute.dense import add_outer_, symmetric_times
from graphrobust.compute.optim import Adam
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Loss, NodeFeatures, as_dense
from graphrobust.models.gcn import GCN
from graphrobust.support.memory import require_memory

_MOMENTUM = 0.9
_INNER_STEPS = 2
_DEGREE_FLOOR = 1e-3
_ROWS_AT_ONCE = 64  # so that a temporary stays in the cache


@dataclass(frozen=True, eq=False)
class _Observed:
    """The graph as given. Only training needs the features' products."""

    x: NodeFeatures
    adjacency: SparseMatrix

    @cached_property
    def entries(self) -> tuple[Tensor, Tensor]:
        return self.adjacency.pattern.rows.long(), self.adjacency.pattern.indices.long()

    @cached_property
    def feature_products(self) -> Tensor:
        return self.x @ as_dense(self.x).T


class _Normalized:
    """D^-½ (S + I) D^-½ as an operator, since forming it would take passes over n × n.

    It notes each product S·V with its V: the gradient for S is a sum of thin terms in them.
    """

    def __init__(self, structure: Tensor, degrees: Tensor) -> None:
        self._structure = structure
        self._scale = (degrees[:, None] + 1).rsqrt()
        self.products: list[Tensor] = []
        self.operands: list[Tensor] = []

    def __matmul__(self, dense: Tensor) -> Tensor:
        scaled = self._scale * dense
        self.operands.append(scaled.detach())
        self.products.append(symmetric_times(self._structure, scaled))
        return self._scale * (self.products[-1] + scaled)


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
        return super().forward((observed.x, _Normalized(self.structure, self.structure.sum(1))))

    def train_epoch(self, observed: Any, loss_of: Loss, optimizer: Adam) -> None:
        self.eval()
        self._update_structure(observed, loss_of)
        self.train()
        prepared = observed.x, _Normalized(self.structure, self.structure.sum(1))
        for _ in range(_INNER_STEPS):
            optimizer.minimize(loss_of(super().forward(prepared)))

    def _update_structure(self, observed: _Observed, loss_of: Loss) -> None:
        """Each part of the gradient goes straight into the velocity, and is symmetric.

        That lets `eigh` stand in for the slower SVD.
        """
        degrees = self.structure.sum(1)
        left, right, for_degrees = self._task_gradient(observed.x, degrees, loss_of)
        self._velocity.mul_(_MOMENTUM)
        self._add_distance_gradient(observed)
        if self.smoothness:
            for_degrees += self._add_roughness_gradient(observed.feature_products, degrees)
        left = torch.column_stack([left, for_degrees])
        right = torch.column_stack([right, torch.ones_like(degrees)])
        add_outer_(self._velocity, torch.cat([left, right], 1) / 2, torch.cat([right, left], 1))
        self.structure.sub_(self._velocity, alpha=self.structure_lr)
        self._updates += 1
        if self._updates % self.shrink_every == 0:
            self._shrink_eigenvalues(self.shrink_every * self.structure_lr * self.low_rank)
        self.structure.sub_(self.structure_lr * self.sparsity).clamp_(0, 1)

    def _task_gradient(
        self, x: NodeFeatures, degrees: Tensor, loss_of: Loss
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Its two factors at fixed degrees, and the gradient for those."""
        degrees = degrees.detach().requires_grad_()
        operator = _Normalized(self.structure, degrees)
        loss = self.task_weight * loss_of(super().forward((x, operator)))
        for_degrees, *upstream = torch.autograd.grad(loss, [degrees, *operator.products])
        return torch.cat(upstream, 1), torch.cat(operator.operands, 1), for_degrees

    def _add_distance_gradient(self, observed: _Observed) -> None:
        """Of ‖S − A‖. For a moment S holds that difference."""
        on_edges = self.structure[observed.entries]
        self.structure[observed.entries] = on_edges - observed.adjacency.values
        if distance := float(self.structure.norm(dim=1).norm()):
            self._velocity.add_(self.structure, alpha=1 / distance)
        self.structure[observed.entries] = on_edges

    def _add_roughness_gradient(self, products: Tensor, degrees: Tensor) -> Tensor:
        """Of λ·tr(XᵀL̂X) at fixed degrees. Gives the gradient for those."""
        scale = (degrees + _DEGREE_FLOOR).rsqrt()
        on_edges = torch.empty_like(degrees)
        for start in range(0, len(degrees), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            scaled = products[rows] * scale
            self._velocity[rows].addcmul_(scaled, scale[rows, None], value=-self.smoothness)
            on_edges[rows] = scaled.mul_(self.structure[rows]).sum(1)
        on_nodes = _DEGREE_FLOOR * scale * products.diagonal()
        return self.smoothness * scale**3 * (on_nodes + on_edges)

    def _shrink_eigenvalues(self, shrinkage: float) -> None:
        if shrinkage and self.structure.isfinite().all():  # else the trainer reports a divergence
            values, vectors = _eigh(self.structure)
            # Taking off the small change keeps the rounding error small too. It is −shrinkage on
            # about half of the eigenvectors, which the identity then stands for.
            first = int((values <= -shrinkage).sum())
            change = values[first:].clamp(max=shrinkage) + shrinkage
            add_outer_(self.structure, vectors[:, first:] * -change, vectors[:, first:])
            self.structure.diagonal().add_(shrinkage)


def _eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    if matrix.device.type != "cpu":
        return torch.linalg.eigh(matrix)
    # SciPy's LAPACK measures faster than torch's.
    with threadpool_limits(torch.get_num_threads(), "blas"):
        values, vectors = eigh(matrix.numpy().T, driver="evd", check_finite=False)
    return torch.from_numpy(values), torch.from_numpy(vectors)
