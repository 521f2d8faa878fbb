"""`--keep`: which of the edges' directions, weights and features outlast the cleaning."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.data.feature_encoding import Column
from graphrobust.graphs.arcs import ArcForm, Arcs, arc_keys
from graphrobust.graphs.edges import Cleaning, contains, distinct
from graphrobust.graphs.schema import Schema
from graphrobust.support.errors import InputError, choose

log = logging.getLogger(__name__)

DIRECTIONS = "directions"
WEIGHTS = "weights"
EDGE_FEATURES = "edge-features"
KEEPABLE = (DIRECTIONS, WEIGHTS, EDGE_FEATURES)

Keep = tuple[str, ...]


class Types(NamedTuple):
    """A schema, with the type of each listed edge and of each node."""

    schema: Schema
    of_edges: np.ndarray
    of_nodes: np.ndarray


@dataclass(frozen=True, eq=False)
class EdgeList:
    """The edges as a source lists them. `ends` is 2 × m.

    `unread` names edge features that the source has, and that were not read for want of `--keep`.
    `columns` become the features once the training nodes are known. With `types`, the arcs of each
    relation's reverse are listed too.
    """

    ends: np.ndarray
    weights: Any = None
    features: Any = None
    feature_names: list[str] | None = None
    directed: bool = True
    unread: str = ""
    columns: Sequence[Column] = ()
    types: Types | None = None

    @staticmethod
    def of(arcs: Arcs) -> "EdgeList":
        names = arcs.form.feature_names
        types = Types(arcs.schema, arcs.edge_types, arcs.node_types) if arcs.schema else None
        return EdgeList(arcs.index, arcs.weights, arcs.edge_attr, names, arcs.directed, types=types)

    @property
    def keepable(self) -> Keep:
        return _named(self.directed, self.weights is not None, self.features is not None)

    @property
    def dense_features(self) -> np.ndarray:
        """m × D."""
        features = self.features.toarray() if sparse.issparse(self.features) else self.features
        features = np.asarray(features, np.float32)
        return features[:, None] if features.ndim == 1 else features

    def where(self, chosen: np.ndarray) -> "EdgeList":
        """The edges of a mask, on a graph without types."""
        weights, features = (
            None if each is None else each[chosen] for each in (self.weights, self.features)
        )
        columns = [column.rows(chosen) for column in self.columns]
        ends = self.ends[:, chosen]
        return replace(self, ends=ends, weights=weights, features=features, columns=columns)

    def with_columns(self, columns: Sequence[Column]) -> "EdgeList":
        to_come = np.empty((self.ends.shape[1], 0)) if columns else None
        return replace(self, features=to_come, columns=columns)


def as_keep(given: str | Iterable[str] | None) -> Keep | None:
    """From names in a list or between commas. 'none' keeps nothing, and None is the default."""
    if given is None:
        return None
    texts = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    words = [word.strip() for text in texts for word in str(text).split(",")]
    spelt = [word.replace("_", "-").replace(" ", "-") for word in words if word]
    chosen = {choose("value for --keep", word, (*KEEPABLE, "none")) for word in spelt}
    return tuple(name for name in KEEPABLE if name in chosen)


def kept_by(arcs: Arcs | None) -> Keep:
    """What these arcs have that a simple graph has not."""
    if arcs is None:
        return ()
    return _named(arcs.directed, arcs.weights is not None, arcs.features is not None)


def _named(*has: bool) -> Keep:
    return tuple(name for name, present in zip(KEEPABLE, has, strict=True) if present)


def kept_arcs(source: str, listed: EdgeList, kept: Keep) -> tuple[Arcs, Cleaning]:
    """The arcs with what `kept` names. Loops and parallel arcs stay, since a model counts them."""
    edges = listed.ends.shape[1]
    weights = None if listed.weights is None else checked_weights(source, listed.weights, edges)
    features = None
    form = ArcForm(directed=DIRECTIONS in kept)
    if EDGE_FEATURES in kept:
        given = checked_edge_features(source, listed.features, edges)
        features = given[:, None] if given.ndim == 1 else given
        form = ArcForm(form.directed, listed.feature_names, given.ndim == 1, is_integer(given))

    rows = np.arange(edges)
    cleaning = Cleaning()
    if weights is not None and WEIGHTS not in kept:
        rows = np.flatnonzero(weights)
        cleaning = Cleaning(weights=int((weights[rows] != 1).sum()), zero_weights=edges - len(rows))
        weights = None
    index = listed.ends[:, rows]
    if not (form.directed or listed.types):
        before = len(rows)
        index, rows = both_ways(index, rows)
        cleaning = replace(cleaning, one_way=len(rows) - before)
    values = [None if each is None else each[rows] for each in (weights, features)]
    if not listed.types:
        return Arcs.of(index, values[0], values[1], form), cleaning
    schema = _with_kept(listed.types.schema, kept)
    form = replace(form, directed=bool(schema.ordered.any()), schema=schema)
    types = {"edge_types": listed.types.of_edges[rows], "node_types": listed.types.of_nodes}
    return Arcs.of(index, values[0], values[1], form, **types), cleaning


def both_ways(index: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the way back of each arc that has none, and the row of each arc's values."""
    one_way = ~contains(distinct(arc_keys(index.T)), arc_keys(index[::-1].T))
    return np.hstack([index, index[::-1, one_way]]), np.concatenate([rows, rows[one_way]])


