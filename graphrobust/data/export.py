"""`export`: a graph for other tools, under the user's own ids and class names."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.graph_file import graph_arrays
from graphrobust.data.pyg import as_graph
from graphrobust.data.tables.layout import MAX_COLUMNS
from graphrobust.data.tables.table import NEEDS_GUARD, plain
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.graph import PHASES, Graph
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import PathLike, atomic_path

log = logging.getLogger(__name__)

SUFFIXES = {"csv": ".csv", "tsv": ".tsv", "deeprobust": ".npz", "graphml": ".graphml"}

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\r\ufffe\uffff]")


def format_of(path: PathLike, format: str | None) -> str:
    """The format asked for, or else that of the path's suffix, or else CSV."""
    by_suffix = {suffix: name for name, suffix in SUFFIXES.items()}
    if format is None:
        return by_suffix.get(Path(path).suffix.lower(), "csv")
    return by_suffix.get(f".{format.lower()}") or choose(
        "format", {"tables": "csv"}.get(format, format), SUFFIXES
    )


def export(graph: Graph, path: PathLike, format: str | None = None) -> list[Path]:
    """Write the graph as it is, attacked or not, and give the files.

    As tables, `out/g.csv` stands for `out/g-nodes.csv`, `out/g-edges.csv` and, after an attack, `out/g-flips.csv`.
    """
    graph, kind, file = as_graph(graph), format_of(path, format), Path(path)
    if kind in ("csv", "tsv"):
        tables = {
            file.with_name(f"{file.stem}-{name}.{kind}"): rows
            for name, rows in _tables(graph).items()
        }
        write_tables(tables)
        return list(tables)
    with atomic_path(file) as temporary, temporary.open("wb") as opened:
        (_write_graphml if kind == "graphml" else _write_deeprobust)(graph, opened)
    return [file]


def guarded(texts: Iterable[str]) -> list[str]:
    """With an apostrophe before what a spreadsheet would run as a formula. Import takes it off again."""
    pattern = re.compile(NEEDS_GUARD)
    return [f"'{text}" if pattern.fullmatch(text) else text for text in texts]


def write_tables(tables: dict[Path, Iterable[Sequence[Any]]]) -> None:
    """None of the files appears until all are written."""
    with ExitStack() as stack:
        for path, rows in tables.items():
            with stack.enter_context(atomic_path(path)).open(
                "w", encoding="utf-8", newline=""
            ) as file:
                csv.writer(
                    file, delimiter="\t" if path.suffix.lower() == ".tsv" else ","
                ).writerows(rows)


def set_names(graph: Graph) -> np.ndarray:
    sets = np.full(graph.num_nodes, "", dtype="U5")
    for phase in PHASES:
        sets[graph.split[phase]] = phase
    return sets


def _feature_names(graph: Graph) -> list[str]:
    """Distinct from each other and from the columns that stand before them."""
    names = graph.names.features or [f"f{k}" for k in range(graph.num_features)]
    reserved = {"id", "label", "split", ""}
    clash = {name for name, count in Counter(names).items() if count > 1}
    return [
        f"{name} (feature {k})" if plain(name) in reserved or name in clash else name
        for k, name in enumerate(names)
    ]


def _feature_rows(graph: Graph) -> Iterator[np.ndarray]:
    for start in range(0, graph.num_nodes, 1024):
        block = graph.x[start : start + 1024]
        yield from block.toarray() if sparse.issparse(block) else block


def _tables(graph: Graph) -> dict[str, Iterable[Sequence[Any]]]:
    if graph.num_features > MAX_COLUMNS - 3:
        raise InputError(
            f"{graph.num_features:,} features are too many for a table. Use --format deeprobust."
        )
    ids, labels = np.array(guarded(graph.node_ids), object), [*guarded(graph.class_names), ""]
    nodes = (
        [node, labels[label], name, *(str(value) if value else "0" for value in row)]
        for node, label, name, row in zip(
            ids, graph.y, set_names(graph), _feature_rows(graph), strict=True
        )
    )
    tables: dict[str, Iterable[Sequence[Any]]] = {
        "nodes": chain([["id", "label", "split", *guarded(_feature_names(graph))]], nodes),
        "edges": chain([["source", "target"]], ids[edge_pairs(graph.adjacency)]),
    }
    if graph.perturbation:
        flips = np.column_stack(
            [ids[graph.perturbation.flips], np.where(graph.added, "added", "removed")]
        )
        tables["flips"] = chain([["source", "target", "change"]], flips)
    return tables


def _write_deeprobust(graph: Graph, file: Any) -> None:
    log.info(
        "DeepRobust's Dataset takes the largest component again and draws its own split. "
        "Pass setting='gcn' to keep all nodes, and read idx_train, idx_val and idx_test from the file."
    )
    arrays = graph_arrays(replace(graph, x=sparse.csr_array(graph.x)))  # it ignores dense features
    np.savez(
        file, **{k: v for k, v in arrays.items() if graph.num_features or not k.startswith("attr_")}
    )


def _write_graphml(graph: Graph, file: Any) -> None:
    import networkx

    ids, classes, features = graph.node_ids, graph.class_names, _feature_names(graph)
    if unfit := next(filter(_NOT_XML.search, chain(ids, classes, features)), None):
        raise InputError(
            f"GraphML cannot hold the control character in {unfit!r}. Use --format csv."
        )
    written: Any = networkx.Graph(node_default=dict.fromkeys(features, 0.0))
    for node, label, name, row in zip(
        ids, graph.y, set_names(graph).tolist(), _feature_rows(graph), strict=True
    ):
        about = {"label": classes[label] if label >= 0 else "", "split": name}
        # Zeros are left to the keys' default, but for the first node's, which declare the keys in order.
        values = {
            features[k]: float(row[k])
            for k in (np.flatnonzero(row) if len(written) else range(len(row)))
        }
        written.add_nodes_from(
            [(node, {key: text for key, text in about.items() if text} | values)]
        )
    written.add_edges_from((ids[i], ids[j]) for i, j in edge_pairs(graph.adjacency))
    networkx.write_graphml_xml(written, file)
