"""An adjacency matrix that records its products, and so gives the gradient for all pairs.

It serves any model that uses the adjacency only through products. Each product O = A·V adds the
thin term (∂loss/∂O)·Vᵀ to ∂loss/∂A. The degrees are such a product too.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from graphrobust.attacks.gradient.pair_gradient import PairGradient
from graphrobust.compute.dense import symmetric_times
from graphrobust.compute.sparse import SparseMatrix, degree_power


@dataclass(frozen=True, eq=False, kw_only=True)
class Taped:
    """diag(scale) · (M + I if `loops`) · diag(scale), which is never formed.

    It notes its products on a tape that derived matrices share, unless `tape` is None.
    """

    tape: list[tuple[Tensor, Tensor]] | None = field(default_factory=list)
    scale: Tensor | None = None
    loops: bool = False

    def _times(self, dense: Tensor) -> Tensor:
        """M · dense."""
        raise NotImplementedError

    def row_sums(self) -> Tensor:
        raise NotImplementedError

    @property
    def constant(self) -> bool:
        return False

    def __matmul__(self, dense: Tensor) -> Tensor:
        operand = dense if self.scale is None else self.scale * dense
        product = self._times(operand)
        if self.tape is not None:
            self.tape.append((product.requires_grad_(), operand.detach()))
        if self.loops:
            product = product + operand
        if self.scale is None:
            return product.clone()  # callers may work in place
        return self.scale * product

    def plus_identity(self) -> Self:
        assert self.scale is None and not self.loops
        return replace(self, loops=True)

    def normalized(self, power: float = -0.5) -> Self:
        assert self.scale is None
        return replace(self, scale=degree_power(self.row_sums(), power)[:, None])

    def untaped(self) -> Self:
        return replace(self, tape=None)

    def pair_gradient(self, loss: Tensor) -> PairGradient:
        assert self.tape is not None
        products, operands = zip(*self.tape, strict=True)
        # A product's autograd node holds this matrix and so the tape: a cycle that is never freed.
        self.tape.clear()
        upstream = torch.autograd.grad(loss, products, materialize_grads=True)
        return PairGradient(torch.cat(upstream, 1), torch.cat(operands, 1))


@dataclass(frozen=True, eq=False)
class TapedMatrix(Taped, SparseMatrix):
    """A taped adjacency whose M is sparse."""

    @staticmethod
    def of(adjacency: SparseMatrix) -> "TapedMatrix":
        return TapedMatrix(adjacency.pattern, adjacency.values, symmetric=True)

    def _times(self, dense: Tensor) -> Tensor:
        return SparseMatrix.__matmul__(self, dense)

    def row_sums(self) -> Tensor:
        return SparseMatrix.row_sums(self)


@dataclass(frozen=True, eq=False)
class TapedDense(Taped):
    """A taped adjacency whose M is dense."""

    entries: Tensor

    def _times(self, dense: Tensor) -> Tensor:
        return symmetric_times(self.entries, dense)

    def row_sums(self) -> Tensor:
        return (self @ self.entries.new_ones(len(self.entries), 1)).squeeze(1)
