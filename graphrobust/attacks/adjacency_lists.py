"""Each node's edges, in a form that compiled loops can read and that is quick to change.

A flip is an integer key, source · n + target. Without directions the source is the lower end. Where
there are several relations, each has a range of n² keys to itself.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.compute.jit import jit_inner, jit_loop

_UNTYPED = np.empty(0, np.int64)


class Sides(NamedTuple):
    """The ways in which an edge can meet one of its ends.

    Each of the `symmetric` relations has one side. Each of the `oriented` ones has a side for its
    sources, and after all of those comes one for its targets. An *entry* is an edge as one end sees
    it: the other end, its *partner*, with the side in the lowest `bits`.
    """

    symmetric: int
    oriented: int
    bits: int

    @staticmethod
    def of(symmetric: int, oriented: int) -> "Sides":
        return Sides(symmetric, oriented, max((symmetric + 2 * oriented - 1).bit_length(), 1))

    @property
    def size(self) -> int:
        return self.symmetric + 2 * self.oriented

    @property
    def places(self) -> np.ndarray:
        """For each side, its relation's place among the symmetric and then the oriented ones."""
        relations = np.arange(self.symmetric + self.oriented)
        return np.append(relations, relations[self.symmetric :])

    @property
    def is_incoming(self) -> np.ndarray:
        return np.arange(self.size) >= self.symmetric + self.oriented

    @property
    def opposites(self) -> np.ndarray:
        """For each side, that of the same edge at its other end."""
        symmetric, outgoing, incoming = np.split(
            np.arange(self.size), [self.symmetric, self.symmetric + self.oriented]
        )
        return np.concatenate([symmetric, incoming, outgoing])

    def entries(self, partners: np.ndarray, sides: np.ndarray | int) -> np.ndarray:
        return (partners << self.bits) | sides

    def split(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their partners and their sides."""
        return entries >> self.bits, entries & ((1 << self.bits) - 1)

    def reversed(self, nodes: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """The same edges as entries of their partners."""
        return self.entries(nodes, self.opposites[self.split(entries)[1]])


class AdjacencyLists(NamedTuple):
    """A graph as the sorted entries of each node. `Sides` says what an entry is.

    Node u has `entries[starts[u]:starts[u + 1]]`. `relations` has the schema's numbers for the
    symmetric and then the oriented ones, and is empty if the graph has no types.
    """

    starts: np.ndarray
    entries: np.ndarray
    sides: Sides
    relations: np.ndarray

    @staticmethod
    def none(nodes: int, directed: bool) -> "AdjacencyLists":
        return AdjacencyLists._empty(nodes, Sides.of(int(not directed), int(directed)), _UNTYPED)

    @staticmethod
    def of_relations(nodes: int, symmetric: list[int], oriented: list[int]) -> "AdjacencyLists":
        """Without an edge."""
        sides = Sides.of(len(symmetric), len(oriented))
        return AdjacencyLists._empty(nodes, sides, np.array(symmetric + oriented, np.int64))

    @staticmethod
    def _empty(nodes: int, sides: Sides, relations: np.ndarray) -> "AdjacencyLists":
        entries = np.empty(0, np.int32 if nodes << sides.bits < 2**31 else np.int64)
        return AdjacencyLists(np.zeros(nodes + 1, np.int64), entries, sides, relations)

    @property
    def nodes(self) -> int:
        return len(self.starts) - 1

    @property
    def is_typed(self) -> bool:
        return len(self.relations) > 0

    @property
    def directed(self) -> bool:
        """Whether the two ends of some flips are told apart."""
        return self.sides.oriented > 0

    @property
    def rows(self) -> np.ndarray:
        """The node of each entry."""
        return np.repeat(np.arange(self.nodes), np.diff(self.starts))

    @property
    def partners(self) -> np.ndarray:
        """The other end of each entry."""
        return self.entries >> self.sides.bits

    @property
    def possible(self) -> int:
        """How many different flips there are, if no schema rules any out."""
        return self.nodes * (self.nodes - 1) * self.sides.size // 2

    def keys(self, flips: np.ndarray) -> np.ndarray:
        """Those of k × 2 pairs, or with relations of k × 3 rows, in their order."""
        places = np.zeros(len(flips), np.int64)
        if self.is_typed:
            order = np.argsort(self.relations)
            places = order[np.searchsorted(self.relations[order], flips[:, 2])]
        return self._keys(flips[:, 0], flips[:, 1], places)

    def pairs(self, keys: np.ndarray) -> np.ndarray:
        """The inverse of `keys`."""
        sources, targets, places = self._parts(keys)
        relations = [self.relations[places]] if self.is_typed else []
        return np.stack([sources, targets, *relations], axis=1)

    def entry_keys(self, nodes: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """The key of each node's entry, which need not be there."""
        partners, sides = self.sides.split(entries)
        sources = np.where(self.sides.is_incoming[sides], partners, nodes)
        return self._keys(sources, nodes + partners - sources, self.sides.places[sides])

    def entries_of(self, node: int) -> np.ndarray:
        return self.entries[self.starts[node] : self.starts[node + 1]]

    def neighbour_sums(self, values: np.ndarray) -> np.ndarray:
        """For each node, the sum of its neighbours' values."""
        return np.diff(np.append(0, np.cumsum(values[self.partners]))[self.starts])

    def matrix(self) -> sparse.csr_array:
        """The adjacency when directions and relations are ignored."""
        starts, neighbours = self.simple()
        ones = np.ones(len(neighbours), np.float32)
        return sparse.csr_array((ones, neighbours, starts), (self.nodes, self.nodes))

    def without_edges(self) -> "AdjacencyLists":
        return self._replace(starts=np.zeros_like(self.starts), entries=self.entries[:0])

    def toggled(self, flips: np.ndarray) -> "AdjacencyLists":
        """With the distinct keys `flips` added where they are absent and else removed."""
        sources, targets, places = self._parts(flips)
        forwards = self.sides.entries(sources * self.nodes + targets, places)
        backwards = self.sides.entries(targets * self.nodes + sources, self.sides.opposites[places])
        changes = np.sort(np.concatenate([forwards, backwards]))
        starts, entries = _merged(self.starts, self.entries, changes, self.nodes << self.sides.bits)
        return self._replace(starts=starts, entries=entries)

    def simple(self) -> tuple[np.ndarray, np.ndarray]:
        """The `starts` and the neighbours when directions and relations are ignored."""
        neighbours = self.partners
        if self.sides.size == 1:
            return self.starts, neighbours
        first = np.append(True, neighbours[1:] != neighbours[:-1])[: len(neighbours)]
        first[self.starts[:-1][np.diff(self.starts) > 0]] = True
        return np.append(0, np.cumsum(first))[self.starts], neighbours[first]

    def _keys(self, sources: np.ndarray, targets: np.ndarray, places: np.ndarray) -> np.ndarray:
        turned = (places < self.sides.symmetric) & (targets < sources)
        first, second = np.where(turned, targets, sources), np.where(turned, sources, targets)
        return (places * self.nodes + first) * self.nodes + second

    def _parts(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rest = keys // self.nodes
        places = rest // self.nodes
        return rest - places * self.nodes, keys - rest * self.nodes, places


@jit_loop
def _merged(
    starts: np.ndarray, entries: np.ndarray, changes: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """A change is its node times `width`, plus its entry."""
    nodes = len(starts) - 1
    new_starts = np.zeros(nodes + 1, np.int64)
    merged = np.empty(len(entries) + len(changes), entries.dtype)
    size = change = 0
    for node in range(nodes):
        at, stop = starts[node], starts[node + 1]
        row = node * width
        while change < len(changes) and changes[change] < row + width:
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
def partner_of(sides: Sides, entry: int) -> int:
    return entry >> sides.bits


@jit_inner
def side_of(sides: Sides, entry: int) -> int:
    return entry & ((1 << sides.bits) - 1)


@jit_inner
def opposite(sides: Sides, side: int) -> int:
    if side < sides.symmetric:
        return side
    is_outgoing = side < sides.symmetric + sides.oriented
    return side + sides.oriented if is_outgoing else side - sides.oriented


@jit_inner
def ends_of(sides: Sides, node: int, entry: int) -> tuple[int, int]:
    """The source and the target of a node's entry."""
    other, side = partner_of(sides, entry), side_of(sides, entry)
    incoming = other < node if side < sides.symmetric else opposite(sides, side) < side
    return (other, node) if incoming else (node, other)


@jit_inner
def key_of(graph: AdjacencyLists, node: int, entry: int) -> int:
    nodes, side = len(graph.starts) - 1, side_of(graph.sides, entry)
    source, target = ends_of(graph.sides, node, entry)
    return (min(side, opposite(graph.sides, side)) * nodes + source) * nodes + target


@jit_inner
def reverse(sides: Sides, node: int, entry: int) -> int:
    """The same edge as an entry of its other end."""
    return (node << sides.bits) | opposite(sides, side_of(sides, entry))
