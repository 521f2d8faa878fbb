"""To and from PyG's `Data`. The threat model travels in its `graphrobust` and `flips` keys."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from graphrobust.data.edge_attributes import (
    EDGE_FEATURES,
    WEIGHTS,
    Keep,
    kept_by,
    report_edges,
)
from graphrobust.data.graph_file import (
    CHANGE_KEYS,
    REMOVED_ARCS,
    GraphHeader,
    arc_arrays,
    change_arrays,
    stored_arcs,
)
from graphrobust.data.raw_graph import RawGraph, assemble, mask_splits
from graphrobust.data.splits import random_recipe
from graphrobust.graphs.base import AnyGraph, BaseGraph, Names
from graphrobust.graphs.split import PHASES
from graphrobust.support.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data

log = logging.getLogger(__name__)

SOURCE = "The PyG Data"

DROPPED = "dropped"  # the key in a graph's settings
KEPT_BY = {"edge_weight": WEIGHTS, "edge_attr": EDGE_FEATURES}

_READ = ("x", "y", "edge_index", *(f"{phase}_mask" for phase in PHASES))
_OUR_OWN = ("graphrobust", "flips", REMOVED_ARCS, *CHANGE_KEYS)


def is_pyg(value: Any) -> bool:
    return hasattr(value, "edge_stores") or hasattr(value, "edge_index")


def to_pyg(graph: BaseGraph) -> "Data":
    """A `Data` with all that `restored_from_pyg` needs to give the same graph back."""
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


def read_pyg(data: "Data") -> tuple[RawGraph, GraphHeader | None]:
    """The graph, and its header if `to_pyg` made it."""
    _require_one_graph(data)

    def array(name: str) -> Any:
        return as_array(getattr(data, name, None))

    for name in ("edge_index", "y"):
        if getattr(data, name, None) is None:
            raise InputError(f"{SOURCE} has no '{name}'. Set data.{name}.")
    parts = map(array, ("edge_index", "x", "y", "edge_weight"))
    raw = assemble(SOURCE, *parts, features=array("edge_attr"))
    masks = {f"{phase}_mask": array(f"{phase}_mask") for phase in PHASES}
    if any(mask is not None for mask in masks.values()):
        raw = replace(raw, splits=mask_splits(SOURCE, masks, len(raw.y)))
    text = getattr(data, "graphrobust", None)
    header = None if text is None else GraphHeader.read(SOURCE, text)
    # Masks that the user has replaced are their own split.
    if header and raw.splits and header.was_written_for(raw.splits[0]):
        raw = replace(raw, split_drawn_as=random_recipe(header.origin))
    return raw, header


def restored_from_pyg(
    kind: type[AnyGraph], data: "Data", raw: RawGraph, header: GraphHeader
) -> AnyGraph:
    """The graph that `to_pyg` was given."""
    keep = header.kept
    raw = raw.keeping(SOURCE, keep)
    removed = None
    if raw.arcs and header.arcs:
        raw = replace(raw, arcs=replace(raw.arcs, form=header.arcs))
    own_keys = ("flips", REMOVED_ARCS, *CHANGE_KEYS)
    arrays = {key: as_array(value) for key, value in data if key.startswith(own_keys)}
    if header.arcs and header.has_removed_arcs:
        removed = stored_arcs(SOURCE, REMOVED_ARCS, arrays, header.arcs, len(raw.y))
    raw = replace(
        raw,
        names=Names(**json.loads(getattr(data, "graphrobust_names", "{}"))),
        encoding=json.loads(getattr(data, "graphrobust_encoding", "null")),
    )
    graph = header.restore(kind, SOURCE, raw, arrays, removed)
    report_edges(SOURCE, raw.listed, keep, raw.cleaning, None)
    return graph


def noting_dropped(graph: AnyGraph, data: "Data", *, is_chosen: bool) -> AnyGraph:
    """The user may have added attributes to what `to_pyg` gave."""
    lost = report_dropped(extra_attributes(data), kept_by(graph.arcs), is_chosen=is_chosen)
    if not lost:
        return graph
    settings = graph.origin.settings
    settings = {**settings, DROPPED: sorted({*settings.get(DROPPED, ()), *lost})}
    return replace(graph, origin=replace(graph.origin, settings=settings))


def extra_attributes(data: Any) -> list[str]:
    """The names of its other arrays. Weights that are all 1 say nothing."""
    attributes = dict(data.items() if hasattr(data, "items") else vars(data))
    weights = attributes.get("edge_weight")
    if weights is not None and (as_array(weights) == 1).all():
        del attributes["edge_weight"]
    return sorted(
        name
        for name, value in attributes.items()
        if name not in _READ and not name.startswith(_OUR_OWN)
        if getattr(value, "shape", ()) or isinstance(value, list | tuple | dict)
    )


def report_dropped(extra: Sequence[str], keep: Keep, *, is_chosen: bool) -> list[str]:
    """Warn of those that are lost, and give their names. A `keep` that `is_chosen` loses none."""
    lost = [name for name in extra if name not in KEPT_BY]
    if lost:
        log.warning(
            "The graph has no place for the Data's %s, so no model gets that. If yours needs it, "
            "make a node's values columns of x, and an edge's values edge_attr, with "
            "keep='edge-features'. Otherwise delete it from the Data.",
            ", ".join(lost),
        )
    unkept = [name for name in extra if name in KEPT_BY and KEPT_BY[name] not in keep]
    if is_chosen:
        return lost
    if "edge_weight" in unkept:  # `report_edges` warns of edge_attr
        log.warning("The Data's edge_weight is dropped. To use it, give keep='weights'.")
    return sorted(lost + unkept)


def as_array(tensor: Any) -> Any:
    """A NumPy array, or a SciPy one for a sparse tensor."""
    import torch

    if tensor is None:
        return None
    tensor = torch.as_tensor(tensor).detach().cpu()
    if tensor.dtype in (torch.float16, torch.bfloat16):
        tensor = tensor.float()
    if tensor.layout == torch.strided:
        return tensor.numpy().copy()
    entries = tensor.to_sparse_coo().coalesce()
    coordinates = tuple(entries.indices().numpy())
    return sparse.coo_array((entries.values().numpy(), coordinates), tuple(entries.shape))


def _require_one_graph(data: Any) -> None:
    from torch_geometric.data import Batch, HeteroData

    if isinstance(data, HeteroData):
        raise InputError(
            "This is a HeteroData, with types of nodes and edges, and graphrobust takes graphs of "
            "one type. Give a Data of one node type, or data.to_homogeneous(). If your model reads "
            "the types, make node_type a column of x, and edge_type the edge_attr."
        )
    if isinstance(data, Batch):
        raise InputError(
            f"This is a Batch of {data.num_graphs} graphs, and graphrobust classifies the nodes of "
            "one. Give one of them, such as batch[0], or a Data that you made from all."
        )
