"""A graph with types, from a table for each node type and one for each relation."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.edge_attributes import DIRECTIONS, WEIGHTS, both_ways
from graphrobust.data.raw_graph import RawGraph
from graphrobust.data.readers import edge_table, node_table
from graphrobust.data.readers.edge_table import Edges
from graphrobust.data.readers.matrices import is_matrix_file
from graphrobust.data.readers.networkx_files import network_format
from graphrobust.data.readers.node_table import Nodes
from graphrobust.data.tables.column_options import LABEL_NAMES, Request, refuse_unused
from graphrobust.data.tables.feature_columns import listing, report_columns
from graphrobust.data.tables.messages import Problems, plain, shown
from graphrobust.data.tables.table import Table, as_id, read_table
from graphrobust.data.tables.text_layout import HeaderTest
from graphrobust.data.typed_arrays import REVERSE_PREFIX, EdgeArrays, assemble_typed
from graphrobust.graphs.base import Names
from graphrobust.graphs.schema import Triple
from graphrobust.graphs.split import UNLABELLED
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

_ENDS = ("source_column", "target_column")
_OF_NODES = ("id_column", "label_column", "split_column", "feature_columns", "ignore_columns")
_OF_EDGES = (*_ENDS, "weight_column", "edge_columns")
_OF_BOTH = ("category_columns",)


def read_typed_tables(
    node_files: Mapping[str, Path], edge_files: Mapping[Triple, Path], request: Request
) -> tuple[RawGraph, Path]:
    """The graph, and the table with its labels. One error has all the problems of the tables."""
    refuse_unused({"first_node": request.columns.first_node}, "tables with types", "a label file")
    edge_files = _with_known_types(node_files, edge_files)
    choices = _ColumnChoices(request, node_files, edge_files)
    problems = Problems()
    node_tables, edge_tables = {}, {}
    for name, path in node_files.items():
        with problems.noting():
            node_tables[name] = _node_table(path, name, choices)
    for triple, path in edge_files.items():
        with problems.noting():
            edge_tables[triple] = _edge_table(path, triple, choices)
    problems.raise_any()

    has_weights = any(table.find_all(["weight"]) for table in edge_tables.values())
    if has_weights and request.columns.weight_column is None and not request.like:
        choices.request = request.choosing(weight_column="weight")  # so none is guessed elsewhere
    labelled = _labelled_type(node_tables, choices)
    nodes, edges = {}, {}
    for name, table in node_tables.items():
        with problems.noting():
            nodes[name] = _read_nodes(table, name, name == labelled, edge_tables, choices, problems)
    ids = {name: own.ids for name, own in nodes.items()}
    ids |= {end: [] for triple in edge_files for end in triple[::2] if end not in node_files}
    for triple, table in edge_tables.items():
        if set(triple[::2]) <= ids.keys():
            with problems.noting():
                edges[triple] = _read_edges(table, triple, ids, node_files, choices, problems)
    problems.raise_any()
    choices.require_all_used()
    for name, own in nodes.items():
        report_columns(str(node_files[name]), own.columns)
    for triple, read in edges.items():
        report_columns(str(edge_files[triple]), read.listed.columns)
    for name in [name for name in ids if name not in nodes]:
        log.info(
            "The type '%s' has no table: its nodes are the %d in the edges.", name, len(ids[name])
        )
    source = node_files[labelled]
    return _joined(str(source), nodes, ids, edges, labelled, request), source


class _ColumnChoices:
    """The options that name columns: NAME is for each table that has it, TABLE.NAME for one."""

    def __init__(self, request: Request, types: Iterable[str], relations: Iterable[Triple]) -> None:
        self.request = request
        self._called: dict[Any, list[str]] = {name: [name] for name in types}
        self._called |= {triple: [triple[1], ":".join(triple)] for triple in relations}
        self._unused: dict[tuple[str, str], None] = {}
        for option in (*_OF_NODES, *_OF_EDGES, *_OF_BOTH):
            self._unused |= dict.fromkeys((option, item) for item in self._items(option))

    def names(self, owner: str | Triple, option: str) -> list[str]:
        """What may be a column of this table, before it has been read."""
        return [self._split(owner, item)[1] for item in self._items(option)]

    def found(self, owner: str | Triple, option: str, table: Table) -> list[str]:
        found = []
        for item in self._items(option):
            whose, name = (
                ("any", item) if item in (table.header or ()) else self._split(owner, item)
            )
            if whose == "own" or (whose == "any" and table.find_all([name])):
                found.append(name)
                self._unused.pop((option, item), None)
        return found

    def for_table(self, owner: str | Triple, table: Table | None = None) -> Request:
        """What the readers of one table are asked for."""
        chosen: dict[str, Any] = dict.fromkeys((*_OF_NODES, *_OF_EDGES, *_OF_BOTH))
        for option in (*(_OF_NODES if isinstance(owner, str) else _OF_EDGES), *_OF_BOTH):
            if table is None or not self._items(option):
                continue
            found = self.found(owner, option, table)
            if option.endswith("column") and len(found) > 1:
                raise InputError(
                    f"{table.path} has each of {listing(found)} for {_flag(option)}. Say which "
                    f"table a name is for, as in {self._called[owner][0]}.{found[0]}."
                )
            chosen[option] = next(iter(found), None) if option.endswith("column") else found
        like, schema = self.request.like, self.request.schema
        if like and schema:
            triples = schema.metadata[1]
            name = schema.edge_type_name(triples.index(owner)) if owner in triples else str(owner)
            like = like.of_type(name, is_node_type=isinstance(owner, str))
        shift = self.request.shift_column
        if shift and table is not None and shift not in (table.header or ()):
            whose, column = self._split(owner, shift)
            shift = None if whose == "other" else column
        columns = replace(self.request.columns, **chosen)
        return replace(self.request, columns=columns, like=like, shift_column=shift)

    def header_test(
        self, owner: str | Triple, test: Callable[[Request], HeaderTest], *options: str
    ) -> HeaderTest:
        """The usual one, which also knows the columns that the user or the types may name."""
        usual = test(self.for_table(owner))
        types = [owner] if isinstance(owner, str) else owner[::2]
        words = {plain(name) for option in options for name in self.names(owner, option)}
        words = {word for word in words if not word.isdecimal()}
        words |= {plain(name) + end for name in types for end in ("", "id")}
        return lambda cells: (
            usual(cells)
            or (
                sum(plain(cell) in words for cell in cells) >= len(types)
                and (len(cells) > 1 or plain(cells[0]) not in map(plain, types))  # which is a title
            )
        )

    def require_all_used(self) -> None:
        for option, item in self._unused:
            raise InputError(
                f"No table has the column {shown(item)} for {_flag(option)}. Correct the name."
            )

    def _items(self, option: str) -> list[str]:
        given = getattr(self.request.columns, option) or []
        return [part.strip() for part in given.split(",")] if isinstance(given, str) else given

    def _split(self, owner: str | Triple, item: str) -> tuple[str, str]:
        for other in (owner, *self._called):
            for prefix in self._called[other]:
                if item.casefold().startswith(f"{prefix.casefold()}."):
                    return "own" if other == owner else "other", item[len(prefix) + 1 :]
        return "any", item


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _with_known_types(types: Iterable[str], files: Mapping[Triple, Path]) -> dict[Triple, Path]:
    """Spelt as the node tables have them. A type needs no table, so a slip would be a new type."""
    known = {name.casefold(): name for name in types}
    for triple in files:
        for end in triple[::2]:
            near = get_close_matches(end.casefold(), [name.casefold() for name in types], 1, 0.8)
            if near and end.casefold() not in known:
                raise InputError(
                    f"--edges names the type '{end}', and --node-table has '{known[near[0]]}'. "
                    "Spell them alike or, if they are two types, give each a table."
                )
            known.setdefault(end.casefold(), end)
    spelt = {(known[s.casefold()], r, known[t.casefold()]): v for (s, r, t), v in files.items()}
    if len(spelt) < len(files):
        raise InputError("--edges has two tables for one relation. Join them, or rename one.")
    if alone := [name for name in types if all(name not in triple[::2] for triple in spelt)]:
        raise InputError(
            f"No relation of --edges has the type {listing(alone)}. Add one, or leave it out."
        )
    return spelt


def _table(path: Path, header_test: HeaderTest) -> Table:
    if is_matrix_file(path) or network_format(path):
        raise InputError(
            f"{path} is no table. With types, give a table for each type and relation."
        )
    return read_table(path, header_test)


def _node_table(path: Path, name: str, choices: _ColumnChoices) -> Table:
    test = choices.header_test(name, node_table.header_test, "id_column", "label_column")
    table = _table(path, test)
    node_table.take_header(table, choices.for_table(name))
    return table


def _edge_table(path: Path, triple: Triple, choices: _ColumnChoices) -> Table:
    return _table(path, choices.header_test(triple, edge_table.header_test, *_ENDS))


def _labelled_type(tables: Mapping[str, Table], choices: _ColumnChoices) -> str:
    request = choices.request
    if request.columns.label_column is not None:
        found = [name for name in tables if choices.found(name, "label_column", tables[name])]
    elif request.schema:
        found = [
            name for name in tables if name == request.schema.metadata[0][request.schema.labelled]
        ]
    else:
        having = (
            [name for name in tables if tables[name].find_all([usual])] for usual in LABEL_NAMES
        )
        found = next(filter(None, having), [])
    if len(found) != 1:
        fact = f"The types {listing(found)} have" if found else "No node table has"
        raise InputError(
            f"{fact} a column of labels, and exactly one type must be labelled. Name it, as in "
            f"--label-column {(found or list(tables))[0]}.label."
        )
    return found[0]


def _column_of_type(table: Table, name: str) -> str | None:
    """The one that is called after a type, such as device_id for devices."""
    for form in (f"{plain(name)}s?(id)?", f"(from|to|src|dst|source|target){plain(name)}(id)?"):
        found = [k for k, cell in enumerate(table.header or ()) if re.fullmatch(form, plain(cell))]
        if len(found) == 1:
            return table.handle(found[0])
    return None


def _read_nodes(
    table: Table,
    name: str,
    is_labelled: bool,
    edge_tables: Mapping[Triple, Table],
    choices: _ColumnChoices,
    problems: Problems,
) -> Nodes:
    request = choices.for_table(name, table)
    if request.columns.split_column is not None and not is_labelled:
        raise InputError(f"{table.path} has no labels, so it cannot have the --split-column.")
    if request.columns.id_column is None and not table.find_all(["id"]):
        request = request.choosing(id_column=_column_of_type(table, name))
    named: set[str] = set()
    for triple, edges in edge_tables.items():
        if name in triple[::2]:
            named |= edge_table.some_ends(edges, _edge_request(edges, triple, choices))
    return node_table.read_nodes(table, request, named, problems, is_labelled=is_labelled)


def _edge_request(table: Table, triple: Triple, choices: _ColumnChoices) -> Request:
    """Ids may repeat across types, so only the names of the columns show ends that are swapped."""
    request = choices.for_table(triple, table)
    columns = request.columns
    if triple[0] != triple[2]:
        for option, name in zip(_ENDS, triple[::2], strict=True):
            if getattr(columns, option) is None:
                request = request.choosing(**{option: _column_of_type(table, name)})
    is_chosen = choices.request.columns.weight_column is not None or request.like
    if is_chosen and not (columns.weight_column or request.earlier("weight_column")):
        request = replace(request, keep=tuple(each for each in request.keep if each != WEIGHTS))
    return request


def _read_edges(
    table: Table,
    triple: Triple,
    ids: dict[str, list[str]],
    node_files: Mapping[str, Path],
    choices: _ColumnChoices,
    problems: Problems,
) -> Edges:
    """With the ends as numbers within their types. Nodes that are admitted join `ids`."""
    types = triple[::2]
    if table.header is None and node_files.keys().isdisjoint(types):
        raise InputError(
            f"{table.path} joins types without tables, so its first row may be an edge or a "
            "header. Give it the header source,target."
        )
    known = [*ids[types[0]], *ids[types[1]]]
    edge_table.take_header(table, known, choices.for_table(triple))
    request = _edge_request(table, triple, choices)
    is_bipartite = types[0] != types[1]
    ends = edge_table.find_ends(table, known, request, is_bipartite=is_bipartite)

    def positions(end: int, name: str) -> np.ndarray:
        if name not in node_files:
            ids[name] = ids[name] + _new_ids(table, end, ids[name])
        remedy = (
            f"Add it to {node_files.get(name)}, or give --unknown-nodes admit or --unknown-nodes "
            "drop. If the ends are the other way round, give --source-column and --target-column."
        )
        found, admitted = edge_table.positions(table, [end], ids[name], request, remedy, problems)
        ids[name] = ids[name] + admitted
        return found[0]

    for end, name in zip(ends, types, strict=True):
        if name in node_files and request.columns.unknown_nodes == "drop":
            positions(end, name)  # so that both ends are then found in the same rows
    pairs = np.stack([positions(end, name) for end, name in zip(ends, types, strict=True)])
    return edge_table.edges_between(table, ends, pairs, request, problems, is_bipartite)


def _new_ids(table: Table, column: int, known: list[str]) -> list[str]:
    """pandas writes 1 as 1.0 in some tables and not in others."""
    is_new = table.lookup([column], known)[0] < 0 if known else np.ones(len(table), bool)
    return list(dict.fromkeys(map(as_id, filter(None, compress(table.each_text(column), is_new)))))


def _joined(
    source: str,
    nodes: Mapping[str, Nodes],
    ids: Mapping[str, list[str]],
    edges: Mapping[Triple, Edges],
    labelled: str,
    request: Request,
) -> RawGraph:
    like = request.schema
    arrays, rows = _with_reverses(edges, request)
    sizes = {name: len(own) for name, own in ids.items()}
    if like and (set(sizes), set(arrays)) == (set(like.metadata[0]), set(like.metadata[1])):
        sizes = {name: sizes[name] for name in like.metadata[0]}
        arrays = {triple: arrays[triple] for triple in like.metadata[1]}
    own = nodes[labelled]
    y = np.pad(own.y, (0, sizes[labelled] - len(own.y)), constant_values=UNLABELLED)
    raw = assemble_typed(source, sizes, {}, arrays, labelled, y, like)
    assert raw.listed and raw.types

    order = sorted(sizes, key=lambda name: name != labelled)
    all_ids = [f"{name}:{id}" if name != labelled else id for name in order for id in ids[name]]
    if clash := set(ids[labelled]).intersection(all_ids[sizes[labelled] :]):
        raise InputError(f"{source}: the id {shown(min(clash))} names a node of another type too.")
    options = {} if request.unlabelled is None else {"unlabelled": request.unlabelled}
    node_columns, edge_columns = [], []
    for name, read in nodes.items():
        options |= {f"{name}.{key}": value for key, value in read.options.items()}
        admitted = sizes[name] - len(read.ids)
        node_columns += [replace(c.with_empty_rows(admitted), owner=name) for c in read.columns]
    for number, triple in enumerate(arrays):
        name, (table, chosen) = raw.types.schema.edge_type_name(number), rows[triple]
        if table == triple:
            options |= {f"{name}.{key}": value for key, value in edges[table].options.items()}
        edge_columns += [replace(c.rows(chosen), owner=name) for c in edges[table].listed.columns]
    unread = ", ".join(filter(None, (read.listed.unread for read in edges.values())))
    return replace(
        raw,
        listed=replace(raw.listed.with_columns(edge_columns), unread=unread),
        columns=node_columns,
        options=options,
        names=Names(all_ids, own.classes),
        splits=own.splits,
        split_drawn_as=own.split_drawn_as,
        shift_column=own.shift_column,
    )


def _with_reverses(
    edges: Mapping[Triple, Edges], request: Request
) -> tuple[dict[Triple, EdgeArrays], dict[Triple, tuple[Triple, np.ndarray]]]:
    """The arcs of each edge type, and the table and the rows in it that they come from.

    Messages must reach both types of a relation, so one between two types always has a reverse.
    """
    like = request.schema
    symmetric = [t for k, t in enumerate(like.metadata[1]) if like.symmetric[k]] if like else []
    arrays, rows = {}, {}

    def add(triple: Triple, table: Triple, index: np.ndarray, chosen: np.ndarray) -> None:
        weights = edges[table].listed.weights
        arrays[triple] = EdgeArrays(index, None if weights is None else weights[chosen])
        rows[triple] = (table, chosen)

    for triple, read in edges.items():
        index, chosen = read.listed.ends, np.arange(read.listed.ends.shape[1])
        is_directed = (
            DIRECTIONS in request.keep and read.listed.directed and triple not in symmetric
        )
        if triple[0] == triple[2] and not is_directed:
            one_way = len(chosen)
            index, chosen = both_ways(index, chosen)
            if (added := len(chosen) - one_way) and DIRECTIONS not in request.keep:
                remedy = "If your model uses their directions, add --keep directions"
                log.info("%s: one-way edges made undirected: %d. %s.", triple[1], added, remedy)
        add(triple, triple, index, chosen)
    for triple in edges:
        first, name, second = triple
        turned = arrays[triple].index[::-1]
        opposite = (arrays[other].index for other in edges if other[::2] == (second, first))
        if first == second or any(_are_the_same(turned, index) for index in opposite):
            continue
        reverse = (second, REVERSE_PREFIX + name, first)
        if reverse in edges:
            raise InputError(
                f"The table of '{reverse[1]}' does not have the edges of '{name}' turned round. "
                "Leave it out, since a relation gets its reverse by itself."
            )
        add(reverse, triple, turned, rows[triple][1])
    return arrays, rows


def _are_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(np.unique(first, axis=1), np.unique(second, axis=1))
