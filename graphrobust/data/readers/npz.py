"""Graphs in DeepRobust's and in Platonov et al.'s `.npz` layouts."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphrobust.data.classes import classes_of
from graphrobust.data.graph_file import ARCS, stored_header
from graphrobust.data.graph_header import GraphHeader, stored_arcs
from graphrobust.data.kept import EdgeList
from graphrobust.data.npz import Arrays, open_npz
from graphrobust.data.raw import RawGraph, as_indices, assemble, assemble_matrix, mask_splits
from graphrobust.data.splits import DRAWN_AS, random_recipe, stated_recipe
from graphrobust.graphs.arcs import ArcForm
from graphrobust.graphs.graph import PHASES, Names, Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike

log = logging.getLogger(__name__)


class Stored(NamedTuple):
    """A graph file of ours has a `header`. One that names its classes `has_classes` too."""

    raw: RawGraph
    header: GraphHeader | None
    has_classes: bool


def read_npz(path: PathLike) -> RawGraph:
    return read_stored(path).raw


def read_stored(path: PathLike) -> Stored:
    with open_npz(path) as arrays:
        header = stored_header(arrays)
        if "adj_data" in arrays:
            raw, has_classes = _deeprobust(arrays, header)
        elif "edges" in arrays:
            raw, has_classes = _edge_list(arrays), False
        else:
            raise InputError(
                f"{path} has neither DeepRobust's 'adj_data' nor an 'edges' array. "
                f"It has: {', '.join(arrays.keys[:20])}. "
                "If it is an attacked adjacency, use `attack GRAPH --from`."
            )
        splits = stored_splits(arrays, len(raw.y))
        raw = replace(raw, splits=splits, split_drawn_as=stored_recipe(arrays))
        return Stored(raw, header, has_classes)


def stored_splits(arrays: Arrays, nodes: int) -> tuple[Split, ...]:
    """From lists of nodes, or from masks with a row or a column for each of several splits."""
    source = str(arrays.path)

    def stored(phase: str, key: str) -> Any:
        return arrays.get(key) if phase == "val" else arrays[key]

    def members(phase: str) -> np.ndarray:
        listed = stored(phase, f"idx_{phase}")
        return as_indices(source, f"idx_{phase}", [] if listed is None else listed, nodes).ravel()

    def mask(phase: str, suffix: str) -> Any:
        found = stored(phase, phase + suffix)
        by_rows = np.ndim(found) == 2 and found.shape[1] == nodes
        return found.T if by_rows else found

    if "idx_train" in arrays:
        return (Split(members("train"), members("val"), members("test")),)
    for suffix in ("_masks", "_mask"):
        if f"train{suffix}" in arrays:
            masks = {phase + suffix: mask(phase, suffix) for phase in PHASES}
            return mask_splits(source, masks, nodes)
    return ()


def stored_recipe(arrays: Arrays) -> str | None:
    """The percentages by which graphrobust drew the file's split, if it did."""
    header = stored_header(arrays)
    return random_recipe(header.origin) if header else stated_recipe(arrays.get(DRAWN_AS))


def _edge_list(arrays: Arrays) -> RawGraph:
    def first_of(*keys: str) -> Any:
        return next((arrays[key] for key in keys if key in arrays), None)

    y, classes = classes_of(str(arrays.path), arrays["node_labels"])
    raw = assemble(
        str(arrays.path),
        arrays["edges"].T,
        arrays.get("node_features"),
        y,
        first_of("edge_weights", "edge_weight"),
        features=first_of("edge_features", "edge_attr"),
    )
    return replace(raw, names=Names(classes=classes))


def _deeprobust(arrays: Arrays, header: GraphHeader | None) -> tuple[RawGraph, bool]:
    source = str(arrays.path)
    adjacency = arrays.csr("adj_")
    labels, classes = arrays["labels"], None
    has_classes = header is not None or arrays.names_classes()
    if not has_classes:
        labels, classes = classes_of(source, labels)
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
