"""Reading what a module returns: its scores, and any penalty."""

from typing import Any

import torch
from torch import Tensor

from graphrobust.support.errors import InputError

_SMALLEST = 1e-30  # keeps the logarithm of a probability of 0 finite


def scores_of(output: Any, name: str, nodes: int, classes: int) -> Tensor:
    """A column for each class, or for two classes perhaps a single one."""
    scores = output[0] if isinstance(output, tuple | list) and output else output
    if isinstance(scores, Tensor):
        if scores.shape == (nodes, classes):
            return scores
        if classes == 2 and scores.shape in ((nodes,), (nodes, 1)):
            return scores.reshape(nodes, 1)
    found = tuple(scores.shape) if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
    raise InputError(
        f"{name} returns {found}. Return a score for each node and class, {(nodes, classes)}, "
        "alone or as the first of a tuple."
    )


def two_columns(column: Tensor, is_probability: bool) -> Tensor:
    """The logits of both classes, from the second one's logit or probability."""
    if is_probability:
        return torch.cat([1 - column, column], 1).clamp_min(_SMALLEST).log()
    return torch.cat([torch.zeros_like(column), column], 1)


def _extras(output: Any) -> list[Any]:
    return list(output[1:]) if isinstance(output, tuple | list) else []


def penalties_of(output: Any) -> list[Tensor]:
    tensors = [each for each in _extras(output) if isinstance(each, Tensor)]
    return [each.reshape(()) for each in tensors if each.numel() == 1 and each.requires_grad]


def unused_penalty(output: Any) -> str | None:
    """Why a second output that looks like a penalty cannot act as one."""
    if penalties_of(output) or not _extras(output):
        return None
    second = output[1]
    is_scalar = isinstance(second, float) or (isinstance(second, Tensor) and second.numel() == 1)
    if is_scalar and second != 0:
        return "has no gradient, so it cannot act as a penalty. Return a tensor, not detached"
    if isinstance(second, Tensor) and second.dim() == 1 and second.requires_grad:
        return "is not a scalar, so it is ignored. If it is a penalty, return its mean or sum"
    return None
