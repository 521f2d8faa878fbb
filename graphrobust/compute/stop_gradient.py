"""A value that training treats as a constant, though it depends on the weights and the graph.

`detach` would hide that dependence from a meta-gradient too, which would then be wrong.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

_differentiating_training = ContextVar("differentiating_training", default=False)


def stop_gradient(value: Tensor) -> Tensor:
    return _StopGradient.apply(value) if _differentiating_training.get() else value.detach()


@contextmanager
def differentiating_training() -> Iterator[None]:
    """Within it, `stop_gradient` stops only a gradient that is taken with `create_graph`."""
    token = _differentiating_training.set(True)
    try:
        yield
    finally:
        _differentiating_training.reset(token)


class _StopGradient(torch.autograd.Function):
    """Stops the gradient of a training step, and lets the meta-gradient through."""

    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor | None:
        return None if torch.is_grad_enabled() else upstream
