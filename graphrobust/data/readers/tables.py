"""A graph from a file of edges, and a table of nodes or files of their features and labels."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from graphrobust.data.kept import EdgeList
from graphrobust.data.raw import RawGraph, as_indices, as_labels
from graphrobust.data.readers import edge_table, node_table
from graphrobust.data.readers.edge_table import Edges
from graphrobust.data.readers.node_files import (
    is_npy,
    labels_with_ids,
    load_npy,
    read_feature_file,
    read_label_file,
)
from graphrobust.data.readers.node_table import Nodes
from graphrobust.data.tables.cells import plain
from graphrobust.data.tables.features import listing, report_columns
from graphrobust.data.tables.problems import Problems
from graphrobust.data.tables.request import Request
from graphrobust.data.tables.table import Table, open_table
from graphrobust.graphs.graph import UNLABELLED, Names
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike

_IN_NODE_TABLE = "columns_before_feature_file"


@dataclass(frozen=True)
class Files:
    edges: PathLike | None = None
    node_table: PathLike | None = None
    feature_file: PathLike | None = None
    label_file: PathLike | None = None

    @property
    def any_given(self) -> bool:
        return any(file is not None for file in vars(self).values())

    @property
    def labelled(self) -> Path:
        """The file with the labels, after which the graph is named."""
        if self.edges is None or (self.node_table is None) == (self.label_file is None):
            raise InputError(
                "Give both --edges and --node-table, or --edges and --label-file. "
                "The node table needs only ids and labels."
            )
        return Path(self.node_table or self.label_file or "")


def read_tables(files: Files, request: Request) -> RawGraph:
    """Every problem that can be found without mending another is in the one error."""
    labelled = files.labelled
    edge_file = Path(files.edges or "")
    problems = Problems()
    table = None
    with problems.noting(), ExitStack() as stack:
        if not is_npy(edge_file):
            with problems.noting():
                table = stack.enter_context(open_table(edge_file, edge_table.header_test(request)))
        nodes = _read_nodes(files, request, table, problems)
        if table is not None:
            remedy = f"Add it to {labelled}, or give --unknown-nodes admit or --unknown-nodes drop."
            edges = edge_table.read_edges(table, nodes.ids, request, remedy, problems)
        elif is_npy(edge_file):
            edges = _edges_in_npy(edge_file, nodes.ids)
    problems.raise_any()
    _require_categories(request, nodes, edges)
    report_columns(str(files.feature_file or labelled), nodes.columns)
    report_columns(str(edge_file), edges.listed.columns)
    return _joined(str(labelled), nodes, edges, request)


def _read_nodes(files: Files, request: Request, edges: Table | None, problems: Problems) -> Nodes:
    path = files.labelled
    for_labels, for_features = _requests(files, request)
    as_table = for_labels if files.label_file is None else labels_with_ids(path, for_labels)
    if as_table:
        named = {cell for row in edges.first_rows(20) for cell in row} if edges is not None else ()
        with open_table(path, node_table.header_test(as_table)) as table:
            nodes = node_table.read_nodes(table, as_table, named, problems)
    else:
        nodes = read_label_file(path, for_labels)
    if files.feature_file is not None:
        nodes.options[_IN_NODE_TABLE] = str(len(nodes.columns))
        with problems.noting():
            file = Path(files.feature_file)
            nodes.columns += read_feature_file(file, nodes.ids, for_features, problems)
    return nodes


def _requests(files: Files, request: Request) -> tuple[Request, Request]:
    """For the file with the labels, and for the feature file, whose columns come after its own.

    The options that choose columns are for the node table, if there is one.
    """
    if files.feature_file is None:
        return request, request
    unchosen = replace(request.columns, feature_columns=None, ignore_columns=None)
    first = request if files.node_table else replace(request, columns=unchosen)
    second = replace(request, columns=unchosen) if files.node_table else request
    if like := request.like:
        boundary = int(request.earlier(_IN_NODE_TABLE) or 0)
        first = replace(first, like=replace(like, nodes=like.nodes[:boundary]))
        second = replace(second, like=replace(like, nodes=like.nodes[boundary:]))
    return first, second


def _edges_in_npy(path: Path, ids: list[str]) -> Edges:
    """The numbers are the nodes' ids if those are numbers, and else their rows."""
    array = load_npy(path)
    if array.ndim != 2 or 2 not in array.shape:
        raise InputError(f"{path} has shape {array.shape}. Give m × 2 pairs or a 2 × m edge_index.")
    ends = array.T if array.shape[1] == 2 else array
    if not all(map(str.isdecimal, ids)):
        return Edges(EdgeList(as_indices(str(path), "the edges", ends, len(ids))))
    positions = {int(text): position for position, text in enumerate(ids)}
    numbers, inverse = np.unique(ends, return_inverse=True)
    if unknown := [number for number in numbers.tolist() if number not in positions]:
        raise InputError(f"{path}: there is no node {unknown[0]}. Add it, or remove the edge.")
    found = np.array([positions[number] for number in numbers.tolist()], np.int64)
    return Edges(EdgeList(found[inverse].reshape(ends.shape)))


def _require_categories(request: Request, nodes: Nodes, edges: Edges) -> None:
    """A name in --category-columns may be for either table, so only now can it be missed."""
    read = [*nodes.columns, *edges.listed.columns]
    names = {plain(column.name) for column in read if column.kind == "category"}
    wanted = request.columns.category_columns or ()
    if absent := [name for name in wanted if plain(name) not in names and not name.isdecimal()]:
        raise InputError(
            f"--category-columns names {listing(absent)}, but the features are "
            f"{listing([column.name for column in read]) or 'none'}. Correct the name."
        )


def _joined(source: str, nodes: Nodes, edges: Edges, request: Request) -> RawGraph:
    admitted = len(edges.admitted)
    y = as_labels(source, np.pad(nodes.y, (0, admitted), constant_values=UNLABELLED))
    options = nodes.options | edges.options
    if request.unlabelled is not None:
        options["unlabelled"] = request.unlabelled
    columns = nodes.columns
    if admitted:
        columns = [column.with_empty_rows(admitted) for column in columns]
    return replace(
        RawGraph.of_columns(y, columns, options, edges.listed),
        names=Names(nodes.ids + edges.admitted, nodes.classes),
        splits=nodes.splits,
        split_drawn_as=nodes.split_drawn_as,
    )
