"""Built-in models for whole graphs: their nodes' states are pooled, and an MLP reads the result."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from graphrobust.compute.optim import Adam, ParameterGroup
from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.graphs.items import ItemNodes
from graphrobust.models.base import EDGES, Loss, Model, NodeFeatures, Preparer, as_dense
from graphrobust.models.entry import ModelEntry
from graphrobust.models.layers import Dropout, Linear
from graphrobust.models.mlp import MLP
from graphrobust.models.signatures import Sizes

_LEAST_SPREAD = 0.1  # so that a kind of node which training hardly has cannot dominate


def pooled(entry: ModelEntry, arguments: Mapping[str, Any], sizes: Sizes) -> Model:
    """Dropout acts after the pooling. Before it, it would hide which kind a node is."""
    hidden, dropout, kind = arguments["hidden"], arguments["dropout"], entry.load()
    if EDGES in kind.ignores:
        return PooledFeatures(
            sizes.features, _Readout(2 * sizes.features, hidden, sizes.classes, dropout)
        )
    encoder = kind(sizes.features, hidden, **{**arguments, "dropout": 0.0})
    return Pooled(encoder, _Readout(2 * hidden, hidden, sizes.classes, dropout))


class _Members(NamedTuple):
    """Graphs × nodes, with a 1 where the graph has the node, and each graph's number of nodes."""

    matrix: SparseMatrix
    sizes: Tensor

    @staticmethod
    def of(items: ItemNodes | None, like: Tensor) -> "_Members":
        assert items
        starts, nodes = (
            torch.tensor(each, device=like.device) for each in (items.starts, items.nodes)
        )
        matrix = SparseMatrix(Pattern(starts, nodes, len(nodes)), like.new_ones(len(nodes)))
        return _Members(matrix, starts.diff().to(like.dtype)[:, None])


class _Readout(nn.Module):
    def __init__(self, inputs: int, hidden: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.first = Linear(inputs, hidden)
        self.dropout = Dropout(dropout)
        self.second = Linear(hidden, classes)

    def forward(self, rows: Tensor) -> Tensor:
        return self.second(self.dropout.relu_unscaled_(self.first(rows)), self.dropout.scale)


class Pooled(Model):
    """A node model, ReLU, and the mean and the sum over each graph's nodes.

    The sum is divided by the mean size of the training graphs, so that both have one scale.
    """

    linear_in_edges = False
    usual_size: Tensor

    def __init__(self, encoder: Model, readout: _Readout) -> None:
        super().__init__()
        self.encoder = encoder
        self.readout = readout
        self.register_buffer("usual_size", torch.ones(()))

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        assert self.items
        self.usual_size.fill_(float(self.items.sizes.mean()))
        self.encoder.begin_training(x, adjacency)

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> tuple[Any, _Members]:
        return self.encoder.prepare(x, adjacency), _Members.of(self.items, adjacency.values)

    def preparer_near(self, adjacency: SparseMatrix) -> Preparer:
        prepare, members = (
            self.encoder.preparer_near(adjacency),
            _Members.of(self.items, adjacency.values),
        )
        return lambda x, changed: (prepare(x, changed), members)

    def forward(self, prepared: tuple[Any, _Members]) -> Tensor:
        return self._scores(self.encoder(prepared[0]), prepared[1])

    def parameter_groups(self, lr: float, weight_decay: float) -> list[ParameterGroup]:
        own = ParameterGroup(list(self.readout.parameters()), lr, weight_decay)
        return [*self.encoder.parameter_groups(lr, weight_decay), own]

    def train_epoch(self, prepared: tuple[Any, _Members], loss_of: Loss, optimizer: Adam) -> None:
        """The node model takes the step, so that any penalty of its own counts."""
        inner, members = prepared
        self.encoder.train_epoch(
            inner, lambda states: loss_of(self._scores(states, members)), optimizer
        )

    def _scores(self, states: Tensor, members: _Members) -> Tensor:
        sums = members.matrix @ states.relu()
        return self.readout(torch.cat([sums / members.sizes, sums / self.usual_size], 1))


class PooledFeatures(Model):
    """The floor: an MLP of the mean and the sum of a graph's features, such as its atom counts."""

    linear_in_edges = False
    ignores = MLP.ignores
    centre: Tensor
    spread: Tensor

    def __init__(self, features: int, readout: _Readout) -> None:
        super().__init__()
        self.readout = readout
        self.register_buffer("centre", torch.zeros(2 * features))
        self.register_buffer("spread", torch.ones(2 * features))

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        spread, self.centre = torch.std_mean(self.prepare(x, adjacency), 0, correction=0)
        self.spread = spread.clamp_min(_LEAST_SPREAD)

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Tensor:
        members = _Members.of(self.items, adjacency.values)
        sums = members.matrix @ as_dense(x)
        return torch.cat([sums / members.sizes, sums.sign() * sums.abs().log1p()], 1)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.readout((pooled - self.centre) / self.spread)
