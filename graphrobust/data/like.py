"""`--like` and `--class-order`: making a graph fit a model that was trained on another."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.encoding import Column, Encoding, fitted, folded
from graphrobust.data.graph_file import load_graph
from graphrobust.data.kept import Keep, kept_by
from graphrobust.data.raw import RawGraph
from graphrobust.data.tables.features import listing
from graphrobust.graphs.graph import UNLABELLED, Graph
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Like:
    """What a graph takes from an earlier one. `encoding` is None if that was made from arrays."""

    classes: list[str]
    keep: Keep
    normalize_features: bool
    features: int
    encoding: Encoding | None

    @staticmethod
    def of(given: Any) -> "Like":
        graph = load_graph(given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(graph, Graph):
            raise InputError(f"`like` is a Graph or a graph file, not a {type(graph).__name__}.")
        normalized = bool((graph.encoding or graph.origin.settings).get("normalize_features"))
        keep = kept_by(graph.arcs)
        return Like(graph.class_names, keep, normalized, graph.num_features, _encoding(graph))


def _encoding(graph: Graph) -> Encoding | None:
    """A graph with named features and no encoding was made from a table of plain numbers."""
    if graph.encoding is not None:
        return Encoding.from_json("The graph of --like", graph.encoding)
    if graph.names.features is None:
        return None
    x = graph.x[graph.split.train]
    x = x.toarray() if sparse.issparse(x) else x
    columns = [Column(name, "number", x[:, [k]]) for k, name in enumerate(graph.names.features)]
    return Encoding(fitted(columns, np.arange(len(x)), standardize=False))


def with_class_order(source: str, raw: RawGraph, order: Any, option: str) -> RawGraph:
    """With the classes numbered as `order` lists them. It may list some that no node has."""
    names = raw.names.classes or [str(label) for label in range(raw.y.max() + 1)]
    wanted = class_list(order, names)
    if repeated := [name for k, name in enumerate(wanted) if name in wanted[:k]]:
        raise InputError(f"{option} lists {listing(repeated)} twice. List each class once.")
    numbers = np.array([_number(name, wanted) for name in names] + [UNLABELLED])
    present = np.unique(raw.y[raw.y != UNLABELLED])
    if unlisted := [names[label] for label in present if numbers[label] == UNLABELLED]:
        raise InputError(
            f"{source} has the class {listing(unlisted)}, which is not among those of {option}: "
            f"{listing(wanted)}. Correct the spelling, or list every class."
        )
    if absent := [name for k, name in enumerate(wanted) if k not in numbers[present]]:
        log.warning("%s has no node of the class %s of %s.", source, listing(absent), option)
    # The names stay the table's own, so that predictions match its labels.
    own = {int(numbers[label]): names[label] for label in present}
    classes = [own.get(number, name) for number, name in enumerate(wanted)]
    return replace(raw, y=numbers[raw.y], names=replace(raw.names, classes=classes))


def class_list(order: Any, names: Sequence[str]) -> list[str]:
    """Commas separate classes, except in one that is given by itself."""
    items = order if isinstance(order, Iterable) and not isinstance(order, str) else [order]
    listed = []
    for item in map(str, items):
        listed += [item] if item in names else [part.strip() for part in item.split(",")]
    if "" in listed:
        raise InputError("--class-order has an empty name. Separate the classes by one comma.")
    return listed


def _number(name: str, wanted: list[str]) -> int:
    """Its place, where the exact spelling comes before any other."""
    if name in wanted:
        return wanted.index(name)
    alike = [k for k, each in enumerate(wanted) if _loosely(each) == _loosely(name)]
    return alike[0] if len(alike) == 1 else UNLABELLED


def _loosely(name: str) -> str:
    return folded(name).removesuffix(".0")
