"""To and from PyG's `Data`. The threat model travels in its `graphrobust` and `flips` keys."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from graphrobust.data.dropped import DROPPED, extra_attributes, report_dropped
from graphrobust.data.generation import generate
from graphrobust.data.graph_file import REMOVED_ARCS
from graphrobust.data.graph_header import GraphHeader, arc_arrays, stored_arcs
from graphrobust.data.kept import as_keep, kept_by, report_edges
from graphrobust.data.raw import RawGraph
from graphrobust.data.readers.pyg import SOURCE, as_array, is_pyg, read_pyg
from graphrobust.data.stored_changes import KEYS, change_arrays
from graphrobust.graphs.graph import PHASES, Graph, Names
from graphrobust.support.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data

log = logging.getLogger(__name__)


def as_graph(graph: "Graph | Data") -> Graph:
    if isinstance(graph, Graph):
        return graph
    if not is_pyg(graph):
        raise InputError(
            f"A Graph or a PyG Data is needed, not a {type(graph).__name__}. "
            "Use generate() or load() first."
        )
    return from_pyg(graph)


def to_pyg(graph: Graph) -> "Data":
    import torch
    from torch_geometric.data import Data

    if graph.separate:
        log.warning(
            "Each target has its own copy of this graph, so the Data holds the clean edges. "
            "`evaluate` knows that. For your own code, take Graph.from_pyg(data).copy_for(k)."
        )
    arcs = graph.arcs
    index = arcs.index if arcs else np.stack(graph.adjacency.tocoo().coords)
    arrays = {
        "x": graph.x.toarray() if sparse.issparse(graph.x) else graph.x,
        "edge_index": index.astype(np.int64),
        "edge_weight": arcs.weights if arcs else None,
        "edge_attr": arcs.edge_attr if arcs else None,
        "y": graph.y,
    }
    for phase in PHASES:
        arrays[f"{phase}_mask"] = np.isin(np.arange(graph.num_nodes), graph.split[phase])
    if graph.perturbation:
        arrays["flips"] = graph.perturbation.flips
        arrays |= arc_arrays(REMOVED_ARCS, graph.perturbation.removed_arcs)
        arrays |= change_arrays(graph.perturbation)
    tensors = {key: torch.tensor(array) for key, array in arrays.items() if array is not None}
    data = Data(**tensors, graphrobust=GraphHeader.of(graph).text())
    if graph.names != Names():
        data.graphrobust_names = json.dumps(vars(graph.names))
    if graph.encoding:
        data.graphrobust_encoding = json.dumps(graph.encoding)
    return data


def from_pyg(data: "Data", keep: str | Sequence[str] | None = None) -> Graph:
    raw, header = read_pyg(data)
    if header is None or not raw.splits:
        return generate(data, keep=keep)
    try:
        graph = _restored(data, raw, header)
        if as_keep(keep) in (None, kept_by(graph.arcs)):
            return _noting_dropped(graph, data, is_chosen=keep is not None)
        if header.attack:
            raise InputError(
                f"{SOURCE} is an attacked graph, so what it keeps is settled. "
                "Give `keep` for the clean graph, and attack that."
            )
    except InputError:
        if header.attack:
            raise
    # The user edited a clean graph, which makes it their own.
    return generate(data, keep=keep, seed=header.origin.seed, inductive=header.inductive)


def _noting_dropped(graph: Graph, data: "Data", *, is_chosen: bool) -> Graph:
    """The user may have added attributes to what `to_pyg` gave."""
    lost = report_dropped(extra_attributes(data), kept_by(graph.arcs), is_chosen=is_chosen)
    if not lost:
        return graph
    settings = graph.origin.settings
    settings = {**settings, DROPPED: sorted({*settings.get(DROPPED, ()), *lost})}
    return replace(graph, origin=replace(graph.origin, settings=settings))


def _restored(data: "Data", raw: RawGraph, header: GraphHeader) -> Graph:
    """The graph that `to_pyg` was given."""
    keep = header.kept
    raw = raw.keeping(SOURCE, keep)
    removed = None
    if raw.arcs and header.arcs:
        raw = replace(raw, arcs=replace(raw.arcs, form=header.arcs))
    own_keys = ("flips", REMOVED_ARCS, *KEYS)
    arrays = {key: as_array(value) for key, value in data if key.startswith(own_keys)}
    if header.arcs and header.has_removed_arcs:
        removed = stored_arcs(SOURCE, REMOVED_ARCS, arrays, header.arcs, len(raw.y))
    raw = replace(
        raw,
        names=Names(**json.loads(getattr(data, "graphrobust_names", "{}"))),
        encoding=json.loads(getattr(data, "graphrobust_encoding", "null")),
    )
    graph = header.restore(SOURCE, raw, arrays, removed)
    report_edges(SOURCE, raw.listed, keep, raw.cleaning, None)
    return graph
