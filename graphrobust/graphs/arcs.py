"""Edges as the user gave them: with directions, values, types, loops and parallel arcs."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.graphs.edges import clean_edges, contains, distinct
from graphrobust.graphs.schema import NO_RELATION, Schema
from graphrobust.support.errors import InputError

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
    schema: Schema | None = None


class Carried(NamedTuple):
    """What new arcs carry in place of the typical values.

    Each of the sorted `arcs` has its row of `values`, and any other the `usual` row of its type.
    """

    usual: np.ndarray
    arcs: np.ndarray
    values: np.ndarray


def _no_types() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Arcs:
    """M arcs, sorted by source and then by target. Make them with `Arcs.of`.

    `index` is 2 × M, `weights` M and `features` M × D. An undirected edge is listed both ways.
    An arc that an attack adds gets the typical `new_weight` and `new_features`, unless it is
    `carried` otherwise. An arc's *values* are one row: its weight, if any, and then its features.

    With a schema, each arc has one of `edge_types`, and each node one of `node_types`. The arcs of
    a relation's reverse are listed too. A flip is then a row (source, target, relation): one edge
    with its reverse. A flip that is only a pair stands for the row that `resolved` gives.
    """

    index: np.ndarray
    weights: np.ndarray | None
    features: np.ndarray | None
    form: ArcForm
    new_weight: float = 1.0
    new_features: np.ndarray | None = None
    edge_types: np.ndarray = field(default_factory=_no_types)
    node_types: np.ndarray = field(default_factory=_no_types)
    typical_values: tuple[np.ndarray, np.ndarray] | None = None  # of a new arc of each edge type
    carried: Carried | None = None

    @staticmethod
    def of(index: Any, weights: Any, features: Any, form: ArcForm, **types: np.ndarray) -> "Arcs":
        """From arcs in any order. `types` are the `edge_types` and `node_types` of a schema."""
        given = Arcs(np.asarray(index, np.int64), _as_values(weights), _as_values(features), form)
        return replace(given, **types).resorted()  # type: ignore[arg-type]

    def resorted(self) -> "Arcs":
        """In their order. A new arc will be a typical one of these."""
        arcs = self.select(self._sorting_order())
        flippable = arcs.select(~arcs.loops)
        return replace(
            arcs,
            new_weight=_typical_weight(flippable.weights),
            new_features=_typical_row(flippable.features),
            carried=None,
            typical_values=_typical_of_each_type(flippable, self.schema) if self.schema else None,
        )

    def renumbered(self, position: np.ndarray) -> "Arcs":
        """With node i as node `position[i]`."""
        node_types = self.node_types[np.argsort(position)] if self.schema else self.node_types
        return replace(self, index=position[self.index], node_types=node_types).resorted()

    @property
    def schema(self) -> Schema | None:
        return self.form.schema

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
        return as_given(self.features, self.form.flat, self.form.integer)

    @cached_property
    def values(self) -> np.ndarray:
        return self._as_rows(self.weights, self.features, len(self.keys))

    @property
    def value_names(self) -> list[str]:
        """Features without a name are numbered from 0, in a `HeteroData` within their relation."""
        count = 0 if self.features is None else self.features.shape[1]
        names = [*map(str, range(count))]
        if self.schema and self.schema.form == "hetero":
            for number, kind in sorted(
                enumerate(self.schema.edge_types), key=lambda k: -k[1].follows
            ):
                owner = self.schema.edge_type_name(number)
                names[kind.columns] = [f"{owner}.{k}" for k in range(kind.stop - kind.start)]
        return ["weight"] * (self.weights is not None) + (self.form.feature_names or names)[:count]

    @cached_property
    def has_values(self) -> np.ndarray:
        """For each edge type, a mask of the values that it has. Without a schema there is one."""
        if not self.schema:
            return np.ones((1, len(self.value_names)), bool)
        kinds = self.schema.edge_types
        features = np.zeros((len(kinds), 0 if self.features is None else self.features.shape[1]))
        for number, kind in enumerate(kinds):
            features[number, kind.columns] = 1
        return self._as_rows(np.array([k.weighted for k in kinds]), features, len(kinds)) > 0

    @cached_property
    def typical_rows(self) -> np.ndarray:
        """The values of a typical new edge of each relation, with any that only its reverse has."""
        if not (self.schema and self.typical_values):
            row = self.new_features
            return self._as_rows(np.array([self.new_weight]), None if row is None else row[None], 1)
        rows, reverses = self._typical_arcs, self.schema.reverses
        only_back = (
            ~self.has_values & self.has_values[reverses] & (reverses != NO_RELATION)[:, None]
        )
        return np.where(only_back, rows[reverses], rows)

    @cached_property
    def keys(self) -> np.ndarray:
        return arc_keys(self.index.T)

    @cached_property
    def pairs(self) -> np.ndarray:
        """The arcs that a flip can remove, k × 2: no loops, and parallel arcs once."""
        keys = distinct(arc_keys(self.edges[:, :2]) if self.schema else self.keys[~self.loops])
        return np.stack(np.divmod(keys, 1 << _TARGET_BITS), axis=1)

    @cached_property
    def edges(self) -> np.ndarray:
        """With a schema, the flips that remove something: each edge once, sorted, k × 3."""
        assert self.schema
        sources, targets = self.index
        is_first = np.diff(self._ranks, prepend=-1) != 0
        is_mirror = self.schema.symmetric[self.edge_types] & (sources > targets)
        is_relation = np.isin(self.edge_types, self.schema.relations)
        return self._rows[is_first & is_relation & ~is_mirror & ~self.loops]

    @cached_property
    def positions(self) -> np.ndarray:
        """Each node's number among the nodes of its type."""
        order = np.argsort(self.node_types, kind="stable")
        in_order = self.node_types[order]
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order)) - np.searchsorted(in_order, in_order)
        return positions

    @property
    def relation_sizes(self) -> dict[str, int]:
        """How many `edges` each relation has, by its name."""
        assert self.schema
        counts = np.bincount(self.edges[:, 2], minlength=len(self.schema.edge_types))
        return {self.schema.relation_name(k): int(counts[k]) for k in self.schema.relations}

    @property
    def numbers(self) -> np.ndarray:
        """The `edge_type` of a PyG `Data`."""
        assert self.schema
        return np.array([kind.number for kind in self.schema.edge_types], np.int64)[self.edge_types]

    def nodes_of(self, node_type: int) -> np.ndarray:
        return np.flatnonzero(self.node_types == node_type)

    def of_type(self, edge_type: int) -> tuple[np.ndarray, np.ndarray, Any, Any]:
        """Its arcs' places here, and its `edge_index`, `edge_weight` and `edge_attr` for PyG."""
        assert self.schema
        kind = self.schema.edge_types[edge_type]
        places = np.flatnonzero(self.edge_types == edge_type)
        weights = self.weights[places] if kind.weighted and self.weights is not None else None
        features = None
        if kind.stop > kind.start and self.features is not None:
            features = as_given(self.features[places, kind.columns], kind.flat, kind.integer)
        return places, self.positions[self.index.take(places, axis=1)], weights, features

    @property
    def content(self) -> list[Any]:
        """What a digest covers."""
        types = [self.edge_types, self.node_types, *self.schema.content] if self.schema else []
        return [self.index, self.weights, self.features, self.directed, *types]

    def has(self, pairs: np.ndarray) -> np.ndarray:
        """For each (source, target), whether there is such an arc, or such an edge of a schema."""
        return self._lists(self.resolved(pairs, True) if self.schema else pairs)

    def resolved(self, flips: np.ndarray, single: bool = True) -> np.ndarray:
        """Flips as the rows that `edges` would list, with NO_RELATION where the schema has none.

        A pair is of the first relation that has it, or else of the first that can join its ends.
        Unless it is `single`, it also stands for an edge in the other direction.
        """
        assert self.schema
        flips = np.asarray(flips, np.int64)
        if flips.shape[-1] == 3:
            return self._oriented(flips)
        pairs = flips.reshape(-1, 2)
        rows = np.column_stack([pairs, np.full(len(pairs), NO_RELATION)])
        is_found = np.zeros(len(pairs), bool)
        first, second = self.node_types[pairs].T
        for relation in self.schema.relations:
            for ends in (pairs,) if single else (pairs, pairs[:, ::-1]):
                at = np.flatnonzero(self.schema.joins[relation, first, second] & ~is_found)
                tried = self._oriented(np.column_stack([ends[at], np.full(len(at), relation)]))
                is_found[at] = self._lists(tried)
                is_better = is_found[at] | (rows[at, 2] == NO_RELATION)
                rows[at[is_better]] = tried[is_better]
        return rows

    def named_by(self, flips: np.ndarray, single: bool) -> tuple[np.ndarray, np.ndarray]:
        """The arcs that the flips add or remove, and for each the place of its flip.

        With a schema, a third column has each arc's type.
        """
        places = np.arange(len(flips))
        if not self.schema:
            return _directions(flips, single), places if single else np.tile(places, 2)
        rows = self.resolved(flips, single)
        if len(lacking := rows[rows[:, 2] == NO_RELATION]):
            first, second = (self.schema.metadata[0][k] for k in self.node_types[lacking[0, :2]])
            raise InputError(
                f"A flip of nodes {lacking[0, 0]} and {lacking[0, 1]} would make an edge between "
                f"the types '{first}' and '{second}' that the graph's relations do not have."
            )
        reverses = self.schema.reverses[rows[:, 2]]
        mirrored = reverses != NO_RELATION
        mirrors = np.column_stack([rows[:, 1], rows[:, 0], reverses])[mirrored]
        return np.concatenate([rows, mirrors]), np.concatenate([places, places[mirrored]])

    def simple(self, nodes: int) -> sparse.csr_array:
        """The symmetric, 0/1, loop-free adjacency."""
        return clean_edges(self.index[0], self.index[1], nodes)[0]

    def select(self, chosen: np.ndarray) -> "Arcs":
        """The arcs of a mask, or at some positions."""
        return replace(
            self,
            index=np.stack([ends[chosen] for ends in self.index]),
            weights=None if self.weights is None else self.weights[chosen],
            features=None if self.features is None else self.features[chosen],
            edge_types=self.edge_types[chosen] if self.schema else self.edge_types,
        )

    def among(self, nodes: np.ndarray) -> "Arcs":
        """The arcs between these ascending nodes, which are numbered afresh from 0."""
        sources, targets = np.isin(self.index, nodes)
        inside = self.select(sources & targets)
        node_types = self.node_types[nodes] if self.schema else self.node_types
        if carried := self.carried:
            stays = np.isin(carried.arcs[:, :2], nodes).all(axis=1)
            arcs = carried.arcs[stays]
            arcs[:, :2] = np.searchsorted(nodes, arcs[:, :2])
            inside = replace(inside, carried=Carried(carried.usual, arcs, carried.values[stays]))
        return replace(inside, index=np.searchsorted(nodes, inside.index), node_types=node_types)

    def carrying(
        self, flips: np.ndarray, values: np.ndarray | None, single: bool, usual: Any = None
    ) -> "Arcs":
        """The same arcs, to which these flips will add edges with these values, the same both ways.

        Of a flip that is listed twice the last counts. Any other new edge gets its relation's row
        of `usual`, or else what it usually gets now.
        """
        if usual is None:
            usual = self.carried.usual if self.carried else self.typical_rows
        elif self.schema:
            follows = np.array([kind.follows for kind in self.schema.edge_types])
            usual = np.where(follows[:, None], usual[self.schema.reverses], usual)
        if values is None or not len(flips):
            carried = Carried(usual, self._rows[:0], usual[:0])
        else:
            named, places = self.named_by(flips, single)
            ranks = self._ranks_of(named)
            order = np.lexsort([-places, ranks])
            order = order[np.diff(ranks[order], prepend=-1) != 0]
            carried = Carried(usual, named[order], values[places[order]])
        other = copy.copy(self)  # which keeps all that is cached
        object.__setattr__(other, "carried", carried)
        return other

    def values_for(self, flips: np.ndarray) -> np.ndarray:
        """What the edge that each flip would add carries."""
        return self._carried_by(self.resolved(flips) if self.schema else _as_pairs(flips))

    def flipped(self, flips: np.ndarray, single: bool) -> "Arcs":
        """After distinct flips, k × 2.

        A `single` flip adds the arc (source, target), or removes it and all parallel to it. Any
        other flip removes every arc between its nodes or, if there is none, adds one each way.
        """
        flips = self.resolved(flips, single) if self.schema else _as_pairs(flips)
        present = self._lists(flips)
        if not (single or self.schema):
            present |= self.has(flips[:, ::-1])
        remaining = self.select(~self.touched_by(flips[present], single))
        return remaining.joined(self._new(self.named_by(flips[~present], single)[0]))

    def touched_by(self, flips: np.ndarray, single: bool) -> np.ndarray:
        """For each arc, whether one of the flips names it."""
        return self.flip_behind(flips, single) >= 0

    def flip_behind(self, flips: np.ndarray, single: bool) -> np.ndarray:
        """For each arc, the place of the flip that names it, or -1."""
        named, places = self.named_by(flips, single)
        ranks = self._ranks_of(named)
        starts = np.searchsorted(self._ranks, ranks)
        counts = np.searchsorted(self._ranks, ranks, side="right") - starts
        offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        behind = np.full(self.index.shape[1], -1)
        behind[np.repeat(starts, counts) + offsets] = np.repeat(places, counts)
        return behind

    def joined(self, other: "Arcs") -> "Arcs":
        """With the other's arcs, each in its sorted place."""
        places = np.searchsorted(self._ranks, self._ranks_of(other._rows))

        def merged(own: Any, new: Any, axis: int = 0) -> Any:
            return None if own is None else np.insert(own, places, new, axis)

        return replace(
            self,
            index=merged(self.index, other.index, axis=1),
            weights=merged(self.weights, other.weights),
            features=merged(self.features, other.features),
            edge_types=merged(self.edge_types, other.edge_types) if self.schema else _no_types(),
        )

    @property
    def _rows(self) -> np.ndarray:
        return np.vstack([self.index, self.edge_types]).T if self.schema else self.index.T

    @cached_property
    def _ranks(self) -> np.ndarray:
        return self._ranks_of(self._rows) if self.schema else self.keys

    def _ranks_of(self, rows: np.ndarray) -> np.ndarray:
        """A number for each arc, which sorts by its source, its target and then its type."""
        if not self.schema:
            return arc_keys(rows)
        pairs = rows[:, 0] * len(self.node_types) + rows[:, 1]
        return pairs * (len(self.schema.edge_types) + 1) + rows[:, 2] - NO_RELATION

    def _lists(self, rows: np.ndarray) -> np.ndarray:
        return contains(self._ranks, self._ranks_of(rows))

    def _oriented(self, rows: np.ndarray) -> np.ndarray:
        assert self.schema
        first, second, relations = rows.T
        exists = (relations >= 0) & (relations < len(self.schema.edge_types))
        known = np.where(exists, relations, 0)
        fits = exists & self.schema.joins[known, self.node_types[first], self.node_types[second]]
        turn = self.node_types[first] != self.schema.ends[known, 0]
        turn |= self.schema.symmetric[known] & (first > second)
        ends = np.where((turn & fits)[:, None], rows[:, 1::-1], rows[:, :2])
        return np.column_stack([ends, np.where(fits, relations, NO_RELATION)])

    def _new(self, pairs: np.ndarray) -> "Arcs":
        rows = pairs[np.argsort(self._ranks_of(pairs))]
        values, types = self._carried_by(rows), rows[:, 2] if self.schema else _no_types()
        if self.schema:
            values = np.where(self.has_values[types], values, self._typical_arcs[types])
        weights, features = np.split(values, [int(self.weights is not None)], axis=1)
        return Arcs(rows[:, :2].T, weights.ravel(), features, self.form, edge_types=types)

    def _carried_by(self, rows: np.ndarray) -> np.ndarray:
        usual = self.carried.usual if self.carried else self.typical_rows
        values = usual[rows[:, 2] if self.schema else np.zeros(len(rows), np.int64)]
        if self.carried:
            known, ranks = self._ranks_of(self.carried.arcs), self._ranks_of(rows)
            is_known = contains(known, ranks)
            values[is_known] = self.carried.values[np.searchsorted(known, ranks[is_known])]
        return values

    @cached_property
    def _typical_arcs(self) -> np.ndarray:
        assert self.typical_values
        return self._as_rows(*self.typical_values, len(self.typical_values[0]))

    def _as_rows(self, weights: Any, features: Any, count: int) -> np.ndarray:
        """Of those two, what these arcs have."""
        parts = [weights[:, None]] if self.weights is not None else []
        parts += [features] if self.features is not None else []
        return np.hstack([np.empty((count, 0)), *parts], dtype=np.float32)

    def _sorting_order(self) -> np.ndarray:
        """Parallel arcs are sorted by their values, so that the source's order leaves no trace."""
        order = np.argsort(self._ranks, kind="stable")
        repeats = np.flatnonzero(np.diff(self._ranks[order]) == 0)
        places = np.union1d(repeats, repeats + 1)
        parallel = self.select(order[places])
        values = [each for each in (parallel.features, parallel.weights) if each is not None]
        if values:
            order[places] = order[places][np.lexsort([*np.column_stack(values).T, parallel._ranks])]
        return order


def _directions(flips: np.ndarray, single: bool) -> np.ndarray:
    return flips if single else np.concatenate([flips, flips[:, ::-1]])


def _as_pairs(flips: Any) -> np.ndarray:
    return np.asarray(flips, np.int64).reshape(-1, 2)


def as_given(features: np.ndarray, flat: bool, integer: bool) -> np.ndarray:
    shaped = features[:, 0] if flat else features
    return shaped.astype(np.int64) if integer else shaped


def _typical_of_each_type(arcs: Arcs, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    weights = np.ones(len(schema.edge_types), np.float32)
    rows = np.zeros((len(weights), 0 if arcs.features is None else arcs.features.shape[1]), "f4")
    for number in range(len(weights)):
        own = arcs.edge_types == number
        if arcs.weights is not None:
            weights[number] = _typical_weight(arcs.weights[own])
        if arcs.features is not None:
            # By their values, so that a relation and its reverse settle a tie alike.
            listed = arcs.features[own]
            rows[number] = _typical_row(listed[np.lexsort(listed.T)] if listed.size else listed)
    return weights, rows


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
