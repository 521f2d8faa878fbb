"""Edges in a file that is no table, such as a matrix, for nodes that other files describe."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy import sparse

from graphrobust.data.edge_attributes import EdgeList
from graphrobust.data.readers.matrices import (
    is_matrix_market,
    load_matrix,
    load_matrix_market,
    matrix_rows,
)
from graphrobust.data.readers.networkx_files import load_network, network_format
from graphrobust.data.readers.networkx_graph import network_edges
from graphrobust.data.readers.node_numbering import numbered_ids
from graphrobust.data.tables.column_options import Request
from graphrobust.data.tables.messages import Problems, shown
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adjacency:
    """Edges between the file's own `nodes`, counted from 0. A matrix has no `ids` for them."""

    path: Path
    listed: EdgeList
    nodes: int
    ids: list[str] | None = None
    options: dict[str, str] = field(default_factory=dict)

    def ids_for_rows(self, labels: Path, count: int, first: int) -> list[str]:
        """For so many labels without ids. Pajek's partitions follow its vertices."""
        self._require_count(count)
        if self.ids is None:
            log.info("%s: its first row is the node %d. --first-node sets that.", self.path, first)
            return numbered_ids(count, first)
        in_order = labels.suffix.lower() == ".clu"
        return self.ids if in_order else [self.ids[row] for row in matrix_rows(self.ids)]

    def among(self, ids: Sequence[str]) -> EdgeList:
        """With the ends as positions in `ids`."""
        if self.ids is None:
            self._require_count(len(ids))
            return replace(self.listed, ends=matrix_rows(ids)[self.listed.ends])
        positions = {name: row for row, name in enumerate(ids)}
        if unknown := [node for node in self.ids if node not in positions]:
            raise InputError(
                f"{self.path} has the node {shown(unknown[0])}, which is not among the graph's "
                f"ids, such as {shown(ids[0])}. Name the nodes alike in both."
            )
        rows = np.array([positions[node] for node in self.ids], np.int64)
        return replace(self.listed, ends=rows[self.listed.ends])

    def _require_count(self, count: int) -> None:
        if count != self.nodes:
            raise InputError(
                f"{self.path} has {self.nodes:,} nodes, and the labels are for {count:,}. "
                "Give a row for each node."
            )


def load_network_edges(path: Path, request: Request) -> Adjacency:
    network = load_network(path)
    problems = Problems()
    listed, options = network_edges(str(path), network, request, problems)
    problems.raise_any()
    return Adjacency(path, listed, len(network), [str(node) for node in network], options)


def load_edge_file(path: Path, request: Request) -> Adjacency | np.ndarray:
    """An array of pairs comes as 2 × m."""
    if is_matrix_market(path):
        array, is_symmetric, has_values = load_matrix_market(path)
    elif network_format(path):
        return load_network_edges(path, request)
    else:
        array, is_symmetric, has_values = load_matrix(path, "adjacency"), False, True
    is_numbers = array.ndim == 2 and array.dtype.kind in "biuf"
    if is_numbers and 2 in array.shape and not sparse.issparse(array):
        return array.T if array.shape[1] == 2 else array
    if not is_numbers or array.shape[0] != array.shape[1]:
        raise InputError(
            f"{path} is {array.dtype} of shape {array.shape}. "
            "Give an n × n matrix, m × 2 pairs of numbers, or a 2 × m edge_index."
        )
    entries = sparse.coo_array(array, dtype=np.float64)
    if not np.isfinite(entries.data).all():
        raise InputError(f"{path}: the edge weights must be finite numbers. Correct them.")
    entries.eliminate_zeros()
    ends = np.stack(entries.coords).astype(np.int64)
    listed = EdgeList(ends, entries.data if has_values else None, directed=not is_symmetric)
    return Adjacency(path, listed, array.shape[0])
