"""The part of a large graph that one target's scores depend on."""

import numpy as np
from scipy import sparse

from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import View


def around(adjacency: sparse.csr_array, node: int, ends: np.ndarray, hops: int) -> np.ndarray:
    """The ascending nodes within `hops` of `node`, once the `ends` are its neighbours."""
    inside = np.union1d(ends, [node])
    for _ in range(hops - 1):
        inside = np.union1d(inside, adjacency[inside].indices)
    return inside


def part_of(graph: Graph, nodes: np.ndarray) -> View:
    """The subgraph on these ascending nodes."""
    if len(nodes) == graph.num_nodes:
        return View(graph.adjacency, graph.inputs, graph.y, nodes[:0], graph.arcs)
    adjacency = graph.adjacency[nodes][:, nodes].sorted_indices()
    arcs = graph.arcs and graph.arcs.among(nodes)
    return View(adjacency, graph.inputs[nodes], graph.y[nodes], nodes[:0], arcs)
