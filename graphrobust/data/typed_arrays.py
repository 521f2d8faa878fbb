"""From arrays of typed nodes and edges to one graph with a schema, in which reverses are paired."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.data.edge_attributes import (
    Types,
    checked_edge_features,
    checked_weights,
    is_integer,
)
from graphrobust.data.raw_graph import (
    RawGraph,
    as_indices,
    as_labels,
    assemble,
    checked_features,
    whole_numbers,
)
from graphrobust.graphs.arcs import arc_keys
from graphrobust.graphs.base import BaseGraph
from graphrobust.graphs.edges import distinct
from graphrobust.graphs.schema import EdgeType, NodeType, Schema, Triple
from graphrobust.graphs.split import UNLABELLED, Split
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

REVERSE_PREFIX = "rev_"  # as in PyG's ToUndirected
MAX_TYPES = 1000


class EdgeArrays(NamedTuple):
    """Edges as PyG holds them: `index` is 2 × m."""

    index: Any
    weights: Any = None
    features: Any = None


def assemble_typed(
    source: str,
    sizes: Mapping[str, int | None],
    features: Mapping[str, Any],
    edges: Mapping[Triple, EdgeArrays],
    labelled: str,
    labels: Any,
    known: Schema | None = None,
    numbered: Sequence[str] = (),
) -> RawGraph:
    """From each type's nodes, and each edge type's arcs between their numbers within the types.

    The labelled type is numbered first, so that its nodes keep their numbers. The reverses of a
    `known` schema stand if the arcs bear them out.
    """
    names = list(sizes)
    counts = [_size(source, name, sizes[name]) for name in names]
    order = sorted(range(len(names)), key=lambda number: names[number] != labelled)
    of_nodes = np.repeat(order, [counts[number] for number in order])
    first = {number: sum(counts[k] for k in order[:place]) for place, number in enumerate(order)}
    y = np.full(len(of_nodes), UNLABELLED)
    y[: counts[order[0]]] = as_labels(source, labels)

    arrays = {name: x for name, x in features.items() if isinstance(x, np.ndarray) and x.size}
    flat = [name for name, x in arrays.items() if x.ndim == 1]
    integer = [name for name, x in arrays.items() if is_integer(x)]
    features = {**features, **{name: arrays[name][:, None] for name in flat}}
    blocks = [
        checked_features(f"{source}, type '{name}'", features.get(name), count)
        for name, count in zip(names, counts, strict=True)
    ]
    node_types = tuple(
        NodeType(name, flat=name in flat, integer=name in integer, numbered=name in numbered)
        for name in names
    )

    if not edges:
        raise InputError(f"{source} has no relation. Give the edges of at least one.")
    _limit(source, len(names), len(edges))
    kinds, parts = [], []
    for number, (triple, given) in enumerate(edges.items()):
        own = f"{source}, relation '{':'.join(triple)}'"
        if unknown := [name for name in triple[::2] if name not in names]:
            raise InputError(f"{own}: there are no nodes of the type '{unknown[0]}'. Give them.")
        ends = [names.index(name) for name in triple[::2]]
        part = _checked_edges(own, given, [counts[end] for end in ends])
        parts.append(part._replace(index=part.index + np.array([[first[end]] for end in ends])))
        kinds.append(EdgeType(ends[0], triple[1], ends[1], number=number))
    index = np.hstack([part.index for part in parts])
    of_edges = np.repeat(np.arange(len(parts)), [part.index.shape[1] for part in parts])
    schema = Schema(node_types, tuple(kinds), order[0])
    schema, x = in_columns(schema, blocks, of_nodes)
    schema, *values = side_by_side(_paired(source, schema, index, of_edges, known), parts, of_edges)
    return _assembled(source, x, y, EdgeArrays(index, *values), Types(schema, of_edges, of_nodes))


def with_types(
    source: str,
    x: Any,
    labels: Any,
    edges: EdgeArrays,
    splits: tuple[Split, ...],
    given: Mapping[str, Any],
    known: Schema | None,
) -> RawGraph:
    """From a `Data` of all the nodes, and the keys that `to_homogeneous` has `given` it.

    Its types share their columns. One whose values are all NaN has none.
    """
    y = as_labels(source, labels)
    index = _checked_edges(source, EdgeArrays(edges.index), [len(y)] * 2).index
    of_nodes = _type_numbers(source, "node_type", given["node_type"], len(y))
    numbers = _type_numbers(source, "edge_type", given["edge_type"], index.shape[1])
    names = _node_type_names(source, given, of_nodes, known)
    kinds, of_edges = _edge_types(source, given, names, of_nodes[index], numbers, known)
    _limit(source, len(names), len(kinds))

    x, featured = _without_dummies(x, of_nodes, len(names), 0)
    x = checked_features(source, x, len(y))
    weights, weighted = _without_dummies(edges.weights, of_edges, len(kinds), 1)
    features, described = _without_dummies(edges.features, of_edges, len(kinds), 0)
    edges = _checked_edges(source, EdgeArrays(index, weights, features), [len(y)] * 2)
    for k, kind in enumerate(kinds):
        own = EdgeArrays(index, weights if weighted[k] else None, None)
        kinds[k] = _with_form(kind, own._replace(features=edges.features) if described[k] else own)
    labelled = _labelled_type(source, names, of_nodes, y, splits)
    schema = Schema(
        tuple(NodeType(name, 0, x.shape[1] * bool(featured[k])) for k, name in enumerate(names)),
        tuple(kinds),
        labelled,
        "data",
        tuple(key for key, value in given.items() if value is not None),
    )
    schema = _paired(source, schema, index, of_edges, known)
    if known and _outline(known) == _outline(schema):
        schema = known  # which knows the types whose zeros were once NaN
    y = np.where(of_nodes == labelled, y, UNLABELLED)
    return replace(
        _assembled(source, x, y, edges, Types(schema, of_edges, of_nodes)), splits=splits
    )


def in_columns(schema: Schema, blocks: Sequence[Any], of_nodes: np.ndarray) -> tuple[Schema, Any]:
    """Each node type's columns, from the labelled one on, and the features of all nodes."""
    kinds, used, entries = list(schema.node_types), 0, []
    for number in sorted(range(len(kinds)), key=lambda k: k != schema.labelled):
        block = sparse.coo_array(blocks[number])
        start = used if schema.form == "hetero" else 0
        kinds[number] = replace(kinds[number], start=start, stop=start + block.shape[1])
        used = max(used, kinds[number].stop)
        entries.append(
            (block.data, np.flatnonzero(of_nodes == number)[block.row], start + block.col)
        )
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    places = (rows.astype(np.int32), columns.astype(np.int32))
    x = sparse.csr_array((values, places), (len(of_nodes), used))
    return replace(schema, node_types=tuple(kinds)), x


def ids_within_types(graph: BaseGraph) -> list[str]:
    """As each type's table has them. The graph puts 'TYPE:' before those of an unlabelled type."""
    if not (graph.arcs and (schema := graph.schema)):
        return graph.node_ids
    if graph.names.nodes is None:
        return [str(position) for position in graph.arcs.positions.tolist()]
    prefixes = [f"{name}:" * (k != schema.labelled) for k, name in enumerate(schema.metadata[0])]
    pairs = zip(graph.names.nodes, graph.node_types.tolist(), strict=True)
    return [name.removeprefix(prefixes[number]) for name, number in pairs]


def _assembled(source: str, x: Any, y: np.ndarray, edges: EdgeArrays, types: Types) -> RawGraph:
    more = {"features": edges.features, "directed": bool(types.schema.ordered.any())}
    return assemble(source, edges.index, x, y, edges.weights, types=types, **more)


def _size(source: str, name: str, size: int | None) -> int:
    if size is None:
        raise InputError(
            f"{source} does not say how many nodes the type '{name}' has. "
            f"Set its x, or data['{name}'].num_nodes."
        )
    return int(size)


def _limit(source: str, *counts: int) -> None:
    if max(counts) > MAX_TYPES:
        raise InputError(
            f"{source} has {max(counts):,} types of nodes or of edges, which is past the limit of "
            f"{MAX_TYPES:,}. Number the types from 0, or merge some."
        )


def _checked_edges(source: str, given: EdgeArrays, sizes: Sequence[int]) -> EdgeArrays:
    if np.ndim(given.index) != 2 or np.shape(given.index)[0] != 2:
        raise InputError(f"{source} needs an edge_index with two ends for each edge.")
    ends = zip(given.index, sizes, strict=True)
    index = np.stack([as_indices(source, "the edges", end, size) for end, size in ends])
    count, weights, features = index.shape[1], given.weights, given.features
    return EdgeArrays(
        index,
        None if weights is None else checked_weights(source, weights, count),
        None if features is None else checked_edge_features(source, features, count),
    )


def _with_form(kind: EdgeType, edges: EdgeArrays) -> EdgeType:
    kind = replace(kind, weighted=edges.weights is not None, start=0, stop=0)
    if (features := edges.features) is None:
        return kind
    flat = features.ndim == 1
    width = 1 if flat else features.shape[1]
    return replace(kind, stop=width, flat=flat, integer=is_integer(features))


def _paired(
    source: str, schema: Schema, index: np.ndarray, of_edges: np.ndarray, known: Schema | None
) -> Schema:
    """With the reverses. Names decide first, then symmetry, and then any type that mirrors one."""
    kinds = list(schema.edge_types)
    forward, backward = [], []
    for number, kind in enumerate(kinds):
        own = index[:, of_edges == number]
        forward.append(digest(kind.source, kind.target, distinct(arc_keys(own.T))))
        backward.append(digest(kind.target, kind.source, distinct(arc_keys(own[::-1].T))))
    if known and known.metadata == schema.metadata:
        earlier = known.edge_types
        if all(
            e.reverse is None or forward[e.reverse] == backward[k] for k, e in enumerate(earlier)
        ):
            pairs = zip(kinds, earlier, strict=True)
            kept = (replace(kind, reverse=e.reverse, follows=e.follows) for kind, e in pairs)
            return replace(schema, edge_types=tuple(kept))

    def pair(relation: int, reverse: int) -> None:
        if kinds[relation].reverse is None and kinds[reverse].reverse is None:
            kinds[reverse] = replace(kinds[reverse], reverse=relation, follows=relation != reverse)
            kinds[relation] = replace(kinds[relation], reverse=reverse)

    triples = {triple: number for number, triple in enumerate(schema.metadata[1])}
    for (first, name, second), number in triples.items():
        reverse = triples.get((second, REVERSE_PREFIX + name, first))
        if reverse is not None and forward[reverse] == backward[number]:
            pair(number, reverse)
        elif reverse is not None:
            log.warning(
                "%s: '%s' does not have exactly the edges of '%s' turned round. So they are two "
                "relations, and an attack may change one without the other.",
                source,
                REVERSE_PREFIX + name,
                name,
            )
    alike = defaultdict(list)
    for number in range(len(kinds)):
        alike[forward[number]].append(number)
        if forward[number] == backward[number]:
            pair(number, number)
    for number in np.unique(of_edges).tolist():
        for reverse in alike[backward[number]]:
            pair(number, reverse)
    return replace(schema, edge_types=tuple(kinds))


def _in_blocks(schema: Schema) -> Schema:
    """Each relation gets columns of its own, which its reverse shares if it has as many."""
    kinds, used = list(schema.edge_types), 0
    for number in sorted(range(len(kinds)), key=lambda k: kinds[k].follows):
        width, reverse = kinds[number].stop, kinds[number].reverse
        if not width:
            continue
        leader = kinds[reverse] if reverse is not None and kinds[number].follows else None
        start = leader.start if leader and leader.stop - leader.start == width else used
        kinds[number] = replace(kinds[number], start=start, stop=start + width)
        used = max(used, start + width)
    return replace(schema, edge_types=tuple(kinds))


def side_by_side(
    schema: Schema, parts: Sequence[EdgeArrays], of_edges: np.ndarray
) -> tuple[Schema, np.ndarray | None, np.ndarray | None]:
    """The types' columns, and all arcs' weights and features: 1 and 0 where a type has none."""
    schema = replace(schema, edge_types=tuple(map(_with_form, schema.edge_types, parts)))
    if schema.form == "hetero":
        schema = _in_blocks(schema)
    weights = np.ones(len(of_edges), np.float32)
    features = np.zeros((len(of_edges), max(k.stop for k in schema.edge_types)), np.float32)
    for number, (kind, part) in enumerate(zip(schema.edge_types, parts, strict=True)):
        if part.weights is not None:
            weights[of_edges == number] = part.weights
        if part.features is not None:
            own = part.features[:, None] if kind.flat else part.features
            features[of_edges == number, kind.columns] = own
    is_weighted = any(kind.weighted for kind in schema.edge_types)
    return schema, weights if is_weighted else None, features if features.shape[1] else None


def _type_numbers(source: str, key: str, values: Any, count: int) -> np.ndarray:
    if values is None:
        return np.zeros(count, np.int64)
    numbers = whole_numbers(source, f"the values of '{key}'", values)
    if numbers.shape != (count,) or (numbers < 0).any():
        raise InputError(
            f"{source}: '{key}' needs a number from 0 for each of the {count:,} {key[:4]}s."
        )
    _limit(source, int(numbers.max(initial=0)) + 1)
    return numbers


def _node_type_names(
    source: str, given: Mapping[str, Any], of_nodes: np.ndarray, known: Schema | None
) -> list[str]:
    count = int(of_nodes.max()) + 1
    if given["node_type"] is None:
        stated = [str(name) for name in given["_node_type_names"] or ()]
        return stated if len(stated) == 1 else ["node"]
    if given["_node_type_names"] is None:
        return [str(k) for k in range(max(count, len(known.node_types) if known else 0))]
    names = [str(name) for name in given["_node_type_names"]]
    if len(set(names)) < max(count, len(names)):
        raise InputError(f"{source}: '_node_type_names' needs a name for each of {count} types.")
    return names


def _edge_types(
    source: str,
    given: Mapping[str, Any],
    names: list[str],
    ends: np.ndarray,
    numbers: np.ndarray,
    known: Schema | None,
) -> tuple[list[EdgeType], np.ndarray]:
    """A type for each number and pair of node types that occur, or are named; and each arc's."""
    shape = (MAX_TYPES, len(names), len(names))
    keys = np.ravel_multi_index((numbers, *ends), shape)
    called: dict[tuple[int, ...], str] = {}
    if given["edge_type"] is not None:
        for number, triple in enumerate(given["_edge_type_names"] or ()):
            if len(triple) == 3 and {triple[0], triple[2]} <= set(names):
                called[number, names.index(triple[0]), names.index(triple[2])] = triple[1]
    if known and known.form == "data" and known.metadata[0] == names:
        called = {(k.number, k.source, k.target): k.name for k in known.edge_types}
    occurring = np.column_stack(np.unravel_index(distinct(keys), shape)).tolist()
    listed: list[Any] = sorted({*map(tuple, occurring), *called})
    if not listed:
        raise InputError(f"{source} has no relation. Give the edges of at least one.")
    usual = "to" if given["edge_type"] is None else "{}"
    kinds = [
        EdgeType(first, str(called.get((k, first, second), usual.format(k))), second, number=k)
        for k, first, second in listed
    ]
    return kinds, np.searchsorted(np.ravel_multi_index(tuple(np.array(listed).T), shape), keys)


def _without_dummies(
    values: Any, types: np.ndarray, count: int, fill: float
) -> tuple[Any, np.ndarray]:
    """With `fill` for the types that have only NaN, and for each type whether it has values."""
    if not isinstance(values, np.ndarray) or values.shape[:1] != types.shape or not values.size:
        return values, np.full(count, values is not None)
    is_real = (values == values).reshape(len(types), -1).any(axis=1)
    has_values = np.isin(np.arange(count), types[is_real]) | ~np.isin(np.arange(count), types)
    values[~has_values[types]] = fill
    return values, has_values


def _labelled_type(
    source: str, names: list[str], of_nodes: np.ndarray, y: np.ndarray, splits: tuple[Split, ...]
) -> int:
    """That of the nodes in the masks, since the others' labels may be mere padding."""
    sets = [nodes for split in splits for nodes in (split.train, split.val, split.test)]
    found = np.unique(of_nodes[np.concatenate(sets) if sets else y != UNLABELLED]).tolist()
    if len(found) > 1:
        raise InputError(
            f"{source} classifies nodes of the types {', '.join(names[k] for k in found)}, and "
            "only one type can be labelled. Give the others the label -1 and take them out of the "
            "masks, or delete node_type."
        )
    return found[0] if found else 0


def _outline(schema: Schema) -> list[Any]:
    """All but which of the types have values."""
    kinds = schema.edge_types
    widths = [max(kind.stop for kind in each) for each in (schema.node_types, kinds)]
    forms = [any(getattr(k, key) for k in kinds) for key in ("weighted", "flat", "integer")]
    return [schema.metadata, schema.labelled, schema.data_keys, [*schema.reverses], widths, forms]
