"""`export`: a graph for other tools, under the user's own ids and class names."""

import csv
import filecmp
import logging
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from scipy import sparse

from graphrobust.data.graph import Graph, as_graph
from graphrobust.data.graph_file import REMOVED_ARCS, csr_arrays, graph_arrays
from graphrobust.data.readers.pair_list import JOINER
from graphrobust.data.splits import DRAWN_AS, recipe_statement
from graphrobust.data.tables.messages import NEEDS_GUARD, plain
from graphrobust.data.tables.text_layout import MAX_COLUMNS
from graphrobust.data.typed_arrays import REVERSE_PREFIX, ids_within_types
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.features import dense_rows, values_before
from graphrobust.graphs.items import OWN_VALUES, PAIR_TASKS
from graphrobust.graphs.schema import EdgeType, NodeType
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import PathLike, atomic_path, readable_name
from graphrobust.support.overwriting import guarding_files, reserve, reserve_derived

log = logging.getLogger(__name__)

_EDGES_AT_A_TIME = 50_000

SUFFIXES = {"csv": ".csv", "tsv": ".tsv", "deeprobust": ".npz", "graphml": ".graphml"}

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\r\ufffe\uffff]")
_NODE_COLUMNS = {"id", "label", "split", plain(DRAWN_AS), ""}
_EDGE_COLUMNS = {"id", "key", "source", "target", "weight", ""}

Rows = Iterable[Sequence[Any]]


class Node(NamedTuple):
    """A node's values for GraphML. An empty text is left out."""

    texts: Sequence[str]
    features: np.ndarray


class EdgeRows(NamedTuple):
    """k × 2 node numbers, their values by name, and whether each is one direction of an edge."""

    pairs: np.ndarray
    values: Mapping[str, np.ndarray]
    one_way: bool


@guarding_files()
def export(graph: Graph, path: PathLike, format: str | None = None) -> list[Path]:
    """Write the graph as it is, attacked or not, and give the files.

    Args:
        graph: A `Graph`, or a PyG `Data` or `HeteroData`.
        path: The file. As tables, `out/g.csv` stands for `out/g-nodes.csv`, `out/g-edges.csv` and,
            after an attack, `out/g-flips.csv` and any `out/g-edits.csv`, `out/g-labels.csv` and
            `out/g-trigger.csv`. Where each target has its own copy, the nodes and edges are the
            clean graph's. A graph with types has a table for each, such as
            `out/g-nodes-account.csv` and `out/g-edges-account-uses-device.csv`. A collection also
            has `out/g-graphs.csv`, and a task on pairs `out/g-pairs.csv`. A table of such a name
            that graphrobust did not write is not replaced: that raises `InputError`.
        format: 'csv', 'tsv', 'deeprobust' or 'graphml'. By default the path's suffix says which,
            `.npz` being DeepRobust's, and a path without a suffix gets CSV.

    Example:
        >>> graph = graphrobust.generate(nodes=40, degree=4)
        >>> [file.name for file in graphrobust.export(graph, "g.csv")]
        ['g-nodes.csv', 'g-edges.csv']
    """
    file = Path(path)
    if format is None and file.suffix.lower() not in ("", *SUFFIXES.values()):
        raise InputError(
            f"Cannot tell the format of {file} from its suffix. End it in "
            f"{', '.join(SUFFIXES.values())}, or give format= one of: {', '.join(SUFFIXES)}."
        )
    kind = format_of(file, format)
    graph = as_graph(graph)
    if kind in ("csv", "tsv"):
        tables = {}
        for name, rows in _tables(graph).items():
            table = file.with_name(f"{file.stem}-{name}.{kind}")
            reserve_derived(table, partial(_holds_table, graph, name))
            tables[table] = rows
        write_tables(tables)
        return list(tables)
    if graph.items:
        what = "a collection's graphs" if graph.task == "graph" else "the pairs that are scored"
        raise InputError(f"A {kind} file has no place for {what}. Use --format csv.")
    if graph.schema:
        raise InputError(f"A {kind} file has no place for this graph's types. Use --format csv.")
    if graph.separate:
        raise InputError(
            f"Each target has its own copy of this graph, which one {kind} file cannot hold. "
            "Use --format csv, or attack with --joint."
        )
    reserve(file)
    write = _write_graphml if kind == "graphml" else _write_deeprobust
    with atomic_path(file) as temporary, temporary.open("wb") as opened:
        write(graph, opened)
    return [file]


