"""The edges or flips in a file that another tool's attack wrote."""

import logging
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from graphrobust.data.kept import EdgeList
from graphrobust.data.npz import open_npz
from graphrobust.data.raw import as_indices
from graphrobust.data.readers.edge_table import header_test, read_edges
from graphrobust.data.readers.node_files import load_npy
from graphrobust.data.readers.pyg import as_array
from graphrobust.data.tables.problems import Problems
from graphrobust.data.tables.request import Request
from graphrobust.data.tables.table import read_table
from graphrobust.data.tensors import load_tensors
from graphrobust.graphs.edges import clean_edges, edge_keys
from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file

log = logging.getLogger(__name__)

Holds = Literal["flips", "edges"]

_UNREADABLE = (ValueError, KeyError, TypeError, EOFError, NotImplementedError, zipfile.BadZipFile)


def read_perturbation(path: Path, graph: Graph) -> tuple[np.ndarray, Holds | None]:
    """The pairs as sorted keys, and whether they are the whole attacked graph, if that shows."""
    listed, holds = _read(path, graph)
    sources, targets = listed.ends
    adjacency, cleaning = clean_edges(sources, targets, graph.num_nodes, listed.weights)
    if changes := str(cleaning if holds else replace(cleaning, one_way=0)):
        log.info("%s: %s.", path.name, changes)
    return edge_keys(adjacency), holds


def read_arcs(path: Path, graph: Graph) -> tuple[np.ndarray, Holds | None]:
    """For a directed graph: the distinct (source, target) arcs, k × 2 and without loops.

    An arc of weight 0 counts only if the graph has kept it.
    """
    listed, holds = _read(path, graph)
    pairs = listed.ends.T
    present = pairs[:, 0] != pairs[:, 1]
    if listed.weights is not None:
        arcs = graph.arcs
        weightless = arcs.select(arcs.weights == 0) if arcs and arcs.weights is not None else None
        present &= (listed.weights != 0) | (weightless.has(pairs) if weightless else False)
    return np.unique(pairs[present], axis=0), holds


def _read(path: Path, graph: Graph) -> tuple[EdgeList, Holds | None]:
    suffix = existing_file(path).suffix.lower()
    if suffix not in (".npz", ".npy", ".pt", ".pth"):
        return _from_table(path, graph), None
    stored = _load(path, suffix)
    nodes = graph.num_nodes

    def listed(ends: Any, weights: Any = None) -> EdgeList:
        return EdgeList(as_indices(str(path), "the edges", ends, nodes), weights)

    if sparse.issparse(stored) or (stored.ndim == 2 and stored.shape[0] == stored.shape[1] > 2):
        if stored.shape != (nodes, nodes):
            raise InputError(
                f"{path} has {stored.shape[0]:,} nodes and {graph.origin.dataset} has {nodes:,}. "
                "Use the graph that was attacked; most attacks are made on the largest component."
            )
        entries = sparse.coo_array(stored)
        return listed(np.stack(entries.coords), entries.data), "edges"
    if stored.ndim == 2 and stored.shape[1] == 2:
        return listed(stored.T), None
    if stored.ndim == 2 and stored.shape[0] == 2:
        return listed(stored), "edges"
    raise InputError(
        f"{path} has shape {stored.shape}. Give n × n, a 2 × m edge_index or k × 2 flips."
    )


def _from_table(path: Path, graph: Graph) -> EdgeList:
    request = Request()
    problems = Problems()
    table = read_table(path, header_test(request))
    remedy = "Use the graph that was attacked."
    edges = read_edges(table, graph.node_ids, request, remedy, problems)
    problems.raise_any()
    if edges.listed.unread:
        log.info("%s: not used: %s.", path, edges.listed.unread)
    return edges.listed


def _load(path: Path, suffix: str) -> Any:
    if suffix == ".npy":
        return load_npy(path)
    if suffix in (".pt", ".pth"):
        content = load_tensors(path)
        tensor = content.get("edge_index") if isinstance(content, dict) else content
        if not hasattr(tensor, "layout"):
            raise InputError(f"{path} holds no tensor. Save the edge_index alone.")
        return as_array(tensor)
    try:
        with open_npz(path) as arrays:
            if "edit_nodes" in arrays or ("flip_owners" in arrays and "meta" in arrays):
                raise InputError(
                    f"{path} has feature edits or flips for each target, which adopting would "
                    "lose. Use the file itself as the graph."
                )
            if "arc_index" in arrays and "meta" in arrays:  # its adjacency has no directions
                return arrays["arc_index"]
            if "adj_data" in arrays:
                return arrays.csr("adj_")
            if "flips" in arrays:
                return arrays["flips"]
            if "format" not in arrays:
                raise ValueError("it has no format key")
        matrix = sparse.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        return matrix
    except InputError:
        raise
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is not a plain array or SciPy matrix ({error}). Save it again."
        ) from error
