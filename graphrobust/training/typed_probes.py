"""Changed versions of a typed graph for the examination. Each keeps to the graph's schema."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.schema import Schema
from graphrobust.graphs.views import View


def with_more_edges(seen: View, relations: Iterable[int] | None = None) -> View:
    """These relations, or all, with about half as many edges again."""
    arcs, schema = _typed(seen)
    rng, added = np.random.default_rng(1), []
    for relation in schema.relations if relations is None else relations:
        ends = [arcs.nodes_of(each) for each in schema.ends[relation]]
        count = max(np.sum(arcs.edges[:, 2] == relation), *map(len, ends)) // 2 + 1
        added.append(_absent(arcs, relation, ends, count, rng))
    return seen.flipped(np.concatenate(added))


def with_edges_moved(seen: View) -> View:
    """Each relation keeps its count, and the edges of each type's first and last nodes."""
    arcs, schema = _typed(seen)
    rng, flips = np.random.default_rng(2), []
    for relation in schema.relations:
        ends = [_inner(arcs.nodes_of(each)) for each in schema.ends[relation]]
        own = arcs.edges[arcs.edges[:, 2] == relation]
        inside = rng.permutation(own[np.isin(own[:, 0], ends[0]) & np.isin(own[:, 1], ends[1])])
        added = _absent(arcs, relation, ends, len(inside) // 2, rng)
        flips += [inside[: len(added)], added]
    return seen.flipped(np.concatenate(flips))


def with_features_moved(seen: View, *, spares_ends: bool) -> View:
    """Each node has the features of another of its type."""
    arcs, schema = _typed(seen)
    rows = np.arange(len(seen.y))
    for nodes in map(arcs.nodes_of, range(len(schema.node_types))):
        moved = _inner(nodes) if spares_ends else nodes
        rows[moved] = np.roll(moved, max(len(moved) // 2, 1))
    return replace(seen, x=seen.x[rows])


def versions_of(seen: View, relation: int) -> Iterator[View]:
    """With more of its edges, with none, and for a model that needs some, with half."""
    yield with_more_edges(seen, [relation])
    edges = _typed(seen)[0].edges
    own = edges[edges[:, 2] == relation]
    yield seen.flipped(own)
    yield seen.flipped(own[::2])


def shuffled_within(seen: View, types: Iterable[int], rng: np.random.Generator) -> np.ndarray:
    """An order of the nodes in which those of each of these types change places."""
    order = np.arange(len(seen.y))
    for nodes in map(_typed(seen)[0].nodes_of, types):
        order[nodes] = rng.permutation(nodes)
    return order


def _typed(seen: View) -> tuple[Arcs, Schema]:
    assert seen.arcs and seen.arcs.schema
    return seen.arcs, seen.arcs.schema


def _inner(nodes: np.ndarray) -> np.ndarray:
    return nodes[len(nodes) // 10 + 1 : len(nodes) - len(nodes) // 10 - 1]


def _absent(
    arcs: Arcs, relation: int, ends: list[np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `count` distinct edges between these nodes that the relation lacks."""
    if not all(map(len, ends)):
        return arcs.edges[:0]
    rows = np.column_stack([*(rng.choice(each, count) for each in ends), np.full(count, relation)])
    rows = np.unique(arcs.resolved(rows[rows[:, 0] != rows[:, 1]]), axis=0)
    return rows[~arcs.has(rows)]
