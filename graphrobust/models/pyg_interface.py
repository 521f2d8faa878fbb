"""A built-in or hardened model as a module that is called as PyG's are."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.data.edge_attributes import EDGE_FEATURES, WEIGHTS, EdgeList, Keep, kept_arcs
from graphrobust.data.graph import Graph, as_graph
from graphrobust.data.pair_preparation import own_values
from graphrobust.data.pyg import read_pyg
from graphrobust.data.pyg_collection import SOURCE, graphs_in, is_collection, read_collection
from graphrobust.graphs.base import Origin
from graphrobust.graphs.edges import clean_edges
from graphrobust.graphs.features import as_features
from graphrobust.graphs.items import OWN_VALUES, PAIR_TASKS, ItemNodes
from graphrobust.graphs.schema import Schema
from graphrobust.graphs.split import Split
from graphrobust.graphs.views import View, subgraph
from graphrobust.models.base import Model
from graphrobust.models.signatures import Sizes
from graphrobust.models.typed import type_difference
from graphrobust.models.user.lazy_features import stored_features
from graphrobust.support.errors import InputError


class Standalone(nn.Module):
    """A model with `forward(x, edge_index, edge_weight=None)`, and its own state dict."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.train(model.training)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        sources, targets = edge_index
        pattern, order = Pattern.from_entries(targets, sources, (len(x), len(x)))
        weights = x.new_ones(len(order)) if edge_weight is None else edge_weight[order]
        return self.model(self.model.prepare(stored_features(x), SparseMatrix(pattern, weights)))

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        return self.model.state_dict(*arguments, **options)

    def load_state_dict(self, *arguments: Any, **options: Any) -> Any:
        return self.model.load_state_dict(*arguments, **options)


class OnArcs(Standalone):
    """A voting or smoothed model that reads kept arcs.

    It is shown what testing shows, or it would not be the model that was certified.
    """

    def __init__(self, model: Model, kept: Keep) -> None:
        super().__init__(model)
        self.kept = kept

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        weights = _array(edge_weight) if WEIGHTS in self.kept else None
        edges = EdgeList(_array(edge_index), weights, _array(edge_attr))
        kept = tuple(name for name in self.kept if name != EDGE_FEATURES or edge_attr is not None)
        arcs, _ = kept_arcs("The module's input", edges, kept)
        no_nodes = np.arange(0)
        seen = View(arcs.simple(len(x)), as_features(_array(x)), no_nodes, no_nodes, arcs)
        return self.model(self.model.prepare_view(seen, x.device))


