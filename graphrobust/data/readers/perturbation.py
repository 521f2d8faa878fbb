"""The edges or flips in a file that another tool's attack wrote."""

import logging
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from graphrobust.data.npz import open_npz
from graphrobust.data.raw import as_indices
from graphrobust.data.readers.pyg import as_array
from graphrobust.data.readers.tables import read_pairs
from graphrobust.data.tables.columns import Columns
from graphrobust.data.tensors import load_tensors
from graphrobust.graphs.edges import clean_edges, edge_keys
from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file

log = logging.getLogger(__name__)

Holds = Literal["flips", "edges"]


def read_perturbation(path: Path, graph: Graph) -> tuple[np.ndarray, Holds | None]:
    """The pairs as sorted keys, and whether they are the whole attacked graph, if the file's form says."""
    suffix, nodes = existing_file(path).suffix.lower(), graph.num_nodes
    holds: Holds | None = "edges"
    if suffix in (".npz", ".npy", ".pt", ".pth"):
        stored = _load(path, suffix)
        if sparse.issparse(stored) or (stored.ndim == 2 and stored.shape[0] == stored.shape[1] > 2):
            if stored.shape != (nodes, nodes):
                raise InputError(
                    f"{path} has {stored.shape[0]:,} nodes and {graph.origin.dataset} has {nodes:,}. "
                    "Use the graph that was attacked; most attacks are made on the largest component."
                )
            entries = sparse.coo_array(stored)
            ends, weights = np.stack(entries.coords), entries.data
        elif stored.ndim == 2 and 2 in stored.shape:
            ends, weights, holds = (
                (stored.T, None, None) if stored.shape[1] == 2 else (stored, None, "edges")
            )
        else:
            raise InputError(
                f"{path} has shape {stored.shape}. Give n × n, a 2 × m edge_index or k × 2 flips."
            )
    else:
        listed = read_pairs(path, graph.node_ids, Columns(), "Use the graph that was attacked.")
        ends, weights, holds = listed.ends, listed.weights, None
    ends = as_indices(str(path), "the edges", ends, nodes)
    adjacency, cleaning = clean_edges(ends[0], ends[1], nodes, weights)
    if changes := str(cleaning if holds else replace(cleaning, one_way=0)):
        log.info("%s: %s.", path.name, changes)
    return edge_keys(adjacency), holds


def _load(path: Path, suffix: str) -> Any:
    if suffix in (".pt", ".pth"):
        content = load_tensors(path)
        tensor = content.get("edge_index") if isinstance(content, dict) else content
        if not hasattr(tensor, "layout"):
            raise InputError(f"{path} holds no tensor. Save the edge_index alone.")
        return as_array(tensor)
    try:
        if suffix == ".npy":
            return np.array(np.lib.format.open_memmap(path, "r"))
        with open_npz(path) as arrays:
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
    except (
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(
            f"{path} is not a plain array or SciPy matrix ({error}). Save it again."
        ) from error