def format_of(path: PathLike, format: str | None) -> str:
    """The format asked for, or else that of the path's suffix, or else CSV."""
    by_suffix = {suffix: name for name, suffix in SUFFIXES.items()}
    if format is None:
        return by_suffix.get(Path(path).suffix.lower(), "csv")
    name = "csv" if format == "tables" else format
    return by_suffix.get(f".{name.lower()}") or choose("format", name, SUFFIXES)


def _holds_table(graph: Graph, name: str, path: Path) -> bool:
    """Nothing else tells an export from the user's own table, which may have the same columns."""
    with tempfile.TemporaryDirectory() as scratch:
        fresh = Path(scratch, path.name)
        write_tables({fresh: _tables(graph)[name]})
        return filecmp.cmp(fresh, path, shallow=False)


def guarded(texts: Iterable[str]) -> list[str]:
    """With an apostrophe before what a spreadsheet would run. Import takes it off again."""
    pattern = re.compile(NEEDS_GUARD)
    return [f"'{text}" if pattern.fullmatch(text) else text for text in texts]


def write_tables(tables: dict[Path, Rows]) -> None:
    """None of the files appears until all are written."""
    with ExitStack() as stack:
        for path, rows in tables.items():
            temporary = stack.enter_context(atomic_path(path))
            delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
            with temporary.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file, delimiter=delimiter).writerows(rows)


def set_names(graph: Graph) -> np.ndarray:
    sets = np.full(len(graph.y), "", dtype="U9")
    for name, members in graph.split.sets.items():
        sets[members] = name
    return sets


def _distinct_names(names: list[str] | None, count: int, reserved: set[str]) -> list[str]:
    """The features' names, distinct from each other and from the other columns."""
    names = names or [f"f{k}" for k in range(count)]
    repeated = {name for name, times in Counter(names).items() if times > 1}
    return [
        f"{name} (feature {k})" if plain(name) in reserved or name in repeated else name
        for k, name in enumerate(names)
    ]


def _feature_names(graph: Graph) -> list[str]:
    return _distinct_names(graph.names.features, graph.num_features, _NODE_COLUMNS)


def _feature_rows(graph: Graph, nodes: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(nodes), 1024):
        yield from dense_rows(graph.x, nodes[start : start + 1024])


def _edges(graph: Graph) -> EdgeRows:
    arcs = graph.arcs
    if arcs is None:
        return EdgeRows(edge_pairs(graph.adjacency), {}, False)
    one_way = arcs.directed or not _is_symmetric(arcs)
    if not one_way:
        arcs = arcs.select(arcs.index[0] <= arcs.index[1])
    values = {} if arcs.weights is None else {"weight": arcs.weights}
    if arcs.features is not None:
        names = _distinct_names(arcs.form.feature_names, arcs.features.shape[1], _EDGE_COLUMNS)
        values |= zip(names, arcs.features.T, strict=True)
    return EdgeRows(arcs.index.T, values, one_way)


def _is_symmetric(arcs: Arcs) -> bool:
    turned = Arcs.of(arcs.index[::-1], arcs.weights, arcs.features, arcs.form)
    return digest(*turned.content) == digest(*arcs.content)


