"""From whatever names or holds a graph to a `RawGraph`."""

import os
import zipfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphrobust.data.collection import kept_unasked
from graphrobust.data.datasets import DATASETS, Preparation
from graphrobust.data.edge_attributes import EdgeList, Keep, kept_by
from graphrobust.data.graph_file import GraphHeader, read_graph_file, stored_header
from graphrobust.data.npz_archive import DAMAGE, open_npz
from graphrobust.data.pyg import (
    DROPPED,
    extra_attributes,
    is_pyg,
    read_pyg,
    types_error,
    with_shift_attribute,
)
from graphrobust.data.pyg_collection import is_collection
from graphrobust.data.raw_graph import RawGraph
from graphrobust.data.readers.edges_and_nodes import GraphFiles, named_tables, read_tables
from graphrobust.data.readers.file_contents import refuse_pickle
from graphrobust.data.readers.folder import read_folder, read_zip
from graphrobust.data.readers.matrices import read_matlab
from graphrobust.data.readers.networkx_files import load_network, network_format
from graphrobust.data.readers.networkx_graph import read_networkx
from graphrobust.data.readers.npz import read_stored
from graphrobust.data.readers.pair_list import pairs_named
from graphrobust.data.readers.tu import indicator_in, is_indicator
from graphrobust.data.readers.typed_tables import read_typed_tables
from graphrobust.data.splits import random_recipe
from graphrobust.data.stated_pairs import StatedPairs
from graphrobust.data.tables.column_options import Request, refuse_unused
from graphrobust.graphs.base import BaseGraph
from graphrobust.graphs.items import PAIR_TASKS, TaskName
from graphrobust.graphs.split import PHASES
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file

_FOR_ATTRIBUTES = (
    *("label_column", "split_column", "weight_column", "unlabelled", "decimal", "date_order"),
    *("feature_columns", "ignore_columns", "category_columns", "edge_columns"),
)


@dataclass(frozen=True)
class LoadedSource:
    """A source that has been read, with what it says of itself.

    `kept` is what a graph that graphrobust made has kept. A `published` one was named.

    One that `has_classes` says itself which they are, where a user's file only has labels. `extra`
    names the other attributes of a PyG `Data`, and `dropped` those that are lost already.
    `task` is the one that it is for, unless the user chooses another.
    """

    name: str
    raw: RawGraph
    defaults: Preparation = Preparation()  # noqa: RUF009 (frozen)
    kept: Keep = ()
    published: bool = False
    has_classes: bool = False
    extra: Sequence[str] = ()
    dropped: Sequence[str] = ()
    task: TaskName = "node"


def load_tables(given: Mapping[str, Any], request: Request) -> LoadedSource:
    """From the options of `generate` that are fields of `GraphFiles`."""
    edges, node_table = named_tables(given.get("edges"), given.get("node_table"))
    files = GraphFiles(**{**given, "edges": edges, "node_table": node_table})
    has_types = isinstance(edges, dict)
    for file in [*edges.values(), *node_table.values()] if has_types else vars(files).values():
        if file and isinstance(file, str | os.PathLike):
            refuse_pickle(Path(file))
    if not has_types:
        return LoadedSource(stem(files.labelled(request)), read_tables(files, request))
    if request.is_for_pairs:
        raise types_error("This graph", str(request.task))
    others = {"feature_file": files.feature_file, "label_file": files.label_file}
    refuse_unused(others, "tables with types", "a graph of one type")
    relations: Any = {tuple(name.split(":")): Path(file) for name, file in edges.items()}
    types = {name: Path(file) for name, file in node_table.items()}
    raw, labelled = read_typed_tables(types, relations, request)
    return LoadedSource(stem(labelled), raw)


def load_source(source: Any, request: Request) -> LoadedSource:
    """A dataset's name as `dataset_name` spells it, a path, or a graph in memory."""
    loaded = _loaded(source, request)
    if loaded.raw.items is None:
        return loaded
    if request.is_for_pairs:
        raise InputError(f"{loaded.name} has whole graphs to classify. Leave out --task.")
    kept = loaded.kept or (kept_unasked(loaded.raw) if loaded.raw.listed else ())
    return replace(loaded, kept=kept, task="graph")


def task_in(source: Any) -> TaskName:
    """The task that a dataset's name or a path stands for, by its header alone."""
    if not isinstance(source, os.PathLike):
        return DATASETS[source].task if source in DATASETS else "node"
    path = Path(source)
    with suppress(InputError, *DAMAGE):  # reading it will say what is wrong
        if path.is_dir():
            return "graph" if indicator_in(path) else "node"
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                return "graph" if any(map(is_indicator, archive.namelist())) else "node"
        with open_npz(path) as arrays:
            header = stored_header(arrays)
        return header.task if header else "node"
    return "node"


