"""From a loaded source to a graph: its edges, classes, component, split and features."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.class_labels import class_list, with_class_order, with_classes
from graphrobust.data.collection import USUAL_SPLIT
from graphrobust.data.column_features import as_columns, with_features
from graphrobust.data.datasets import NAMES
from graphrobust.data.download import local_or_published
from graphrobust.data.edge_attributes import DIRECTIONS, Keep, kept_by, report_edges
from graphrobust.data.feature_encoding import (
    Column,
    Encoding,
    fitted,
)
from graphrobust.data.graph_file import read_graph_file
from graphrobust.data.pyg import DROPPED, report_dropped
from graphrobust.data.raw_graph import RawGraph, for_all_nodes
from graphrobust.data.readers.split_file import read_split, split_from_lists
from graphrobust.data.shift import Shift
from graphrobust.data.sources import LoadedSource
from graphrobust.data.splits import DRAWN_AS, is_recipe, named_split
from graphrobust.graphs.base import AnyGraph, BaseGraph, Origin
from graphrobust.graphs.batches import KINDS
from graphrobust.graphs.items import NOUNS, PAIR_TASKS, TaskName
from graphrobust.graphs.schema import Schema
from graphrobust.graphs.split import UNLABELLED
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike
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
    schema: Schema | None
    task: TaskName | None  # where that is one on pairs

    @staticmethod
    def of(given: Any) -> "Like":
        graph = read_graph_file(BaseGraph, given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(graph, BaseGraph):
            raise InputError(f"`like` is a Graph or a graph file, not a {type(graph).__name__}.")
        normalized = bool((graph.encoding or graph.origin.settings).get("normalize_features"))
        keep = kept_by(graph.arcs)
        task = graph.task if graph.task in PAIR_TASKS else None
        features = graph.num_features, _encoding(graph)
        return Like(graph.class_names, keep, normalized, *features, graph.schema, task)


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
    task: TaskName | None = None
    negatives: int | None = None
    test_pairs: Any = None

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
        if like.schema and self.keep and DIRECTIONS not in like.keep:  # none of them had any
            given["keep"] = tuple(name for name in self.keep if name != DIRECTIONS)
        given["standardize"] = self.standardize or None
        given["class_order"] = self.class_order and class_list(self.class_order, like.classes)
        for name, value in given.items():
            if value is not None and value != earlier[name]:
                raise InputError(
                    f"--{name.replace('_', '-')} differs from that of the graph of --like, which "
                    f"has {earlier[name]}. Leave one of the two options out."
                )
        return replace(self, **earlier)  # type: ignore[arg-type]

    def settled(
        self, loaded: LoadedSource, settings: dict[str, Any]
    ) -> tuple["GraphChoices", dict[str, Any]]:
        """With the source's defaults in place of None. The `settings` gain what is dropped."""
        defaults = {**asdict(loaded.defaults), "keep": loaded.kept}
        usual = USUAL_SPLIT if loaded.raw.items else "10/10/80"
        defaults["split"] = defaults["split"] or ("public" if loaded.raw.splits else usual)
        own = replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})
        lost = report_dropped(loaded.extra, own.keep or (), is_chosen=self.keep is not None)
        dropped = sorted({*loaded.dropped, *lost})
        return own, {**settings, DROPPED: dropped} if dropped else settings

    @property
    def split_is_given(self) -> bool:
        return not (isinstance(self.split, str) and is_recipe(self.split))

    @property
    def shift(self) -> Shift | None:
        return Shift.of(self.split)

    @property
    def split_name(self) -> str:
        if isinstance(self.split, str) and not self.split_is_given:
            return self.split.strip() if self.shift else self.split.strip().lower()
        return Path(self.split).name if isinstance(self.split, str | os.PathLike) else "given"


