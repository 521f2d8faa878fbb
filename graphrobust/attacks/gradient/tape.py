"""The gradient for all pairs, for any model that uses the adjacency only through products.

Each product O = A·V adds the thin term (∂loss/∂O)·Vᵀ to ∂loss/∂A. The degrees are such a
product too.
"""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from graphrobust.attacks.gradient.pairs import PairGradient
from graphrobust.compute.sparse import SparseMatrix, degree_power


@dataclass(frozen=True, eq=False)
class TapedMatrix(SparseMatrix):
    """diag(scale) · M · diag(scale), noting its products on a tape that derived matrices share."""

    tape: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    scale: Tensor | None = None

    @property
    def constant(self) -> bool:
        return False

    def __matmul__(self, dense: Tensor) -> Tensor:
        operand = dense if self.scale is None else self.scale * dense
        product = super().__matmul__(operand).requires_grad_()
        self.tape.append((product, operand.detach()))
        if self.scale is None:
            return product.clone()  # callers may work in place
        return self.scale * product

    def plus_identity(self) -> "TapedMatrix":
        assert self.scale is None
        looped = super().plus_identity()
        return replace(self, pattern=looped.pattern, values=looped.values)

    def normalized(self, power: float = -0.5) -> "TapedMatrix":
        assert self.scale is None
        return replace(self, scale=degree_power(self.row_sums(), power)[:, None])

    def pair_gradient(self, loss: Tensor) -> PairGradient:
        products, operands = zip(*self.tape, strict=True)
        # A product's autograd node holds this matrix and so the tape: a cycle that is never freed.
        self.tape.clear()
        upstream = torch.autograd.grad(loss, products, materialize_grads=True)
        # Before torch 2.10, the zeros for an unused product come with a gradient of their own.
        return PairGradient(torch.cat(upstream, 1).detach(), torch.cat(operands, 1))
