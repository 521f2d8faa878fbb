"""A GCN's propagation in SciPy, for the attacks that take a linear view of a model."""

import numpy as np
from scipy import sparse

from graphrobust.graphs.views import View
from graphrobust.support.memory import require_memory


def normalized(adjacency: sparse.csr_array) -> sparse.csr_array:
    """Â, as a GCN has it."""
    looped = adjacency + sparse.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")
    scale = sparse.diags_array(looped.sum(axis=1) ** -0.5)
    return (scale @ looped @ scale).tocsr()


def propagated_rows(seen: View) -> np.ndarray:
    """Those of Â²X for the view's own nodes."""
    count, width = len(seen.targets), seen.x.shape[1]
    require_memory(32 * count * width, "The linear surrogate", "Use fewer features.")
    operator = normalized(seen.adjacency)
    rows = operator[seen.targets] @ (operator @ seen.x)
    return rows.toarray() if sparse.issparse(rows) else rows
