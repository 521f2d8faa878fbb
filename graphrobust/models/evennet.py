"""EvenNet: a learned filter over even hops only."""

from graphrobust.models.polynomial import PolynomialModel


class EvenNet(PolynomialModel):
    """Lei et al. (NeurIPS 2022): even powers of P, without loops, which would let odd hops in."""

    stride = 2

    @staticmethod
    def initial_coefficients(order: int, alpha: float) -> list[float]:
        return [alpha * (1 - alpha) ** power for power in range(0, order + 1, 2)]
