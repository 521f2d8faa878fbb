"""EvenReg: a learned filter whose odd hops are penalised."""

from typing import Any

from graphrobust.compute.optim import Adam
from graphrobust.models.base import Loss
from graphrobust.models.polynomial import PolynomialModel


class EvenReg(PolynomialModel):
    """EvenNet's ablation: all powers of P, with the odd ones penalised instead of removed."""

    def __init__(
        self, in_channels: int, out_channels: int, *, odd_penalty: float, **params: Any
    ) -> None:
        super().__init__(in_channels, out_channels, **params)
        self.odd_penalty = odd_penalty

    def train_epoch(self, prepared: Any, loss_of: Loss, optimizer: Adam) -> None:
        loss = loss_of(self(prepared))
        odd_size = self.coefficients[1::2].abs().sum()
        optimizer.minimize(loss + self.odd_penalty * odd_size)
