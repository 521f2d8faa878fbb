"""Features on a common scale and offset, so that a surrogate learns as well from any table.

Each column is measured from its median, in units of its typical distance from there. A column of
0 and 1 stays as it is, and one that is mostly zero keeps its zeros.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.features import Features, as_features

# The most that the columns with more than two values add to a row's squared length, on average.
# Without a limit, thousands of dense columns would make the surrogates' fixed steps diverge.
SQUARED_LENGTH = 4.0


@dataclass(frozen=True, eq=False)
class Scaling:
    """A feature becomes (x − offset) / scale."""

    offset: np.ndarray
    scale: np.ndarray

    @staticmethod
    def of(x: Features) -> "Scaling":
        offset = medians(x)
        offset[is_zero_or_one(x)] = 0
        centred = _minus(x, offset)
        low, high = feature_range(centred)
        reach = np.maximum(high, -low)
        varying = _count(centred, np.not_equal, 0)
        graded = _count(centred, np.equal, np.where(high > 0, high, low)) < varying

        squares = _summed_squares(centred)
        typical = np.sqrt(squares / np.maximum(varying, 1))
        squared_length = varying[graded].sum() / x.shape[0]
        crowding = np.sqrt(max(squared_length / SQUARED_LENGTH, 1))
        scale = np.where(graded, typical * crowding, reach)
        return Scaling(offset, np.where(varying > 0, scale, 1).astype(np.float32))

    def apply(self, x: Features) -> Features:
        if not self.offset.any() and (self.scale == 1).all():
            return x
        centred = _minus(x, self.offset)
        if sparse.issparse(centred):
            centred.data /= self.scale[centred.indices]
        else:
            centred /= self.scale
        return as_features(centred)

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.offset) / self.scale

    def undo(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.scale + self.offset


def feature_range(x: Features) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's least and greatest value."""
    low, high = x.min(axis=0), x.max(axis=0)
    if sparse.issparse(x):
        return low.toarray().ravel(), high.toarray().ravel()
    return low, high


def ranges_by_type(x: Features, arcs: Arcs | None) -> tuple[np.ndarray, np.ndarray]:
    """The same with a row for each node type. Another type's column has only one value there."""
    parts = [x]
    if arcs and arcs.schema:
        parts = [x[arcs.nodes_of(each)] for each in range(len(arcs.schema.node_types))]
    none = np.zeros((2, x.shape[1]), np.float32)
    low, high = np.stack([feature_range(part) if part.shape[0] else none for part in parts], axis=1)
    return low, high


def medians(x: Features) -> np.ndarray:
    """Each is a value that occurs, so that a column's usual value becomes exactly zero."""
    found = np.zeros(x.shape[1], np.float32)
    filled = np.flatnonzero(2 * _count(x, np.not_equal, 0) > x.shape[0])
    columns = x[:, filled].toarray() if sparse.issparse(x) else x[:, filled]
    found[filled] = np.quantile(columns, 0.5, axis=0, method="lower")
    return found


def is_zero_or_one(x: Features) -> np.ndarray:
    return _count(x, np.equal, 1) == _count(x, np.not_equal, 0)


def _count(x: Features, compare: np.ufunc, value: float | np.ndarray) -> np.ndarray:
    """For each column, how many of its stored entries compare so with its `value`."""
    values = np.broadcast_to(value, x.shape[1])
    if not sparse.issparse(x):
        return compare(x, values).sum(axis=0)
    return np.bincount(x.indices[compare(x.data, values[x.indices])], minlength=x.shape[1])


def _summed_squares(x: Features) -> np.ndarray:
    if sparse.issparse(x):
        return np.bincount(x.indices, x.data.astype(np.float64) ** 2, minlength=x.shape[1])
    return np.einsum("ij,ij->j", x, x, dtype=np.float64)


def _minus(x: Features, offset: np.ndarray) -> Features:
    """A new matrix. Only a column that is mostly filled has an offset, so a sparse one stays so."""
    if not sparse.issparse(x):
        return x - offset
    ones = sparse.csr_array(np.ones((x.shape[0], 1), np.float32))
    return sparse.csr_array(x - ones @ sparse.csr_array(offset[None]))
