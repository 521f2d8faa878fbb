"""From whatever names or holds a graph to a `RawGraph`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphrobust.data.datasets import DATASETS, Preparation
from graphrobust.data.kept import EdgeList, Keep, kept_by
from graphrobust.data.raw import RawGraph
from graphrobust.data.readers.attributed import read_graphml, read_networkx
from graphrobust.data.readers.npz import read_npz_with_header
from graphrobust.data.readers.ogb import read_ogb
from graphrobust.data.readers.pyg import is_pyg, read_pyg
from graphrobust.data.readers.tables import read_tables
from graphrobust.data.splits import random_recipe
from graphrobust.data.tables.columns import Columns
from graphrobust.graphs.graph import Graph, Names
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike, existing_file

_ONLY_FOR_TABLES = ("id_column", "source_column", "target_column", "decimal")


@dataclass(frozen=True)
class Loaded:
    """`kept` is what a graph that graphrobust made has kept. A `published` one was named."""

    name: str
    raw: RawGraph
    defaults: Preparation = Preparation()  # noqa: RUF009 (frozen)
    kept: Keep = ()
    published: bool = False


def refuse_unused(options: Mapping[str, Any], source: str, meant_for: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"'{name}' describes {meant_for} and does not apply to {source}.")


def load_tables(
    edges: PathLike | None, node_table: PathLike | None, columns: Columns, keep: Keep
) -> Loaded:
    if edges is None or node_table is None:
        raise InputError(
            "Give both --edges and --node-table. The node table needs only ids and labels."
        )
    return Loaded(stem(Path(node_table)), read_tables(edges, node_table, columns, keep))


def load_source(source: Any, columns: Columns, keep: Keep) -> Loaded:
    """A dataset's name as `dataset_name` spells it, a path, or a graph in memory."""
    path = Path(source) if isinstance(source, os.PathLike) else None
    suffixes = {suffix.lower() for suffix in path.suffixes} if path else set()
    if suffixes & {".graphml", ".xml"} or hasattr(source, "is_multigraph"):
        for_tables = {name: getattr(columns, name) for name in _ONLY_FOR_TABLES}
        refuse_unused(for_tables, "node attributes", "tables")
        if path:
            return Loaded(stem(path), read_graphml(path, columns, keep))
        return Loaded("networkx", read_networkx("The NetworkX graph", source, columns, keep))
    described = str(source) if path or isinstance(source, str) else "this graph"
    refuse_unused(vars(columns), described, "tables")
    if isinstance(source, str):
        dataset = DATASETS[source]
        raw = replace(dataset.read(), names=Names())
        return Loaded(source, raw, dataset.preparation, published=True)
    if path and path.is_dir():
        return Loaded(path.resolve().name, read_ogb(path, keep))
    if path and existing_file(path).suffix.lower() == ".npz":
        raw, header = read_npz_with_header(path)
        return Loaded(stem(path), raw, kept=header.kept if header else ())
    if isinstance(source, Graph):
        return _from_graph(source.clean)
    if isinstance(source, RawGraph):
        return Loaded("arrays", source)
    if is_pyg(source):
        raw, header = read_pyg(source)
        return Loaded("pyg", raw, kept=header.kept if header else ())
    raise InputError(
        f"{path or type(source).__name__} is not an .npz file, a GraphML file or an OGB folder. "
        "For tables use --edges and --node-table. Pickles are never opened, since they can run "
        "code."
    )


def stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _from_graph(graph: Graph) -> Loaded:
    raw = RawGraph(
        graph.adjacency,
        graph.x,
        graph.y,
        splits=(graph.split,),
        names=graph.names,
        split_drawn_as=random_recipe(graph.origin),
        encoding=graph.encoding,
    )
    if graph.arcs:
        raw = raw.with_edges(EdgeList.of(graph.arcs))
    return Loaded(graph.origin.dataset, raw, kept=kept_by(graph.arcs))
