"""GCNII's layers as compiled loops. A tile of rows takes all of a layer's steps while in cache."""

from typing import Any

import numpy as np

from graphrobust.compute import dense_kernels, kernels, mask_kernels, relay
from graphrobust.compute.jit import jit
from graphrobust.compute.mask_kernels import TILE
from graphrobust.compute.threads import share_out

_MOST_THREADS = 4  # one of them has a whole mapping's gradient to itself, a third of a layer's work


def forward(
    matrix: kernels.Csr,
    hidden: np.ndarray,
    residual: np.ndarray,
    mappings: np.ndarray,
    masks: np.ndarray,
    inputs: np.ndarray,
    threads: int,
) -> np.ndarray:
    """H ← mask(ReLU((matrix · H + residual) · mapping)), with ReLU's zeros added to the masks.

    `inputs` gets what each mapping multiplies, unless it is empty.
    """
    in_turn = np.empty((2, *hidden.shape), np.float32)
    in_turn[0] = hidden
    _in_relay(_forward, threads, matrix, in_turn, residual, mappings, masks, inputs)
    return in_turn[len(mappings) % 2]


def backward(
    transposed: kernels.Csr,
    upstream: np.ndarray,
    mappings: np.ndarray,
    masks: np.ndarray,
    inputs: np.ndarray,
    threads: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients for the first H, the residual and the mappings, which go in and out transposed.

    The masks leave about a quarter of a gradient, and the products skip the rest.
    """
    for_hidden, for_mixed = np.empty((2, 2, *upstream.shape), np.float32)
    for_hidden[len(mappings) % 2] = upstream
    for_residual, for_mappings = np.zeros_like(upstream), np.zeros_like(mappings)
    gradients = for_hidden, for_mixed, for_residual, for_mappings
    _in_relay(_backward, threads, transposed, mappings, masks, inputs, gradients)
    return for_hidden[0], for_residual, for_mappings


def _in_relay(loop: Any, threads: int, *operands: Any) -> None:
    counts, threads = relay.start(), min(threads, _MOST_THREADS)
    share_out(lambda _: loop(counts, *operands), range(threads), threads)


@jit(nogil=True)
def _add(target: np.ndarray, other: np.ndarray) -> None:
    flat, flat_other = target.reshape(-1), other.reshape(-1)
    for at in range(len(flat)):
        flat[at] += flat_other[at]


@jit(nogil=True)
def _forward(
    counts: np.ndarray,
    matrix: kernels.Csr,
    hidden: np.ndarray,
    residual: np.ndarray,
    mappings: np.ndarray,
    masks: np.ndarray,
    inputs: np.ndarray,
) -> None:
    """A layer reads one half of `hidden` and writes the other."""
    indptr, indices, values = matrix
    nodes, width = residual.shape
    tiles = -(-nodes // TILE)
    scratch = np.empty((TILE, width), np.float32)
    while True:
        part = relay.take(counts, len(mappings), tiles)
        if part < 0:
            return
        layer, top = part // tiles, part % tiles * TILE
        end = min(nodes, top + TILE)
        mixed = inputs[layer, top:end] if len(inputs) else scratch[: end - top]
        kernels.product((indptr[top:], indices, values), hidden[layer % 2], mixed)
        _add(mixed, residual[top:end])
        following = hidden[(layer + 1) % 2, top:end]
        dense_kernels.product(mixed, mappings[layer], following, False, 0)
        mask_kernels.apply_with_relu(masks[layer, top * width // 64 :], following)
        relay.finish(counts)


@jit(nogil=True)
def _backward(
    counts: np.ndarray,
    transposed: kernels.Csr,
    mappings: np.ndarray,
    masks: np.ndarray,
    inputs: np.ndarray,
    gradients: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """A stage goes back through a layer by tiles, and has one more part for the next one's mapping.

    That is a sum over all the tiles, which one thread makes so that it always rounds alike.
    """
    indptr, indices, values = transposed
    for_hidden, for_mixed, for_residual, for_mappings = gradients
    layers, (nodes, width) = len(mappings), for_residual.shape
    parts = -(-nodes // TILE) + 1
    while True:
        part = relay.take(counts, layers + 1, parts)
        if part < 0:
            return
        later, top = layers - part // parts, (part % parts - 1) * TILE
        layer, end = later - 1, min(nodes, top + TILE)
        if top >= 0:
            tile = for_hidden[later % 2, top:end]
            if later < layers:
                kernels.product((indptr[top:], indices, values), for_mixed[later % 2], tile)
            if layer >= 0:
                mask, mixed = masks[layer, top * width // 64 :], for_mixed[layer % 2, top:end]
                mask_kernels.product(mask, tile, mappings[layer], mixed, 0, end - top)
                _add(for_residual[top:end], mixed)
        elif later < layers:
            operands = masks[later], for_hidden[(later + 1) % 2], inputs[later], for_mappings[later]
            mask_kernels.transposed_product(*operands, 0, width)
        relay.finish(counts)
