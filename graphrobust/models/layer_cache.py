"""Caching the output of a layer that reads only the features, which is the same on every graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from graphrobust.models.base import NodeFeatures
from graphrobust.models.layers import Linear
from graphrobust.models.mlp import MLP


def remember(model: nn.Module, features: NodeFeatures) -> None:
    """For a model in eval mode whose weights no longer change."""
    for layer in _layers(model):
        layer.forward = _once_for(features, layer.forward)


@contextmanager
def remembering(model: nn.Module, features: NodeFeatures) -> Iterator[None]:
    before = {layer: vars(layer).get("forward") for layer in _layers(model)}
    remember(model, features)
    try:
        yield
    finally:
        for layer, forward in before.items():
            del layer.forward
            if forward is not None:
                layer.forward = forward


def _layers(model: nn.Module) -> list[nn.Module]:
    return [layer for layer in model.modules() if isinstance(layer, Linear | MLP)]


def _once_for(features: Any, forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    results: dict[tuple[Any, ...], Tensor] = {}

    def remembered(x: Any, *options: Any, **named: Any) -> Tensor:
        if x is not features or named:
            return forward(x, *options, **named)
        if options not in results:
            results[options] = forward(x, *options)
        return results[options].clone()  # the next layer may work in place

    return remembered