def _loaded(source: Any, request: Request) -> LoadedSource:
    path = Path(source) if isinstance(source, os.PathLike) else None
    if path and path.is_dir():
        return LoadedSource(path.resolve().name, read_folder(path, request))
    if path and path.suffix.lower() == ".zip":
        return LoadedSource(stem(path), read_zip(existing_file(path), request))
    if path:
        return _from_file(existing_file(path), request)
    if hasattr(source, "is_multigraph"):
        _refuse_all_but(request, "node attributes", but=_FOR_ATTRIBUTES)
        return LoadedSource("networkx", read_networkx("The NetworkX graph", source, request))
    if isinstance(source, str):
        dataset = DATASETS[source]
        raw = dataset.read(request)
        return LoadedSource(source, raw, dataset.preparation, published=True, task=dataset.task)
    request.refuse_columns("this graph")
    if isinstance(source, BaseGraph):
        return _from_graph(source.clean)
    if isinstance(source, RawGraph):
        return LoadedSource("arrays", source)
    if request.is_for_pairs and isinstance(source, tuple | list) and len(source) == len(PHASES):
        return _from_link_split(source, request)
    if is_pyg(source):
        raw, header = read_pyg(source, request.schema, request.task)
        if request.shift_column and not (raw.items or request.is_for_pairs):
            raw = with_shift_attribute(raw, source, request.shift_column)
        name = getattr(source, "name", None) if is_collection(source) else None
        loaded = LoadedSource(
            name if isinstance(name, str) else "pyg", raw, extra=extra_attributes(source, raw)
        )
        if raw.listed and raw.types:  # a model of such a graph expects all that its edges carry
            loaded = replace(loaded, kept=raw.listed.keepable)
        return _with_header(loaded, header)
    raise InputError(
        f"A {type(source).__name__} is no graph. Give a name, a path, a Graph, a PyG Data, a "
        "PyG dataset or a list of Data, or a NetworkX graph."
    )


def _from_link_split(parts: Sequence[Any], request: Request) -> LoadedSource:
    """From the three `Data` of PyG's `RandomLinkSplit`. Messages pass on the first one's edges."""
    loaded = load_source(parts[0], request)
    ids = [str(node) for node in range(len(loaded.raw.y))]
    pairs = pairs_named("The split", dict(zip(PHASES, parts, strict=True)), ids)
    return replace(loaded, raw=replace(loaded.raw, pairs=pairs))


def _from_file(path: Path, request: Request) -> LoadedSource:
    source, columns = str(path), request.columns
    refuse_pickle(path)
    if kind := network_format(path):
        has_two_ids = ["id_column"] * (kind in ("GML", "Pajek"))
        _refuse_all_but(request, "node attributes", but=[*_FOR_ATTRIBUTES, *has_two_ids])
        named = [columns.label_column or "", *(columns.feature_columns or ())]
        network = load_network(path, named, columns.id_column)
        more_labels = ("value", "gt") if kind == "GML" else ()
        return LoadedSource(stem(path), read_networkx(source, network, request, more_labels))
    if path.suffix.lower() == ".mat":
        _refuse_all_but(request, source, but=["label_column", "unlabelled", "first_node"])
        raw = read_matlab(path, columns.label_column, request.unlabelled, columns.first_node)
        return LoadedSource(stem(path), raw)
    if path.suffix.lower() == ".npz":
        _refuse_all_but(request, source, but=["unlabelled"])
        with open_npz(path) as arrays:
            header = stored_header(arrays)
        if header and header.task != "node":
            loaded = _from_graph(read_graph_file(BaseGraph, path).clean)
            return replace(loaded, name=stem(path))
        raw, header, has_classes = read_stored(path, columns.unlabelled, request.shift_column)
        return _with_header(LoadedSource(stem(path), raw, has_classes=has_classes), header)
    raise InputError(
        f"{path} is not a whole graph: an .npz, .mat, GraphML, GEXF, GML or Pajek file, a folder "
        "or a zip. For a table or matrix of edges, use --edges with --node-table or --label-file."
    )


def _refuse_all_but(request: Request, source: str, but: Collection[str]) -> None:
    options = {name: value for name, value in vars(request.columns).items() if name not in but}
    refuse_unused(options, source, "tables")


def stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _with_header(loaded: LoadedSource, header: GraphHeader | None) -> LoadedSource:
    if header is None:
        return loaded
    dropped = header.origin.settings.get(DROPPED, ())
    return replace(loaded, kept=header.kept, dropped=dropped, task=header.task)


def _from_graph(graph: BaseGraph) -> LoadedSource:
    raw = RawGraph(
        graph.adjacency,
        graph.x,
        graph.y if graph.task == "graph" else graph.node_labels,
        splits=(graph.split,),
        names=graph.names,
        split_drawn_as=random_recipe(graph.origin),
        encoding=graph.encoding,
        items=graph.items if graph.task == "graph" else None,
    )
    if graph.arcs:
        raw = raw.with_edges(EdgeList.of(graph.arcs))
    if graph.items and graph.task in PAIR_TASKS:
        names, values = graph.names, graph.items.extra.get("values")
        pairs = StatedPairs(graph.items.pairs, graph.y, graph.class_names, ids=names.items)
        pairs = replace(pairs.with_split(graph.split), drawn_as=raw.split_drawn_as, values=values)
        raw = replace(raw, splits=(), pairs=pairs)
    kept, dropped = kept_by(graph.arcs), graph.origin.settings.get(DROPPED, ())
    own = {"has_classes": True, "dropped": dropped, "task": graph.task}
    return LoadedSource(graph.origin.dataset, raw, kept=kept, **own)
