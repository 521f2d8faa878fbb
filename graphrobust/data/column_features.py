"""From a source's columns to its features, fitted on the training nodes or as `--like` says."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.edge_attributes import EdgeList, kept_arcs, kept_by
from graphrobust.data.feature_encoding import (
    MISSING,
    Column,
    ColumnEncoding,
    Encoding,
    encoded,
    fitted,
)
from graphrobust.data.raw_graph import RawGraph, checked_features
from graphrobust.data.readers.feature_file import ARRAY_COLUMN
from graphrobust.data.tables.messages import shown
from graphrobust.data.typed_arrays import EdgeArrays, in_columns, side_by_side
from graphrobust.graphs.features import dense_rows
from graphrobust.support.errors import InputError
from graphrobust.support.memory import require_memory

log = logging.getLogger(__name__)


def as_columns(source: str, raw: RawGraph, like: Encoding | None) -> RawGraph:
    """With the arrays of a source that has no columns as columns, so that they can be scaled."""
    if raw.columns is not None:
        return raw
    require_memory(16.0 * np.prod(raw.x.shape), f"Scaling {source}", "Leave --standardize out.")
    if raw.types:
        return _as_columns_of_types(source, raw, like)
    x = raw.x.toarray() if sparse.issparse(raw.x) else raw.x
    columns = _array_columns(source, x, raw.names.features, like.nodes if like else None)
    listed = raw.listed
    if listed and raw.arcs and raw.arcs.features is not None and not raw.arcs.form.integer:
        values = listed.dense_features
        own = _array_columns(source, values, listed.feature_names, like.edges if like else None)
        listed = replace(listed, columns=own)
    return replace(raw, columns=columns, listed=listed)


def _as_columns_of_types(source: str, raw: RawGraph, like: Encoding | None) -> RawGraph:
    assert raw.arcs and raw.arcs.schema and raw.listed and raw.types
    schema, listed = raw.arcs.schema, raw.listed

    def columns(owner: str, x: np.ndarray, names: Any, earlier: Encoding | None) -> list[Column]:
        names = [name.removeprefix(f"{owner}.") for name in names] if names else None
        own = _array_columns(source, x, names, earlier.nodes if earlier else None)
        return [replace(column, owner=owner) for column in own]

    of_nodes, of_edges = [], []
    for number, kind in enumerate(schema.node_types):
        x = dense_rows(raw.x[:, kind.columns], raw.arcs.nodes_of(number))
        names = raw.names.features and raw.names.features[kind.columns]
        of_nodes += columns(
            kind.name, x, names, like and like.of_type(kind.name, is_node_type=True)
        )
    for number, relation in enumerate(schema.edge_types):
        if relation.stop and not relation.integer:
            x = listed.dense_features[raw.types.of_edges == number, relation.columns]
            names = listed.feature_names and listed.feature_names[relation.columns]
            leader = schema.edge_type_name(schema.relation_of(number))
            names = names and [name.removeprefix(f"{leader}.") for name in names]
            of_edges += columns(schema.edge_type_name(number), x, names, None)
    return replace(raw, columns=of_nodes, listed=replace(listed, columns=of_edges))


def _array_columns(
    source: str, x: np.ndarray, names: list[str] | None, like: list[ColumnEncoding] | None
) -> list[Column]:
    if names is None:
        columns = [Column(ARRAY_COLUMN, "list", x)] if x.shape[1] else []
    else:
        columns = [Column(name, "number", x[:, k : k + 1]) for k, name in enumerate(names)]
    if like is not None and [each.name for each in like] != [each.name for each in columns]:
        raise InputError(
            f"{source} does not have the columns from which the graph of --like was made. "
            "Give --like a source of the same kind."
        )
    return columns


def with_features(
    source: str, raw: RawGraph, train: np.ndarray, standardize: bool, like: Encoding | None
) -> RawGraph:
    """Encoded as `like` was, or else as fitted on the nodes `train` and on the edges at them."""
    if raw.columns is None:
        return raw
    if raw.types:
        return _with_features_of_types(source, raw, train, standardize, like)
    nodes = like.nodes if like else fitted(raw.columns, train, standardize)
    x, names = _encoded(source, raw.columns, nodes, raw.num_nodes, bool(like))
    are_numbered = all(re.fullmatch(rf"column \d+|{ARRAY_COLUMN}\[\d+]", name) for name in names)
    raw = replace(
        raw,
        x=checked_features(source, x, raw.num_nodes),
        names=replace(raw.names, features=None if names and are_numbered else names),
    )
    edges: list[ColumnEncoding] = []
    if raw.arcs and raw.listed and raw.listed.columns:
        seen = _those_or_all(_at_training_nodes(raw, train))
        edges = like.edges if like else fitted(raw.listed.columns, seen, standardize)
        raw = _with_edge_features(source, raw, edges, bool(like))
    encoding = like or Encoding(nodes, edges, standardize, raw.options)
    return replace(raw, encoding=encoding.as_json())


def _with_features_of_types(
    source: str, raw: RawGraph, train: np.ndarray, standardize: bool, like: Encoding | None
) -> RawGraph:
    """A type without labels is fitted on its nodes that are next to a training node."""
    assert raw.arcs and raw.arcs.schema and raw.listed and raw.types
    schema = raw.arcs.schema
    blocks: list[Any] = [None] * len(schema.node_types)
    encodings: list[ColumnEncoding] = []
    for number in sorted(range(len(blocks)), key=lambda k: k != schema.labelled):
        name, nodes = schema.node_types[number].name, raw.arcs.nodes_of(number)
        columns = [column for column in raw.columns or () if column.owner == name]
        seen = np.isin(nodes, train if number == schema.labelled else raw.adjacency[train].indices)
        if like:
            own = like.of_type(name, is_node_type=True).nodes
        else:
            columns = columns if len(nodes) else []
            own = fitted(columns, _those_or_all(seen), standardize)
        x, _ = _encoded(source, columns, own, len(nodes), bool(like))
        blocks[number] = checked_features(f"{source}, type '{name}'", x, len(nodes))
        encodings += own
    schema, x = in_columns(schema.with_scaled_features(), blocks, raw.arcs.node_types)
    listed = replace(raw.listed, types=raw.types._replace(schema=schema))
    edges: list[ColumnEncoding] = []
    if listed.columns:
        listed, edges = _with_features_of_relations(source, listed, raw, train, standardize, like)
    arcs, _ = kept_arcs(source, listed, kept_by(raw.arcs))
    names = _names(encodings) if schema.form == "hetero" else None
    return replace(
        raw,
        x=checked_features(source, x, len(raw.y)),
        names=replace(raw.names, features=names),
        arcs=arcs if raw.component is None else arcs.among(raw.component),
        encoding=(like or Encoding(encodings, edges, standardize, raw.options)).as_json(),
    )


def _with_features_of_relations(
    source: str,
    listed: EdgeList,
    raw: RawGraph,
    train: np.ndarray,
    standardize: bool,
    like: Encoding | None,
) -> tuple[EdgeList, list[ColumnEncoding]]:
    """A reverse that has its relation's columns has their encoding too."""
    assert listed.types
    schema, of_edges, _ = listed.types
    at_training_node = _at_training_nodes(raw, train)
    parts: list[Any] = [None] * len(schema.edge_types)
    fits: dict[int | None, list[ColumnEncoding]] = {}
    encodings: list[ColumnEncoding] = []
    for number in sorted(range(len(parts)), key=lambda k: schema.edge_types[k].follows):
        kind, name, rows = (
            schema.edge_types[number],
            schema.edge_type_name(number),
            of_edges == number,
        )
        columns = [column for column in listed.columns if column.owner == name and rows.any()]
        own = fits.get(kind.reverse, [])
        if [(c.name, c.kind) for c in columns] != [(each.name, each.kind) for each in own]:
            seen = _those_or_all(at_training_node[rows])
            earlier = like.of_type(name, is_node_type=False) if like else None
            own = earlier.edges if earlier else fitted(columns, seen, standardize)
            encodings += own
        fits[number] = own
        x: Any = None
        if kind.integer:
            x = listed.dense_features[rows, kind.columns].astype(np.int64)
        elif columns:
            x, _ = _encoded(source, columns, own, int(rows.sum()), bool(like))
            x = x.toarray() if sparse.issparse(x) else x
        elif own:  # of a relation that has no edges this time
            x = np.empty((0, len(_names(own) or ())))
        weights = listed.weights[rows] if kind.weighted else None
        parts[number] = EdgeArrays(None, weights, x[:, 0] if x is not None and kind.flat else x)
    schema, _, features = side_by_side(schema, parts, of_edges)
    if schema.form == "data" and features is not None:
        features = features.reshape(np.shape(listed.features))
    names = _names(encodings) if schema.form == "hetero" else None
    is_whole = features is not None and names and len(names) == features.shape[-1]
    types = listed.types._replace(schema=schema)
    listed = replace(listed, features=features, feature_names=names if is_whole else None)
    return replace(listed, types=types), encodings


