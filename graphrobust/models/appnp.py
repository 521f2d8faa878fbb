"""APPNP: an MLP whose output is spread by personalised PageRank."""

from typing import Any

from torch import Tensor

from graphrobust.compute.optim import ParameterGroup
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model
from graphrobust.models.gprgnn import GPRGNN


def spread(walk: SparseMatrix, teleport: float, steps: int, signal: Tensor) -> Tensor:
    """Steps towards personalised PageRank."""
    result = signal
    for _ in range(steps):
        result = (walk @ result).lerp(signal, teleport)
    return result


class APPNP(GPRGNN):
    """Gasteiger et al. (ICLR 2019): Z ← (1 − α)ÂZ + α·MLP(X), which is GPRGNN's first filter."""

    def __init__(self, in_channels: int, out_channels: int, **params: Any) -> None:
        unused: dict[str, Any] = {"propagation_dropout": 0.0, "filter_lr": 0.0}
        super().__init__(in_channels, out_channels, **unused, **params)
        fixed = self.coefficients.detach()
        del self.coefficients
        self.register_buffer("coefficients", fixed)

    def parameter_groups(self, lr: float, weight_decay: float) -> list[ParameterGroup]:
        return Model.parameter_groups(self, lr, weight_decay)