def _tables(graph: Graph) -> dict[str, Rows]:
    kinds = graph.schema.node_types if graph.schema else [NodeType("", 0, graph.num_features)]
    if (widest := max(kind.stop - kind.start for kind in kinds)) > MAX_COLUMNS - 4:
        remedy = "to_pyg() in Python" if graph.schema else "--format deeprobust"
        raise InputError(f"{widest:,} features are too many for a table. Use {remedy}.")
    ids = np.array(guarded(ids_within_types(graph)), object)
    tables: dict[str, Rows] = {}

    def add(words: Sequence[str], rows: Rows) -> None:
        name = readable_name(filter(None, words), "").rstrip("-")
        is_taken = name.casefold() in map(str.casefold, tables)
        tables[f"{name}-{len(tables) + 1}" if is_taken else name] = rows

    if graph.task == "graph":
        add(["graphs"], _graph_rows(graph))
    elif graph.items:
        add(["pairs"], _pair_rows(graph, ids))
    for number, kind in enumerate(kinds):
        add(["nodes", kind.name], _node_rows(graph, ids, number, kind))
    for names, (pairs, values, _) in _relations(graph) if graph.schema else [((), _edges(graph))]:
        edges = zip(ids[pairs[:, 0]], ids[pairs[:, 1]], *values.values(), strict=True)
        add(["edges", *names], chain([["source", "target", *guarded(values)]], edges))
    if graph.perturbation:
        tables |= _change_tables(graph, ids)
    return tables


def _relations(graph: Graph) -> Iterator[tuple[Sequence[str], EdgeRows]]:
    """Without the reverses that reading makes by itself. A symmetric relation lists both ways."""
    arcs, schema = graph.arcs, graph.schema
    assert arcs and schema
    for number, kind in enumerate(schema.edge_types):
        if kind.follows and kind.source != kind.target and _is_plain_reverse(arcs, number):
            continue
        own = arcs.select(arcs.edge_types == number)
        values = {"weight": own.weights} if kind.weighted and own.weights is not None else {}
        if own.features is not None:
            leader = schema.edge_type_name(schema.relation_of(number))
            names = _own_names(arcs.form.feature_names, leader, kind, _EDGE_COLUMNS)
            values |= zip(names, own.features[:, kind.columns].T, strict=True)
        yield schema.metadata[1][number], EdgeRows(own.index.T, values, True)


def _is_plain_reverse(arcs: Arcs, number: int) -> bool:
    """Whether it has the usual name, and its relation's values."""
    assert arcs.schema
    kinds, relation = arcs.schema.edge_types, arcs.schema.reverses[number]
    own, other = (arcs.select(arcs.edge_types == each) for each in (number, relation))
    turned = replace(own, index=own.index[::-1]).resorted()
    are_alike = digest(*turned.content[:3]) == digest(*other.content[:3])
    return are_alike and kinds[number].name == REVERSE_PREFIX + kinds[relation].name


def _own_names(names: Any, owner: str, kind: NodeType | EdgeType, reserved: set[str]) -> list[str]:
    """Those of one type's features."""
    own = names and [name.removeprefix(f"{owner}." * bool(owner)) for name in names[kind.columns]]
    return _distinct_names(own, kind.stop - kind.start, reserved)


