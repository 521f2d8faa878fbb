"""A graph from PyG's `Data`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from scipy import sparse

from graphrobust.data.graph_header import GraphHeader, split_digest
from graphrobust.data.raw import RawGraph, assemble, mask_splits
from graphrobust.data.splits import random_recipe
from graphrobust.graphs.graph import PHASES
from graphrobust.support.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data

SOURCE = "The PyG Data"


def is_pyg(value: Any) -> bool:
    return hasattr(value, "edge_stores") or hasattr(value, "edge_index")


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
    if header and raw.splits and header.split_digest in (None, split_digest(raw.splits[0])):
        raw = replace(raw, split_drawn_as=random_recipe(header.origin))
    return raw, header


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
