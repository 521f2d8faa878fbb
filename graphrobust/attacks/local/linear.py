"""Training the linear surrogate Â²XW₁W₂."""

from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.attacks.surrogate import SURROGATE_HIDDEN
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.graph import Features, Graph, Split
from graphrobust.graphs.views import View, view
from graphrobust.models import MODELS
from graphrobust.models.base import Model, NodeFeatures
from graphrobust.models.layers import Linear
from graphrobust.training.trainer import Trainer

MOST_PROPAGATED = 5 * 10**7  # entries of X, beyond which Â²X could be too dense to hold


class _LinearGCN(Model):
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
    x = np.vstack([_two_steps(train), _two_steps(val)])
    nodes, first_val = np.arange(len(x)), len(train.targets)
    split = Split(nodes[:first_val], nodes[first_val:], nodes[:0])
    no_edges = sparse.csr_array((len(x), len(x)), dtype=np.float32)
    y = np.concatenate([train.labels, val.labels])
    return Graph(no_edges, x, y, graph.num_classes, split, graph.origin)


def _two_steps(seen: View) -> Features:
    looped = seen.adjacency + sparse.eye_array(len(seen.y), dtype=np.float32)
    scales = sparse.diags_array(looped.sum(axis=1) ** -0.5)
    step = sparse.csr_array(scales @ looped @ scales)
    rows = step[seen.targets] @ (step @ seen.x)
    return rows.toarray() if sparse.issparse(rows) else rows