def _change_tables(graph: Graph, ids: np.ndarray) -> dict[str, Rows]:
    done = graph.perturbation
    assert done

    def table(columns: dict[str, Any], owners: np.ndarray | None) -> Rows:
        if owners is not None and graph.items and graph.task in PAIR_TASKS:
            ends = np.array(graph.node_ids, object)[graph.items.pairs[owners]]
            columns["aimed_at"] = guarded(map(JOINER.join, ends))
        elif owners is not None:
            columns["aimed_at"] = owners if graph.items else ids[owners]
        return chain([list(columns)], zip(*columns.values(), strict=True))

    sources, targets = ids[done.flips].T
    changes = np.where(graph.added, "added", "removed")
    flips = {"source": sources, "target": targets, "change": changes}
    features = np.array(guarded(_feature_names(graph)), object)[done.edits.features]
    types = {}
    if schema := graph.schema:
        relations = map(schema.relation_name, range(len(schema.edge_types)))
        flips["relation"] = np.array(guarded(relations), object)[done.relations]
        edited = graph.node_types[done.edits.nodes]
        types["type"] = np.array(guarded(schema.metadata[0]), object)[edited]
        for number, kind in enumerate(schema.node_types):
            names = guarded(_own_names(graph.names.features, kind.name, kind, _NODE_COLUMNS))
            own = done.edits.features[edited == number] - kind.start
            features[edited == number] = np.array(names, object)[own]
    if graph.arcs and done.values is not None:
        names = _distinct_names(graph.arcs.value_names, done.values.shape[1], set())
        for name, column in zip(names, done.values.T, strict=True):
            flips[f"new {name}"] = np.where(graph.added, column.astype(str), "")
    tables = {"flips": table(flips, done.owners)}
    if done.edits.count:
        edits = {
            **types,
            "id": ids[done.edits.nodes],
            "feature": features,
            "before": values_before(graph.clean.x, done.edits),
            "after": done.edits.values,
        }
        tables["edits"] = table(edits, done.edit_owners)
    classes = np.array(guarded(graph.class_names), object)
    if (relabelled := done.label_changes) is not None:
        nodes, before, after = relabelled.T
        labels = {"id": ids[nodes], "clean label": classes[before], "label": classes[after]}
        tables["labels"] = table(labels, None)
    if trigger := done.trigger:
        rows = np.where(trigger.from_host, "host", trigger.rows.astype(str))
        header = ["label", *guarded(_feature_names(graph))]
        tables["trigger"] = [header, *([classes[trigger.label], *row] for row in rows)]
    if graph.separate:
        log.warning(
            "Each target has its own copy: apply its rows of the changes to the clean tables."
        )
    return tables


def _node_rows(graph: Graph, ids: np.ndarray, number: int, kind: NodeType) -> Iterator[list[str]]:
    """Of the type with this number."""
    labels, sets = [*guarded(graph.class_names), ""], set_names(graph)
    is_labelled = not graph.items and (graph.schema is None or number == graph.schema.labelled)
    owners = graph.items.batch if graph.items and graph.task == "graph" else None
    statement = recipe_statement(graph.origin)
    about = {DRAWN_AS: statement} if statement and is_labelled else {}
    names = _own_names(graph.names.features, kind.name, kind, _NODE_COLUMNS)
    yield [
        "id",
        *["label", "split"] * is_labelled,
        *["graph"] * (owners is not None),
        *guarded(names),
        *about,
    ]
    nodes = np.flatnonzero(graph.node_types == number)
    for node, row in zip(nodes, _feature_rows(graph, nodes), strict=True):
        features = (str(value) if value else "0" for value in row[kind.columns])
        own = [labels[graph.y[node]], sets[node]] if is_labelled else []
        own += [] if owners is None else [owners[node]]
        yield [ids[node], *own, *features, *about.values()]


def _graph_rows(graph: Graph) -> Iterator[Sequence[Any]]:
    labels = [*guarded(graph.class_names), ""]
    yield "id", "label", "split"
    for number, phase in enumerate(set_names(graph)):
        yield number, labels[graph.y[number]], phase


def _pair_rows(graph: Graph, ids: np.ndarray) -> Rows:
    """As a table of edges, from which `generate` makes the clean graph's task again."""
    assert graph.items
    columns: dict[str, Any] = {"id": guarded(graph.names.items)} if graph.names.items else {}
    columns["source"], columns["target"] = ids[graph.items.pairs].T
    labels = np.array([*guarded(graph.class_names), ""], object)[graph.y]
    columns |= {"label": graph.y if graph.task == "link" else labels, "split": set_names(graph)}
    if graph.arcs and OWN_VALUES in graph.items.extra:
        names = graph.arcs.value_names
        taken = {*columns, plain(DRAWN_AS)}
        values = graph.items.extra[OWN_VALUES].T
        columns |= zip(guarded(_distinct_names(names, len(names), taken)), values, strict=True)
    if statement := recipe_statement(graph.origin):
        columns[DRAWN_AS] = [statement] * len(graph.y)
    return chain([list(columns)], zip(*columns.values(), strict=True))


