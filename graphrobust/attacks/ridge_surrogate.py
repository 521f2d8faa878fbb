"""A linear surrogate whose training has a closed form: ridge regression of the labels on Â²X.

Its weights are linear in the training labels, so the gradient through its training is exact.
"""

import numpy as np
from scipy import linalg

_PENALTY = 1.0  # as a multiple of the mean squared length of a training node's row


def weights_by_label(rows: np.ndarray) -> np.ndarray:
    """The d × t matrix (ZᵀZ + λI)⁻¹Zᵀ, which takes the one-hot labels of t rows to the weights."""
    z = rows.astype(float)
    penalty = _PENALTY * max(np.square(z).sum() / len(z), 1e-12)
    is_wide = len(z) < z.shape[1]  # then the same matrix is Zᵀ(ZZᵀ + λI)⁻¹
    gram = z @ z.T if is_wide else z.T @ z
    gram[np.diag_indices_from(gram)] += penalty
    solved = linalg.solve(gram, z if is_wide else z.T, assume_a="pos")
    return (solved.T if is_wide else solved).astype(np.float32)
