"""The surrogates of Nettack, FGA and SGA as plain arrays. Each is trained once, for all targets."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.attacks.propagation import propagated_rows
from graphrobust.attacks.surrogate import SURROGATE_HIDDEN
from graphrobust.attacks.targeted.flip_scores import GCNHead, Neighbourhoods
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.runtime import running_on
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.data.graph import Graph
from graphrobust.graphs.features import Features
from graphrobust.graphs.split import Split
from graphrobust.graphs.views import view, with_validation
from graphrobust.models import MODELS
from graphrobust.models.base import Model, NodeFeatures
from graphrobust.models.gcn import GCN
from graphrobust.models.layers import Linear
from graphrobust.training.trainer import Trainer

MOST_PROPAGATED = 5 * 10**7  # entries of X, beyond which Â²X could be too dense to hold


@dataclass(frozen=True, eq=False)
class TwoLayerSurrogate:
    """The trained weights of a two-layer GCN, with or without its activation.

    A node sends x · `weights` + `constant` into the first propagation, and `head` follows.
    """

    weights: np.ndarray
    constant: np.ndarray
    head: GCNHead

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


def linear_surrogate(task: AttackTask) -> TwoLayerSurrogate:
    """Â²XW, with a constant among the features: without one it could not learn a rare class."""

    def fit() -> TwoLayerSurrogate:
        graph = with_validation(replace(task.clean, arcs=None))
        with running_on(task.device, task.threads, task.surrogate_seed) as device:
            weights = _array(linear_weights(graph, device))
        return TwoLayerSurrogate(weights[:-1], weights[-1], GCNHead.identity(graph.num_classes))

    return task.shared(linear_surrogate, fit)


def gcn_surrogate(task: AttackTask) -> TwoLayerSurrogate:
    """The GCN that the other transferred attacks use."""

    def fit() -> TwoLayerSurrogate:
        with task.running() as device:
            model = task.surrogate(device).frozen()
        assert isinstance(model, GCN)
        later = (model.first.bias, model.second.linear.weight, model.second.bias)
        first_bias, weights, second_bias = map(_array, later)
        head = GCNHead(first_bias, weights, second_bias, rectifies=True)
        return TwoLayerSurrogate(_array(model.first.linear.weight), np.zeros_like(first_bias), head)

    return task.shared(gcn_surrogate, fit)


def labels_of(task: AttackTask) -> np.ndarray:
    """Those that the attacker knows, and else the predictions of the GCN that the recipes ask."""

    def predict() -> np.ndarray:
        with task.running() as device:
            return task.assumed_labels(task.surrogate(device).frozen(), device)

    return task.shared(labels_of, predict)


def _array(weights: Tensor) -> np.ndarray:
    return weights.detach().to("cpu", torch.float64).numpy()


class _LinearGCN(Model):
    """Â²XW₁W₂. On a graph without edges it takes X to be propagated already."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first = Linear(in_channels, SURROGATE_HIDDEN, bias=False, glorot=True)
        self.second = Linear(SURROGATE_HIDDEN, out_channels, bias=False, glorot=True)

    @property
    def product(self) -> Tensor:
        return self.first.weight @ self.second.weight

    def prepare(
        self, x: NodeFeatures, adjacency: SparseMatrix
    ) -> tuple[NodeFeatures, SparseMatrix | None]:
        has_edges = len(adjacency.values) > 0
        return x, adjacency.plus_identity().normalized() if has_edges else None

    def forward(self, prepared: tuple[NodeFeatures, SparseMatrix | None]) -> Tensor:
        x, operator = prepared
        rows = x @ self.product
        return rows if operator is None else operator @ (operator @ rows)


def linear_weights(graph: Graph, device: torch.device) -> Tensor:
    """W₁W₂, trained as a GCN is. Its last row is for a feature that is 1 at every node."""
    ones = np.ones((graph.num_nodes, 1), np.float32)
    x = graph.inputs
    x = sparse.hstack([x, ones], "csr") if sparse.issparse(x) else np.hstack([x, ones])
    graph = replace(graph, x=x)
    if graph.num_nodes * graph.num_features <= MOST_PROPAGATED:
        graph = _propagated(graph)
    model = _LinearGCN(graph.num_features, graph.num_classes)
    trainer = Trainer(model, graph, MODELS.builtin["gcn"].resolve(), device)
    trainer.fit("Training the linear surrogate")
    return model.product


def _propagated(graph: Graph) -> Graph:
    """Only the training and validation nodes, with their rows of Â²X and no edges."""
    train, val = view(graph, "train"), view(graph, "val")
    x = np.vstack([propagated_rows(train), propagated_rows(val)])
    nodes, first_val = np.arange(len(x)), len(train.targets)
    split = Split(nodes[:first_val], nodes[first_val:], nodes[:0])
    no_edges = sparse.csr_array((len(x), len(x)), dtype=np.float32)
    y = np.concatenate([train.labels, val.labels])
    return Graph(no_edges, x, y, graph.num_classes, split, graph.origin)
