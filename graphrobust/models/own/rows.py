"""A matrix that is known by how it was made from the features, row by row.

Picking, scaling and summing rows all commute with a product from the right. So `M @ W` is found
by multiplying the stored features by W first, and then taking the same steps on the thin result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import NodeFeatures, as_dense


@dataclass(frozen=True, eq=False)
class Rows:
    """The `stored` features, or `step(*parts, *operands)`, or with neither of them all zeros."""

    height: int
    stored: NodeFeatures | None = None
    step: Callable[..., Tensor] | None = None
    parts: tuple["Rows", ...] = ()
    operands: tuple[Any, ...] = ()
    depth: int = 0
    needs_grad: bool = False

    @staticmethod
    def made_by(
        step: Callable[..., Tensor], height: int, parts: list["Rows"], *operands: Any
    ) -> "Rows":
        # Copies, because the caller may change an operand in place before the step is taken.
        kept = tuple(each.clone() if isinstance(each, Tensor) else each for each in operands)
        needs_grad = any(part.needs_grad for part in parts) or any(
            isinstance(each, Tensor) and each.requires_grad for each in kept
        )
        depth = 1 + max(part.depth for part in parts)
        return Rows(height, None, step, tuple(parts), kept, depth, needs_grad)

    def times(self, weight: Tensor) -> Tensor:
        def product(stored: NodeFeatures) -> Tensor:
            if isinstance(stored, Tensor):
                return stored @ weight
            return sparse_product(stored, weight)

        return self._evaluate(product, weight, {})

    def dense(self, like: Tensor) -> Tensor:
        """A tensor of its own. `like` has the width, type and device."""

        def copy(stored: NodeFeatures) -> Tensor:
            return stored.clone() if isinstance(stored, Tensor) else as_dense(stored)

        with torch.set_grad_enabled(self.needs_grad):
            return self._evaluate(copy, like, {})

    def _evaluate(
        self, leaf: Callable[[NodeFeatures], Tensor], like: Tensor, done: dict["Rows", Tensor]
    ) -> Tensor:
        if self in done:
            return done[self]
        if self.step is not None:
            parts = [part._evaluate(leaf, like, done) for part in self.parts]
            done[self] = self.step(*parts, *self.operands)
        elif self.stored is not None:
            done[self] = leaf(self.stored)
        else:
            done[self] = like.new_zeros(self.height, like.shape[1])
        return done[self]


def sparse_product(matrix: SparseMatrix, dense: Tensor) -> Tensor:
    """With a constant matrix. Unlike `@` it has second derivatives, which a penalty may need."""
    return _SparseProduct.apply(matrix, dense)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix.multiply(dense)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, _SparseProduct.apply(ctx.matrix.T, upstream)
