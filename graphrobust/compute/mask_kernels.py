"""Compiled loops for a mask that has a bit for each entry of a flattened array."""

import numpy as np

from graphrobust.compute.jit import jit
from graphrobust.compute.lanes import (
    load,
    lowest_bit,
    parts_at_least,
    positive_bits,
    store,
    where_set,
    zeros,
)

TILE = 64  # rows of a layer to work on at once, so that each tile starts at a whole word
_ROWS_AT_ONCE = 8  # with 64 columns, they and the weights that they meet stay in the first cache
_ONE = np.uint64(1)


@jit(nogil=True)
def draw(state: np.ndarray, threshold: np.integer, words: np.ndarray) -> None:
    """Set the bits whose draws reach the threshold. They are cut from NumPy's SFC64 stream."""
    each = np.iinfo(np.uint64).bits // np.iinfo(threshold).bits
    a, b, c, counter = state
    for at in range(len(words)):
        word = np.uint64(0)
        for shift in range(0, 64, each):
            number = a + b + counter
            a, b, c = b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + number
            counter += _ONE
            word |= parts_at_least(number, threshold) << shift
        words[at] = word


@jit(nogil=True)
def apply(words: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for at in range(0, values.size, 64):
        count = min(64, values.size - at)
        store(where_set(words[at // 64], load(zeros(64), values, at, count)), out, at, count)


@jit(nogil=True)
def apply_with_relu(words: np.ndarray, values: np.ndarray) -> None:
    """In place. The mask loses the entries that ReLU sets to 0."""
    for at in range(0, values.size, 64):
        count = min(64, values.size - at)
        lanes = load(zeros(64), values, at, count)
        words[at // 64] &= positive_bits(lanes)
        store(where_set(words[at // 64], lanes), values, at, count)


@jit(nogil=True, forceinline=True)
def _window(words: np.ndarray, at: int, count: int) -> np.uint64:
    """Up to 64 bits from any position. `words` ends with a spare one."""
    word = (words[at >> 6] >> (at & 63)) | ((words[(at >> 6) + 1] << 1) << (63 - (at & 63)))
    return word if count >= 64 else word & ((_ONE << count) - _ONE)


@jit(nogil=True)
def product(words: np.ndarray, values: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """out ← (masked values) · weights, whose width is a multiple of 64."""
    (height, inner), width, flat = values.shape, out.shape[1], values.reshape(-1)
    for top in range(0, height, _ROWS_AT_ONCE):
        for column in range(0, width, 64):
            for start in range(0, inner, 64):
                for row in range(top, min(height, top + _ROWS_AT_ONCE)):
                    at = row * inner + start
                    sums = load(zeros(64), out, row * width + column, 64) if start else zeros(64)
                    word = _window(words, at, inner - start)
                    while word:
                        k = lowest_bit(word)
                        lanes = load(sums, weights, (start + k) * width + column, 64)
                        sums += lanes * flat[np.uint64(at + k)]
                        word &= word - _ONE
                    store(sums, out, row * width + column, 64)


@jit(nogil=True)
def transposed_product(
    words: np.ndarray, values: np.ndarray, other: np.ndarray, out: np.ndarray
) -> None:
    """out += (masked values)ᵀ · other, whose width is a multiple of 64."""
    (height, inner), width, flat = values.shape, out.shape[1], values.reshape(-1)
    for top in range(0, height, _ROWS_AT_ONCE):
        for column in range(0, width, 64):
            for start in range(0, inner, 64):
                for row in range(top, min(height, top + _ROWS_AT_ONCE)):
                    at = row * inner + start
                    lanes = load(zeros(64), other, row * width + column, 64)
                    word = _window(words, at, inner - start)
                    while word:
                        k = lowest_bit(word)
                        place = (start + k) * width + column
                        sums = load(lanes, out, place, 64) + lanes * flat[np.uint64(at + k)]
                        store(sums, out, place, 64)
                        word &= word - _ONE
