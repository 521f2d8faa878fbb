"""To and from PyG's `Data`. The threat model travels in its `graphrobust` and `flips` attributes."""

import json
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from graphrobust.data.generation import generate
from graphrobust.data.graph_file import FORMAT, GraphHeader
from graphrobust.data.readers.pyg import SOURCE, as_array, read_pyg
from graphrobust.graphs.graph import PHASES, Graph, Names
from graphrobust.support.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data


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
        data[f"{phase}_mask"] = torch.tensor(
            np.isin(np.arange(graph.num_nodes), graph.split[phase])
        )
    if graph.names != Names():
        data.graphrobust_names = json.dumps(vars(graph.names))
    if graph.perturbation:
        data.flips = torch.tensor(graph.perturbation.flips)
    return data


def from_pyg(data: "Data") -> Graph:
    raw, text = read_pyg(data), getattr(data, "graphrobust", None)
    if text is None or not raw.splits:
        return generate(data)
    header = FORMAT.read(SOURCE, text, GraphHeader)
    sets = [raw.splits[0][phase] for phase in PHASES]
    flips, names = (
        as_array(getattr(data, "flips", None)),
        Names(**json.loads(getattr(data, "graphrobust_names", "{}"))),
    )
    try:
        return header.restore(SOURCE, raw.adjacency, raw.x, raw.y, sets, flips, names)
    except InputError:
        if header.attack:
            raise
    # The user edited a clean graph, which makes it their own.
    return generate(data, seed=header.origin.seed, inductive=header.inductive)
