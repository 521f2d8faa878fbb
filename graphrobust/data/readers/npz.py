"""Graphs in `.npz` files: under DeepRobust's, PyG's or Platonov et al.'s keys, or GRB's four."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphrobust.data.class_labels import classes_of
from graphrobust.data.edge_attributes import EdgeList
from graphrobust.data.graph_file import ARCS, GraphHeader, stored_arcs, stored_header
from graphrobust.data.npz_archive import Arrays, open_npz
from graphrobust.data.raw_graph import (
    RawGraph,
    as_indices,
    assemble,
    assemble_matrix,
    mask_splits,
    whole_numbers,
)
from graphrobust.data.readers.matrices import load_matrix
from graphrobust.data.readers.node_numbering import first_number, nodes_by_number, numbered_ids
from graphrobust.data.shift import ordering_array
from graphrobust.data.splits import DRAWN_AS, random_recipe, stated_recipe
from graphrobust.data.tables.feature_columns import listing
from graphrobust.graphs.arcs import ArcForm
from graphrobust.graphs.base import Names
from graphrobust.graphs.split import PHASES, UNSHIFTED, Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike

log = logging.getLogger(__name__)

GRB_FILES = ("adj.npz", "features.npz", "labels.npz", "index.npz")
_GRB_TESTS = ("test", "test_easy", "test_medium", "test_hard")

Numbering = Callable[[np.ndarray], np.ndarray]


class Stored(NamedTuple):
    """The graph in an `.npz`.

    A graph file of ours has a `header`. One that names its classes `has_classes` too.
    """

    raw: RawGraph
    header: GraphHeader | None
    has_classes: bool


def read_npz(path: PathLike) -> RawGraph:
    return read_stored(path).raw


def read_stored(
    path: PathLike, unlabelled: str | None = None, shift_by: str | None = None
) -> Stored:
    with open_npz(path) as arrays:
        header = stored_header(arrays)
        if "adj_data" in arrays:
            raw, has_classes = _deeprobust(arrays, header, unlabelled)
        elif "edges" in arrays or "edge_index" in arrays:
            raw, has_classes = _edge_list(arrays, unlabelled), False
        else:
            raise InputError(
                f"{path} has no 'adj_data', 'edge_index' or 'edges' array. "
                f"It has: {', '.join(arrays.keys[:20])}. "
                "If it is an attacked adjacency, use `attack GRAPH --from`."
            )
        ids = None if "adj_data" in arrays else raw.names.nodes
        splits = stored_splits(
            arrays, len(raw.y), partial(nodes_by_number, str(path), ids=ids) if ids else None
        )
        raw = replace(raw, splits=splits, split_drawn_as=stored_recipe(arrays))
        if shift_by and shift_by in arrays:
            ordering = ordering_array(str(path), shift_by, arrays[shift_by], len(raw.y))
            raw = replace(raw, shift_column=ordering)
        if "adj_data" not in arrays and arrays.unread:
            log.warning("%s: not used, so no model gets them: %s.", path, listing([*arrays.unread]))
        return Stored(raw, header, has_classes)


def read_grb(adjacency: Path, features: Path, labels: Path, index: Path) -> RawGraph:
    """Its public splits test on all test nodes, and then on the easy, medium and hard ones."""
    source = str(adjacency.parent)
    y, classes = classes_of(source, load_matrix(labels, "labels"))
    x = load_matrix(features, "features")
    raw = assemble_matrix(source, load_matrix(adjacency, "adjacency"), x, y)
    with open_npz(index) as arrays:
        tests = [test for test in _GRB_TESTS if f"index_{test}" in arrays]
        splits = stored_splits(arrays, len(y), tests=tests or ["test"])
    return replace(raw, names=Names(classes=classes), splits=splits, usual_split=0)


def stored_splits(
    arrays: Arrays, nodes: int, rows_of: Numbering | None = None, tests: Sequence[str] = ("test",)
) -> tuple[Split, ...]:
    """From lists of nodes, or from masks with a row or a column for each of several splits.

    `rows_of` says which nodes the lists' numbers stand for, if they may be ids. Lists make a
    split for each of the `tests`.
    """
    source = str(arrays.path)

    def stored(form: str, phase: str) -> Any:
        if phase == UNSHIFTED:
            return arrays.get(form.format(phase))
        if phase != "val":
            return arrays[form.format(phase)]
        keys = [form.format(name) for name in ("val", "valid", "validation")]
        return next((arrays[key] for key in keys if key in arrays), None)

    def from_lists(form: str, test: str) -> Split:
        lists = [stored(form, phase) for phase in ("train", "val", test, UNSHIFTED)]
        sets = [_listed(source, each, nodes) for each in lists]
        numbers = np.concatenate(sets)
        are_masks = lists[0].dtype == bool
        rows = (
            rows_of(numbers)
            if rows_of and not are_masks
            else as_indices(source, "the sets", numbers, nodes)
        )
        train, val, tested, unshifted = np.split(rows, np.cumsum([*map(len, sets[:3])]))
        return Split(train, val, tested, unshifted=unshifted)

    def mask(form: str, phase: str) -> Any:
        found = stored(form, phase)
        by_rows = np.ndim(found) == 2 and found.shape[1] == nodes
        return found.T if by_rows else found

    for form in ("idx_{}", "index_{}", "{}_idx", "{}_index", "{}"):
        if form.format("train") in arrays:
            return tuple(from_lists(form, test) for test in tests)
    for form in ("{}_masks", "{}_mask"):
        if form.format("train") in arrays:
            masks = {form.format(phase): mask(form, phase) for phase in (*PHASES, UNSHIFTED)}
            return mask_splits(source, masks, nodes)
    return ()


def _listed(source: str, members: np.ndarray | None, nodes: int) -> np.ndarray:
    if members is None:
        return np.empty(0, np.int64)
    if members.dtype == bool and members.shape == (nodes,):
        return np.flatnonzero(members)
    return whole_numbers(source, "the sets", members).ravel()


def stored_recipe(arrays: Arrays) -> str | None:
    """The percentages by which graphrobust drew the file's split, if it did."""
    header = stored_header(arrays)
    return random_recipe(header.origin) if header else stated_recipe(arrays.get(DRAWN_AS))


