"""The one form in which a graph holds its nodes' features, and edits to single entries of them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

Features = Any  # a float32 csr_array or ndarray

# Digests hash the stored form, so a change of this figure would orphan existing checkpoints.
_SPARSE_UP_TO = 0.2


def as_features(x: Any) -> Features:
    """CSR if mostly zero, else dense, however they came."""
    if sparse.issparse(x):
        x = sparse.csr_array(x, dtype=np.float32, copy=True)
        x.sum_duplicates()
        x.eliminate_zeros()
        return x if x.nnz <= _SPARSE_UP_TO * x.shape[0] * x.shape[1] else x.toarray()
    x = np.ascontiguousarray(x, dtype=np.float32)
    return sparse.csr_array(x) if np.count_nonzero(x) <= _SPARSE_UP_TO * x.size else x


def with_rows(x: Features, rows: np.ndarray) -> Features:
    stack = sparse.vstack if sparse.issparse(x) else np.vstack
    return as_features(stack([x, rows]))


class Edits(NamedTuple):
    """Changes to features: `x[nodes[k], features[k]]` becomes `values[k]`.

    Attributes:
        nodes: The node number of each edit.
        features: Its column of `x`.
        values: The new value.

    Example:
        >>> graphrobust.Edits(nodes=[3, 3], features=[0, 5], values=[1.0, 0.0]).count
        2
    """

    nodes: np.ndarray
    features: np.ndarray
    values: np.ndarray

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.nodes)


NO_EDITS = Edits(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))


def selected(edits: Edits, which: np.ndarray) -> Edits:
    return Edits(*(part[which] for part in edits))


def joined(*several: Edits) -> Edits:
    return Edits(*map(np.concatenate, zip(NO_EDITS, *several, strict=True)))


def values_before(x: Features, edits: Edits) -> np.ndarray:
    return np.asarray(x[edits.nodes, edits.features]).ravel() if edits.count else NO_EDITS.values


def dense_rows(x: Features, nodes: np.ndarray) -> np.ndarray:
    return x[nodes].toarray() if sparse.issparse(x) else x[nodes]


def edited(x: Features, edits: Edits) -> Features:
    """A new matrix, in which the edited entries hold exactly their new values."""
    if not edits.count:
        return x
    places = (edits.nodes, edits.features)
    if not sparse.issparse(x):
        changed = x.copy()
        changed[places] = edits.values
        return as_features(changed)
    cleared = x - sparse.csr_array((values_before(x, edits), places), x.shape)
    total = cleared + sparse.csr_array((edits.values, places), x.shape)
    index = x.indices.dtype
    parts = (total.data, total.indices.astype(index), total.indptr.astype(index))
    return as_features(sparse.csr_array(parts, x.shape))
