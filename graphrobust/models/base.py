"""What the trainer asks of a model."""

from collections.abc import Callable
from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn

from graphrobust.graph import Features
from graphrobust.optim import Adam, ParameterGroup
from graphrobust.sparse import SparseMatrix
from graphrobust.views import View

NodeFeatures = Tensor | SparseMatrix


class Model(nn.Module):
    """Built as `Model(in_channels, out_channels, **params)` and called as `model(model.prepare(x, a))`."""

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Any:
        """The work that depends on the graph but not on the weights, done once for each graph.

        Keep none of it on the model, or an evasion graph would never reach `forward`. It should be
        differentiable in `adjacency.values`.
        """
        raise NotImplementedError

    def parameter_groups(self, lr: float, weight_decay: float) -> list[ParameterGroup]:
        return [ParameterGroup(list(self.parameters()), lr, weight_decay)]

    def train_epoch(self, prepared: Any, loss_of: Callable[[Tensor], Tensor], optimizer: Adam) -> None:
        optimizer.minimize(loss_of(self(prepared)))

    def prepare_view(self, view: View, device: torch.device, dtype: torch.dtype = torch.float32) -> Any:
        adjacency = SparseMatrix.from_scipy(view.adjacency, device, dtype, symmetric=True)
        return self.prepare(node_features(view.x, device, dtype), adjacency)


def node_features(x: Features, device: torch.device, dtype: torch.dtype = torch.float32) -> NodeFeatures:
    return (
        SparseMatrix.from_scipy(x, device, dtype)
        if sparse.issparse(x)
        else torch.as_tensor(x, dtype=dtype, device=device)
    )
