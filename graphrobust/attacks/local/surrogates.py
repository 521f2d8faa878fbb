"""The two surrogates as plain arrays. Each is trained once, for all targets."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.local.neighbourhoods import Neighbourhoods
from graphrobust.attacks.local.slopes import Head
from graphrobust.attacks.surrogate import (
    SURROGATE_HIDDEN,
    assumed_labels,
    surrogate,
    surrogate_seed,
)
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.runtime import running_on
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.graph import Features
from graphrobust.graphs.views import with_validation
from graphrobust.models import MODELS
from graphrobust.models.base import Model, NodeFeatures
from graphrobust.models.gcn import GCN
from graphrobust.models.layers import Linear
from graphrobust.training.trainer import Trainer


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A node sends x · `weights` + `constant` into the first propagation, and `head` follows."""

    weights: np.ndarray
    constant: np.ndarray
    head: Head

    def on(self, task: AttackTask) -> Neighbourhoods:
        """The task's graph, which the caller may change."""
        seen = task.view
        if task.earlier and task.earlier.edits.count:
            return Neighbourhoods(seen.adjacency, self._rows(seen.x))
        rows = task.shared((self, "rows"), lambda: self._rows(seen.x))
        if task.earlier:
            return Neighbourhoods(seen.adjacency, rows.copy())
        return task.shared(self, lambda: Neighbourhoods(seen.adjacency, rows)).copy()

    def _rows(self, x: Features) -> np.ndarray:
        return x @ self.weights.astype(x.dtype) + self.constant  # x is too large to convert


def linear_surrogate(task: AttackTask) -> Surrogate:
    """Â²XW, with a constant among the features: without one it could not learn a rare class."""

    def fit() -> Surrogate:
        graph = with_validation(replace(task.clean, arcs=None))
        with running_on(task.device, task.threads, surrogate_seed(task)) as device:
            model = _LinearGCN(graph.inputs.shape[1], graph.num_classes)
            trainer = Trainer(model, graph, MODELS.builtin["gcn"].resolve(), device)
            trainer.fit("Training the linear surrogate")
        first, constant, second = map(_array, model.parameters())
        return Surrogate(first @ second, constant @ second, Head.identity(graph.num_classes))

    return task.shared(linear_surrogate, fit)


def gcn_surrogate(task: AttackTask) -> Surrogate:
    """The GCN that the other transferred attacks use."""

    def fit() -> Surrogate:
        with task.running() as device:
            model = surrogate(task, device)
        assert isinstance(model, GCN)
        later = (model.first.bias, model.second.linear.weight, model.second.bias)
        first_bias, weights, second_bias = map(_array, later)
        head = Head(first_bias, weights, second_bias, rectifies=True)
        return Surrogate(_array(model.first.linear.weight), np.zeros_like(first_bias), head)

    return task.shared(gcn_surrogate, fit)


def labels_of(task: AttackTask) -> np.ndarray:
    """Those that the attacker knows, and else the predictions of the GCN that the recipes ask."""

    def predict() -> np.ndarray:
        with task.running() as device:
            return assumed_labels(task, surrogate(task, device), device)

    return task.shared(labels_of, predict)


class _LinearGCN(Model):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first = Linear(in_channels, SURROGATE_HIDDEN, glorot=True)
        self.second = Linear(SURROGATE_HIDDEN, out_channels, bias=False, glorot=True)

    def prepare(
        self, x: NodeFeatures, adjacency: SparseMatrix
    ) -> tuple[NodeFeatures, SparseMatrix]:
        return x, adjacency.plus_identity().normalized()

    def forward(self, prepared: tuple[NodeFeatures, SparseMatrix]) -> Tensor:
        x, operator = prepared
        second = self.second.weight
        rows = x @ (self.first.weight @ second) + self.first.bias @ second
        return operator @ (operator @ rows)


def _array(weights: Tensor) -> np.ndarray:
    return weights.detach().to("cpu", torch.float64).numpy()
