"""A graph as a reader found it: checked and made simple, but not yet split."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.graphs.edges import Cleaning, clean_edges
from graphrobust.graphs.graph import UNLABELLED, Features, Names, Split, as_features
from graphrobust.support.errors import InputError

MAX_CLASSES = 100_000


@dataclass(frozen=True, eq=False)
class RawGraph:
    """`splits` are those that the source itself carries."""

    adjacency: sparse.csr_array
    x: Features
    y: np.ndarray
    splits: tuple[Split, ...] = ()
    cleaning: Cleaning = Cleaning()  # noqa: RUF009 (frozen)
    names: Names = Names()  # noqa: RUF009

    def largest_component(self, *, keep_numbers: bool) -> "RawGraph":
        """With `keep_numbers`, nodes that have no ids get their old positions as ids."""
        from scipy.sparse.csgraph import connected_components

        _, component = connected_components(self.adjacency, directed=False)
        kept = component == np.bincount(component).argmax()
        position = np.cumsum(kept) - 1

        def renumber(nodes: np.ndarray) -> np.ndarray:
            return position[nodes[kept[nodes]]]

        splits = tuple(
            Split(renumber(s.train), renumber(s.val), renumber(s.test), s.inductive)
            for s in self.splits
        )
        adjacency = self.adjacency[kept][:, kept].sorted_indices()
        ids = self.names.nodes or (
            [str(node) for node in range(len(kept))] if keep_numbers else None
        )
        names = replace(self.names, nodes=ids and list(compress(ids, kept)))
        return RawGraph(
            adjacency, as_features(self.x[kept]), self.y[kept], splits, self.cleaning, names
        )

    def with_normalized_features(self) -> "RawGraph":
        """Each row's magnitudes sum to 1, unless all are 0."""
        totals = abs(self.x).sum(axis=1)
        return replace(
            self, x=as_features(sparse.diags_array(1 / np.where(totals > 0, totals, 1)) @ self.x)
        )


def mask_splits(source: str, masks: dict[str, Any], nodes: int) -> tuple[Split, ...]:
    """From the training, validation and test masks, which have a column for each split if there are several."""
    for name, mask in masks.items():
        if np.ndim(mask) not in (1, 2) or len(mask) != nodes or not np.isin(mask, (0, 1)).all():
            raise InputError(f"{source} needs a '{name}' with a true or false for each node.")
    train, val, test = np.broadcast_arrays(*(mask.reshape(nodes, -1).T for mask in masks.values()))
    return tuple(Split(*map(np.flatnonzero, each)) for each in zip(train, val, test, strict=True))  # type: ignore[arg-type]


def assemble(source: str, edges: Any, x: Any, y: Any, weights: Any = None) -> RawGraph:
    """Check what a reader found. `edges` is 2 × m; there is a label, and so a node, for each entry of `y`."""
    labels = as_labels(source, y)
    nodes = len(labels)
    ends = as_indices(source, "the edges", edges, nodes)
    if ends.ndim != 2 or len(ends) != 2:
        raise InputError(
            f"{source}: the edges have shape {ends.shape}, where two ends for each are needed."
        )
    if weights is not None and (
        np.shape(weights) != ends.shape[1:] or not np.isfinite(weights).all()
    ):
        raise InputError(f"{source}: the edge weights must be finite numbers, one for each edge.")
    adjacency, cleaning = clean_edges(ends[0], ends[1], nodes, weights)
    return RawGraph(adjacency, checked_features(source, x, nodes), labels, cleaning=cleaning)


def as_indices(source: str, what: str, values: Any, nodes: int) -> np.ndarray:
    indices = _whole_numbers(source, what, values)
    if len(outside := indices[(indices < 0) | (indices >= nodes)]):
        raise InputError(
            f"{source}: {what} name node {outside[0]}, but the {nodes:,} nodes are numbered from 0 to "
            f"{nodes - 1}. Correct the index, or add the node."
        )
    return indices


def as_labels(source: str, y: Any) -> np.ndarray:
    """Class numbers, with -1 for a negative number or NaN."""
    y = np.asarray(y)
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.ndim != 1 or not len(y):
        raise InputError(
            f"{source}: the labels have shape {y.shape}. Give one class number for each node."
        )
    y = np.where(np.isnan(y), UNLABELLED, y) if y.dtype.kind == "f" else y
    labels = np.maximum(_whole_numbers(source, "the labels", y), UNLABELLED)
    if labels.max() >= MAX_CLASSES:
        raise InputError(
            f"{source}: label {labels.max()} is past the limit. Number the classes from 0."
        )
    return labels


def checked_features(source: str, x: Any, nodes: int) -> Features:
    x = np.empty((nodes, 0)) if x is None else x if sparse.issparse(x) else np.asarray(x)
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
            f"{source}: feature {entries.col[first]} of node {entries.row[first]} is missing or too large. "
            "Fill it in or remove that feature."
        )
    return x


def _whole_numbers(source: str, what: str, values: Any) -> np.ndarray:
    array = np.asarray(values)
    kind = array.dtype.kind
    if kind not in "biuf" or (
        kind == "f" and not ((array == np.floor(array)) & (abs(array) < 2**53)).all()
    ):
        raise InputError(f"{source}: {what} must be whole numbers.")
    return array.astype(np.int64, copy=False)
