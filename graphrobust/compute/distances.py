"""Distances between the two ends of each entry of a sparse matrix, without a row for each entry."""

from typing import Any

import torch
from torch import Tensor

from graphrobust.compute.sparse import Pattern, SparseMatrix

_GATHER_ELEMENTS = 2**22


def squared_distances(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """‖leftᵢ − rightⱼ‖² for each entry (i, j). Equal rows give exactly 0."""
    return _SquaredDistances.apply(pattern, left, right)


def gathered_distances(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """The same for any device, outside autograd."""
    step = max(1, _GATHER_ELEMENTS // left.shape[1])
    chunks = zip(pattern.rows.split(step), pattern.indices.split(step), strict=True)
    return torch.cat([(left[rows] - right[columns]).square().sum(1) for rows, columns in chunks])


class _SquaredDistances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        if left.device.type != "cpu":
            return gathered_distances(pattern, left, right)
        # Numba takes half a second to import.
        from graphrobust.compute.kernels import entry_distances

        ends = (end.detach().contiguous().numpy() for end in (left, right))
        distances = entry_distances(pattern.indptr.numpy(), pattern.indices.numpy(), *ends)
        return torch.from_numpy(distances)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor]:
        left, right = ctx.saved_tensors
        pull = SparseMatrix(ctx.pattern, 2 * upstream.contiguous())
        return (
            None,
            pull.row_sums()[:, None] * left - pull @ right,
            pull.T.row_sums()[:, None] * right - pull.T @ left,
        )
