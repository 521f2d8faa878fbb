"""Pairs of nodes as sorted integer keys: edges, their cleaning, and sampling among all pairs.

The pair i < j of an n-node graph has the key i·n + j.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


def pair_keys(pairs: np.ndarray, nodes: int) -> np.ndarray:
    first, second = pairs[:, 0].astype(np.int64), pairs[:, 1].astype(np.int64)
    return np.minimum(first, second) * nodes + np.maximum(first, second)


def key_pairs(keys: np.ndarray, nodes: int) -> np.ndarray:
    return np.stack(_ends(keys, nodes), axis=1)


def flip_keys(flips: np.ndarray, nodes: int) -> np.ndarray:
    """As `pair_keys`. A row (source, target, relation) keeps its order, in its relation's range."""
    if flips.shape[1] == 2:
        return pair_keys(flips, nodes)
    return (flips[:, 2].astype(np.int64) * nodes + flips[:, 0]) * nodes + flips[:, 1]


def key_rows(keys: np.ndarray, nodes: int) -> np.ndarray:
    """The inverse of `flip_keys`, for rows."""
    rest, targets = _ends(keys, nodes)
    relations, sources = _ends(rest, nodes)
    return np.stack([sources, targets, relations], axis=1)


def in_whole(flips: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Flips of the subgraph on these ascending nodes, in the whole graph's numbering."""
    return np.hstack([nodes[flips[:, :2]], flips[:, 2:]])


def in_part(flips: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The inverse of `in_whole`."""
    return np.hstack([np.searchsorted(nodes, flips[:, :2]), flips[:, 2:]])


def _ends(keys: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.divmod` takes several times as long."""
    low = keys // nodes
    return low, keys - low * nodes


def edge_keys(adjacency: sparse.csr_array) -> np.ndarray:
    nodes = adjacency.shape[0]
    rows = np.repeat(np.arange(nodes, dtype=np.int64), np.diff(adjacency.indptr))
    return (rows * nodes + adjacency.indices).compress(rows < adjacency.indices)


def edge_pairs(adjacency: sparse.csr_array) -> np.ndarray:
    return key_pairs(edge_keys(adjacency), adjacency.shape[0])


def distinct(keys: np.ndarray) -> np.ndarray:
    """Sorted distinct keys. `np.unique` hashes them first, which is far slower on millions."""
    keys = np.sort(keys)
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])] if len(keys) else keys


def contains(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    if not len(sorted_keys):
        return np.zeros(len(keys), dtype=bool)
    order = np.argsort(keys)  # on millions of keys, searching in order is several times faster
    wanted = keys[order]
    nearest = sorted_keys.take(np.searchsorted(sorted_keys, wanted), mode="clip")
    found = np.empty(len(keys), dtype=bool)
    found[order] = nearest == wanted
    return found


def adjacency_from_keys(keys: np.ndarray, nodes: int) -> sparse.csr_array:
    """The symmetric 0/1 matrix of distinct, loop-free keys."""
    low, high = _ends(keys, nodes)
    rows, columns = _ends(np.sort(np.concatenate([keys, high * nodes + low])), nodes)
    index = np.int32 if max(len(rows), nodes) < 2**31 else np.int64
    indptr = np.searchsorted(rows, np.arange(nodes + 1)).astype(index)
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, columns.astype(index), indptr), (nodes, nodes))


def toggle(adjacency: sparse.csr_array, flips: np.ndarray) -> sparse.csr_array:
    """With each of the k × 2 distinct pairs `flips` added where it is absent, and else removed."""
    nodes = adjacency.shape[0]
    toggled = adjacency - adjacency_from_keys(pair_keys(flips, nodes), nodes)
    toggled.data[:] = 1
    toggled.sort_indices()
    return toggled


@dataclass(frozen=True)
class Cleaning:
    """What it took to make a list of edges a simple undirected graph."""

    one_way: int = 0
    loops: int = 0
    duplicates: int = 0
    weights: int = 0
    zero_weights: int = 0

    def __str__(self) -> str:
        steps = {
            "one-way edges made undirected": self.one_way,
            "loops removed": self.loops,
            "duplicate edges merged": self.duplicates,
            "weights set to 1": self.weights,
            "edges of weight 0 dropped": self.zero_weights,
        }
        return ", ".join(f"{step}: {count:,}" for step, count in steps.items() if count)


def clean_edges(
    sources: np.ndarray, targets: np.ndarray, nodes: int, weights: np.ndarray | None = None
) -> tuple[sparse.csr_array, Cleaning]:
    present = np.ones(len(sources), dtype=bool) if weights is None else weights != 0
    loops = present & (sources == targets)
    kept = present & ~loops
    arcs = distinct(sources[kept].astype(np.int64) * nodes + targets[kept].astype(np.int64))
    keys = distinct(pair_keys(key_pairs(arcs, nodes), nodes))
    return adjacency_from_keys(keys, nodes), Cleaning(
        one_way=2 * len(keys) - len(arcs),
        loops=int(loops.sum()),
        duplicates=int(kept.sum()) - len(arcs),
        weights=0 if weights is None else int((weights[kept] != 1).sum()),
        zero_weights=int((~present).sum()),
    )


class PairSpace:
    """A huge set of pairs, sampled uniformly in time that depends only on the sample.

    Numbered pairs: for every range r, `owners[r]` with `partners[starts[r]:stops[r]]`.
    """

    def __init__(
        self, owners: np.ndarray, partners: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> None:
        self._owners = owners
        self._partners = partners
        self._stops = stops
        self._ends = np.cumsum(stops - starts, dtype=np.int64)
        self.size = int(self._ends[-1]) if len(owners) else 0

    @classmethod
    def within(cls, nodes: np.ndarray) -> "PairSpace":
        """All pairs of `nodes`."""
        return cls(nodes, nodes, np.arange(1, len(nodes) + 1), np.full(len(nodes), len(nodes)))

    @classmethod
    def across(cls, labels: np.ndarray, anchors: np.ndarray, others: np.ndarray) -> "PairSpace":
        """Pairs with different labels: an anchor with another anchor, or with one of `others`."""
        anchors = anchors[np.argsort(labels[anchors], kind="stable")]
        others = others[np.argsort(labels[others], kind="stable")]
        own = labels[anchors]
        count = len(anchors)
        boundary = np.full(count, count)
        end = np.full(count, count + len(others))
        later_anchors = np.searchsorted(own, own, side="right")
        class_start = count + np.searchsorted(labels[others], own, side="left")
        class_stop = count + np.searchsorted(labels[others], own, side="right")
        return cls(
            np.tile(anchors, 3),
            np.concatenate([anchors, others]),
            np.concatenate([later_anchors, boundary, class_stop]),
            np.concatenate([boundary, class_start, end]),
        )

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` distinct pairs, in no meaningful order."""
        numbers = np.sort(rng.choice(self.size, count, replace=False, shuffle=False))
        ranges = np.searchsorted(self._ends, numbers, side="right")
        positions = self._stops[ranges] - (self._ends[ranges] - numbers)
        return np.stack([self._owners[ranges], self._partners[positions]], axis=1)


def non_edges(taken: np.ndarray, nodes: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """The keys of up to `count` distinct pairs outside the sorted keys `taken`, in random order."""
    space = PairSpace.within(np.arange(nodes))
    # Drawing as many extra as there are keys to hit leaves enough free pairs in one round.
    keys = pair_keys(space.sample(min(count + len(taken), space.size), rng), nodes)
    return rng.permutation(keys[~contains(taken, keys)])[:count]
