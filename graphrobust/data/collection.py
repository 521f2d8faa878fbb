"""Many labelled graphs as one: their disjoint union, in which each graph is an item."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.class_labels import classes_of
from graphrobust.data.edge_attributes import DIRECTIONS, Keep, is_integer
from graphrobust.data.raw_graph import RawGraph, assemble
from graphrobust.graphs.base import Names
from graphrobust.graphs.batches import INTEGER_X, KINDS
from graphrobust.graphs.items import ItemNodes
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

USUAL_SPLIT = "80/10/10"


def assemble_collection(
    source: str, sizes: np.ndarray, edges: np.ndarray, x: Any, labels: np.ndarray, **values: Any
) -> RawGraph:
    """Of graphs with these `sizes` and `labels`, whose nodes are numbered one graph after another.

    `values` are the edges' `weights` and `features`.
    """
    if len(empty := np.flatnonzero(sizes == 0)):
        raise InputError(f"{source}: graph {empty[0]} has no node. Remove it.")
    if labels.dtype.kind == "f" and (labels[labels == labels] % 1).any():
        raise InputError(
            f"{source}: the labels are not whole numbers, as in a regression. "
            "Give one class for each graph."
        )
    items = ItemNodes.of_graphs(sizes)
    raw = assemble(source, edges, x, np.zeros(len(items.nodes), int), **values)
    assert raw.listed
    owners = items.batch[raw.listed.ends]
    if len(across := np.flatnonzero(owners[0] != owners[1])):
        raise InputError(
            f"{source}: edge {across[0] + 1:,} of the list joins two graphs. Correct or remove it."
        )
    extra = {KINDS: kinds_of(raw.x)}
    if x is not None and not sparse.issparse(x) and is_integer(np.asarray(x)):
        extra[INTEGER_X] = np.array(True)
    _warn_of_degrees(source, raw)
    y, classes = classes_of(source, labels)
    return replace(raw, y=y, items=replace(items, extra=extra), names=Names(classes=classes))


def kept_unasked(raw: RawGraph) -> Keep:
    """All that a model of these graphs would be given: a collection's edges are not cleaned."""
    assert raw.listed
    is_simple = not (raw.cleaning.one_way or raw.cleaning.loops or raw.cleaning.duplicates)
    return tuple(name for name in raw.listed.keepable if name != DIRECTIONS or not is_simple)


def kinds_of(x: Any) -> np.ndarray:
    """A number for each node's kind, such as its chemical element.

    That is its place in one-hot columns at the end of the features, or else at their start.
    Without any it is the first column, if that has whole numbers. Else all nodes are alike.
    """
    x = x.toarray() if sparse.issparse(x) else x
    for columns in (x[:, ::-1], x):
        is_binary = np.logical_and.accumulate(((columns == 0) | (columns == 1)).all(axis=0))
        ones = columns[:, is_binary].cumsum(axis=1)
        if (width := int((ones == 1).all(axis=0).argmax() + 1) if ones.size else 0) > 1:
            places = columns[:, :width].argmax(axis=1)
            return places if columns is x else places.max() - places
    if x.shape[1] and not (x[:, 0] % 1).any():
        return np.unique(x[:, 0], return_inverse=True)[1]
    return np.zeros(len(x), np.int64)


def _warn_of_degrees(source: str, raw: RawGraph) -> None:
    """A transform such as `OneHotDegree` ran once, and would not run again after a flip."""
    degrees = np.diff(raw.adjacency.indptr)
    kinds = kinds_of(raw.x)
    if np.ptp(degrees) > 1 and not np.ptp(degrees - kinds):
        log.warning(
            "%s: the features hold each node's degree, and a flip will not change them, so a model "
            "may look more robust than it is. Leave them out, and compute them in forward.",
            source,
        )
