"""A graph from a file of edges, and a table of nodes or files of their features and labels."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.edge_attributes import EdgeList
from graphrobust.data.raw_graph import RawGraph, as_labels, whole_numbers
from graphrobust.data.readers import edge_table, node_table
from graphrobust.data.readers.edge_files import Adjacency, load_edge_file
from graphrobust.data.readers.edge_table import Edges
from graphrobust.data.readers.feature_file import FeatureFile
from graphrobust.data.readers.label_file import LabelList, load_labels
from graphrobust.data.readers.matrices import is_matrix_file
from graphrobust.data.readers.networkx_files import network_format
from graphrobust.data.readers.node_numbering import first_number, nodes_by_number, numbered_ids
from graphrobust.data.readers.node_table import Nodes
from graphrobust.data.tables.column_options import Request, refuse_unused
from graphrobust.data.tables.feature_columns import listing, report_columns
from graphrobust.data.tables.messages import Problems, plain, shown
from graphrobust.data.tables.table import Table, read_table
from graphrobust.data.tables.text_layout import WHITESPACE
from graphrobust.graphs.base import Names
from graphrobust.graphs.split import UNLABELLED
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike

_IN_NODE_TABLE = "columns_before_feature_file"
_RELATION = re.compile(r"[^:=]+:[^:=]+:[^:=]+")
_FORMS = "--node-table account=accounts.csv and --edges account:uses:device=uses.csv"

Tables = PathLike | Sequence[str] | Mapping[Any, PathLike]
_EdgeSource = Table | Adjacency | np.ndarray


@dataclass(frozen=True)
class GraphFiles:
    """The files that together hold one graph."""

    edges: PathLike | None = None
    node_table: PathLike | None = None
    feature_file: PathLike | None = None
    label_file: PathLike | None = None

    def labelled(self, request: Request) -> Path:
        """The file with the labels, after which the graph is named."""
        if request.is_for_pairs:
            if self.edges is None or self.label_file is not None:
                raise InputError(
                    f"--task {request.task} takes --edges, and for the nodes' features "
                    "--node-table or --feature-file. It has no use for --label-file."
                )
            return Path(self.edges)
        if self.edges is None or (self.node_table is None) == (self.label_file is None):
            raise InputError(
                "Give both --edges and --node-table, or --edges and --label-file. "
                "The node table needs only ids and labels. To predict links or the edges' labels, "
                "give --task link or --task edge."
            )
        return Path(self.node_table or self.label_file or "")


def named_tables(edges: Tables | None, node_table: Tables | None) -> tuple[Any, Any]:
    """Each as one file or, for a graph with types, as a file for each relation and node type.

    A relation is then called 'source:name:target'. Texts may give a name and a file as NAME=FILE.
    """
    relations, types = _as_list(edges), _as_list(node_table)
    has_types = any(
        isinstance(each, tuple)
        or (_RELATION.match(str(each)) and "=" in str(each) and not Path(each).exists())
        for each in relations
    )
    if not has_types:
        is_named = any(isinstance(each, tuple) for each in types)
        if len(relations) > 1 or len(types) > 1 or is_named:
            raise InputError(f"With several types, name each table and relation, as in {_FORMS}.")
        return next(iter(relations), None), next(iter(types), None)
    found = _by_name("--edges", relations), _by_name("--node-table", types)
    if not types or not all(map(_RELATION.fullmatch, found[0])) or ":" in "".join(found[1]):
        raise InputError(f"Give the node types' tables, and each relation's two types: {_FORMS}.")
    return found


def _as_list(given: Tables | None) -> list[Any]:
    if isinstance(given, Mapping):
        return list(given.items())
    return [] if given is None else [given] if isinstance(given, str | os.PathLike) else [*given]


def _by_name(flag: str, given: list[Any]) -> dict[str, Any]:
    files: dict[str, Any] = {}
    for each in given:
        key, file = each if isinstance(each, tuple) else str(each).partition("=")[::2]
        parts = [
            str(part).strip() for part in (key if isinstance(key, tuple) else str(key).split(":"))
        ]
        name = ":".join(parts)
        if not (all(parts) and isinstance(file, str | os.PathLike) and file):
            raise InputError(f"Cannot use {flag} {shown(each)}. Name each table, as in {_FORMS}.")
        if name.casefold() in map(str.casefold, files):
            raise InputError(f"{flag} has two tables for '{name}'. Join them, or rename one.")
        files[name] = file.strip() if isinstance(file, str) else file
    return files


def read_tables(files: GraphFiles, request: Request) -> RawGraph:
    """Every problem that can be found without mending another is in the one error."""
    labelled = files.labelled(request)
    of_nodes = files.node_table or labelled
    edge_file = Path(files.edges or "")
    problems = Problems()
    with problems.noting():
        source: _EdgeSource | None = None
        with problems.noting():
            source = _load_edges(edge_file, request)
        nodes, ends = _read_nodes(files, request, source, problems)
        if isinstance(source, Table):
            remedy = f"Add it to {of_nodes}, or give --unknown-nodes admit or --unknown-nodes drop."
            edges = edge_table.read_edges(source, nodes.ids, request, remedy, problems, ends)
        elif isinstance(source, Adjacency):
            edges = Edges(source.among(nodes.ids), options=source.options)
        elif source is not None:
            edges = Edges(EdgeList(nodes_by_number(str(edge_file), source, nodes.ids)))
        del source
    problems.raise_any()
    _require_categories(request, nodes, edges)
    report_columns(str(files.feature_file or of_nodes), nodes.columns)
    report_columns(str(edge_file), edges.listed.columns)
    return _joined(str(labelled), nodes, edges, request)


def _load_edges(path: Path, request: Request) -> _EdgeSource:
    if is_matrix_file(path) or network_format(path):
        return load_edge_file(path, request)
    return read_table(path, edge_table.header_test(request))


def _read_nodes(
    files: GraphFiles, request: Request, edges: _EdgeSource | None, problems: Problems
) -> tuple[Nodes, list[int] | None]:
    """The nodes, and the columns of the edges' ends if those were needed to number them."""
    for_labels, for_features = _requests(files, request)
    features = None
    if files.feature_file is not None:
        with problems.noting():
            features = FeatureFile(Path(files.feature_file), for_features)
    labels: LabelList | Table | None = None
    if files.node_table is not None:
        labels = read_table(files.node_table, node_table.header_test(for_labels))
    elif files.label_file is not None:
        labels, for_labels = load_labels(Path(files.label_file), for_labels)
    ends = None
    if labels is None:
        nodes, ends = _nodes_of_edges(edges, request)
    elif isinstance(labels, Table):
        refuse_unused({"first_node": request.columns.first_node}, "nodes with ids", "a label file")
        named = edge_table.some_ends(edges, request) if isinstance(edges, Table) else set()
        has_labels = not request.is_for_pairs
        nodes = node_table.read_nodes(labels, for_labels, named, problems, is_labelled=has_labels)
        if labels.starts_numbered() and labels.separator != WHITESPACE:
            _require_edge_at_first_row(labels, edges)
    else:
        nodes, ends = _numbered_nodes(labels, features, edges, request)
    if features:
        nodes.options[_IN_NODE_TABLE] = str(len(nodes.columns))
        with problems.noting():
            nodes.columns += features.read(nodes.ids, problems)
    table = features.content if features else None
    is_numbered = labels is not None and labels.was_numbered
    is_numbered |= isinstance(table, Table) and table.was_numbered
    if isinstance(edges, Table) and is_numbered:
        with problems.noting():
            _refuse_numbered_edges(edges, nodes.ids)
    return nodes, ends


