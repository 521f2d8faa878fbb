"""Some graphs of a collection side by side, perhaps many copies of each with flips of its own."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.items import ItemNodes
from graphrobust.graphs.views import View

# In the `extra` of a collection's items: each node's kind, and whether x came as integers.
KINDS, INTEGER_X = "kinds", "integer_x"

BATCH_NODES = 8192  # enough to outweigh the cost of a call, and few enough to stay in the cache


def batch_of(seen: View, numbers: np.ndarray) -> View:
    """The view's graphs with these numbers, in this order. A number may repeat."""
    assert seen.items
    items = seen.items.only(numbers)
    nodes, count = items.nodes, len(items.nodes)
    firsts, ends = seen.items.starts[numbers], seen.items.starts[numbers + 1]
    shifts = items.starts[:-1] - firsts
    indptr = seen.adjacency.indptr
    entries = indptr[ends] - indptr[firsts]
    indices = seen.adjacency.indices[_ranges(indptr[firsts], entries)] + np.repeat(shifts, entries)
    bounds = np.concatenate([[0], np.cumsum(indptr[nodes + 1] - indptr[nodes])])
    arcs = seen.arcs
    if arcs:
        start, stop = np.searchsorted(arcs.index[0], [firsts, ends])
        arcs = arcs.select(_ranges(start, stop - start))
        arcs = replace(arcs, index=arcs.index + np.repeat(shifts, stop - start))
    adjacency = _matrix(indices, bounds, count)
    items = replace(items, nodes=np.arange(count))
    return View(adjacency, seen.x[nodes], seen.y[nodes], nodes[:0], arcs, items=items)


def with_flips(batch: View, pairs: np.ndarray, values: np.ndarray | None = None) -> View:
    """`View.flipped` without any sorting of the edges that stay. `values` has a row for each."""
    count, adjacency = len(batch.y), batch.adjacency
    keys = np.repeat(np.arange(count) * count, np.diff(adjacency.indptr)) + adjacency.indices
    named = np.sort(np.concatenate([pairs @ [count, 1], pairs @ [1, count]]))
    places = np.searchsorted(keys, named)
    is_edge = np.append(keys, -1)[places] == named
    rows, columns = np.divmod(named, count)
    earlier_removals = np.cumsum(is_edge)[~is_edge]
    remaining = np.delete(adjacency.indices, places[is_edge])
    indices = np.insert(remaining, places[~is_edge] - earlier_removals, columns[~is_edge])
    changes = np.bincount(rows + 1, 1 - 2 * is_edge, count + 1).astype(np.int64)
    arcs: Arcs | None = batch.arcs
    if arcs:
        arcs = arcs.carrying(pairs, values, single=False).flipped(pairs, single=False)
    adjacency = _matrix(indices, adjacency.indptr + np.cumsum(changes), count)
    return replace(batch, adjacency=adjacency, arcs=arcs)


def in_batches(sizes: np.ndarray, nodes: int = BATCH_NODES) -> list[np.ndarray]:
    """The places of graphs with these sizes, in runs of about so many nodes."""
    cuts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // nodes)) + 1
    return np.split(np.arange(len(sizes)), cuts) if len(sizes) else []


def with_dense_features(seen: View, most: int = 128) -> View:
    """If they are narrow, as one-hot kinds are. A batch then takes its rows many times faster."""
    is_narrow = sparse.issparse(seen.x) and seen.x.shape[1] <= most
    return replace(seen, x=seen.x.toarray()) if is_narrow else seen


def random_pairs(items: ItemNodes, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each within one graph. Some may be loops or repeats."""
    first = rng.integers(len(items.nodes), size=count)
    owners = items.batch[first]
    return np.stack([first, items.starts[owners] + rng.integers(items.sizes[owners])], axis=1)


def _ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """So many numbers from each start on, one range after another."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def _matrix(indices: np.ndarray, bounds: np.ndarray, count: int) -> sparse.csr_array:
    parts = np.ones(len(indices), np.float32), indices.astype(np.int32), bounds.astype(np.int32)
    return sparse.csr_array(parts, shape=(count, count))
