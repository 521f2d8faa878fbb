"""Once the training nodes are known: a graph's columns as features, and their encoding."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from graphrobust.data.encoding import MISSING, Column, ColumnEncoding, Encoding, encoded, fitted
from graphrobust.data.kept import kept_arcs, kept_by
from graphrobust.data.raw import RawGraph, checked_features
from graphrobust.data.readers.feature_file import ARRAY_COLUMN
from graphrobust.data.tables.cells import shown
from graphrobust.support.errors import InputError
from graphrobust.support.memory import require_memory

log = logging.getLogger(__name__)


def as_columns(source: str, raw: RawGraph, like: Encoding | None) -> RawGraph:
    """With the arrays of a source that has no columns as columns, so that they can be scaled."""
    if raw.columns is not None:
        return raw
    require_memory(16.0 * np.prod(raw.x.shape), f"Scaling {source}", "Leave --standardize out.")
    x = raw.x.toarray() if sparse.issparse(raw.x) else raw.x
    columns = _array_columns(source, x, raw.names.features, like.nodes if like else None)
    listed = raw.listed
    if listed and raw.arcs and raw.arcs.features is not None and not raw.arcs.form.integer:
        values = np.asarray(listed.features, np.float32).reshape(listed.ends.shape[1], -1)
        own = _array_columns(source, values, listed.feature_names, like.edges if like else None)
        listed = replace(listed, columns=own)
    return replace(raw, columns=columns, listed=listed)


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
    nodes = like.nodes if like else fitted(raw.columns, train, standardize)
    x, names = _encoded(source, raw.columns, nodes, len(raw.y), bool(like))
    are_numbered = all(re.fullmatch(rf"column \d+|{ARRAY_COLUMN}\[\d+]", name) for name in names)
    raw = replace(
        raw,
        x=checked_features(source, x, len(raw.y)),
        names=replace(raw.names, features=None if names and are_numbered else names),
    )
    edges: list[ColumnEncoding] = []
    if raw.arcs and raw.listed and raw.listed.columns:
        edges = like.edges if like else _fitted_on_edges(raw, train, standardize)
        raw = _with_edge_features(source, raw, edges, bool(like))
    encoding = like or Encoding(nodes, edges, standardize, raw.options)
    return replace(raw, encoding=encoding.as_json())


def _fitted_on_edges(raw: RawGraph, train: np.ndarray, standardize: bool) -> list[ColumnEncoding]:
    assert raw.listed
    as_listed = train if raw.component is None else raw.component[train]
    at_training_node = np.isin(raw.listed.ends, as_listed).any(axis=0)
    rows = np.flatnonzero(at_training_node | ~at_training_node.any())
    return fitted(raw.listed.columns, rows, standardize)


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
    return replace(raw, arcs=arcs if raw.component is None else arcs.among(raw.component))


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
