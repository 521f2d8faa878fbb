"""PyG's commonest layers as one sparse product each, which forms no row for each edge.

A `GCNConv` also has its graph normalised once, and not at each call.
It applies to a layer of exactly that class, in its plain form, when it is given the very edges that
its module was given. In any other case the layer runs as it is written.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.models.user.inputs import Inputs
from graphrobust.models.user.lazy_features import sparse_product

_SUMMING = ("SAGEConv", "GINConv", "GraphConv")  # without weights, they pass on rows as they are
_MANY_EDGES = 50_000  # with fewer, building their matrix takes as long as it saves
_REPLACEABLE = ("propagate", "message", "aggregate", "update")


class FusedConvolutions:
    """Stands in for the aggregation of a module's layers during one call."""

    def __init__(self, module: nn.Module) -> None:
        pyg = sys.modules.get("torch_geometric.nn")  # a module without it need not wait for it
        self._layers = [each for each in module.modules() if pyg and type(each) is pyg.GCNConv]
        kinds = [getattr(pyg, name, None) for name in _SUMMING]
        self._summing = [each for each in module.modules() if type(each) in kinds]
        self._heard: SparseMatrix | None = None
        self._known: dict[tuple[Any, ...], tuple[Any, SparseMatrix]] = {}

    def apply_to(self, inputs: Inputs) -> bool:
        return bool(self._layers or self._summing_for(inputs))

    def forget(self) -> None:
        self._known.clear()
        self._heard = None

    @contextmanager
    def on(self, inputs: Inputs) -> Iterator[None]:
        own: list[tuple[Any, str, Any]] = [
            (each, "forward", self._forward) for each in self._layers
        ]
        own += [(each, "propagate", self._propagate) for each in self._summing_for(inputs)]
        own = [(layer, name, method) for layer, name, method in own if name not in vars(layer)]
        for layer, name, method in own:
            vars(layer)[name] = partial(method, layer, inputs)
        try:
            yield
        finally:
            for layer, name, _ in own:
                del vars(layer)[name]

    def _summing_for(self, inputs: Inputs) -> list[Any]:
        return self._summing if inputs.edge_index.shape[1] >= _MANY_EDGES else []

    def _propagate(self, layer: Any, inputs: Inputs, edge_index: Any, **given: Any) -> Tensor:
        from torch_geometric.nn.aggr import MeanAggregation, SumAggregation

        x, aggregation = given["x"][0], type(layer.aggr_module)
        is_bare = all(value is None for name, value in given.items() if name != "x")
        is_usual = aggregation in (SumAggregation, MeanAggregation) and type(x) is Tensor
        is_usual = is_usual and _is_plain(layer, but="propagate")
        if not (is_bare and is_usual and _are_untouched(inputs, x, edge_index, None)):
            return type(layer).propagate(layer, edge_index, **given)
        if self._heard is None:
            self._heard = _senders_by_receiver(edge_index, x)
        sums = sparse_product(self._heard, x)
        if aggregation is SumAggregation:
            return sums
        return sums / self._heard.pattern.indptr.diff().clamp_min(1)[:, None]

    def _forward(
        self, layer: Any, inputs: Inputs, x: Any, edge_index: Any, edge_weight: Any = None
    ) -> Tensor:
        from torch_geometric.nn.aggr import SumAggregation

        is_usual = (
            layer.normalize and type(layer.aggr_module) is SumAggregation and _is_plain(layer)
        )
        if is_usual and _are_untouched(inputs, x, edge_index, edge_weight):
            edges, operator = self._operator(layer, inputs, edge_weight)
            if layer._cached_edge_index is None or layer._cached_edge_index is edges:
                layer._cached_edge_index = edges if layer.cached else None
                mixed = sparse_product(operator, layer.lin(x))
                return mixed if layer.bias is None else mixed + layer.bias
        return type(layer).forward(layer, x, edge_index, edge_weight)

    def _operator(
        self, layer: Any, inputs: Inputs, weights: Tensor | None
    ) -> tuple[Any, SparseMatrix]:
        """The normalised edges as PyG keeps them, and as a matrix."""
        from torch_geometric.nn.conv.gcn_conv import gcn_norm

        key = (layer.improved, layer.add_self_loops, weights is None)
        if key not in self._known:
            nodes = inputs.num_nodes
            edges = gcn_norm(inputs.edge_index, weights, nodes, *key[:2], dtype=inputs.dtype)
            (sources, targets), values = edges
            pattern, order = Pattern.from_entries(targets.int(), sources.int(), (nodes, nodes))
            self._known[key] = edges, SparseMatrix(pattern, values.index_select(0, order))
        return self._known[key]


def _senders_by_receiver(edge_index: Tensor, x: Tensor) -> SparseMatrix:
    sources, targets = edge_index.int()
    if (targets.diff() < 0).any():
        pattern, _ = Pattern.from_entries(targets, sources, (len(x), len(x)))
    else:  # as most are, which saves a second at a million nodes
        bounds = torch.arange(len(x) + 1).to(targets)
        pattern = Pattern(torch.searchsorted(targets, bounds).int(), sources, len(x))
    return SparseMatrix(pattern, x.new_ones(len(sources)))


def _is_plain(layer: Any, but: str = "") -> bool:
    """Asked at each call, since its module may hook or mask it on the way."""
    attributes = vars(layer)
    is_hooked = any(
        value
        for name, value in attributes.items()
        if name.endswith("_hooks") and not name.startswith("_forward")
    )
    is_replaced = any(name in attributes for name in _REPLACEABLE if name != but)
    return layer.flow == "source_to_target" and not (is_hooked or layer.explain or is_replaced)


def _are_untouched(inputs: Inputs, x: Any, edge_index: Any, edge_weight: Any) -> bool:
    if not isinstance(x, Tensor) or x.dim() != 2 or len(x) != inputs.num_nodes:
        return False
    if x.dtype != inputs.dtype or edge_index is not inputs.edge_index or _is_edited(edge_index):
        return False
    if edge_weight is None:
        return True
    is_constant = not edge_weight.requires_grad and not _is_edited(edge_weight)
    return is_constant and edge_weight is inputs.edge_weight


def _is_edited(tensor: Tensor) -> bool:
    return tensor.is_inference() or tensor._version > 0
