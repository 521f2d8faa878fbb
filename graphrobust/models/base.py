"""What the trainer asks of a model."""

from collections.abc import Callable
from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn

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

    def prepare_view(self, view: View, device: torch.device) -> Any:
        adjacency = SparseMatrix.from_scipy(view.adjacency, device, symmetric=True)
        if sparse.issparse(view.x):
            return self.prepare(SparseMatrix.from_scipy(view.x, device), adjacency)
        return self.prepare(torch.as_tensor(view.x, device=device), adjacency)
