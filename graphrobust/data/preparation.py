"""From a loaded source to a graph: its edges, classes, component, split and features."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.class_labels import class_list, with_class_order, with_classes
from graphrobust.data.datasets import NAMES
from graphrobust.data.download import local_or_published
from graphrobust.data.edge_attributes import Keep, kept_arcs, kept_by, report_edges
from graphrobust.data.feature_encoding import (
    MISSING,
    Column,
    ColumnEncoding,
    Encoding,
    encoded,
    fitted,
)
from graphrobust.data.graph_file import read_graph_file
from graphrobust.data.pyg import DROPPED, report_dropped
from graphrobust.data.raw_graph import RawGraph, checked_features
from graphrobust.data.readers.feature_file import ARRAY_COLUMN
from graphrobust.data.readers.split_file import read_split, split_from_lists
from graphrobust.data.sources import LoadedSource
from graphrobust.data.splits import DRAWN_AS, is_recipe, named_split
from graphrobust.data.tables.messages import shown
from graphrobust.graphs.base import AnyGraph, BaseGraph, Origin
from graphrobust.graphs.split import UNLABELLED
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike
from graphrobust.support.memory import require_memory
from graphrobust.support.options import SEED

log = logging.getLogger(__name__)

SplitChoice = str | PathLike | Mapping[str, Any] | None


@dataclass(frozen=True)
class Like:
    """`--like`: what a graph takes from an earlier one, so that one model fits both.

    `encoding` is None if that was made from arrays.
    """

    classes: list[str]
    keep: Keep
    normalize_features: bool
    features: int
    encoding: Encoding | None

    @staticmethod
    def of(given: Any) -> "Like":
        graph = read_graph_file(BaseGraph, given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(graph, BaseGraph):
            raise InputError(f"`like` is a Graph or a graph file, not a {type(graph).__name__}.")
        normalized = bool((graph.encoding or graph.origin.settings).get("normalize_features"))
        keep = kept_by(graph.arcs)
        return Like(graph.class_names, keep, normalized, graph.num_features, _encoding(graph))


@dataclass(frozen=True)
class GraphChoices:
    """The options of `generate` that apply to every source. None is the source's own default."""

    split: SplitChoice = None
    inductive: bool = False
    largest_component: bool | None = None
    normalize_features: bool | None = None
    keep: Keep | None = None
    class_order: Any = None
    standardize: bool = False
    like: Like | None = None

    def following_like(self) -> "GraphChoices":
        """With what the earlier graph settles. A choice that contradicts it is refused."""
        like = self.like
        if like is None:
            return self
        earlier = {
            "keep": like.keep,
            "normalize_features": like.normalize_features,
            "class_order": like.classes,
            "standardize": bool(like.encoding and like.encoding.standardize),
        }
        given = {name: getattr(self, name) for name in earlier}
        given["standardize"] = self.standardize or None
        given["class_order"] = self.class_order and class_list(self.class_order, like.classes)
        for name, value in given.items():
            if value is not None and value != earlier[name]:
                raise InputError(
                    f"--{name.replace('_', '-')} differs from that of the graph of --like, which "
                    f"has {earlier[name]}. Leave one of the two options out."
                )
        return replace(self, **earlier)  # type: ignore[arg-type]

    def settled(self, loaded: LoadedSource) -> "GraphChoices":
        """With the source's defaults in place of None."""
        defaults = {**asdict(loaded.defaults), "keep": loaded.kept}
        defaults["split"] = defaults["split"] or ("public" if loaded.raw.splits else "10/10/80")
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})

    @property
    def split_is_given(self) -> bool:
        return not (isinstance(self.split, str) and is_recipe(self.split))

    @property
    def split_name(self) -> str:
        if isinstance(self.split, str) and not self.split_is_given:
            return self.split.strip().lower()
        return Path(self.split).name if isinstance(self.split, str | os.PathLike) else "given"