def prepared(
    kind: type[AnyGraph], loaded: LoadedSource, choices: GraphChoices, settings: dict[str, Any]
) -> Callable[[int], AnyGraph]:
    """The graph for each seed. `settings` are recorded in its origin, beside the choices."""
    name = loaded.name
    choices, settings = choices.settled(loaded, settings)
    raw = with_kept_edges(loaded, choices.keep or ())
    like = choices.like
    if not loaded.has_classes:
        raw = with_classes(name, raw, choices.class_order)
    if choices.class_order is not None:
        option = "the graph of --like" if like else "--class-order"
        raw = with_class_order(name, raw, choices.class_order, option)
    raw = _with_component_and_given_split(name, raw, choices)
    earlier = like.encoding if like else None
    if like:
        _require_types_of(like, name, raw)
    if choices.standardize:
        raw = as_columns(name, raw, earlier)
    if len(np.unique(raw.y[raw.y != UNLABELLED])) < 2:
        raise InputError(
            f"{name} has fewer than two classes, so there is nothing to classify. Check its labels."
        )
    recorded = recorded_settings(raw, choices, settings)
    given = choices.split_is_given
    split_source = choices.split_name if given and choices.split_name != "given" else name
    shift = choices.shift
    ends = shift and shift.ends(name, raw)

    def with_seed(seed: int) -> AnyGraph:
        seed = SEED.check(seed)
        if shift and ends:
            sets = shift.split(name, ends, raw.y, seed)
        else:
            sets = raw.splits[0] if given else named_split(choices.split_name, raw, name, seed)
        items, train = raw.items, sets.train
        if items:  # whole graphs, of which no phase sees another's
            sets.require_no_shift(split_source)
            sets.check(raw.y, split_source, raw.names.items, NOUNS[items.task])
            sets, train = replace(sets, inductive=True), items.only(train).nodes
        else:
            sets.check(raw.y, split_source, raw.names.nodes)
        if items and (choices.standardize or choices.normalize_features):
            items = replace(items, extra={KINDS: items.extra[KINDS]})  # they are no longer integers
        final = with_encoded_features(name, raw, train, choices)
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
            items=items,
        )

    return with_seed


def with_encoded_features(
    name: str, raw: RawGraph, train: np.ndarray, choices: GraphChoices
) -> RawGraph:
    """As fitted on the nodes `train`, or as in the graph of `--like`."""
    like = choices.like
    final = with_features(name, raw, train, choices.standardize, like.encoding if like else None)
    if choices.normalize_features:
        final = final.with_normalized_features()
    if like and like.features != final.x.shape[1]:
        raise InputError(
            f"{name} has {final.x.shape[1]:,} features, and the graph of --like has "
            f"{like.features:,}. Give --like a graph that was made from the same columns."
        )
    own = final.arcs.schema if final.arcs else None
    if like and like.schema and own and own.content != like.schema.content:
        raise InputError(
            f"The types of {name} have other features or weights than those of the graph of "
            "--like. Give --like a graph that was made from the same columns."
        )
    return final


def _encoding(graph: BaseGraph) -> Encoding | None:
    """A graph with named features and no encoding was made from a table of plain numbers."""
    if graph.encoding is not None:
        return Encoding.from_json("The graph of --like", graph.encoding)
    if graph.names.features is None or graph.schema:
        return None
    x = graph.x if graph.items else graph.x[graph.split.train]
    x = x.toarray() if sparse.issparse(x) else x
    columns = [Column(name, "number", x[:, [k]]) for k, name in enumerate(graph.names.features)]
    return Encoding(fitted(columns, np.arange(len(x)), standardize=False))


def _require_types_of(like: Like, name: str, raw: RawGraph) -> None:
    def described(schema: Schema | None) -> str:
        if schema is None:
            return "no types"
        types, triples = schema.metadata
        pairs = zip(triples, schema.ordered, strict=True)
        relations = [":".join(triple) + " (directed)" * bool(ordered) for triple, ordered in pairs]
        types[schema.labelled] += " (labelled)"
        return f"the types {', '.join(types)} and the relations {', '.join(relations)}"

    own, earlier = described(raw.arcs.schema if raw.arcs else None), described(like.schema)
    if own != earlier:
        raise InputError(f"{name} has {own}. The graph of --like has {earlier}. Give the same.")


def with_kept_edges(loaded: LoadedSource, keep: Keep) -> RawGraph:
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
    ids = raw.names.items if raw.items else raw.names.nodes
    if choices.largest_component and raw.items:
        raise InputError(f"{name} is a collection of graphs. Leave out --largest-component.")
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
        if raw.arcs and raw.arcs.schema and isinstance(split, Mapping):
            of_type = raw.arcs.node_types == raw.arcs.schema.labelled
            split = {phase: for_all_nodes(given, of_type) for phase, given in split.items()}
        sets, drawn_as = split_from_lists("The split", split, len(raw.y), ids)
    return replace(raw, splits=(sets,), split_drawn_as=drawn_as)


def recorded_settings(
    raw: RawGraph, choices: GraphChoices, settings: dict[str, Any]
) -> dict[str, Any]:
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
