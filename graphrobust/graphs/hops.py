"""What one hop is between labelled nodes: an edge, or on a graph with types a shortest path."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.graphs.base import BaseGraph
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.views import View

MOST_BETWEEN = 7  # nodes of other types within one hop
_FEW_CLASSES = 16  # up to which a dense table of them is faster


@dataclass(frozen=True, eq=False)
class Hops:
    """The symmetric matrix that counts the hops between two nodes: `rest` + `left` · `right`ᵀ.

    It is only ever multiplied by, since the papers of one subject alone would make it dense.
    """

    rest: sparse.csr_array
    halves: tuple[sparse.csr_array, sparse.csr_array] | None = None

    def __matmul__(self, table: Any) -> Any:
        if self.halves is None:
            return self.rest @ table
        left, right = self.halves
        return self.rest @ table + left @ (right.T @ table)

    @property
    def degrees(self) -> np.ndarray:
        return np.asarray(self @ np.ones(self.rest.shape[0]))


def hops_in(seen: View | BaseGraph, between: int) -> Hops:
    """A hop is an edge within the labelled type, or a path through `between` nodes of other types.

    Such a path does not count where an edge is shorter, nor from a node to itself.
    """
    if not between:
        return Hops(_by_type(seen)[0])
    direct, outward, outside = _by_type(seen)
    *_, (left, right) = _halves(outward, outside, between)
    first, second = (direct + sparse.eye_array(direct.shape[0])).nonzero()
    longer = (left[first] * right[second]).sum(axis=1)
    return Hops(direct - sparse.csr_array((longer, (first, second)), direct.shape), (left, right))


def nodes_between(graph: View | BaseGraph) -> int:
    """The fewest nodes of other types that link two of the labelled type, or 0 if none do."""
    if not (graph.arcs and graph.arcs.schema):
        return 0
    _, outward, outside = _by_type(graph.clean if isinstance(graph, BaseGraph) else graph)
    for between, (left, right) in enumerate(_halves(outward, outside, MOST_BETWEEN), 1):
        if left.sum(axis=0) @ right.sum(axis=0) > (left * right).sum() + 0.5:
            return between
    return 0


def own_homophily(seen: View | BaseGraph) -> np.ndarray:
    """For each node, the share of its labelled neighbours that have its label. NaN without any."""
    labelled = np.flatnonzero(seen.y != UNLABELLED)
    hops, shares = hops_in(seen, nodes_between(seen)), np.full(len(seen.y), np.nan)
    one_hot = sparse.csr_array(
        (np.ones(len(labelled)), (labelled, seen.y[labelled])), (len(seen.y), seen.y.max() + 1)
    )
    reached = hops @ (one_hot.toarray() if one_hot.shape[1] <= _FEW_CLASSES else one_hot)
    totals = reached.sum(axis=1)
    if len(nodes := labelled[totals[labelled] > 0]):
        shares[nodes] = reached[nodes, seen.y[nodes]] / totals[nodes]
    return shares


def _by_type(seen: View | BaseGraph) -> tuple[Any, Any, Any]:
    """The edges within the labelled type, from it to the others, and among the others."""
    adjacency = seen.adjacency.astype(np.float64)
    if not (seen.arcs and seen.arcs.schema):
        return adjacency, None, None
    is_own = seen.arcs.node_types == seen.arcs.schema.labelled
    own, other = (sparse.diags_array(mask.astype(float)).tocsr() for mask in (is_own, ~is_own))
    return own @ adjacency @ own, own @ adjacency @ other, other @ adjacency @ other


def _halves(outward: Any, outside: Any, most: int) -> Iterator[tuple[Any, Any]]:
    """The walks from either end to the middle, for 1, 2, … nodes in between.

    Until two nodes' walks meet, each has no more entries than the graph has edges.
    """
    left = right = outward
    yield left, right
    for _ in range(most - 1):
        left, right = right @ outside, left
        yield left, right