def prepared(
    kind: type[AnyGraph], loaded: LoadedSource, choices: GraphChoices, settings: dict[str, Any]
) -> Callable[[int], AnyGraph]:
    """The graph for each seed. `settings` are recorded in its origin, beside the choices."""
    name = loaded.name
    is_chosen = choices.keep is not None
    choices = choices.settled(loaded)
    lost = report_dropped(loaded.extra, choices.keep or (), is_chosen=is_chosen)
    if dropped := sorted({*loaded.dropped, *lost}):
        settings = {**settings, DROPPED: dropped}
    raw = _with_kept_edges(loaded, choices.keep or ())
    like = choices.like
    if not loaded.has_classes:
        raw = with_classes(name, raw, choices.class_order)
    if choices.class_order is not None:
        option = "the graph of --like" if like else "--class-order"
        raw = with_class_order(name, raw, choices.class_order, option)
    raw = _with_component_and_given_split(name, raw, choices)
    earlier = like.encoding if like else None
    if choices.standardize and raw.types:
        raise InputError("--standardize is not for graphs with types.")
    if choices.standardize:
        raw = _as_columns(name, raw, earlier)
    if len(np.unique(raw.y[raw.y != UNLABELLED])) < 2:
        raise InputError(
            f"{name} has fewer than two classes, so there is nothing to classify. Check its labels."
        )
    recorded = _recorded(raw, choices, settings)
    given = choices.split_is_given
    split_source = choices.split_name if given and choices.split_name != "given" else name

    def with_seed(seed: int) -> AnyGraph:
        seed = SEED.check(seed)
        sets = raw.splits[0] if given else named_split(choices.split_name, raw, name, seed)
        sets.check(raw.y, split_source, raw.names.nodes)
        final = _with_features(name, raw, sets.train, choices.standardize, earlier)
        if choices.normalize_features:
            final = final.with_normalized_features()
        if like and like.features != final.x.shape[1]:
            raise InputError(
                f"{name} has {final.x.shape[1]:,} features, and the graph of --like has "
                f"{like.features:,}. Give --like a graph that was made from the same columns."
            )
        return kind(
            adjacency=raw.adjacency,
            x=final.x,
            y=raw.y,
            num_classes=len(raw.names.classes or ()) or int(raw.y.max()) + 1,
            split=replace(sets, inductive=sets.inductive or choices.inductive),
            origin=Origin(name, seed, recorded),
            names=final.names,
            arcs=final.arcs,
            encoding=final.encoding,
        )

    return with_seed


def _encoding(graph: BaseGraph) -> Encoding | None:
    """A graph with named features and no encoding was made from a table of plain numbers."""
    if graph.encoding is not None:
        return Encoding.from_json("The graph of --like", graph.encoding)
    if graph.names.features is None:
        return None
    x = graph.x[graph.split.train]
    x = x.toarray() if sparse.issparse(x) else x
    columns = [Column(name, "number", x[:, [k]]) for k, name in enumerate(graph.names.features)]
    return Encoding(fitted(columns, np.arange(len(x)), standardize=False))


def _with_kept_edges(loaded: LoadedSource, keep: Keep) -> RawGraph:
    raw = loaded.raw.keeping(loaded.name, keep)
    if not loaded.published:  # whose cleaning is part of what its name means
        report_edges(loaded.name, raw.listed, keep, raw.cleaning, raw.arcs)
    if not raw.adjacency.nnz:
        log.warning(
            "%s has no edges between its nodes, so there is nothing for an attack to flip. "
            "Check the file of edges.",
            loaded.name,
        )
    return raw


def _with_component_and_given_split(name: str, raw: RawGraph, choices: GraphChoices) -> RawGraph:
    """Ids name nodes of the whole graph. Positions count within the component, as Pro-GNN's do."""
    ids = raw.names.nodes
    if choices.split_is_given and ids is not None:
        raw = _with_split(raw, choices.split, ids)
    if choices.largest_component:
        whole = len(raw.y)
        raw = raw.largest_component(keep_numbers=name not in NAMES)
        log.info("%s: using the largest component, %s.", name, f"{len(raw.y):,} of {whole:,} nodes")
    if choices.split_is_given and ids is None:
        raw = _with_split(raw, choices.split, None)
    return raw


def _with_split(raw: RawGraph, split: Any, ids: list[str] | None) -> RawGraph:
    if isinstance(split, str | os.PathLike):
        sets, drawn_as = read_split(local_or_published(split), len(raw.y), ids)
    else:
        sets, drawn_as = split_from_lists("The split", split, len(raw.y), ids)
    return replace(raw, splits=(sets,), split_drawn_as=drawn_as)


def _recorded(raw: RawGraph, choices: GraphChoices, settings: dict[str, Any]) -> dict[str, Any]:
    recorded = {
        "split": choices.split_name,
        **settings,
        "largest_component": choices.largest_component,
        "normalize_features": choices.normalize_features,
        "cleaning": asdict(raw.cleaning),
    }
    drawn_here = not choices.split_is_given and not choices.split_name.startswith("public")
    if raw.split_drawn_as and not drawn_here:
        recorded[DRAWN_AS] = raw.split_drawn_as
    if choices.standardize:
        recorded["standardize"] = True
    if choices.class_order is not None:
        recorded["class_order"] = raw.names.classes
    if raw.arcs:
        recorded["keep"] = list(kept_by(raw.arcs))
    return recorded


def _as_columns(source: str, raw: RawGraph, like: Encoding | None) -> RawGraph:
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


def _with_features(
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
