"""Graphs in DeepRobust's and in Platonov et al.'s `.npz` layouts."""

import logging
from dataclasses import replace

import numpy as np

from graphrobust.data.npz import Arrays, open_npz
from graphrobust.data.raw import RawGraph, as_indices, assemble, mask_splits
from graphrobust.graphs.graph import PHASES, Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike

log = logging.getLogger(__name__)


def read_npz(path: PathLike) -> RawGraph:
    with open_npz(path) as arrays:
        if "adj_data" in arrays:
            raw = _deeprobust(arrays)
        elif "edges" in arrays:
            x = arrays["node_features"] if "node_features" in arrays else None  # noqa: SIM401
            raw = assemble(str(path), arrays["edges"].T, x, arrays["node_labels"])
        else:
            raise InputError(
                f"{path} has neither DeepRobust's 'adj_data' nor an 'edges' array. It has: "
                f"{', '.join(arrays.keys[:20])}. If it is an attacked adjacency, use `attack GRAPH --from`."
            )
        return replace(raw, splits=stored_splits(arrays, len(raw.y)))


def stored_splits(arrays: Arrays, nodes: int) -> tuple[Split, ...]:
    source = str(arrays.path)
    if "idx_train" in arrays:
        train, val, test = (
            as_indices(source, f"idx_{p}", arrays[f"idx_{p}"], nodes).ravel() for p in PHASES
        )
        return (Split(train, val, test),)
    if "train_masks" in arrays:
        return mask_splits(
            source, {f"{p}_masks": np.transpose(arrays[f"{p}_masks"]) for p in PHASES}, nodes
        )
    return ()


def _deeprobust(arrays: Arrays) -> RawGraph:
    entries, labels = arrays.csr("adj_").tocoo(), arrays["labels"]
    if entries.shape != labels.shape[:1] * 2:
        raise InputError(
            f"{arrays.path}: the adjacency has shape {entries.shape} and the labels {labels.shape}. "
            "Give one label for each node."
        )
    if "flips" in arrays:
        log.warning(
            "%s is an attacked graph. Its perturbed edges are taken as the clean ones.", arrays.path
        )
    x = arrays.features() if "attr_data" in arrays or "attr_matrix" in arrays else None
    raw = assemble(str(arrays.path), entries.coords, x, labels, entries.data)
    return replace(raw, names=arrays.names(raw.x.shape, int(raw.y.max()) + 1))
