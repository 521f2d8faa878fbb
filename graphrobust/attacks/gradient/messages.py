"""Gradients for the edges of any PyG model, read from its messages. It needs no `edge_weight`.

A hook on each layer gives what each node sends, and the loss's gradient at each node's aggregate.
Their product says what one more message would do, so two thin matrices cover all arcs at once.
That is right to first order for sums and means, and an estimate for any other aggregation.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from graphrobust.attacks.aggregations import MEAN, NormalisedSum, nearest_aggregation
from graphrobust.attacks.gradient.pair_gradient import PairGradient
from graphrobust.models.base import Model
from graphrobust.models.user import UserModel
from graphrobust.models.user.inputs import Inputs
from graphrobust.models.user.lazy_features import tapped


class _Tap(NamedTuple):
    """A layer's `sent` rows and their `aggregate`. `probe` is 0, and takes the latter's gradient.

    With `edges`, the rows are instead the messages along those, and `aggregate` is the same.
    """

    sent: Tensor
    aggregate: Tensor
    probe: Tensor
    edges: Tensor | None = None


def passing_layers(model: Model) -> list[Any]:
    """The `MessagePassing` layers of a user's module."""
    pyg = sys.modules.get("torch_geometric.nn")  # a module without it need not wait for it
    if pyg is None or not isinstance(model, UserModel):
        return []
    return [layer for layer in model.modules() if isinstance(layer, pyg.MessagePassing)]


def sent_among(arguments: dict[str, Any], shape: torch.Size) -> Tensor | None:
    """Of the arguments of `propagate`, the rows that are aggregated to a result of this shape."""
    given = tree_leaves([arguments.get("value"), *arguments.values()])
    return next((each for each in given if isinstance(each, Tensor) and each.shape == shape), None)


def message_gradient(
    model: Model, inputs: Inputs, loss_of: Callable[[Tensor], Tensor]
) -> PairGradient | None:
    """By the weight of each arc: left[target] · right[source]. None if there is no gradient."""
    layers = passing_layers(model)
    taps, loss, unread = _tapped_call(model, inputs, loss_of, layers, by_edge=[])
    if unread:  # a row for each edge costs much more, so only these layers get that
        by_node = [layer for layer in layers if layer not in unread]
        taps, loss, _ = _tapped_call(model, inputs, loss_of, by_node, by_edge=unread)
    if not (taps and loss.requires_grad):
        return None
    slopes = torch.autograd.grad(loss, [tap.probe for tap in taps], allow_unused=True)
    sources, targets = inputs.edge_index.cpu().numpy()
    ones, shape = np.ones(len(sources), np.float32), (inputs.num_nodes,) * 2
    heard = sparse.csr_array((ones, (targets, sources)), shape)
    factors = [
        _factors(heard, tap, slope)
        for tap, slope in zip(taps, slopes, strict=True)
        if slope is not None
    ]
    if not factors:
        return None
    left, right = (torch.as_tensor(np.hstack(side)).to(loss) for side in zip(*factors, strict=True))
    return PairGradient(left, right) if left.isfinite().all() and right.isfinite().all() else None


def _tapped_call(
    model: Model,
    inputs: Inputs,
    loss_of: Callable[[Tensor], Tensor],
    by_node: list[Any],
    by_edge: list[Any],
) -> tuple[list[_Tap], Tensor, list[Any]]:
    """The taps, the loss, and those layers of `by_node` whose messages are no rows of nodes."""
    taps: list[_Tap] = []
    edges: dict[nn.Module, Any] = {}
    unread: dict[nn.Module, None] = {}

    def tap(aggregate: Tensor, sent: Tensor, along: Tensor | None = None) -> Tensor:
        if not torch.is_grad_enabled():
            return aggregate
        probe = torch.zeros_like(aggregate, requires_grad=True)
        taps.append(_Tap(sent.detach(), aggregate.detach(), probe, along))
        return aggregate + probe

    def on_aggregate(layer: nn.Module, given: tuple[Any, ...], result: Any) -> Any:
        sent = sent_among(given[2], result.shape) if isinstance(result, Tensor) else None
        if sent is not None and len(sent) == inputs.num_nodes:
            return tapped(tap, result, sent)
        unread[layer] = None
        return None

    def on_edges(layer: nn.Module, given: tuple[Any, ...]) -> None:
        edges[layer] = given[0]

    def on_messages(layer: nn.Module, _given: Any, messages: Any) -> Any:
        is_listed = isinstance(messages, Tensor) and edges[layer].shape == (2, len(messages))
        return tapped(partial(tap, along=edges[layer]), messages, messages) if is_listed else None

    with ExitStack() as hooks, torch.enable_grad():
        for layer in by_node:
            hooks.enter_context(layer.register_propagate_forward_hook(on_aggregate))
        for layer in by_edge:
            hooks.enter_context(layer.register_propagate_forward_pre_hook(on_edges))
            hooks.enter_context(layer.register_message_forward_hook(on_messages))
        return taps, loss_of(model(inputs)), list(unread)


def _factors(heard: sparse.csr_array, tap: _Tap, slope: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """One layer's columns of `left` and `right`."""
    sent, aggregate, slopes = (
        each.flatten(1).float().cpu().numpy() for each in (tap.sent, tap.aggregate, slope)
    )
    degrees, kind = np.diff(heard.indptr), MEAN
    if tap.edges is None:
        mix = np.random.default_rng(0).normal(size=(sent.shape[1], 1)).astype(np.float32)
        kind, _ = nearest_aggregation(heard, sent @ mix, aggregate @ mix)
    else:  # a node is taken to send its mean message, and to hear the mean of those it gets
        sources, targets = (_means_by(ends, len(degrees)) for ends in tap.edges.cpu().numpy())
        sent, aggregate = sources @ sent, targets @ aggregate
        slopes = degrees[:, None].astype(np.float32) * (targets @ slopes)
    return _linearised(kind, degrees, sent, aggregate, slopes)


def _linearised(
    kind: NormalisedSum,
    degrees: np.ndarray,
    sent: np.ndarray,
    aggregate: np.ndarray,
    slopes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A new message counts by the norms that it brings about, and dilutes the others."""
    (before, _), (receiver, sender) = kind.norms(degrees), kind.norms(degrees + 1)
    dilution = receiver / np.maximum(before, receiver) - 1
    lost = dilution * (slopes * aggregate).sum(axis=1, keepdims=True)
    return np.hstack([receiver * slopes, lost]), np.hstack([sender * sent, np.ones_like(lost)])


def _means_by(ends: np.ndarray, nodes: int) -> sparse.csr_array:
    shares = 1 / np.bincount(ends)[ends].astype(np.float32)
    return sparse.csr_array((shares, (ends, np.arange(len(ends)))), (nodes, len(ends)))
