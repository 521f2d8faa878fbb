"""SoftMedian's compiled loops: the largest entries of PageRank's rows, and weighted medians."""

import numpy as np
from scipy import sparse

from graphrobust.compute.jit import jit

_TIE = 1 + 1e-9
_HALF = 0.5 - 1e-9  # a sum that is one half but for rounding counts as that


def top_pagerank(
    adjacency: sparse.csr_array, teleport: float, most: int, tolerance: float
) -> sparse.csr_array:
    """Rows of (I − (1 − teleport)Â)⁻¹, cut to their `most` largest entries and scaled to sum to 1.

    A node passes its mass on only while that is `tolerance` or more for each of its edges, so a row
    costs 1/(teleport · tolerance) at most on any graph. Entries that tie at the cut all go, so the
    result does not depend on the nodes' order. Nothing of size n × n is formed.
    """
    edges = adjacency.astype(np.float64)
    edges.eliminate_zeros()
    degrees = edges.sum(axis=1) + 1
    # Unsigned indices spare the loops a test for negative ones.
    arrays = (edges.indptr.astype(np.uint64), edges.indices.astype(np.uint32), edges.data)
    thresholds = tolerance * (np.diff(edges.indptr) + 1)
    rows = _rows(*arrays, degrees, thresholds, teleport, min(most, len(degrees)))
    return sparse.csr_array(rows, adjacency.shape)


@jit(nogil=True, error_model="numpy")
def _rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    thresholds: np.ndarray,
    teleport: float,
    most: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes = len(degrees)
    # Mass that reaches a node comes back along its loop: a geometric series, summed here.
    returns = 1 / (1 - (1 - teleport) / degrees)
    outflow = (1 - teleport) * returns / degrees
    scale = returns / np.sqrt(degrees)
    received, waiting = np.zeros(nodes), np.zeros(nodes)
    reached, active = np.empty(nodes + 1, np.uint32), np.empty(nodes + 1, np.uint32)
    amounts = np.empty(nodes)
    starts = np.zeros(nodes + 1, np.int64)
    columns, values = np.empty(nodes * most, np.int32), np.empty(nodes * most)
    for source in range(nodes):
        reached[0] = active[0] = source
        received[source] = waiting[source] = 1.0
        reached_count = active_count = 1
        while active_count:
            # All of a round's nodes push at once. In turn they would depend on their order.
            for at in range(active_count):
                amounts[at] = waiting[active[at]] * outflow[active[at]]
                waiting[active[at]] = 0.0
            for at in range(active_count):
                node, amount = active[at], amounts[at]
                for entry in range(indptr[node], indptr[node + 1]):
                    other, share = indices[entry], amount * weights[entry]
                    reached[reached_count] = other  # without a branch, which would be mispredicted
                    reached_count += (received[other] == 0) & (share > 0)
                    received[other] += share
                    waiting[other] += share
            active_count = 0
            for node in reached[:reached_count]:
                active[active_count] = node
                active_count += waiting[node] >= thresholds[node]
        for at in range(reached_count):
            node = reached[at]
            amounts[at] = received[node] * scale[node]
            received[node] = waiting[node] = 0.0
        start = starts[source]
        found = amounts[:reached_count]
        starts[source + 1] = start + _keep(reached, found, most, columns[start:], values[start:])
    return values[: starts[-1]], columns[: starts[-1]], starts


@jit(nogil=True, error_model="numpy")
def _keep(
    nodes: np.ndarray, found: np.ndarray, most: int, columns: np.ndarray, values: np.ndarray
) -> int:
    """Writes a row and gives its length. The first of `nodes` is the row's own."""
    cut = 0.0
    if len(found) > most:
        place = len(found) - most - 1
        cut = np.partition(found, place)[place] * _TIE
    count = 0
    for at in range(len(found)):
        if found[at] > cut:
            columns[count], values[count] = nodes[at], found[at]
            count += 1
    if not count:
        columns[0], values[0] = nodes[0], 1.0
        return 1
    values[:count] /= values[:count].sum()
    return count


def median_nodes(weights: sparse.csc_array, x: np.ndarray) -> np.ndarray:
    """For each row and each column of x, the node that has the (lower) weighted median.

    The rows of `weights` sum to 1. One sort of a column serves every row: going through the nodes
    in that order, a row's median is the node at which its weight reaches one half.
    """
    orders = np.argsort(np.ascontiguousarray(x.T), axis=1).astype(np.uint32)
    indptr, rows = weights.indptr.astype(np.uint64), weights.indices.astype(np.uint32)
    return _sweep(indptr, rows, weights.data, orders).T


@jit(nogil=True)
def _sweep(
    indptr: np.ndarray, rows: np.ndarray, weights: np.ndarray, orders: np.ndarray
) -> np.ndarray:
    medians = np.zeros(orders.shape, np.int64)
    missing = np.empty(orders.shape[1])
    for dimension in range(len(orders)):
        missing[:] = _HALF
        for node in orders[dimension]:
            for entry in range(indptr[node], indptr[node + 1]):
                row = rows[entry]
                left = missing[row] - weights[entry]
                if left <= 0:
                    medians[dimension, row] = node
                    left = np.inf
                missing[row] = left
    return medians