def _names(encodings: Sequence[ColumnEncoding]) -> list[str] | None:
    """None for the columns of arrays."""
    if all(each.name == ARRAY_COLUMN for each in encodings):
        return None
    return [name for each in encodings for name in each.feature_names]


def _those_or_all(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(mask | ~mask.any())


def _at_training_nodes(raw: RawGraph, train: np.ndarray) -> np.ndarray:
    """A mask of the listed edges."""
    assert raw.listed
    as_listed = train if raw.component is None else raw.component[train]
    return np.asarray(np.isin(raw.listed.ends, as_listed).any(axis=0))


def _with_edge_features(
    source: str, raw: RawGraph, encodings: list[ColumnEncoding], is_like: bool
) -> RawGraph:
    assert raw.listed and raw.arcs
    listed = raw.listed
    features, names = _encoded(source, listed.columns, encodings, listed.ends.shape[1], is_like)
    if raw.arcs.form.flat:
        features = features[:, 0]
    listed = replace(listed, features=features, feature_names=names)
    arcs, _ = kept_arcs(source, listed, kept_by(raw.arcs))
    arcs = arcs if raw.component is None else arcs.among(raw.component)
    return replace(raw, listed=listed, arcs=arcs)


def _encoded(
    source: str,
    columns: Sequence[Column],
    encodings: Sequence[ColumnEncoding],
    rows: int,
    is_like: bool,
) -> tuple[np.ndarray, list[str]]:
    for column, encoding in zip(columns, encodings, strict=True):
        if column.kind == "category":
            _report_new_categories(source, column, encoding, is_like)
        elif column.values.shape[1] != len(encoding.fill):
            raise InputError(
                f"{source}: {shown(column.name)} has {column.values.shape[1]:,} numbers in a row, "
                f"and in the graph of --like it has {len(encoding.fill):,}. Give as many."
            )
    return encoded(columns, encodings, rows)


def _report_new_categories(
    source: str, column: Column, encoding: ColumnEncoding, is_like: bool
) -> None:
    new = column.values[(encoding.places(column) == MISSING) & ~column.gaps]
    if len(new):
        log.log(
            logging.WARNING if 2 * len(new) > len(column.values) else logging.INFO,
            "%s: in %s rows %s has a category, such as %s, that %s. It sets none of the features.",
            source,
            f"{len(new):,}",
            shown(column.name),
            shown(column.categories[new[0]]),
            "the graph of --like lacks" if is_like else "is rare or absent in training",
        )