def _edge_list(arrays: Arrays, unlabelled: str | None) -> RawGraph:
    source = str(arrays.path)

    def first_of(*keys: str) -> Any:
        return next((arrays[key] for key in keys if key in arrays), None)

    labels = first_of("node_labels", "y", "labels", "label", "node_label")
    y, classes = classes_of(source, arrays["y"] if labels is None else labels, unlabelled)
    # Each key has its own way round, which decides only for two edges.
    ends = arrays["edges"].T if "edges" in arrays else arrays["edge_index"]
    if ends.ndim == 2 and ends.shape[0] != 2:
        ends = ends.T
    ends = whole_numbers(source, "the edges", ends)
    first = first_number(source, ends, len(y), usual=0)
    x = first_of("node_features", "x", "features", "node_feat", "feat")
    raw = assemble(
        source,
        ends - first,
        x[:, None] if np.ndim(x) == 1 else x,
        y,
        first_of("edge_weights", "edge_weight"),
        features=first_of("edge_features", "edge_attr"),
    )
    return replace(raw, names=Names(numbered_ids(len(y), 1) if first else None, classes))


def _deeprobust(
    arrays: Arrays, header: GraphHeader | None, unlabelled: str | None
) -> tuple[RawGraph, bool]:
    source = str(arrays.path)
    adjacency = arrays.csr("adj_")
    labels, classes = arrays["labels"], None
    has_classes = header is not None or arrays.names_classes()
    if not has_classes:
        labels, classes = classes_of(source, labels, unlabelled)
    elif unlabelled is not None:
        raise InputError(f"{source} says itself which nodes have no label. Leave --unlabelled out.")
    if "flips" in arrays:
        log.warning("%s is an attacked graph. Its perturbed edges are taken as clean ones.", source)
    x = arrays.features() if "attr_data" in arrays or "attr_matrix" in arrays else None
    raw = assemble_matrix(source, adjacency, x, labels)
    if f"{ARCS}index" in arrays:
        form = header.arcs if header and header.arcs else ArcForm(directed=True)
        listed = EdgeList.of(stored_arcs(source, ARCS, arrays, form, len(raw.y)))
        raw = raw.with_edges(listed)
    names = arrays.names(raw.x.shape, int(raw.y.max()) + 1)
    names = replace(names, classes=names.classes or classes)
    return replace(raw, names=names, encoding=arrays.encoding()), has_classes