def _nodes_of_edges(edges: _EdgeSource | None, request: Request) -> tuple[Nodes, list[int] | None]:
    ends = None
    if isinstance(edges, Table):
        ids, ends = edge_table.named_nodes(edges, request)
    elif isinstance(edges, Adjacency):
        ids = edges.ids or numbered_ids(edges.nodes, request.columns.first_node or 0)
    elif edges is None:  # its problem has been noted
        ids = []
    else:
        ids = [*map(str, np.unique(whole_numbers("The array of edges", "the nodes", edges)))]
    return Nodes(ids, np.full(len(ids), UNLABELLED)), ends


def _numbered_nodes(
    labels: LabelList,
    features: FeatureFile | None,
    edges: _EdgeSource | None,
    request: Request,
) -> tuple[Nodes, list[int] | None]:
    """Nodes without ids: the other files show how many there are, and where the counting starts."""
    ends = None
    first = request.columns.first_node
    numbers, has_header = np.empty((2, 0), np.int64), False
    if isinstance(edges, np.ndarray):
        numbers = whole_numbers("The array of edges", "the nodes", edges)
    if isinstance(edges, Table):
        possible = numbered_ids(max(labels.readings) + 1, 0)
        ends = edge_table.find_ends(edges, possible, request)
        numbers = np.stack(edges.lookup(ends, possible))
        has_header = edges.header is not None or edge_table.may_be_numbered(edges)
        first = edge_table.stated_first_node(edges) if first is None else first
    least = int(numbers.max(initial=0)) + (first == 0 or 0 in numbers)
    least = edges.nodes if isinstance(edges, Adjacency) else least
    rows = numbers - (0 not in numbers if first is None else first)
    rows = rows[:, (rows >= 0).all(axis=0)]
    y, classes = labels.read(features.counts if features else [], least, rows, has_header)
    if first is None and features:
        first = features.first_id(len(y))
    if isinstance(edges, Adjacency):
        return Nodes(edges.ids_for_rows(labels.path, len(y), first or 0), y, classes), None
    if first is None and isinstance(edges, Table):
        first = first_number(str(edges.path), numbers[numbers >= 0], len(y))
    elif first is None:
        first = first_number(str(labels.path), numbers, len(y), usual=0)
    return Nodes(numbered_ids(len(y), first), y, classes), ends


def _require_edge_at_first_row(nodes: Table, edges: _EdgeSource | None) -> None:
    if isinstance(edges, Table):
        later = (islice(edges.each_text(k), edges.starts_numbered(), None) for k in range(2))
        if edges.width > 1 and "0" not in chain.from_iterable(later):
            raise nodes.numbered_row_error("a node without edges", "id,label")


def _refuse_numbered_edges(edges: Table, ids: Sequence[str]) -> None:
    """Beside files in which pandas numbered the columns, 0,1 may well be a header too."""
    is_open = not edges.take_numbered_header() and edge_table.may_be_numbered(edges)
    if is_open and {"0", "1"}.issubset(ids):
        raise edges.numbered_row_error("the edge from 0 to 1", "source,target")


def _requests(files: GraphFiles, request: Request) -> tuple[Request, Request]:
    """For the file with the labels, and for the feature file, whose columns come after its own.

    The options that choose columns are for the node table, if there is one.
    """
    if request.is_for_pairs:
        request = request.choosing(label_column=None, split_column=None)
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
        pairs=edges.pairs,
        shift_column=nodes.shift_column,
    )
