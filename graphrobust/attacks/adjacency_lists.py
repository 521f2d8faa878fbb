"""Each node's edges, in a form that compiled loops can read and that is quick to change.

A flip is an integer key, source · n + target. Without directions the source is the lower end.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.compute.jit import jit_inner, jit_loop


class AdjacencyLists(NamedTuple):
    """A graph as the sorted entries of each node.

    Node u has `entries[starts[u]:starts[u + 1]]`.

    An entry is twice the other end, plus 1 if that end is the source of a directed arc.
    """

    starts: np.ndarray
    entries: np.ndarray
    directed: bool

    @staticmethod
    def none(nodes: int, directed: bool) -> "AdjacencyLists":
        return AdjacencyLists(np.zeros(nodes + 1, np.int64), np.empty(0, np.int32), directed)

    @property
    def nodes(self) -> int:
        return len(self.starts) - 1

    @property
    def rows(self) -> np.ndarray:
        """The node of each entry."""
        return np.repeat(np.arange(self.nodes), np.diff(self.starts))

    @property
    def possible(self) -> int:
        """How many different flips there are."""
        return self.nodes * (self.nodes - 1) // (1 if self.directed else 2)

    def keys(self, pairs: np.ndarray) -> np.ndarray:
        """The keys of k × 2 pairs, in their order."""
        pairs = pairs if self.directed else np.sort(pairs, axis=1)
        return pairs[:, 0].astype(np.int64) * self.nodes + pairs[:, 1]

    def entry_keys(self, nodes: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """The key of each node's entry, which need not be there."""
        pairs = np.stack([nodes, entries >> 1], axis=1)
        return self.keys(np.where((entries & 1 == 1)[:, None], pairs[:, ::-1], pairs))

    def entries_of(self, node: int) -> np.ndarray:
        return self.entries[self.starts[node] : self.starts[node + 1]]

    def neighbour_sums(self, values: np.ndarray) -> np.ndarray:
        """For each node, the sum of its neighbours' values."""
        return np.diff(np.append(0, np.cumsum(values[self.entries >> 1]))[self.starts])

    def matrix(self) -> sparse.csr_array:
        """The adjacency when directions are ignored."""
        starts, neighbours = self.simple()
        ones = np.ones(len(neighbours), np.float32)
        return sparse.csr_array((ones, neighbours, starts), (self.nodes, self.nodes))

    def toggled(self, flips: np.ndarray) -> "AdjacencyLists":
        """With the distinct keys `flips` added where they are absent and else removed."""
        sources, targets = np.divmod(flips, self.nodes)
        backwards = 2 * (targets * self.nodes + sources) + self.directed
        changes = np.sort(np.concatenate([2 * flips, backwards]))
        starts, entries = _merged(self.starts, self.entries, changes)
        return AdjacencyLists(starts, entries, self.directed)

    def simple(self) -> tuple[np.ndarray, np.ndarray]:
        """The `starts` and the neighbours when directions are ignored."""
        neighbours = self.entries >> 1
        if not self.directed:
            return self.starts, neighbours
        first = np.append(True, neighbours[1:] != neighbours[:-1])[: len(neighbours)]
        first[self.starts[:-1][np.diff(self.starts) > 0]] = True
        return np.append(0, np.cumsum(first))[self.starts], neighbours[first]


@jit_loop
def _merged(
    starts: np.ndarray, entries: np.ndarray, changes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    nodes = len(starts) - 1
    new_starts = np.zeros(nodes + 1, np.int64)
    merged = np.empty(len(entries) + len(changes), np.int32)
    size = change = 0
    for node in range(nodes):
        at, stop = starts[node], starts[node + 1]
        row = 2 * node * nodes
        while change < len(changes) and changes[change] < row + 2 * nodes:
            entry = changes[change] - row
            while at < stop and entries[at] < entry:
                merged[size] = entries[at]
                size += 1
                at += 1
            if at < stop and entries[at] == entry:
                at += 1
            else:
                merged[size] = entry
                size += 1
            change += 1
        for rest in range(at, stop):
            merged[size] = entries[rest]
            size += 1
        new_starts[node + 1] = size
    return new_starts, merged[:size]


@jit_inner
def has_entry(graph: AdjacencyLists, node: int, entry: int) -> bool:
    low, high = graph.starts[node], graph.starts[node + 1]
    while low < high:
        middle = (low + high) // 2
        if graph.entries[middle] == entry:
            return True
        if graph.entries[middle] < entry:
            low = middle + 1
        else:
            high = middle
    return False


@jit_inner
def ends_of(graph: AdjacencyLists, node: int, entry: int) -> tuple[int, int]:
    """The source and the target of a node's entry."""
    other = entry >> 1
    incoming = entry & 1 == 1 if graph.directed else other < node
    return (other, node) if incoming else (node, other)


@jit_inner
def reverse(graph: AdjacencyLists, node: int, entry: int) -> int:
    """The same edge as an entry of its other end."""
    return 2 * node + ((entry & 1) ^ graph.directed)
