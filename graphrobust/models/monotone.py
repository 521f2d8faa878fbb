"""A detector in which no new edge or node can lower a node's risk."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.views import View
from graphrobust.metrics.metric import checked_metric
from graphrobust.models.base import NodeFeatures, tensors_of
from graphrobust.models.layers import Dropout, Linear
from graphrobust.models.signatures import Sizes
from graphrobust.models.typed import TypedModel

_SHARPNESS = 3.0  # lets a few neighbours stand out from the first epochs on
_QUIET = 3.0  # a message starts at e⁻³, so that the logarithm of a usual sum is not yet flat
_LOUDEST = 30.0  # the largest exponent, which keeps every sum finite


class Channel(NamedTuple):
    """The arcs of one type in one direction, with a row of `matrix` for each receiver.

    `values` has a row for each of its entries, or a single one for all, if the edges have any.
    """

    matrix: SparseMatrix
    values: Tensor | None


class Channels(NamedTuple):
    """What the detector needs of one graph."""

    x: NodeFeatures
    channels: list[Channel]


class RisingLayer(nn.Module):
    """Evidence that rises with each edge, and with each neighbour's evidence.

    A message is an exponential, so it is positive whatever the features and the edge's values are.
    The logarithm of their sum is a soft maximum, in which one telling neighbour among hundreds
    still counts. Half of the units are convex and half concave: with convex ones alone, risk could
    not level off, and would follow the degree.
    """

    usual: Tensor

    def __init__(
        self, hidden: int, units: int, channels: int, edge_columns: int, is_first: bool
    ) -> None:
        super().__init__()
        width = channels * units
        self.send = Linear(hidden, width)
        self.own = Linear(hidden, units)
        self.edge = Linear(hidden, width, bias=False) if edge_columns else None
        # These three are used by their magnitudes, which is all that the proof needs.
        self.relay = None if is_first else nn.Parameter(torch.randn(units, width) / units)
        self.mix = nn.Parameter(torch.randn(width, units) / width)
        self.risk = nn.Parameter(torch.randn(units) / units)
        self.register_buffer("usual", torch.zeros(width))

    def forward(self, own: Tensor, evidence: Tensor | None, channels: list[Channel]) -> Tensor:
        sent = self.send(own, _SHARPNESS) - _QUIET
        if self.relay is not None and evidence is not None:
            sent = sent + evidence @ self.relay.abs()
        parts = sent.chunk(len(channels), 1)
        sums = [self._summed(k, parts[k], channel) for k, channel in enumerate(channels)]
        total = self.own(own) + self._centred(torch.cat(sums, 1).log1p()) @ self.mix.abs()
        convex, concave = total.tensor_split(2, 1)
        return torch.cat([convex.clamp_min(0), concave.clamp_max(0)], 1)

    def _centred(self, heard: Tensor) -> Tensor:
        """Less the mean in training, which is a constant afterwards.

        Positive inputs and weights would move all nodes together, and training would stall.
        """
        if not self.training:
            return heard - self.usual
        mean = heard.mean(0)
        self.usual = mean.detach()
        return heard - mean

    def _summed(self, number: int, sent: Tensor, channel: Channel) -> Tensor:
        matrix, values = channel
        if self.edge is None or values is None:
            return matrix @ sent.clamp_max(_LOUDEST).exp()
        of_edges = values @ self.edge.weight.split(sent.shape[1], 1)[number]
        exponents = sent.index_select(0, matrix.pattern.indices) + of_edges
        messages = exponents.clamp_max(_LOUDEST).exp() * matrix.values[:, None]
        return torch.zeros_like(sent).index_add(0, matrix.pattern.rows, messages)


class Monotone(TypedModel):
    """An MLP on a node's own features, plus evidence for the `positive` class from its edges.

    The evidence can only grow as edges and nodes are added, so a flagged node stays flagged.
    Each edge type has a channel, and a second one against its direction if it has no reverse.
    """

    positive: Tensor
    centre: Tensor
    spread: Tensor
    value_centre: Tensor
    value_spread: Tensor

    def __init__(
        self,
        sizes: Sizes,
        *,
        hidden: int,
        dropout: float,
        layers: int,
        units: int,
        positive: str | int | None,
    ) -> None:
        super().__init__()
        schema, columns = sizes.schema, sizes.edge_columns
        self.reads_types = schema is not None
        self.uses_arcs = self.reads_types or sizes.directed or columns > 0
        self.ignores = () if columns else self.ignores
        one_way = [each.reverse is None for each in schema.edge_types] if schema else None
        # Each channel's edge type, and whether its messages go against the arcs.
        self.routes = [
            (kind, bool(backwards))
            for kind, both in enumerate(one_way or [sizes.directed])
            for backwards in range(1 + both)
        ]
        self.first = Linear(sizes.features, hidden)
        self.second = Linear(hidden, hidden)
        self.head = Linear(hidden, sizes.classes)
        self.values = Linear(columns, hidden) if columns else None
        self.dropout = Dropout(dropout)
        self.layers: Any = nn.ModuleList(
            RisingLayer(hidden, units, len(self.routes), columns, depth == 0)
            for depth in range(layers)
        )
        self.register_buffer("positive", torch.tensor(_class_of(positive, sizes)))
        for prefix, width in (("", sizes.features), ("value_", columns)):
            self.register_buffer(f"{prefix}centre", torch.zeros(width))
            self.register_buffer(f"{prefix}spread", torch.ones(width))

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        """The scales are fixed here. Taken from each graph, a new node would move them."""
        if isinstance(x, Tensor):
            self.centre, self.spread = _moments(x)
        else:  # sparse ones stay sparse
            self.spread = torch.ones_like(self.spread).scatter_reduce(
                0, x.pattern.indices.long(), x.values.abs(), "amax"
            )

    def prepare_training(self, view: View, device: torch.device) -> Channels:
        self.begin_training(*tensors_of(view, device))
        if self.values and view.arcs and len(view.arcs.values):
            self.value_centre, self.value_spread = _moments(self._values_of(view.arcs))
        return self.prepare_view(view, device)

    def prepare_untyped(
        self, x: NodeFeatures, adjacency: SparseMatrix, arcs: Arcs | None
    ) -> Channels:
        if arcs is not None and self.uses_arcs:
            return self.prepare_typed(x, arcs)
        edges = adjacency.with_values(adjacency.values.clamp_min(0), symmetric=adjacency.symmetric)
        usual = torch.zeros_like(self.value_centre)[None] if self.values else None
        return Channels(x, [Channel(edges, usual)] * len(self.routes))

    def prepare_typed(self, x: NodeFeatures, arcs: Arcs, factors: Tensor | None = None) -> Channels:
        nodes, like = x.shape[0], self.spread
        index = torch.as_tensor(arcs.index, device=like.device)
        factors = like.new_ones(index.shape[1]) if factors is None else factors
        values = None
        if self.values:
            values = ((self._values_of(arcs) - self.value_centre) / self.value_spread).asinh()
        kinds = arcs.edge_types if self.reads_types else np.zeros(index.shape[1])
        channels = []
        for kind, backwards in self.routes:
            places = torch.as_tensor(np.flatnonzero(kinds == kind), device=like.device)
            senders, receivers = index[:, places].flip(0) if backwards else index[:, places]
            pattern, order = Pattern.from_entries(receivers, senders, (nodes, nodes))
            places = places[order]
            matrix = SparseMatrix(pattern, factors[places])
            channels.append(Channel(matrix, None if values is None else values[places]))
        return Channels(x, channels)

    def forward(self, graph: Channels) -> Tensor:
        x, channels = graph
        if isinstance(x, Tensor):
            x = (x - self.centre) / self.spread
        else:
            x = x.with_values(x.values / self.spread[x.pattern.indices])
        own = self.first(x)
        if not isinstance(x, Tensor):  # its training graph may have had dense features
            own = own - (self.centre / self.spread) @ self.first.weight
        own = self.dropout(self.second(own.relu()).relu())
        if self.values:
            channels = [Channel(edges, self.values(each).relu()) for edges, each in channels]
        scores = self.head(own)
        evidence, risk = None, scores.new_zeros(len(scores))
        for layer in self.layers:
            evidence = layer(own, evidence, channels)
            risk = risk + evidence @ layer.risk.abs()
        is_positive = torch.arange(scores.shape[1], device=scores.device) == self.positive
        return scores + risk[:, None] * is_positive

    def _values_of(self, arcs: Arcs) -> Tensor:
        return torch.as_tensor(arcs.values).to(self.spread)


def _class_of(positive: str | int | None, sizes: Sizes) -> int:
    """By default the rarest in training. A restored model knows no names, and has it stored."""
    if not sizes.class_sizes:
        return sizes.classes - 1
    names, counts = zip(*sizes.class_sizes, strict=True)
    named = checked_metric(names, positive=positive).positive
    return int(np.argmin([count or np.inf for count in counts])) if named is None else named


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, which is 1 for a constant one."""
    spread, centre = torch.std_mean(rows, 0, correction=0)
    return centre, spread.where(spread > 1e-6 * centre.abs(), 1)
