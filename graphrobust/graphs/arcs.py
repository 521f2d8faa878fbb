"""Edges as the user gave them: with directions, weights, features, loops and parallel arcs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.graphs.edges import clean_edges, contains, distinct

_TARGET_BITS = 32


def arc_keys(pairs: np.ndarray) -> np.ndarray:
    """A number for each of k × 2 (source, target) pairs, which sorts as the pairs do."""
    pairs = np.asarray(pairs, np.int64).reshape(-1, 2)
    return (pairs[:, 0] << _TARGET_BITS) | pairs[:, 1]


@dataclass(frozen=True)
class ArcForm:
    """What a graph's arcs are, beyond their arrays.

    `flat` and `integer` say how the source held its features.
    """

    directed: bool
    feature_names: list[str] | None = None
    flat: bool = False
    integer: bool = False


@dataclass(frozen=True, eq=False)
class Arcs:
    """M arcs, sorted by source and then by target. Make them with `Arcs.of`.

    `index` is 2 × M, `weights` M and `features` M × D. An undirected edge is listed both ways.
    An arc that an attack adds gets `new_weight` and `new_features`.
    """

    index: np.ndarray
    weights: np.ndarray | None
    features: np.ndarray | None
    form: ArcForm
    new_weight: float = 1.0
    new_features: np.ndarray | None = None

    @staticmethod
    def of(index: Any, weights: Any, features: Any, form: ArcForm) -> "Arcs":
        """From arcs in any order. A new arc will be a typical one of these."""
        given = Arcs(np.asarray(index, np.int64), _as_values(weights), _as_values(features), form)
        arcs = given.select(given._sorting_order())
        flippable = arcs.select(~arcs.loops)
        return replace(
            arcs,
            new_weight=_typical_weight(flippable.weights),
            new_features=_typical_row(flippable.features),
        )

    @property
    def directed(self) -> bool:
        return self.form.directed

    @property
    def loops(self) -> np.ndarray:
        return self.index[0] == self.index[1]

    @property
    def edge_attr(self) -> np.ndarray | None:
        """The features in the shape and type that the source had, as its model expects them."""
        if self.features is None:
            return None
        shaped = self.features[:, 0] if self.form.flat else self.features
        return shaped.astype(np.int64) if self.form.integer else shaped

    @cached_property
    def keys(self) -> np.ndarray:
        return arc_keys(self.index.T)

    @cached_property
    def pairs(self) -> np.ndarray:
        """The arcs that a flip can remove, k × 2: no loops, and parallel arcs once."""
        keys = distinct(self.keys[~self.loops])
        return np.stack(np.divmod(keys, 1 << _TARGET_BITS), axis=1)

    @property
    def content(self) -> list[Any]:
        """What a digest covers."""
        return [self.index, self.weights, self.features, self.directed]

    def has(self, pairs: np.ndarray) -> np.ndarray:
        """For each (source, target), whether there is such an arc."""
        return contains(self.keys, arc_keys(pairs))

    def simple(self, nodes: int) -> sparse.csr_array:
        """The symmetric, 0/1, loop-free adjacency."""
        return clean_edges(self.index[0], self.index[1], nodes)[0]

    def select(self, chosen: np.ndarray) -> "Arcs":
        """The arcs of a mask, or at some positions."""
        return replace(
            self,
            index=np.ascontiguousarray(self.index[:, chosen]),
            weights=None if self.weights is None else self.weights[chosen],
            features=None if self.features is None else self.features[chosen],
        )

    def among(self, nodes: np.ndarray) -> "Arcs":
        """The arcs between these ascending nodes, which are numbered afresh from 0."""
        sources, targets = np.isin(self.index, nodes)
        inside = self.select(sources & targets)
        return replace(inside, index=np.searchsorted(nodes, inside.index))

    def flipped(self, flips: np.ndarray, single: bool) -> "Arcs":
        """After distinct flips, k × 2.

        A `single` flip adds the arc (source, target), or removes it and all parallel to it. Any
        other flip removes every arc between its nodes or, if there is none, adds one each way.
        """
        flips = np.asarray(flips, np.int64).reshape(-1, 2)
        present = self.has(flips)
        if not single:
            present |= self.has(flips[:, ::-1])
        remaining = self.select(~self.touched_by(flips[present], single))
        return remaining.joined(self._new(_directions(flips[~present], single)))

    def touched_by(self, flips: np.ndarray, single: bool) -> np.ndarray:
        """For each arc, whether one of the flips names it."""
        keys = arc_keys(_directions(flips, single))
        starts = np.searchsorted(self.keys, keys)
        counts = np.searchsorted(self.keys, keys, side="right") - starts
        offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        touched = np.zeros(len(self.keys), dtype=bool)
        touched[np.repeat(starts, counts) + offsets] = True
        return touched

    def joined(self, other: "Arcs") -> "Arcs":
        """With the other's arcs, each in its sorted place."""
        places = np.searchsorted(self.keys, other.keys)

        def merged(own: Any, new: Any, axis: int = 0) -> Any:
            return None if own is None else np.insert(own, places, new, axis)

        return replace(
            self,
            index=merged(self.index, other.index, axis=1),
            weights=merged(self.weights, other.weights),
            features=merged(self.features, other.features),
        )

    def _new(self, pairs: np.ndarray) -> "Arcs":
        index = pairs[np.argsort(arc_keys(pairs))].T
        weights = np.full(len(pairs), self.new_weight, np.float32)
        row = self.new_features
        features = None if row is None else np.tile(row, (len(pairs), 1))
        return Arcs(index, weights, features, self.form)

    def _sorting_order(self) -> np.ndarray:
        """Parallel arcs are sorted by their values, so that the source's order leaves no trace."""
        order = np.argsort(self.keys, kind="stable")
        repeats = np.flatnonzero(np.diff(self.keys[order]) == 0)
        places = np.union1d(repeats, repeats + 1)
        parallel = self.select(order[places])
        values = [each for each in (parallel.features, parallel.weights) if each is not None]
        if values:
            order[places] = order[places][np.lexsort([*np.column_stack(values).T, parallel.keys])]
        return order


def _directions(flips: np.ndarray, single: bool) -> np.ndarray:
    return flips if single else np.concatenate([flips, flips[:, ::-1]])


def _as_values(values: Any) -> np.ndarray | None:
    return None if values is None else np.asarray(values, np.float32)


def _typical_weight(weights: np.ndarray | None) -> float:
    """The median, or the lower of the two middle weights."""
    if weights is None or not len(weights):
        return 1.0
    return float(np.quantile(weights, 0.5, method="lower"))


def _typical_row(features: np.ndarray | None) -> np.ndarray | None:
    """The real row nearest to the columns' medians. The medians alone may be no valid row."""
    if features is None:
        return None
    if not len(features):
        return np.zeros(features.shape[1], np.float32)
    distances = np.zeros(len(features))
    for column in features.T:
        spread = column.std(dtype=np.float64) or 1.0
        distances += abs(column - np.median(column)) / spread
    return features[distances.argmin()].copy()
