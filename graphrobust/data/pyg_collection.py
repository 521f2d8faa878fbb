"""A collection of graphs to and from PyG: a dataset, a list of `Data`, or a `Batch`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrobust.data.collection import assemble_collection
from graphrobust.data.raw_graph import RawGraph, mask_splits
from graphrobust.graphs.base import BaseGraph
from graphrobust.graphs.batches import INTEGER_X
from graphrobust.graphs.features import dense_rows
from graphrobust.graphs.split import PHASES
from graphrobust.support.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Batch

SOURCE = "The PyG graphs"

_MASKS = tuple(f"{phase}_mask" for phase in PHASES)


def is_collection(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and hasattr(value[0], "edge_stores")
    bases = [(each.__module__.partition(".")[0], each.__name__) for each in type(value).__mro__]
    return ("torch_geometric", "Batch") in bases or ("torch_geometric", "Dataset") in bases


def graphs_in(collection: Any) -> list[Any]:
    """Each `Data`, after the dataset's transform."""
    if hasattr(type(collection), "to_data_list"):
        return collection.to_data_list()
    return [collection[number] for number in range(len(collection))]


def read_collection(graphs: list[Any], *, needs_labels: bool = True) -> RawGraph:
    """Masks with one value in each graph are the split."""
    from torch_geometric.data import Data

    if not graphs:
        raise InputError(f"{SOURCE} are none. Give a dataset or a list that has some.")
    for number, data in enumerate(graphs):
        if not isinstance(data, Data):
            raise InputError(
                f"{SOURCE}: graph {number} is a {type(data).__name__}. Give a Data for each graph."
            )
    sizes = np.array([data.num_nodes or 0 for data in graphs], np.int64)
    indices = _each(graphs, "edge_index", required=True)
    for number, (index, size) in enumerate(zip(indices, sizes, strict=True)):
        if index.ndim != 2 or len(index) != 2 or ((index < 0) | (index >= size)).any():
            raise InputError(
                f"{SOURCE}: the edge_index of graph {number} must be 2 × m numbers of its own "
                f"{size} nodes, from 0. Correct it."
            )
    counts = [index.shape[1] for index in indices]
    edges = np.hstack(indices) + np.repeat(np.cumsum(sizes) - sizes, counts)
    x = _joined(graphs, "x", sizes)
    values = {"weights": _joined(graphs, "edge_weight", counts)}
    values["features"] = _joined(graphs, "edge_attr", counts)
    labels = _labels(graphs) if needs_labels else np.full(len(graphs), np.nan)
    x = x[:, None] if x is not None and x.ndim == 1 else x
    raw = assemble_collection(SOURCE, sizes, edges, x, labels, **values)
    if not needs_labels or not any(mask in graphs[0] for mask in _MASKS):
        return raw
    ones = np.ones(len(graphs), int)
    masks = {mask: _joined(graphs, mask, ones) for mask in _MASKS}
    return replace(raw, splits=mask_splits(SOURCE, masks, len(graphs)))


def _each(graphs: list[Any], name: str, *, required: bool = False) -> list[np.ndarray]:
    """The array of each graph, or none at all."""
    import torch

    def as_array(value: Any) -> np.ndarray:
        if isinstance(value, torch.Tensor):
            value = value.detach().cpu().to_dense()
            value = (value.float() if value.is_floating_point() else value).numpy()
        return np.atleast_1d(value)

    values = [data._store.get(name) for data in graphs]
    lacking = [number for number, value in enumerate(values) if value is None]
    if lacking and (required or len(lacking) < len(graphs)):
        raise InputError(f"{SOURCE}: graph {lacking[0]} has no '{name}'. Set it for every graph.")
    return [] if lacking else [*map(as_array, values)]


def _joined(graphs: list[Any], name: str, rows: Any) -> np.ndarray | None:
    """One graph's rows below another's. A graph without any may have them in any shape."""
    arrays = _each(graphs, name)
    filled = [array for array in arrays if len(array)]
    for number, array in enumerate(arrays):
        wanted = (int(rows[number]), *(filled or arrays)[0].shape[1:])
        if array.shape != wanted and (len(array) or wanted[0]):
            raise InputError(
                f"{SOURCE}: '{name}' of graph {number} has the shape {array.shape}, where {wanted} "
                "is needed. Correct it."
            )
    return np.concatenate(filled) if filled else None


def _labels(graphs: list[Any]) -> np.ndarray:
    labels = _each(graphs, "y", required=True)
    for number, label in enumerate(labels):
        if label.size != 1:
            raise InputError(
                f"{SOURCE}: graph {number} has {label.size:,} labels, and a graph is classified by "
                "one. Choose one, or to classify its nodes give that Data alone."
            )
    return np.concatenate([label.ravel() for label in labels])


def as_batch(graph: BaseGraph, chosen: np.ndarray | None = None) -> "Batch":
    """Of the `chosen` graphs, or all. Each has its `y`, and one value in each mask."""
    import torch
    from torch_geometric.data import Batch, Data

    items, arcs = graph.items, graph.arcs
    assert items
    index = arcs.index if arcs else np.stack(graph.adjacency.tocoo().coords).astype(np.int64)
    bounds = np.searchsorted(index[0], items.starts)
    x = dense_rows(graph.x, np.arange(graph.num_nodes))
    x = x.astype(np.int64) if INTEGER_X in items.extra else x
    numbers, sizes = np.arange(items.count + 1), items.sizes.tolist()
    parts = {
        "x": (x if graph.num_features else None, items.starts),
        "edge_weight": (arcs and arcs.weights, bounds),
        "edge_attr": (arcs and arcs.edge_attr, bounds),
        "y": (graph.y, numbers),
        **{
            mask: (np.isin(numbers[:-1], graph.split[phase]), numbers)
            for mask, phase in zip(_MASKS, PHASES, strict=True)
        },
    }
    pieces = {
        name: torch.tensor(array).split(np.diff(cuts).tolist())
        for name, (array, cuts) in parts.items()
        if array is not None
    }
    local = index - items.starts[items.batch[index[0]]]
    pieces["edge_index"] = torch.tensor(local).split(np.diff(bounds).tolist(), dim=1)
    return Batch.from_data_list(
        [
            Data(**{name: each[number] for name, each in pieces.items()}, num_nodes=sizes[number])
            for number in (numbers[:-1] if chosen is None else chosen)
        ]
    )
