"""To and from PyG's `Data`. The threat model travels in its `graphrobust` and `flips` attributes."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from graphrobust.data.generation import finish
from graphrobust.data.graph_file import FORMAT, GraphHeader
from graphrobust.data.raw import RawGraph, assemble
from graphrobust.errors import InputError
from graphrobust.graph import PHASES, Graph, Split
from graphrobust.params import DEFAULT_SEED

if TYPE_CHECKING:
    from torch_geometric.data import Data

log = logging.getLogger(__name__)
_SOURCE = "The PyG Data"


def as_graph(graph: "Graph | Data") -> Graph:
    if isinstance(graph, Graph):
        return graph
    if not hasattr(graph, "edge_index"):
        raise InputError(
            f"A Graph or a PyG Data is needed, not a {type(graph).__name__}. Use generate() or load() first."
        )
    return from_pyg(graph)


def to_pyg(graph: Graph) -> "Data":
    import torch
    from torch_geometric.data import Data

    data = Data(
        x=torch.tensor(graph.x.toarray() if sparse.issparse(graph.x) else graph.x),
        edge_index=torch.tensor(np.stack(graph.adjacency.tocoo().coords), dtype=torch.long),
        y=torch.tensor(graph.y),
        graphrobust=FORMAT.write(GraphHeader.of(graph)),
    )
    for phase in PHASES:
        data[f"{phase}_mask"] = torch.tensor(np.isin(np.arange(graph.num_nodes), graph.split[phase]))
    if graph.perturbation:
        data.flips = torch.tensor(graph.perturbation.flips)
    return data


def from_pyg(data: "Data") -> Graph:
    raw = read_pyg(data)
    if str(raw.cleaning):
        log.warning("%s: %s.", _SOURCE, raw.cleaning)
    text = getattr(data, "graphrobust", None)
    if text is None or not raw.splits:
        return finish(raw, "pyg", DEFAULT_SEED, None, {})
    header = FORMAT.read(_SOURCE, text, GraphHeader)
    sets = [raw.splits[0][phase] for phase in PHASES]
    try:
        return header.restore(_SOURCE, raw.adjacency, raw.x, raw.y, sets, _array(data, "flips"))
    except InputError:
        if header.attack:
            raise
    # The user edited a clean graph, which makes it their own.
    splits = (replace(raw.splits[0], inductive=header.inductive),)
    return finish(replace(raw, splits=splits), "pyg", header.origin.seed, None, {})


def read_pyg(data: "Data") -> RawGraph:
    for name in ("edge_index", "y", "x"):
        if getattr(data, name, None) is None:
            raise InputError(f"{_SOURCE} has no '{name}'. Set data.{name}.")
    raw = assemble(_SOURCE, *(_array(data, name) for name in ("edge_index", "x", "y", "edge_weight")))
    masks = [_array(data, f"{phase}_mask") for phase in PHASES]
    if all(mask is None for mask in masks):
        return raw
    for phase, mask in zip(PHASES, masks, strict=True):
        if mask is None or mask.shape != raw.y.shape or not np.isin(mask, (0, 1)).all():
            raise InputError(f"{_SOURCE} needs a '{phase}_mask' with one true or false for each node.")
    train, val, test = map(np.flatnonzero, masks)
    return replace(raw, splits=(Split(train, val, test),))


def _array(data: "Data", name: str) -> Any:
    import torch

    tensor = getattr(data, name, None)
    if tensor is None:
        return None
    tensor = torch.as_tensor(tensor).detach().cpu()
    tensor = tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
    if tensor.layout == torch.strided:
        return tensor.numpy().copy()
    entries = tensor.to_sparse_coo().coalesce()
    return sparse.coo_array((entries.values().numpy(), tuple(entries.indices().numpy())), tuple(entries.shape))
