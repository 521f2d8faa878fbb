"""Fused Adam through torch's functional API. `torch.optim.Adam` spends 2 s importing the compiler."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam


class ParameterGroup(NamedTuple):
    parameters: Sequence[Tensor]
    lr: float
    weight_decay: float


class Adam:
    def __init__(self, groups: Sequence[ParameterGroup]) -> None:
        self._groups = groups
        self._state = {
            parameter: (
                torch.zeros_like(parameter),
                torch.zeros_like(parameter),
                torch.zeros((), device=parameter.device),
            )
            for group in groups
            for parameter in group.parameters
        }

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        loss.backward()
        for group in self._groups:
            reached = [parameter for parameter in group.parameters if parameter.grad is not None]
            if reached:
                self._update(reached, group)

    @torch.no_grad()
    def _update(self, parameters: list[Tensor], group: ParameterGroup) -> None:
        means, squares, steps = map(list, zip(*(self._state[p] for p in parameters), strict=True))
        gradients = [p.grad for p in parameters if p.grad is not None]
        adam(
            parameters, gradients, means, squares, [], steps,
            fused=True, amsgrad=False, maximize=False,
            beta1=0.9, beta2=0.999, eps=1e-8, lr=group.lr, weight_decay=group.weight_decay,
        )  # fmt: skip
        for parameter in parameters:
            parameter.grad = None
