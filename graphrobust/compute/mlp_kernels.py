"""Two layers on sparse features as compiled loops, a tile of rows at a time."""

import numpy as np

from graphrobust.compute import dense_kernels, kernels, mask_kernels
from graphrobust.compute.jit import jit
from graphrobust.compute.mask_kernels import TILE


@jit(nogil=True)
def _scale_and_add(rows: np.ndarray, scale: np.float32, bias: np.ndarray) -> None:
    for row in range(len(rows)):
        for column in range(len(bias)):
            rows[row, column] = rows[row, column] * scale + bias[column]


@jit(nogil=True)
def forward(
    x: kernels.Csr, masks: np.ndarray, scale: np.float32, layers: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The hidden layer and the output. `masks` gains ReLU's zeros."""
    indptr, indices, values = x
    first, first_bias, second, second_bias = layers
    nodes, width = len(indptr) - 1, len(first_bias)
    hidden = np.empty((nodes, width), np.float32)
    out = np.empty((nodes, len(second_bias)), np.float32)
    for top in range(0, nodes, TILE):
        tile = hidden[top : top + TILE]
        kernels.product((indptr[top:], indices, values), first, tile)
        _scale_and_add(tile, scale, first_bias)
        mask_kernels.apply_with_relu(masks[top * width // 64 :], tile)
        dense_kernels.product(tile, second, out[top : top + TILE], False, 0)
    _scale_and_add(out, scale, second_bias)
    return hidden, out


@jit(nogil=True)
def backward(
    masks: np.ndarray, second: np.ndarray, hidden: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients for the hidden layer before ReLU, the transposed `second`, and the bias."""
    nodes, width = hidden.shape
    for_hidden, sums = np.empty_like(hidden), np.zeros(width, np.float32)
    for_second = np.zeros((upstream.shape[1], width), np.float32)
    transposed = np.ascontiguousarray(second.T)
    for top in range(0, nodes, TILE):
        own, tile = upstream[top : top + TILE], for_hidden[top : top + TILE]
        dense_kernels.add_product(own.T, hidden[top : top + TILE], for_second)
        dense_kernels.product(own, transposed, tile, False, 0)
        mask_kernels.apply(masks[top * width // 64 :], tile, tile)
        for row in range(len(tile)):
            for column in range(width):
                sums[column] += tile[row, column]
    return for_hidden, for_second, sums
