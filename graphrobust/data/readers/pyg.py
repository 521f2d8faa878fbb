"""A graph from PyG's `Data`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from scipy import sparse

from graphrobust.data.raw import RawGraph, assemble, mask_splits
from graphrobust.graphs.graph import PHASES
from graphrobust.support.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data

SOURCE = "The PyG Data"


def read_pyg(data: "Data") -> RawGraph:
    for name in ("edge_index", "y"):
        if getattr(data, name, None) is None:
            raise InputError(f"{SOURCE} has no '{name}'. Set data.{name}.")
    raw = assemble(
        SOURCE,
        *(as_array(getattr(data, name, None)) for name in ("edge_index", "x", "y", "edge_weight")),
    )
    masks = {f"{phase}_mask": as_array(getattr(data, f"{phase}_mask", None)) for phase in PHASES}
    return (
        raw
        if all(mask is None for mask in masks.values())
        else replace(raw, splits=mask_splits(SOURCE, masks, len(raw.y)))
    )


def as_array(tensor: Any) -> Any:
    """A NumPy array, or a SciPy one for a sparse tensor."""
    import torch

    if tensor is None:
        return None
    tensor = torch.as_tensor(tensor).detach().cpu()
    tensor = tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
    if tensor.layout == torch.strided:
        return tensor.numpy().copy()
    entries = tensor.to_sparse_coo().coalesce()
    return sparse.coo_array(
        (entries.values().numpy(), tuple(entries.indices().numpy())), tuple(entries.shape)
    )
