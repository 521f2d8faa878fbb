"""GPRGNN: a learned filter over all hops."""

from graphrobust.models.polynomial import PolynomialModel


class GPRGNN(PolynomialModel):
    """Chien et al. (ICLR 2021): all powers of Â."""

    loops = True
