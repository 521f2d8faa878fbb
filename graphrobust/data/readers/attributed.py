"""A graph from NetworkX, and through it from GraphML: labels, sets and features are the nodes' attributes."""

import gzip
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np

from graphrobust.data.kept import EDGE_FEATURES, Keep
from graphrobust.data.raw import RawGraph, assemble
from graphrobust.data.splits import DRAWN_AS, stated_recipe
from graphrobust.data.tables.columns import LABEL_NAMES, SPLIT_NAMES, Columns, classes_of, split_of
from graphrobust.data.tables.table import plain
from graphrobust.graphs.graph import Names
from graphrobust.support.errors import InputError
from graphrobust.support.files import check_gzip, existing_file

log = logging.getLogger(__name__)


def read_graphml(path: Path, columns: Columns, keep: Keep) -> RawGraph:
    import networkx

    declared: set[str] = set()

    class Reader(networkx.readwrite.graphml.GraphMLReader):
        """NetworkX would merge two nodes with one id, and invent the unknown end of an edge."""

        def add_node(self, graph: Any, element: Any, *rest: Any) -> None:
            if element.get("id") in declared:
                raise InputError(
                    f"{path}: the id '{element.get('id')}' is used a second time. Give each node its own."
                )
            declared.add(element.get("id"))
            super().add_node(graph, element, *rest)

    with gzip.open(path) if check_gzip(existing_file(path)) else path.open("rb") as file:
        try:
            graphs = list(Reader()(path=file))
        except InputError:
            raise
        except (
            ParseError,
            networkx.NetworkXError,
            ValueError,
            LookupError,
            RecursionError,
        ) as error:
            raise InputError(f"{path} is not valid GraphML ({error}). Export it again.") from error
    if len(graphs) != 1:
        raise InputError(
            f"{path} holds {len(graphs)} graphs in GraphML's namespace. Save one graph in a file."
        )
    if unknown := [node for node in graphs[0] if node not in declared]:
        raise InputError(
            f"{path}: an edge names the node '{unknown[0]}', which is not there. Add it, or remove the edge."
        )
    return read_networkx(str(path), graphs[0], columns, keep)


def read_networkx(source: str, graph: Any, columns: Columns, keep: Keep) -> RawGraph:
    ids, defaults = [str(node) for node in graph], graph.graph.get("node_default", {})
    if len(set(ids)) < len(ids):
        raise InputError(
            f"{source}: two nodes have the same id when it is written as text. Relabel one."
        )
    rows = [
        {**own, **{k: v for k, v in defaults.items() if k not in own}}
        for _, own in graph.nodes(data=True)
    ]
    keys = list(dict.fromkeys(key for row in rows for key in row))

    def error(row: int, problem: str) -> InputError:
        return InputError(f"{source}, node '{ids[row]}': {problem}")

    def find(flag: str, chosen: str | None, usual: Sequence[str] = ()) -> Any:
        wanted = usual if chosen is None else [plain(chosen)]
        matches = (
            [chosen]
            if chosen in keys
            else [key for name in wanted for key in keys if plain(str(key)) == name]
        )
        if not matches and (chosen is not None or usual is LABEL_NAMES):
            present = ", ".join(map(str, keys[:20]))
            raise InputError(
                f"{source}: no node attribute is called '{chosen or usual[0]}'. Give {flag} one of: {present}."
            )
        return matches[0] if matches else None

    def texts(key: Any) -> list[str | None]:
        return [
            None if (value := row.get(key)) is None or value != value else str(value)
            for row in rows
        ]

    label, sets = (
        find("--label-column", columns.label_column, LABEL_NAMES),
        find("--split-column", columns.split_column, SPLIT_NAMES),
    )
    taken = {
        label,
        sets,
        *(find("--ignore-columns", name) for name in columns.ignore_columns or ()),
    }
    chosen = (
        keys
        if columns.feature_columns is None
        else [find("--feature-columns", name) for name in columns.feature_columns]
    )
    features = [key for key in chosen if key not in taken]
    blocks = [_numbers([row.get(key) for row in rows], key, error) for key in features]
    x = np.concatenate(blocks, axis=1) if blocks else None
    log.info("%s: labels from '%s', %d features.", source, label, 0 if x is None else x.shape[1])
    y, classes = classes_of(source, texts(label), columns.unlabelled)
    names = Names(
        ids, classes, list(map(str, features)) if all(b.shape[1] == 1 for b in blocks) else None
    )
    ends, weights = _edges(source, graph)
    owns = [own for _, _, own in graph.edges(data=True)]
    rest = [k for k in dict.fromkeys(k for own in owns for k in own) if k not in ("weight", "id")]
    more: dict[str, Any] = {"directed": graph.is_directed(), "unread": ", ".join(map(str, rest))}
    if rest and EDGE_FEATURES in keep:
        more["features"] = np.array([[own.get(k) for k in rest] for own in owns], np.float32)
        more["feature_names"] = list(map(str, rest))
    weighted = any("weight" in own for own in owns)
    raw = assemble(source, ends, x, y, weights if weighted else None, **more)
    raw = replace(raw, split_drawn_as=stated_recipe(graph.graph.get(DRAWN_AS)))
    return replace(raw, names=names, splits=() if sets is None else (split_of(texts(sets), error),))


def _edges(source: str, graph: Any) -> tuple[np.ndarray, np.ndarray]:
    position = {node: number for number, node in enumerate(graph)}
    edges = list(graph.edges(data="weight", default=1))
    try:
        weights = np.array([weight for _, _, weight in edges], float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{source}: an edge's 'weight' is not a number. Correct it, or remove it."
        ) from error
    return np.array([(position[u], position[v]) for u, v, _ in edges], np.int64).reshape(
        -1, 2
    ).T, weights


def _numbers(values: list[Any], key: Any, error: Callable[[int, str], InputError]) -> np.ndarray:
    """nodes × k, from an attribute that is a number or k numbers."""
    with suppress(TypeError, ValueError):
        numbers = np.array(values, np.float32).reshape(len(values), -1)
        if np.isfinite(numbers).all():
            return numbers
    for row, value in enumerate(values):  # noqa: B007 (the first unusable one is reported below)
        try:
            usable = np.isfinite(np.asarray(value, np.float32)).all() and np.shape(
                value
            ) == np.shape(values[0])
        except (TypeError, ValueError):
            usable = False
        if not usable:
            break
    problem = (
        "missing" if value is None else "not a finite number, or not as long as on the other nodes"
    )
    raise error(row, f"'{key}' is {problem}. Correct it, or leave it out with --ignore-columns.")
