"""GCNII's layers as compiled loops. A tile of rows takes all of a layer's steps while in cache."""

import numpy as np

from graphrobust.compute import dense_kernels, kernels, mask_kernels
from graphrobust.compute.jit import jit
from graphrobust.compute.mask_kernels import TILE


@jit(nogil=True)
def _add(target: np.ndarray, other: np.ndarray) -> None:
    flat, flat_other = target.reshape(-1), other.reshape(-1)
    for at in range(len(flat)):
        flat[at] += flat_other[at]


@jit(nogil=True)
def forward(
    matrix: kernels.Csr,
    hidden: np.ndarray,
    residual: np.ndarray,
    mappings: np.ndarray,
    masks: np.ndarray,
    inputs: np.ndarray,
) -> np.ndarray:
    """H ← mask(ReLU((matrix · H + residual) · mapping)), with ReLU's zeros added to the masks.

    `inputs` gets what each mapping multiplies, unless it is empty.
    """
    indptr, indices, values = matrix
    nodes, width = hidden.shape
    hidden, following = hidden.copy(), np.empty_like(hidden)
    scratch = np.empty((TILE, width), np.float32)
    for layer in range(len(mappings)):
        for top in range(0, nodes, TILE):
            end = min(nodes, top + TILE)
            mixed = inputs[layer, top:end] if len(inputs) else scratch[: end - top]
            kernels.product((indptr[top:], indices, values), hidden, mixed)
            _add(mixed, residual[top:end])
            dense_kernels.product(mixed, mappings[layer], following[top:end], False, 0)
            mask_kernels.apply_with_relu(masks[layer, top * width // 64 :], following[top:end])
        hidden, following = following, hidden
    return hidden


@jit(nogil=True)
def backward(
    transposed: kernels.Csr,
    upstream: np.ndarray,
    mappings: np.ndarray,
    masks: np.ndarray,
    inputs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients for the first H, the residual and the mappings, which go in and out transposed.

    The masks leave about a quarter of a gradient, and the products skip the rest.
    """
    indptr, indices, values = transposed
    nodes, width = upstream.shape
    for_mixed, for_later = np.empty_like(upstream), np.empty_like(upstream)
    for_residual, for_mappings = np.zeros_like(upstream), np.zeros_like(mappings)
    scratch = np.empty((TILE, width), np.float32)
    for layer in range(len(mappings) - 1, -1, -1):
        for top in range(0, nodes, TILE):
            end = min(nodes, top + TILE)
            for_hidden = upstream[top:end]
            if layer < len(mappings) - 1:
                for_hidden = scratch[: end - top]
                kernels.product((indptr[top:], indices, values), for_later, for_hidden)
            mask, tile = masks[layer, top * width // 64 :], for_mixed[top:end]
            mask_kernels.product(mask, for_hidden, mappings[layer], tile, 0, end - top)
            _add(for_residual[top:end], tile)
            own_inputs, for_mapping = inputs[layer, top:end], for_mappings[layer]
            mask_kernels.transposed_product(mask, for_hidden, own_inputs, for_mapping, 0, width)
        for_mixed, for_later = for_later, for_mixed
    kernels.product(transposed, for_later, for_mixed)
    return for_mixed, for_residual, for_mappings
