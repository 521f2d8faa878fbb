"""A graph from NetworkX: its labels, sets, features and weights are attributes."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from graphrobust.data.class_labels import classes_of
from graphrobust.data.edge_attributes import EDGE_FEATURES, EdgeList
from graphrobust.data.feature_encoding import Column, Kind
from graphrobust.data.raw_graph import RawGraph, as_labels
from graphrobust.data.shift import ordering_column
from graphrobust.data.splits import DRAWN_AS, stated_recipe
from graphrobust.data.tables.column_kinds import Reading
from graphrobust.data.tables.column_options import LABEL_NAMES, SPLIT_NAMES, Request, split_of
from graphrobust.data.tables.feature_columns import (
    WantedColumns,
    listing,
    read_columns,
    report_columns,
    wanted_like,
)
from graphrobust.data.tables.messages import Problems, plain, shown
from graphrobust.data.tables.numbers_and_dates import Marks
from graphrobust.graphs.base import Names
from graphrobust.graphs.split import UNLABELLED
from graphrobust.support.errors import InputError
from graphrobust.support.memory import require_memory

log = logging.getLogger(__name__)

MAX_ATTRIBUTES = 20_000
MAX_UNSTATED_NUMBERS = 50_000_000
MAX_UNSTATED_TEXTS = 2_000_000


class Attributes:
    """The nodes' or the edges' attributes, as a table with a column for each key.

    Only what is stated is held. A column is filled with its default when it is asked for.
    """

    def __init__(
        self, source: str, rows: list[dict], defaults: dict, describe: Callable[[int], str]
    ) -> None:
        self.source = source
        self.length = len(rows)
        self.defaults = defaults
        self.describe = describe
        # The first row's keys come first, since their order is that of the features.
        self.stated: dict[Any, dict[int, Any]] = {key: {} for key in chain(*rows[:1], defaults)}
        for number, row in enumerate(rows):
            for key, value in row.items():
                self.stated.setdefault(key, {})[number] = value
        self.keys = list(self.stated)
        if len(self.keys) > MAX_ATTRIBUTES:
            raise InputError(
                f"{source} has {len(self.keys):,} attributes, past the limit of "
                f"{MAX_ATTRIBUTES:,}. Save the features as an array."
            )

    def name(self, place: int) -> str:
        return str(self.keys[place])

    def values(self, place: int) -> list[Any]:
        key = self.keys[place]
        values = [self.defaults.get(key)] * self.length
        for row, value in self.stated[key].items():
            values[row] = value
        return values

    def texts(self, place: int) -> list[str | None]:
        values = self.values(place)
        return [None if value is None or value != value else str(value) for value in values]

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.describe(row)}: {problem}")

    def find(self, names: Sequence[str]) -> int | None:
        """The first of the names that there is, spelt exactly so or nearly."""
        plain_keys = [plain(str(key)) for key in self.keys]
        for name in names:
            if name in self.keys:
                return self.keys.index(name)
            if plain(name) in plain_keys:
                return plain_keys.index(plain(name))
        return None

    def require(self, flag: str, names: Sequence[str]) -> int:
        place = self.find(names)
        if place is None:
            if not self.keys and flag == "--label-column":
                raise InputError(
                    f"{self.source} has no labels. Give its nodes an attribute 'label', or give "
                    "the file to --edges, beside --label-file or --node-table."
                )
            present = ", ".join(map(str, self.keys[:20]))
            raise InputError(
                f"{self.source}: no attribute is called {shown(names[0])}. "
                f"Give {flag} one of: {present}."
            )
        return place

    def columns(self, wanted: WantedColumns, request: Request, problems: Problems) -> list[Column]:
        found = [self.find([name]) for name in request.columns.category_columns or ()]
        kinds: dict[int, Kind] = {place: "category" for place in found if place is not None}
        wanted = replace(wanted, kinds=kinds)
        self._require_room(wanted.places, MAX_UNSTATED_NUMBERS, wanted.flag)
        numeric = [k for k in wanted.places if wanted.kind(k) in (None, "number", "list")]
        ready = {place: column for place in numeric if (column := self._numbers(place))}
        texts = [place for place in wanted.places if place not in ready]
        self._require_room(texts, MAX_UNSTATED_TEXTS, wanted.flag)
        reading = Reading(self.error, Marks(request.columns.decimal), request.columns.date_order)
        return read_columns(self.source, wanted, ready, self.name, self.texts, reading, problems)

    def _require_room(self, places: Sequence[int], limit: int, flag: str) -> None:
        """Defaults and gaps let a small file stand for a table of any size."""
        cells = self.length * len(places)
        stated = sum(len(self.stated[self.keys[place]]) for place in places)
        if cells > limit + 10 * stated:
            raise InputError(
                f"{self.source}: {len(places):,} attributes in {self.length:,} rows leave "
                f"{cells - stated:,} values to defaults and gaps, past the limit of {limit:,}. "
                f"Use fewer, with {flag}, or save the features as a sparse matrix."
            )
        require_memory(24 * cells, f"Reading {self.source}", f"Use fewer attributes, with {flag}.")

    def _numbers(self, place: int) -> Column | None:
        """An attribute that is a finite number, or as many of them, everywhere."""
        values = self.values(place)
        stated = self.stated[self.keys[place]].values()
        is_list = any(isinstance(v, list | tuple) or getattr(v, "ndim", 0) for v in stated)
        numbers = _finite(values)
        if numbers is not None:
            kind: Kind = "list" if is_list else "number"
            return Column(self.name(place), kind, numbers.reshape(len(values), -1))
        if not is_list:
            return None
        shape = getattr(_finite(values[0]), "shape", None)
        own = map(_finite, values)
        row = next((k for k, each in enumerate(own) if each is None or each.shape != shape), 0)
        unfit = "not a list of finite numbers, as long as the others"
        problem = f"{shown(self.name(place))} is {'missing' if values[row] is None else unfit}"
        raise self.error(row, f"{problem}. Correct it, or leave it out with --ignore-columns.")


def read_networkx(
    source: str, graph: Any, request: Request, more_labels: tuple[str, ...] = ()
) -> RawGraph:
    """`more_labels` are what a format calls the labels, beside their usual names."""
    ids = [str(node) for node in graph]
    if len(set(ids)) < len(ids):
        raise InputError(
            f"{source}: two nodes have the same id when it is written as text. Relabel one."
        )
    rows = [own for _, own in graph.nodes(data=True)]
    defaults = graph.graph.get("node_default", {})
    nodes = Attributes(source, rows, defaults, lambda row: f"node {shown(ids[row])}")
    columns = request.columns
    label_names = request.usual("label_column", LABEL_NAMES + more_labels)
    if request.task == "edge":
        raise InputError(
            f"--task edge takes a table of edges or a PyG Data, and {source} is neither. Save its "
            "edges with NetworkX's to_pandas_edgelist, and give that table to --edges."
        )
    label = nodes.find(label_names)
    if columns.label_column is not None or not request.is_for_pairs:
        label = nodes.require("--label-column", _named(columns.label_column) or label_names)
    sets = nodes.find(request.usual("split_column", SPLIT_NAMES))
    if columns.split_column is not None:
        sets = nodes.require("--split-column", [columns.split_column])

    problems = Problems()
    splits = []
    with problems.noting():
        splits = [] if sets is None else [split_of(nodes.texts(sets), nodes.error)]
    with problems.noting():
        features = nodes.columns(
            _wanted(nodes, request, {label, sets}, problems), request, problems
        )
    with problems.noting():
        listed, options = network_edges(source, graph, request, problems)
    problems.raise_any()
    shift_column = None
    if request.shift_column and (place := nodes.find([request.shift_column])) is not None:
        reading = Reading(nodes.error, Marks(columns.decimal), columns.date_order)
        shift_column = ordering_column(source, nodes.name(place), nodes.texts(place), reading)

    y, classes = np.full(len(ids), UNLABELLED), None
    if label is not None and not request.is_for_pairs:
        log.info("%s: labels from %s.", source, shown(nodes.name(label)))
        y, classes = classes_of(source, nodes.texts(label), request.unlabelled)
        options["label_column"] = nodes.name(label)
    report_columns(source, [*features, *listed.columns])
    return replace(
        RawGraph.of_columns(as_labels(source, y), features, options, listed),
        names=Names(ids, classes),
        splits=tuple(splits),
        split_drawn_as=stated_recipe(graph.graph.get(DRAWN_AS)),
        shift_column=shift_column,
    )


def _wanted(
    nodes: Attributes, request: Request, taken: set[Any], problems: Problems
) -> WantedColumns:
    columns = request.columns
    ignored = {nodes.require("--ignore-columns", [name]) for name in columns.ignore_columns or ()}
    places = list(range(len(nodes.keys)))
    if columns.feature_columns is not None:
        places = [nodes.require("--feature-columns", [name]) for name in columns.feature_columns]
    places = [place for place in places if place not in taken and place not in ignored]
    if request.like:
        names = {place: nodes.name(place) for place in places}
        return wanted_like(nodes.source, names, request.like.nodes, problems)
    return WantedColumns(places, chosen=columns.feature_columns is not None)


def network_edges(
    source: str, graph: Any, request: Request, problems: Problems
) -> tuple[EdgeList, dict[str, str]]:
    """The edges, and the option that names their weights."""
    triples = list(graph.edges(data=True))
    position = {node: number for number, node in enumerate(graph)}
    pairs = np.array([(position[u], position[v]) for u, v, _ in triples], np.int64).reshape(-1, 2)
    rows = [own for _, _, own in triples]
    defaults = graph.graph.get("edge_default", {})
    edges = Attributes(source, rows, defaults, lambda row: f"edge {shown(triples[row][:2])}")
    listed = EdgeList(pairs.T, directed=graph.is_directed())
    columns = request.columns
    weight = edges.find(request.usual("weight_column", ("weight",)))
    if columns.weight_column is not None:
        weight = edges.require("--weight-column", [columns.weight_column])
    options = {}
    if weight is not None:
        options["weight_column"] = edges.name(weight)
        listed = replace(listed, weights=_weights(edges, weight))

    rest = {k: edges.name(k) for k, key in enumerate(edges.keys) if k != weight and key != "id"}
    if EDGE_FEATURES not in request.keep:
        return replace(listed, unread=listing(list(rest.values()))), options
    if request.like:
        wanted = wanted_like(source, rest, request.like.edges, problems)
    elif columns.edge_columns is not None:
        chosen = [edges.require("--edge-columns", [name]) for name in columns.edge_columns]
        wanted = WantedColumns(chosen, chosen=True)
    else:
        wanted = WantedColumns(list(rest))
    features = edges.columns(replace(wanted, flag="--edge-columns"), request, problems)
    return listed.with_columns(features), options


def _weights(edges: Attributes, place: int) -> np.ndarray:
    """An edge without one has weight 1, as in NetworkX."""
    weights = _finite([1 if value is None else value for value in edges.values(place)], np.float64)
    if weights is None or weights.ndim != 1:
        raise InputError(
            f"{edges.source}: an edge's {shown(edges.name(place))} is not a finite number. "
            "Correct it, or remove it."
        )
    return weights


def _named(name: str | None) -> list[str]:
    return [] if name is None else [name]


def _finite(values: Any, dtype: type = np.float32) -> np.ndarray | None:
    with suppress(TypeError, ValueError, OverflowError), np.errstate(over="ignore"):
        numbers: np.ndarray = np.array(values, dtype)
        if np.isfinite(numbers).all():
            return numbers
    return None
