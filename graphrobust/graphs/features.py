"""The one form in which a graph holds its nodes' features."""

from typing import Any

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
