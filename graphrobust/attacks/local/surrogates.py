"""The two surrogates as plain arrays. Each is trained once, for all targets."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.local.linear import linear_weights
from graphrobust.attacks.local.neighbourhoods import Neighbourhoods
from graphrobust.attacks.local.slopes import Head
from graphrobust.attacks.surrogate import (
    assumed_labels,
    surrogate,
    surrogate_seed,
)
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.runtime import running_on
from graphrobust.graphs.graph import Features
from graphrobust.graphs.views import with_validation
from graphrobust.models.gcn import GCN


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
            weights = _array(linear_weights(graph, device))
        return Surrogate(weights[:-1], weights[-1], Head.identity(graph.num_classes))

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


def _array(weights: Tensor) -> np.ndarray:
    return weights.detach().to("cpu", torch.float64).numpy()
