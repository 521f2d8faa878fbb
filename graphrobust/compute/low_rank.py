"""Thin factors of a matrix whose rank, to float32's precision, is far below its size."""

import torch
from torch import Tensor

_ROUNDING = 2e-6  # of the matrix's norm: about what a float32 product loses
_FIRST_TRY = 32


def thin_factors(matrix: Tensor, widest: int) -> tuple[Tensor, Tensor] | None:
    """left · rightᵀ, checked against the matrix. None if that takes more than `widest` columns."""
    allowed = _ROUNDING * matrix.norm()
    generator = torch.Generator().manual_seed(0)
    width = _FIRST_TRY
    while width <= widest and allowed.isfinite():
        sketch = torch.randn(matrix.shape[1], width, generator=generator).to(matrix)
        basis = torch.linalg.qr(matrix @ sketch).Q
        inside = basis.T @ matrix
        if torch.addmm(matrix, basis, inside, alpha=-1).norm() <= allowed:
            # The principal axes make the search's bounds tight.
            axes, sizes, _ = torch.linalg.svd(inside.double(), full_matrices=False)
            axes = axes[:, : max(1, int((sizes > allowed / width).sum()))].to(matrix)
            return basis @ axes, inside.T @ axes
        width *= 2
    return None
