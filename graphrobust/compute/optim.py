"""Fused Adam through torch's functional API. `torch.optim.Adam` takes 2 s to import a compiler."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam


class ParameterGroup(NamedTuple):
    """Parameters that share a learning rate and a weight decay."""

    parameters: Sequence[Tensor]
    lr: float
    weight_decay: float


class _Moments(NamedTuple):
    """Adam's state for one parameter."""

    mean: Tensor
    square: Tensor
    steps: Tensor

    @staticmethod
    def at_start(parameter: Tensor) -> "_Moments":
        steps = torch.zeros((), device=parameter.device)
        return _Moments(torch.zeros_like(parameter), torch.zeros_like(parameter), steps)


class Adam:
    """Kingma and Ba's optimiser, with torch's default betas."""

    def __init__(self, groups: Sequence[ParameterGroup]) -> None:
        self._groups = groups
        parameters = [parameter for group in groups for parameter in group.parameters]
        self._state = {parameter: _Moments.at_start(parameter) for parameter in parameters}

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        loss.backward()
        for group in self._groups:
            reached = [parameter for parameter in group.parameters if parameter.grad is not None]
            if reached:
                self._update(reached, group)

    @torch.no_grad()
    def _update(self, parameters: list[Tensor], group: ParameterGroup) -> None:
        moments = [self._state[parameter] for parameter in parameters]
        adam(
            params=parameters,
            grads=[parameter.grad for parameter in parameters if parameter.grad is not None],
            exp_avgs=[each.mean for each in moments],
            exp_avg_sqs=[each.square for each in moments],
            max_exp_avg_sqs=[],
            state_steps=[each.steps for each in moments],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            lr=group.lr,
            weight_decay=group.weight_decay,
        )
        for parameter in parameters:
            parameter.grad = None
