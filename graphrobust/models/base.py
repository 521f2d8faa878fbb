"""What the trainer asks of a model."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from scipy import sparse
from torch import Tensor, nn

from graphrobust.compute.optim import Adam, ParameterGroup
from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.graphs.graph import Features
from graphrobust.graphs.views import View

NodeFeatures = Tensor | SparseMatrix
Preparer = Callable[[NodeFeatures, SparseMatrix], Any]


class Model(nn.Module):
    """Built as `Model(in_channels, out_channels, **params)` and called as `model(model.prepare(x, a))`."""

    # Whether the adjacency meets only `@`, `normalized` and `plus_identity`. Attacks can then score all pairs.
    linear_in_edges: ClassVar[bool] = True
    # Whether a new best validation accuracy marks the best epoch too, and not only a new lowest loss.
    keeps_best_accuracy: ClassVar[bool] = False

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Any:
        """The work that depends on the graph but not on the weights, done once for each graph.

        Keep none of it on the model, or an evasion graph would never reach `forward`. It should be
        differentiable in `adjacency.values`.
        """
        raise NotImplementedError

    def preparer_near(self, adjacency: SparseMatrix) -> Preparer:
        """`prepare` for an attack on this graph. It may freeze what has no gradient."""
        return self.prepare

    def admits(self, x: NodeFeatures, pattern: Pattern) -> Tensor | None:
        """Which of these edges would pass the model's filter, if it has one. An attack adds no others."""
        return None

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        """Take from the training graph what belongs with the weights."""

    def parameter_groups(self, lr: float, weight_decay: float) -> list[ParameterGroup]:
        return [ParameterGroup(list(self.parameters()), lr, weight_decay)]

    def train_epoch(
        self, prepared: Any, loss_of: Callable[[Tensor], Tensor], optimizer: Adam
    ) -> None:
        optimizer.minimize(loss_of(self(prepared)))

    def prepare_view(
        self, view: View, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> Any:
        return self.prepare(*tensors_of(view, device, dtype))


def tensors_of(
    view: View, device: torch.device, dtype: torch.dtype = torch.float32
) -> tuple[NodeFeatures, SparseMatrix]:
    return node_features(view.x, device, dtype), SparseMatrix.from_scipy(
        view.adjacency, device, dtype, symmetric=True
    )


def as_dense(x: NodeFeatures) -> Tensor:
    if isinstance(x, Tensor):
        return x
    return x.values.new_zeros(x.shape).index_put_((x.pattern.rows, x.pattern.indices), x.values)


def node_features(
    x: Features, device: torch.device, dtype: torch.dtype = torch.float32
) -> NodeFeatures:
    return (
        SparseMatrix.from_scipy(x, device, dtype)
        if sparse.issparse(x)
        else torch.as_tensor(x, dtype=dtype, device=device)
    )