def _with_kept(schema: Schema, kept: Keep) -> Schema:
    """Directions always stay, since they are a part of what a relation is."""
    lost: dict[str, Any] = {} if WEIGHTS in kept else {"weighted": False}
    if EDGE_FEATURES not in kept:
        lost |= {"start": 0, "stop": 0, "flat": False, "integer": False}
    return replace(schema, edge_types=tuple(replace(kind, **lost) for kind in schema.edge_types))


def report_edges(
    source: str, listed: EdgeList | None, keep: Keep, cleaning: Cleaning, arcs: Arcs | None
) -> None:
    """Say what the edges lost, and which option would keep it."""
    if str(cleaning):
        directed = listed is None or listed.directed
        lost = {DIRECTIONS: directed and cleaning.one_way, WEIGHTS: cleaning.weights}
        wanted = ",".join(name for name in KEEPABLE if lost.get(name) or name in keep)
        remedy = f" If your model uses them, add --keep {wanted}." if any(lost.values()) else ""
        log.info("%s: %s.%s", source, cleaning, remedy)
    if listed and listed.unread:
        remedy = "If your model uses them, add --keep edge-features"
        log.info("%s: not used, of the edges: %s. %s.", source, listed.unread, remedy)
    elif listed and listed.features is not None and EDGE_FEATURES not in keep:
        log.warning(
            "%s: the edges' features (edge_attr) are dropped, and a model that was trained with "
            "them predicts otherwise. Keep them with --keep edge-features.",
            source,
        )
    if arcs and arcs.schema:
        sizes = [f"{name} {count:,}" for name, count in arcs.relation_sizes.items()]
        log.info("%s: the edges of each relation: %s.", source, ", ".join(sizes))
    elif arcs:
        loops = int(arcs.loops.sum())
        parallel = len(arcs.keys) - len(distinct(arcs.keys))
        counts = f"{len(arcs.keys):,} arcs, of which {loops:,} are loops and {parallel:,} repeats"
        log.info("%s: kept %s.", source, counts)


def checked_weights(source: str, weights: Any, edges: int) -> np.ndarray:
    weights = np.asarray(weights)
    if weights.shape != (edges,) or not _are_finite(weights):
        raise InputError(f"{source}: the edge weights must be finite numbers, one for each edge.")
    return weights


def checked_edge_features(source: str, features: Any, edges: int) -> np.ndarray:
    features = features.toarray() if sparse.issparse(features) else np.asarray(features)
    if features.ndim not in (1, 2) or len(features) != edges or not _are_finite(features):
        raise InputError(
            f"{source}: the edge features are {features.dtype} of shape {features.shape}. "
            f"Give a row of finite numbers for each of the {edges:,} edges."
        )
    return features


def _are_finite(values: np.ndarray) -> bool:
    largest = np.finfo(np.float32).max
    return values.dtype.kind in "biuf" and bool((abs(values) <= largest).all())


def is_integer(features: np.ndarray) -> bool:
    """Whether they are whole numbers that float32 holds exactly, as an embedding's input is."""
    return features.dtype.kind in "iu" and bool((abs(features) <= 2**24).all())
