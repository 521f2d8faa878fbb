"""PyG's own `GCNConv` as one sparse product, with the graph normalised once and not at each call.

It applies to a layer of exactly that class, in its plain form, when it is given the very edges that
its module was given. In any other case the layer runs as it is written.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.models.user.inputs import Inputs
from graphrobust.models.user.lazy_features import sparse_product

_REPLACEABLE = ("propagate", "message", "aggregate", "update")


class FusedConvolutions:
    """Stands in for the `forward` of a module's `GCNConv` layers during one call."""

    def __init__(self, module: nn.Module) -> None:
        pyg = sys.modules.get("torch_geometric.nn")  # a module without it need not wait for it
        self._layers = [each for each in module.modules() if pyg and type(each) is pyg.GCNConv]
        self._known: dict[tuple[Any, ...], tuple[Any, SparseMatrix]] = {}

    def __bool__(self) -> bool:
        return bool(self._layers)

    def forget(self) -> None:
        self._known.clear()

    @contextmanager
    def on(self, inputs: Inputs) -> Iterator[None]:
        layers = [layer for layer in self._layers if "forward" not in vars(layer)]
        for layer in layers:
            vars(layer)["forward"] = partial(self._forward, layer, inputs)
        try:
            yield
        finally:
            for layer in layers:
                del vars(layer)["forward"]

    def _forward(
        self, layer: Any, inputs: Inputs, x: Any, edge_index: Any, edge_weight: Any = None
    ) -> Tensor:
        if _is_plain(layer) and _are_untouched(inputs, x, edge_index, edge_weight):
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


def _is_plain(layer: Any) -> bool:
    """Asked at each call, since its module may hook or mask it on the way."""
    attributes = vars(layer)
    is_hooked = any(
        value
        for name, value in attributes.items()
        if name.endswith("_hooks") and not name.startswith("_forward")
    )
    is_changed = is_hooked or layer.explain or any(name in attributes for name in _REPLACEABLE)
    from torch_geometric.nn.aggr import SumAggregation

    sums = type(layer.aggr_module) is SumAggregation and layer.flow == "source_to_target"
    return layer.normalize and sums and not is_changed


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