def _write_deeprobust(graph: Graph, file: Any) -> None:
    log.info(
        "DeepRobust's Dataset takes the largest component again and draws its own split. Pass "
        "setting='gcn' to keep all nodes, and read idx_train, idx_val and idx_test from the file."
    )
    arrays = graph_arrays(replace(graph, x=sparse.csr_array(graph.x)))  # it ignores dense features
    if arcs := graph.arcs:
        weights = np.ones(len(arcs.keys), np.float32) if arcs.weights is None else arcs.weights
        matrix = sparse.csr_array((weights, tuple(arcs.index)), graph.adjacency.shape)
        arrays |= csr_arrays("adj_", matrix)
    if statement := recipe_statement(graph.origin):
        arrays[DRAWN_AS] = np.array(statement)
    left_out = (REMOVED_ARCS,) if graph.num_features else (REMOVED_ARCS, "attr_")
    np.savez(file, **{key: array for key, array in arrays.items() if not key.startswith(left_out)})


def _write_graphml(graph: Graph, file: Any) -> None:
    ids = graph.node_ids
    labels = [*graph.class_names, ""]
    features = _feature_names(graph)
    edges = _edges(graph)
    if unfit := next(filter(_NOT_XML.search, chain(ids, labels, features, edges.values)), None):
        raise InputError(
            f"GraphML cannot hold the control character in {unfit!r}. Use --format csv."
        )
    values = _feature_rows(graph, np.arange(graph.num_nodes))
    rows = zip(graph.y, set_names(graph).tolist(), values, strict=True)
    nodes = (Node((labels[label], name), row) for label, name, row in rows)
    statement = recipe_statement(graph.origin)
    about = {DRAWN_AS: statement} if statement else {}
    lines = _graphml_lines(
        ids, nodes, edges, text_names=("label", "split"), feature_names=features, about=about
    )
    file.writelines(line.encode() for line in lines)


def _graphml_lines(
    ids: Sequence[str],
    nodes: Iterable[Node],
    edges: EdgeRows,
    *,
    text_names: Sequence[str],
    feature_names: Sequence[str],
    about: Mapping[str, str],
) -> Iterator[str]:
    """GraphML, a row at a time. NetworkX would first build the graph and then its XML tree."""
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    yield from _keys("g", "graph", about, "string")
    yield from _keys("t", "node", text_names, "string")
    yield from _keys("f", "node", feature_names, "double", "<default>0.0</default>")
    yield from _keys("e", "edge", edges.values, "double")
    yield f'<graph edgedefault="{"directed" if edges.one_way else "undirected"}">\n'
    yield _data("g", enumerate(map(escape, about.values())))
    quoted = [quoteattr(each) for each in ids]
    for number, node in enumerate(nodes):
        # Zeros are left to the keys' default. The first node's give a reader the features' order.
        stated = np.flatnonzero(node.features) if number else np.arange(len(node.features))
        texts = _data("t", ((k, escape(text)) for k, text in enumerate(node.texts) if text))
        features = _data("f", zip(stated.tolist(), node.features[stated].tolist(), strict=True))
        yield f"<node id={quoted[number]}>{texts}{features}</node>\n"
    for start in range(0, len(edges.pairs), _EDGES_AT_A_TIME):
        part = slice(start, start + _EDGES_AT_A_TIME)
        columns = [column[part].astype(float).tolist() for column in edges.values.values()]
        yield "".join(
            f"<edge source={quoted[source]} target={quoted[target]}>"
            f"{_data('e', enumerate(values)) if values else ''}</edge>\n"
            for source, target, *values in zip(*edges.pairs[part].T.tolist(), *columns, strict=True)
        )
    yield "</graph>\n</graphml>\n"


def _keys(
    prefix: str, owner: str, names: Iterable[str], kind: str, default: str = ""
) -> Iterator[str]:
    for number, name in enumerate(names):
        about = f'id="{prefix}{number}" for="{owner}" attr.name={quoteattr(name)}'
        yield f'<key {about} attr.type="{kind}">{default}</key>\n'


def _data(prefix: str, values: Iterable[tuple[int, object]]) -> str:
    return "".join([f'<data key="{prefix}{number}">{value}</data>' for number, value in values])
