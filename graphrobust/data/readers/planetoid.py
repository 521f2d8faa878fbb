"""Yang et al.'s files. They are pickles, so only files whose checksum has passed may come here."""

import pickle
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.raw import RawGraph, assemble
from graphrobust.graphs.graph import UNLABELLED, Split

PARTS = ("allx", "tx", "y", "ally", "ty", "graph", "test.index")
_VALIDATION_NODES = 500


def unpickled(path: Path) -> Any:
    with warnings.catch_warnings(action="ignore"):  # they name NumPy's and SciPy's old modules
        return pickle.loads(path.read_bytes(), encoding="latin1")


def read_planetoid(*paths: Path) -> RawGraph:
    """Citeseer has 15 nodes that no file describes. They get no features and no label."""
    other_x, test_x, train_y, other_y, test_y, neighbours = map(unpickled, paths[:-1])
    test = np.loadtxt(paths[-1], np.int64)
    described = np.concatenate([np.arange(len(other_y)), test])
    nodes = max(neighbours) + 1
    y = np.full(nodes, UNLABELLED)
    y[described] = np.concatenate([other_y, test_y]).argmax(axis=1)
    stacked = sparse.vstack([other_x, test_x]).tocoo()
    places = (described[stacked.row], stacked.col)
    x = sparse.coo_array((stacked.data, places), (nodes, stacked.shape[1]))
    edges = np.array([(node, other) for node, others in neighbours.items() for other in others])
    split = Split(np.arange(len(train_y)), len(train_y) + np.arange(_VALIDATION_NODES), test)
    return replace(assemble(paths[0].stem, edges.T, x, y), splits=(split,))
