"""A typed graph as a user's module takes it: in dicts by type, or whole with `edge_type`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.schema import Schema, Triple
from graphrobust.models.base import NodeFeatures, as_dense
from graphrobust.models.user.inputs import WIDE, Features, Inputs
from graphrobust.models.user.lazy_features import Formation


class FeaturesByType(Features):
    """The features as an `x_dict`, which lacks the types that have none."""

    def __init__(self, stored: NodeFeatures, arcs: Arcs) -> None:
        super().__init__(stored)
        assert arcs.schema
        self._arcs = arcs
        self._kinds = {kind.name: kind for kind in arcs.schema.node_types}
        self._parts = {
            kind.name: Features(_block(stored, self.beside(arcs.nodes_of(number)), kind.columns))
            for number, kind in enumerate(arcs.schema.node_types)
            if kind.stop > kind.start
        }

    @property
    def can_stay_unformed(self) -> bool:
        return any(part.can_stay_unformed for part in self._parts.values())

    def afresh(self) -> "FeaturesByType":
        return FeaturesByType(self.stored, self._arcs)

    def dense(self) -> dict[str, Tensor]:
        return {name: self._as_given(name, part.dense()) for name, part in self._parts.items()}

    def lazy(self, formation: Formation) -> dict[str, Tensor]:
        parts = self._parts.items()
        return {name: self._as_given(name, part.lazy(formation)) for name, part in parts}

    def _as_given(self, name: str, x: Tensor) -> Tensor:
        return _shaped(x, self._kinds[name])


def _shaped(values: Tensor, kind: Any) -> Tensor:
    shaped = values[:, 0] if kind.flat else values
    return shaped.long() if kind.integer else shaped


def _block(x: NodeFeatures, nodes: Tensor, columns: slice) -> NodeFeatures:
    """These ascending rows and these columns. It stays sparse only where that pays."""
    if isinstance(x, Tensor):
        return x[:, columns].index_select(0, nodes)
    rows, indices = x.pattern.rows, x.pattern.indices
    is_own = torch.zeros(x.shape[0], dtype=torch.bool, device=nodes.device).index_fill(0, nodes, 1)
    inside = is_own[rows] & (indices >= columns.start) & (indices < columns.stop)
    shape = len(nodes), columns.stop - columns.start
    positions = (is_own.cumsum(0) - 1)[rows[inside]]
    pattern, _ = Pattern.from_entries(positions, indices[inside] - columns.start, shape)
    block = SparseMatrix(pattern, x.values[inside])
    return block if shape[1] >= WIDE else as_dense(block)


@dataclass(frozen=True, eq=False, kw_only=True)
class TypedInputs(Inputs):
    """The edges are held in the whole graph's numbering, with the number of each one's type.

    `nodes` is there for the nodes' types, and its own arcs are not read.
    """

    edge_types: Tensor
    nodes: Arcs

    @staticmethod
    def of(plain: Inputs, arcs: Arcs) -> "TypedInputs":
        parts = (plain.features, plain.edge_index, plain.edge_weight, plain.edge_attr)
        return TypedInputs(*parts, edge_types=plain.features.beside(arcs.edge_types), nodes=arcs)

    @property
    def schema(self) -> Schema:
        assert self.nodes.schema
        return self.nodes.schema

    @property
    def by_type(self) -> bool:
        return isinstance(self.features, FeaturesByType)

    @cached_property
    def labelled(self) -> Tensor:
        return self.features.beside(self.nodes.nodes_of(self.schema.labelled))

    def at(self, places: Tensor) -> "TypedInputs":
        plain = super().at(places)
        edges = {name: getattr(plain, name) for name in ("edge_index", "edge_weight", "edge_attr")}
        return replace(self, **edges, edge_types=self.edge_types[places])

    def argument(self, name: str, *, required: bool = False) -> Any:
        if name == "edge_type":
            numbers = [kind.number for kind in self.schema.edge_types]
            return self.features.beside(torch.tensor(numbers, dtype=torch.long))[self.edge_types]
        if name == "node_type":
            return self.features.beside(self.nodes.node_types)
        values = super().argument(name, required=required)
        if values is None or not self.by_type:
            return values
        if name == "edge_index":
            return dict(self._edge_indices)
        kinds = zip(self.schema.edge_types, self._places.items(), strict=True)
        if name == "edge_weight":  # where the graph has none, these are an attack's
            for_all = not any(kind.weighted for kind in self.schema.edge_types)
            return {key: values[own] for kind, (key, own) in kinds if kind.weighted or for_all}
        rows = values if values.dim() == 2 else values[:, None]
        return {
            key: _shaped(rows[:, kind.columns][own], kind)
            for kind, (key, own) in kinds
            if kind.stop > kind.start
        }

    def as_data(self, x: Any) -> Any:
        from torch_geometric.data import HeteroData

        if not self.by_type:
            data = super().as_data(x)
            data.edge_type, data.node_type = map(self.argument, ("edge_type", "node_type"))
            return data
        data = HeteroData()
        for number, kind in enumerate(self.schema.node_types):
            nodes = len(self.nodes.nodes_of(number))
            data[kind.name].update({"x": x[kind.name]} if kind.name in x else {"num_nodes": nodes})
            if kind.numbered:
                data[kind.name].node_id = self.features.beside(torch.arange(nodes))
        for name in ("edge_index", "edge_weight", "edge_attr"):
            for key, values in (self.argument(name) or {}).items():
                data[key][name] = values
        return data

    @contextmanager
    def messages_scaled(self, module: nn.Module, factors: Tensor) -> Iterator[None]:
        """PyG's layers multiply each edge's message by its factor.

        A layer's edges are known by their `edge_index`, to which it may have added loops.
        """
        from torch_geometric.nn import MessagePassing

        known = [(self.edge_index, factors)]
        if self.by_type:
            known += [(self._edge_indices[key], factors[own]) for key, own in self._places.items()]
        else:
            numbers = self.argument("edge_type")
            masks = (numbers == number for number in numbers.unique())
            known += [(self.edge_index[:, own], factors[own]) for own in masks]
        passing: dict[nn.Module, Tensor | None] = {}

        def factors_for(edges: Tensor) -> Tensor | None:
            count = edges.shape[1]
            fitting = (
                (index is edges, len(own), place)
                for place, (index, own) in enumerate(known)
                if len(own) and index.equal(edges[:, : len(own)])
                if edges[0, len(own) :].equal(edges[1, len(own) :])
            )
            if best := max(fitting, default=None):
                return nn.functional.pad(known[best[-1]][1], (0, count - best[1]), value=1)
            # HGTConv joins the types' edges into one graph.
            is_joined = self.by_type and count == len(factors)
            return factors[torch.cat(list(self._places.values()))] if is_joined else None

        def note(layer: nn.Module, given: tuple[Any, ...]) -> None:
            is_index = isinstance(given[0], Tensor) and given[0].layout == torch.strided
            passing[layer] = factors_for(given[0]) if is_index else None

        def scale(layer: Any, _: Any, messages: Tensor) -> Tensor | None:
            if (own := passing.get(layer)) is None or messages.size(layer.node_dim) != len(own):
                return None
            shape = [1] * messages.dim()
            shape[layer.node_dim] = -1
            return messages * own.view(shape)

        with ExitStack() as hooks:
            for layer in module.modules():
                if isinstance(layer, MessagePassing):
                    hooks.enter_context(layer.register_propagate_forward_pre_hook(note))
                    hooks.enter_context(layer.register_message_forward_hook(scale))
            yield

    @cached_property
    def _places(self) -> dict[Triple, Tensor]:
        triples = enumerate(self.schema.metadata[1])
        return {key: (self.edge_types == number).nonzero()[:, 0] for number, key in triples}

    @cached_property
    def _edge_indices(self) -> dict[Triple, Tensor]:
        positions = self.features.beside(self.nodes.positions)
        return {key: positions[self.edge_index[:, own]] for key, own in self._places.items()}