class OnGraphs(Standalone):
    """A model of whole graphs, with `forward(x, edge_index, batch=None)` and a row for each."""

    def forward(self, x: Tensor | None, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:
        if x is None:
            nodes = int(edge_index.max()) + 1 if batch is None else len(batch)
            x = torch.ones(nodes, 1, device=edge_index.device)
        owners = np.zeros(len(x), np.int64) if batch is None else _array(batch)
        items = ItemNodes.of_graphs(np.bincount(owners))
        self.model.scoring(replace(items, nodes=np.argsort(owners, kind="stable")))
        return super().forward(x if x.is_floating_point() else x.float(), edge_index)


class OnPairs(Standalone):
    """A model of pairs, with `forward(x, edge_index, edge_label_index)` and a row for each.

    One that was trained with the edges' values takes the pairs' own as `edge_label_attr`.
    """

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_label_index: Tensor,
        edge_label_attr: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        own = {} if edge_label_attr is None else {OWN_VALUES: _array(edge_label_attr)}
        self.model.scoring(ItemNodes.of_pairs("edge", _array(edge_label_index).T, **own))
        if edge_weight is None:  # it was trained on the simple undirected view
            sources, targets = _array(edge_index)
            simple = clean_edges(sources, targets, len(x))[0].tocoo()
            edge_index = torch.as_tensor(np.stack(simple.coords)).to(edge_index)
        return super().forward(x, edge_index, edge_weight)


def standalone(model: Model, task: str) -> Standalone:
    if task in PAIR_TASKS:
        return OnPairs(model)
    return OnGraphs(model) if task == "graph" else Standalone(model)


class OnTypes(Standalone):
    """A model of a typed graph, which is called with that graph as PyG held it.

    That is `(x_dict, edge_index_dict)`, for which it gives a dict with the labelled type, or
    `(x, edge_index, edge_type, node_type)`. It is shown what testing shows, flattened or not.
    """

    def __init__(self, model: Model, sizes: Sizes, kept: Keep) -> None:
        super().__init__(model)
        assert sizes.schema
        self.schema, self.node_counts, self.kept = sizes.schema, sizes.nodes_by_type, kept
        self._last: tuple[list[Any], list[Any], Any, Any] = [], [], None, None

    def forward(  # type: ignore[override]
        self, x: Any, edge_index: Any, edge_type: Any = None, node_type: Any = None, **values: Any
    ) -> Any:
        given = {"x": x, "edge_index": edge_index, "edge_type": edge_type, "node_type": node_type}
        given |= {name.removesuffix("_dict"): each for name, each in values.items()}
        tensors = [each for each in tree_leaves(given) if isinstance(each, Tensor)]
        state: list[Any] = [(id(each), each.is_inference() or each._version) for each in tensors]
        state += [[*each] for each in given.values() if isinstance(each, Mapping)]
        if state != self._last[1]:  # training calls it many times on one graph
            self._last = tensors, state, *self._prepared(given, tensors[0].device)
        prepared, labelled = self._last[2:]
        scores = self.model(prepared)
        name = self.schema.metadata[0][self.schema.labelled]
        return {name: scores[labelled]} if isinstance(edge_index, Mapping) else scores

    def _prepared(self, given: dict[str, Any], device: torch.device) -> tuple[Any, np.ndarray]:
        from torch_geometric.data import Data, HeteroData

        schema, is_by_type = self.schema, isinstance(given["edge_index"], Mapping)
        given = {name: values for name, values in given.items() if values is not None}
        if is_by_type:
            data = HeteroData()
            for name, values in given.items():
                data.set_value_dict(name, values)
            for name in self.node_counts.keys() - given["x"].keys():
                data[name].num_nodes = self.node_counts[name]
        else:
            names = zip(("_node_type_names", "_edge_type_names"), schema.metadata, strict=True)
            data = Data(**given)
            for key, value in names:
                if key in schema.data_keys:
                    setattr(data, key, value)
        graph = graph_to_score(data, self.kept, schema)
        is_needed = is_by_type or self.model.reads_types
        if is_needed and (change := type_difference(schema, graph.schema)):
            call = "x_dict, edge_index_dict"
            call = call if schema.form == "hetero" else "x, edge_index, edge_type, node_type"
            raise InputError(f"The module has other types: {change}. Call it as module({call}).")
        seen = subgraph(graph, np.arange(graph.num_nodes))
        labelled = np.flatnonzero(graph.of_labelled_type)
        return self.model.prepare_view(seen, device), labelled


def graph_to_score(
    data: Any, kept: Sequence[str], schema: Schema | None, task: str = "node"
) -> Graph:
    """Scores depend on no label or mask, so stand-ins serve for those that a graph must have.

    A `HeteroData` is put in the order of the `schema`.
    """
    kind = type(data).__name__
    if task == "graph" and kind == "Data" and torch.as_tensor(data.get("y", 0)).numel() == 1:
        data = [data]
    if is_collection(data) and not getattr(data, "graphrobust", None):
        return _graphs_to_score(data, tuple(kept))
    if kind not in ("Data", "HeteroData") or getattr(data, "graphrobust", None):
        return as_graph(data)
    if task in PAIR_TASKS:
        return _pairs_to_score(data, tuple(kept), task)
    if kind == "Data":
        store = data = copy.copy(data)
        is_labelled = torch.ones(data.num_nodes, dtype=torch.bool)
        if schema and "node_type" in data:
            is_labelled = data.node_type.cpu() == schema.labelled
        elif schema is None:
            del data.node_type, data.edge_type
    else:
        name = schema.metadata[0][schema.labelled] if schema else None
        if schema is None or name not in data.node_types:
            return as_graph(data)
        given, data = data, type(data)()
        order = [key for keys in schema.metadata for key in keys]
        keys = [*given.node_types, *given.edge_types]
        for key in sorted(keys, key=lambda key: order.index(key) if key in order else len(order)):
            own = given[key].items()
            data[key].update({k: each for k, each in own if k != "y" and not k.endswith("_mask")})
        store = data[name]
        is_labelled = torch.ones(given[name].num_nodes, dtype=torch.bool)
    places = is_labelled.cumsum(0) - 1
    store.y = torch.where(is_labelled, places % 2, -1)
    store.train_mask = is_labelled & (places < 2)
    store.val_mask = torch.zeros_like(is_labelled)
    store.test_mask = is_labelled & (places >= 2)
    del store.unshifted_mask
    return Graph.from_pyg(data, keep=kept)


def _pairs_to_score(data: Any, kept: Keep, task: Any) -> Graph:
    """Those of its `edge_label_index`, or for want of one, its edges."""
    data = copy.copy(data)
    del data.edge_label, data.train_mask
    if task == "edge" and "edge_label_index" not in data:
        data.edge_label = torch.zeros(data.edge_index.shape[1])
    raw = read_pyg(data, task=task)[0].keeping(SOURCE, kept)
    if raw.pairs is None:
        raise InputError("The Data needs an edge_label_index, with the pairs to score.")
    values = own_values(raw, raw.pairs) if task == "edge" else None
    items = ItemNodes.of_pairs(
        task, raw.pairs.ends, **{} if values is None else {OWN_VALUES: values}
    )
    every = np.arange(items.count)
    split, y = Split(every[:0], every[:0], every), np.zeros_like(every)
    return Graph(raw.adjacency, raw.x, y, 0, split, Origin("pyg"), arcs=raw.arcs, items=items)


def _graphs_to_score(collection: Any, kept: Keep) -> Graph:
    raw = read_collection(graphs_in(collection), needs_labels=False).keeping(SOURCE, kept)
    every = np.arange(len(raw.y))
    split = Split(every[:0], every[:0], every)
    return Graph(
        raw.adjacency, raw.x, raw.y, 0, split, Origin("pyg"), arcs=raw.arcs, items=raw.items
    )


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.detach().cpu().numpy()
