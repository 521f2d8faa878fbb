"""A linear surrogate whose training has a closed form: ridge regression of the labels on Â²X.

Its weights are linear in the training labels, so the gradient through its training is exact.
"""

import numpy as np
from scipy import linalg, sparse

from graphrobust.graphs.views import View
from graphrobust.support.memory import require_memory

_PENALTY = 1.0  # as a multiple of the mean squared length of a training node's row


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


def weights_by_label(rows: np.ndarray) -> np.ndarray:
    """The d × t matrix (ZᵀZ + λI)⁻¹Zᵀ, which takes the one-hot labels of t rows to the weights."""
    z = rows.astype(float)
    penalty = _PENALTY * max(np.square(z).sum() / len(z), 1e-12)
    is_wide = len(z) < z.shape[1]  # then the same matrix is Zᵀ(ZZᵀ + λI)⁻¹
    gram = z @ z.T if is_wide else z.T @ z
    gram[np.diag_indices_from(gram)] += penalty
    solved = linalg.solve(gram, z if is_wide else z.T, assume_a="pos")
    return (solved.T if is_wide else solved).astype(np.float32)
