"""A tall dense matrix times a layer's weights, in the form that is fastest on a CPU."""

from typing import Any

import torch
from torch import Tensor

from graphrobust.compute import compiled

_NARROW = 16
_WIDE = 512


def times(tall: Tensor, weights: Tensor) -> Tensor:
    if not compiled.suits(tall, len(tall)):
        return tall @ weights
    if weights.shape[1] <= _NARROW:  # MKL takes five times as long the other way round
        return (weights.T.contiguous() @ tall.T).T.contiguous()
    if tall.shape[1] >= _WIDE and not tall.requires_grad and torch.backends.mkldnn.is_available():
        return _WideProduct.apply(tall, weights)
    return tall @ weights


def symmetric_times(matrix: Tensor, thin: Tensor) -> Tensor:
    """For a constant symmetric matrix, whose backward pass is the same product."""
    return _SymmetricProduct.apply(matrix, thin)


def _by_onednn(left: Tensor, right: Tensor) -> Tensor:
    """left · rightᵀ. MKL, which `@` calls, is a quarter slower on AMD's CPUs."""
    return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right, None, "none", [], "")


class _WideProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(features)
        return _by_onednn(features, weights.detach().T)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        (features,) = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted
            return None, features.T @ upstream
        return None, _by_onednn(upstream.T, features.T).T


class _SymmetricProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, thin: Tensor) -> Tensor:
        ctx.matrix = matrix
        return times(matrix, thin)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, symmetric_times(ctx.matrix, upstream)
