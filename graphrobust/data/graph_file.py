"""The graph file: one `.npz` with DeepRobust's keys, the split, the flips and a JSON header."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.graph_header import GraphHeader, arc_arrays, stored_arcs
from graphrobust.data.npz import Arrays, open_npz
from graphrobust.data.raw import RawGraph, as_indices, as_labels, checked_features
from graphrobust.data.stored_changes import change_arrays
from graphrobust.graphs.edges import adjacency_from_keys, distinct, edge_keys
from graphrobust.graphs.graph import PHASES, Graph, Names, Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike, atomic_path

SUFFIX = ".npz"
ARCS = "arc_"
REMOVED_ARCS = "removed_arc_"


def csr_arrays(prefix: str, matrix: sparse.csr_array) -> dict[str, Any]:
    keys = ("data", "indices", "indptr", "shape")
    return {prefix + key: np.asarray(getattr(matrix, key)) for key in keys}


def graph_arrays(graph: Graph) -> dict[str, Any]:
    arrays = csr_arrays("adj_", graph.adjacency)
    arrays |= csr_arrays("attr_", graph.x) if sparse.issparse(graph.x) else {"attr_matrix": graph.x}
    arrays["labels"] = graph.y
    arrays |= {f"idx_{phase}": getattr(graph.split, phase) for phase in PHASES}
    arrays |= arc_arrays(ARCS, graph.arcs)
    if graph.perturbation:
        arrays["flips"] = graph.perturbation.flips
        arrays |= arc_arrays(REMOVED_ARCS, graph.perturbation.removed_arcs)
        arrays |= change_arrays(graph.perturbation)
    if graph.names != Names():
        arrays["names"] = _json_bytes(vars(graph.names))
    if graph.encoding:
        arrays["encoding"] = _json_bytes(graph.encoding)
    return arrays


def save_graph(graph: Graph, path: PathLike) -> None:
    meta = np.array(GraphHeader.of(graph).text())
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **graph_arrays(graph), meta=meta)


def is_graph_file(path: Path) -> bool:
    """As opposed to another tool's `.npz`."""
    if path.suffix.lower() != SUFFIX:
        return False
    with open_npz(path) as arrays:
        return "meta" in arrays


def stored_header(arrays: Arrays) -> GraphHeader | None:
    """None for another tool's file, whose `meta` may be anything."""
    with suppress(InputError):
        return GraphHeader.read(str(arrays.path), str(arrays["meta"]))
    return None


def load_graph(path: PathLike) -> Graph:
    source = str(path)
    with open_npz(path) as arrays:
        if "meta" not in arrays:
            raise InputError(
                f"{source} is not a graphrobust graph file. "
                f"Convert it with `graphrobust generate {source}`."
            )
        header = GraphHeader.read(source, str(arrays["meta"]))
        y = as_labels(source, arrays["labels"])
        nodes = len(y)
        x = checked_features(source, arrays.features(), nodes)
        adjacency = _simple(source, arrays.csr("adj_"), nodes)
        train, val, test = (
            as_indices(source, f"idx_{phase}", arrays[f"idx_{phase}"], nodes).ravel()
            for phase in PHASES
        )
        arcs = removed = None
        if header.arcs:
            arcs = stored_arcs(source, ARCS, arrays, header.arcs, nodes)
        if header.arcs and header.has_removed_arcs:
            removed = stored_arcs(source, REMOVED_ARCS, arrays, header.arcs, nodes)
        raw = RawGraph(
            adjacency,
            x,
            y,
            splits=(Split(train, val, test),),
            names=arrays.names(x.shape, header.classes),
            arcs=arcs,
            encoding=arrays.encoding(),
        )
        return header.restore(source, raw, arrays, removed)


def _json_bytes(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _simple(source: str, stored: sparse.csr_array, nodes: int) -> sparse.csr_array:
    if stored.shape == (nodes, nodes):
        adjacency = adjacency_from_keys(distinct(edge_keys(stored)), nodes)
        parts = ("indptr", "indices", "data")
        if all(np.array_equal(getattr(stored, key), getattr(adjacency, key)) for key in parts):
            return adjacency
    raise InputError(
        f"{source}: 'adj_*' is not a simple undirected graph on {nodes} nodes. Make the file again."
    )
