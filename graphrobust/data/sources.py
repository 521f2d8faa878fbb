"""From whatever names or holds a graph to a `RawGraph`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphrobust.data.datasets import DATASETS, Preparation
from graphrobust.data.graph_file import stored_origin
from graphrobust.data.raw import RawGraph
from graphrobust.data.readers.attributed import read_graphml, read_networkx
from graphrobust.data.readers.npz import read_npz
from graphrobust.data.readers.ogb import read_ogb
from graphrobust.data.readers.pyg import read_pyg
from graphrobust.data.readers.tables import read_tables
from graphrobust.data.tables.columns import Columns
from graphrobust.graphs.graph import Graph, Names, Origin
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike, existing_file

_ONLY_FOR_TABLES = ("id_column", "source_column", "target_column", "decimal")


@dataclass(frozen=True)
class Loaded:
    """`origin` is that of a graph which graphrobust made."""

    name: str
    raw: RawGraph
    defaults: Preparation = Preparation()  # noqa: RUF009 (frozen)
    origin: Origin | None = None


def refuse_unused(options: Mapping[str, Any], source: str, meant_for: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"'{name}' describes {meant_for} and does not apply to {source}.")


def load_tables(edges: PathLike | None, node_table: PathLike | None, columns: Columns) -> Loaded:
    if edges is None or node_table is None:
        raise InputError(
            "Give both --edges and --node-table. The node table needs only ids and labels."
        )
    return Loaded(_stem(Path(node_table)), read_tables(edges, node_table, columns))


def load_source(source: Any, columns: Columns) -> Loaded:
    """A dataset's name as `dataset_name` spells it, a path, or a graph in memory."""
    path = Path(source) if isinstance(source, os.PathLike) else None
    is_graphml = path is not None and {".graphml", ".xml"}.intersection(
        map(str.lower, path.suffixes)
    )
    if is_graphml or hasattr(source, "is_multigraph"):
        refuse_unused(
            {name: getattr(columns, name) for name in _ONLY_FOR_TABLES}, "node attributes", "tables"
        )
        if path:
            return Loaded(_stem(path), read_graphml(path, columns))
        return Loaded("networkx", read_networkx("The NetworkX graph", source, columns))
    refuse_unused(
        vars(columns), str(source) if path or isinstance(source, str) else "this graph", "tables"
    )
    if isinstance(source, str):
        dataset = DATASETS[source]
        return Loaded(source, replace(dataset.read(), names=Names()), dataset.preparation)
    if path and path.is_dir():
        return Loaded(path.resolve().name, read_ogb(path))
    if path and existing_file(path).suffix.lower() == ".npz":
        return Loaded(_stem(path), read_npz(path), origin=stored_origin(path))
    if isinstance(source, Graph):
        clean = source.clean
        raw = RawGraph(clean.adjacency, clean.x, clean.y, (clean.split,), names=clean.names)
        return Loaded(clean.origin.dataset, raw, origin=clean.origin)
    if isinstance(source, RawGraph):
        return Loaded("arrays", source)
    if hasattr(source, "edge_index"):
        return Loaded("pyg", read_pyg(source))
    raise InputError(
        f"{path or type(source).__name__} is not an .npz file, a GraphML file or an OGB folder. "
        "For tables use --edges and --node-table. Pickles are never opened, since they can run code."
    )


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem
