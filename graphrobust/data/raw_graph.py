"""A graph as a reader found it: checked and made simple, but not yet split."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.edge_attributes import DIRECTIONS, EdgeList, Keep, Types, kept_arcs
from graphrobust.data.feature_encoding import Column
from graphrobust.data.stated_pairs import StatedPairs
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.base import Names
from graphrobust.graphs.edges import Cleaning, clean_edges, edge_pairs
from graphrobust.graphs.features import Features, as_features
from graphrobust.graphs.items import ItemNodes
from graphrobust.graphs.split import UNLABELLED, Split
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

MAX_CLASSES = 100_000


@dataclass(frozen=True, eq=False)
class RawGraph:
    """A source's edges, features and labels, before `preparation` makes a graph of them.

    `splits` are the source's own, and `split_drawn_as` their recipe if they were random. The seed
    picks one of them, unless there is a `usual_split`.

    `listed` has the edges before their cleaning, from which `keeping` makes the `arcs`. `columns`
    become the features once the training nodes are known, and `options` say where the other columns
    were. `component` has the numbers in `listed` of the nodes that are left. `pairs` are those that
    the source labels, or puts into sets, for a task on pairs. With `items`, the labels and the
    splits are of those. `shift_column` is the one that a shift asked for, with the source's rows.
    """

    adjacency: sparse.csr_array
    x: Features
    y: np.ndarray
    splits: tuple[Split, ...] = ()
    cleaning: Cleaning = Cleaning()  # noqa: RUF009 (frozen)
    names: Names = Names()  # noqa: RUF009
    split_drawn_as: str | None = None
    listed: EdgeList | None = None
    arcs: Arcs | None = None
    encoding: dict[str, Any] | None = None
    columns: Sequence[Column] | None = None
    options: dict[str, str] = field(default_factory=dict)
    component: np.ndarray | None = None
    usual_split: int | None = None
    pairs: StatedPairs | None = None
    items: ItemNodes | None = None
    shift_column: Column | None = None

    @property
    def num_nodes(self) -> int:
        return int(self.adjacency.shape[0])

    @staticmethod
    def of_columns(
        y: np.ndarray, columns: Sequence[Column], options: dict[str, str], listed: EdgeList
    ) -> "RawGraph":
        no_features = as_features(np.empty((len(y), 0)))
        no_edges = sparse.csr_array((len(y), len(y)))
        return RawGraph(no_edges, no_features, y, columns=columns, options=options).with_edges(
            listed
        )

    @property
    def types(self) -> Types | None:
        return self.listed.types if self.listed else None

    def with_edges(self, listed: EdgeList) -> "RawGraph":
        """With these edges, already checked, in place of its own."""
        sources, targets = listed.ends
        adjacency, cleaning = clean_edges(sources, targets, self.num_nodes, listed.weights)
        return replace(self, adjacency=adjacency, cleaning=cleaning, listed=listed)

    def keeping(self, source: str, keep: Keep) -> "RawGraph":
        if not (keep or self.types):
            return self
        listed = self.listed or EdgeList(edge_pairs(self.adjacency).T, directed=False)
        present = (*listed.keepable, DIRECTIONS) if listed.types else listed.keepable
        if missing := [name for name in keep if name not in present]:
            log.warning("%s has no %s to keep.", source, " or ".join(missing))
        kept = tuple(name for name in keep if name in listed.keepable)
        if not (kept or listed.types):
            return self
        arcs, cleaning = kept_arcs(source, listed, kept)
        return replace(self, adjacency=arcs.simple(self.num_nodes), cleaning=cleaning, arcs=arcs)

    def largest_component(self, *, keep_numbers: bool) -> "RawGraph":
        """With `keep_numbers`, nodes that have no ids get their old positions as ids."""
        from scipy.sparse.csgraph import connected_components

        _, component = connected_components(self.adjacency, directed=False)
        kept = component == np.bincount(component).argmax()
        position = np.cumsum(kept) - 1

        def rows(column: Column) -> Any:
            types = self.types
            return types.of_nodes == types.schema.type_named(column.owner) if types else slice(None)

        ids = self.names.nodes
        if keep_numbers and not ids:
            ids = [str(node) for node in range(len(kept))]
        return replace(
            self,
            adjacency=self.adjacency[kept][:, kept].sorted_indices(),
            x=as_features(self.x[kept]),
            y=self.y[kept],
            splits=tuple(
                each.mapped(lambda nodes: position[nodes[kept[nodes]]]) for each in self.splits
            ),
            names=replace(self.names, nodes=ids and list(compress(ids, kept))),
            arcs=self.arcs and self.arcs.among(np.flatnonzero(kept)),
            columns=self.columns and [column.rows(kept[rows(column)]) for column in self.columns],
            component=np.flatnonzero(kept),
        )

    def with_normalized_features(self) -> "RawGraph":
        """Each row's magnitudes sum to 1, unless all are 0."""
        totals = abs(self.x).sum(axis=1)
        scale = sparse.diags_array(1 / np.where(totals > 0, totals, 1))
        encoding = self.encoding and self.encoding | {"normalize_features": True}
        arcs = self.arcs
        if arcs and arcs.schema:
            arcs = replace(arcs, form=replace(arcs.form, schema=arcs.schema.with_scaled_features()))
        return replace(self, x=as_features(scale @ self.x), encoding=encoding, arcs=arcs)


def for_all_nodes(given: Any, of_type: np.ndarray) -> Any:
    """A mask of the nodes `of_type`, as a `HeteroData` has it, becomes one of all the nodes."""
    if not hasattr(given, "__len__") or len(given) != of_type.sum():
        return given
    values = given.tolist() if hasattr(given, "tolist") else given
    if not all(isinstance(value, bool | np.bool_) for value in values):
        return given
    mask = np.zeros_like(of_type)
    mask[of_type] = values
    return mask


def mask_splits(source: str, masks: dict[str, Any], nodes: int) -> tuple[Split, ...]:
    """From the training, validation and test masks, of which the second may be None.

    A fourth is that of the unshifted nodes. Several splits have a column each.
    """
    by_split = []
    for number, (name, mask) in enumerate(masks.items()):
        if mask is None and number in (1, 3):
            mask = np.zeros(nodes, dtype=bool)
        if np.ndim(mask) not in (1, 2) or len(mask) != nodes or not np.isin(mask, (0, 1)).all():
            raise InputError(f"{source} needs a '{name}' with a true or false for each node.")
        by_split.append(mask.reshape(nodes, -1).T)
    sets = (
        [*map(np.flatnonzero, each)] for each in zip(*np.broadcast_arrays(*by_split), strict=True)
    )
    return tuple(Split(train, val, test, False, *more) for train, val, test, *more in sets)


def assemble(source: str, edges: Any, x: Any, y: Any, weights: Any = None, **more: Any) -> RawGraph:
    """Check what a reader found. `edges` is 2 × m, and there is a node for each entry of `y`.

    `more` are the further fields of an `EdgeList`.
    """
    labels = as_labels(source, y)
    nodes = len(labels)
    ends = as_indices(source, "the edges", edges, nodes)
    if ends.ndim != 2 or len(ends) != 2:
        raise InputError(
            f"{source}: the edges have shape {ends.shape}, where two ends for each are needed."
        )
    if weights is not None:
        one_each = np.shape(weights) == ends.shape[1:]
        if not one_each or not np.isfinite(weights).all():
            raise InputError(
                f"{source}: the edge weights must be finite numbers, one for each edge."
            )
    adjacency, cleaning = clean_edges(ends[0], ends[1], nodes, weights)
    features = checked_features(source, x, nodes)
    listed = EdgeList(ends, weights, **more)
    return RawGraph(adjacency, features, labels, cleaning=cleaning, listed=listed)


def assemble_matrix(source: str, adjacency: Any, x: Any, y: Any) -> RawGraph:
    """From an n × n matrix, in which a stored zero is no edge."""
    if np.shape(adjacency) != np.shape(y)[:1] * 2:
        raise InputError(
            f"{source}: the adjacency has shape {np.shape(adjacency)} and the labels "
            f"{np.shape(y)}. Give one label for each node."
        )
    entries = sparse.coo_array(adjacency)
    raw = assemble(source, entries.coords, x, y, entries.data)
    present = entries.data != 0
    ends = np.stack(entries.coords).astype(np.int64)
    return replace(raw, listed=EdgeList(ends[:, present], entries.data[present]))


def as_indices(source: str, what: str, values: Any, nodes: int) -> np.ndarray:
    indices = whole_numbers(source, what, values)
    if len(outside := indices[(indices < 0) | (indices >= nodes)]):
        raise InputError(
            f"{source}: {what} name node {outside[0]}, but the {nodes:,} nodes are numbered from 0 "
            f"to {nodes - 1}. Correct the index, or add the node."
        )
    return indices


def as_labels(source: str, y: Any) -> np.ndarray:
    """Class numbers, with -1 for a negative number or NaN."""
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1 or not len(y):
        raise InputError(
            f"{source}: the labels have shape {y.shape}. Give one class number for each node."
        )
    if y.dtype.kind == "f":
        y = np.where(np.isnan(y), UNLABELLED, y)
    labels = np.maximum(whole_numbers(source, "the labels", y), UNLABELLED)
    if labels.max() >= MAX_CLASSES:
        raise InputError(
            f"{source}: class number {labels.max():,} is past the limit of {MAX_CLASSES:,} "
            "classes. Check which are the labels, and number the classes from 0."
        )
    return labels


def checked_features(source: str, x: Any, nodes: int) -> Features:
    if x is None:
        x = np.empty((nodes, 0))
    elif not sparse.issparse(x):
        x = np.asarray(x)
    if x.ndim != 2 or x.shape[0] != nodes or x.dtype.kind not in "biuf":
        raise InputError(
            f"{source}: the features are {x.dtype} of shape {x.shape}. "
            f"Give a row of numbers for each of the {nodes:,} nodes."
        )
    with np.errstate(over="ignore"):
        x = as_features(x)
    if not np.isfinite(x.data if sparse.issparse(x) else x).all():
        entries = sparse.coo_array(x)
        first = np.flatnonzero(~np.isfinite(entries.data))[0]
        raise InputError(
            f"{source}: feature {entries.col[first]} of node {entries.row[first]} is missing or "
            "too large. Fill it in or remove that feature."
        )
    return x


def whole_numbers(source: str, what: str, values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind == "f":
        whole = ((array == np.floor(array)) & (abs(array) < 2**53)).all()
    else:
        whole = array.dtype.kind in "biu"
    if not whole:
        raise InputError(f"{source}: {what} must be whole numbers.")
    return array.astype(np.int64, copy=False)
