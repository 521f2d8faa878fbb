"""From whatever names or holds a graph to a `RawGraph`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphrobust.data.datasets import DATASETS, Preparation
from graphrobust.data.dropped import DROPPED, extra_attributes
from graphrobust.data.graph_header import GraphHeader
from graphrobust.data.kept import EdgeList, Keep, kept_by
from graphrobust.data.raw import RawGraph
from graphrobust.data.readers.attributed import read_networkx
from graphrobust.data.readers.folder import read_folder, read_zip
from graphrobust.data.readers.graphml import load_graphml
from graphrobust.data.readers.npz import read_stored
from graphrobust.data.readers.pyg import is_pyg, read_pyg
from graphrobust.data.readers.tables import Files, read_tables
from graphrobust.data.splits import random_recipe
from graphrobust.data.tables.request import Request, refuse_unused
from graphrobust.graphs.graph import Graph, Names
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file

_ONLY_FOR_TABLES = ("id_column", "source_column", "target_column", "unknown_nodes", "first_node")


@dataclass(frozen=True)
class Loaded:
    """`kept` is what a graph that graphrobust made has kept. A `published` one was named.

    One that `has_classes` says itself which they are, where a user's file only has labels.
    `extra` names the other attributes of a PyG `Data`, and `dropped` those that are lost already.
    """

    name: str
    raw: RawGraph
    defaults: Preparation = Preparation()  # noqa: RUF009 (frozen)
    kept: Keep = ()
    published: bool = False
    has_classes: bool = False
    extra: Sequence[str] = ()
    dropped: Sequence[str] = ()


def load_tables(files: Files, request: Request) -> Loaded:
    return Loaded(stem(files.labelled), read_tables(files, request))


def load_source(source: Any, request: Request) -> Loaded:
    """A dataset's name as `dataset_name` spells it, a path, or a graph in memory."""
    path = Path(source) if isinstance(source, os.PathLike) else None
    suffixes = {suffix.lower() for suffix in path.suffixes} if path else set()
    if path and path.is_dir():
        return Loaded(path.resolve().name, read_folder(path, request))
    if path and path.suffix.lower() == ".zip":
        return Loaded(stem(path), read_zip(existing_file(path), request))
    if suffixes & {".graphml", ".xml"} or hasattr(source, "is_multigraph"):
        for_tables = {name: getattr(request.columns, name) for name in _ONLY_FOR_TABLES}
        refuse_unused(for_tables, "node attributes", "tables")
        if path:
            return Loaded(stem(path), read_networkx(str(path), load_graphml(path), request))
        return Loaded("networkx", read_networkx("The NetworkX graph", source, request))
    request.refuse_columns(str(source) if path or isinstance(source, str) else "this graph")
    if isinstance(source, str):
        dataset = DATASETS[source]
        raw = replace(dataset.read(), names=Names())
        return Loaded(source, raw, dataset.preparation, published=True)
    if path and existing_file(path).suffix.lower() == ".npz":
        raw, header, has_classes = read_stored(path)
        return _with_header(Loaded(stem(path), raw, has_classes=has_classes), header)
    if isinstance(source, Graph):
        return _from_graph(source.clean)
    if isinstance(source, RawGraph):
        return Loaded("arrays", source)
    if is_pyg(source):
        raw, header = read_pyg(source)
        return _with_header(Loaded("pyg", raw, extra=extra_attributes(source)), header)
    raise InputError(
        f"{path or type(source).__name__} is not an .npz file, a GraphML file, a folder or a zip. "
        " "
        "For tables use --edges and --node-table. Pickles are never opened, since they can run "
        "code."
    )


def stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _with_header(loaded: Loaded, header: GraphHeader | None) -> Loaded:
    if header is None:
        return loaded
    return replace(loaded, kept=header.kept, dropped=header.origin.settings.get(DROPPED, ()))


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
    kept, dropped = kept_by(graph.arcs), graph.origin.settings.get(DROPPED, ())
    return Loaded(graph.origin.dataset, raw, kept=kept, has_classes=True, dropped=dropped)
