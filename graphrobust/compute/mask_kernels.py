"""Compiled loops for a mask that has a bit for each entry of a flattened array."""

from typing import Any

import numpy as np

from graphrobust.compute.jit import jit
from graphrobust.compute.lanes import (
    load,
    lowest_bit,
    parts_at_least,
    positive_bits,
    prefetch,
    store,
    where_set,
    zeros,
)

TILE = 64  # rows of a layer to work on at once, so that each tile starts at a whole word
_ROWS_AT_ONCE = 16  # with 64 columns, they and the weights that they meet stay in the first cache
_WORDS_AT_ONCE = 32
_ONE = np.uint64(1)


@jit(nogil=True)
def draw(state: np.ndarray, threshold: np.integer, words: np.ndarray) -> None:
    """Set the bits whose draws reach the threshold. They are cut from NumPy's SFC64 stream."""
    for_a_word = np.iinfo(threshold).bits
    numbers = np.empty(_WORDS_AT_ONCE * for_a_word, np.uint64)
    a, b, c, counter = state
    for start in range(0, len(words), _WORDS_AT_ONCE):
        for at in range(len(numbers)):
            numbers[at] = number = a + b + counter
            a, b, c = b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + number
            counter += _ONE
        for at in range(min(_WORDS_AT_ONCE, len(words) - start)):
            words[start + at] = parts_at_least(numbers, at * for_a_word, threshold)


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


@jit(nogil=True, forceinline=True)
def _add_chosen(
    sums: Any,
    word: np.uint64,
    factors: np.ndarray,
    at: int,
    step: int,
    rows: np.ndarray,
    first: int,
) -> Any:
    """For each set bit k, adds factors[at + k·step] times 64 values, k rows on from `first`."""
    while word:
        k = lowest_bit(word)
        sums += load(sums, rows, first + k * rows.shape[1], 64) * factors[np.uint64(at + k * step)]
        word &= word - _ONE
    return sums


@jit(nogil=True)
def product(
    words: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    begin: int,
    end: int,
) -> None:
    """out[begin:end] ← those rows of (masked values) · weights. Its width is a multiple of 64."""
    inner, width, flat = values.shape[1], out.shape[1], values.reshape(-1)
    for top in range(begin, end, _ROWS_AT_ONCE):
        for column in range(0, width, 64):
            for start in range(0, inner, 64):
                for row in range(top, min(end, top + _ROWS_AT_ONCE)):
                    at, place = row * inner + start, row * width + column
                    prefetch(flat, at + 64)
                    sums = load(zeros(64), out, place, 64) if start else zeros(64)
                    word = _window(words, at, inner - start)
                    sums = _add_chosen(sums, word, flat, at, 1, weights, start * width + column)
                    store(sums, out, place, 64)


@jit(nogil=True)
def transposed_product(
    words: np.ndarray, values: np.ndarray, other: np.ndarray, out: np.ndarray, begin: int, end: int
) -> None:
    """out[begin:end] += those rows of (masked values)ᵀ · other. Its width is a multiple of 64."""
    (height, inner), width, flat = values.shape, out.shape[1], values.reshape(-1)
    square = np.empty(64, np.uint64)
    for top in range(0, height, 64):
        for start in range(begin, end, 64):
            at = top * inner + start
            for row in range(64):
                is_inside = top + row < height
                square[row] = _window(words, at + row * inner, 64) if is_inside else np.uint64(0)
            _transpose_bits(square)
            for column in range(0, width, 64):
                for k in range(min(64, end - start)):
                    prefetch(flat, at + k * inner + 64)
                    place, first = (start + k) * width + column, top * width + column
                    prefetch(other, first + (64 + k) * width)
                    sums = load(zeros(64), out, place, 64)
                    sums = _add_chosen(sums, square[k], flat, at + k, inner, other, first)
                    store(sums, out, place, 64)


@jit(nogil=True, forceinline=True)
def _transpose_bits(square: np.ndarray) -> None:
    """Of 64 × 64, by swapping the corners of ever smaller squares."""
    size, low = 32, np.uint64(2**32 - 1)
    while size:
        for corner in range(0, 64, 2 * size):
            for row in range(np.uint64(corner), np.uint64(corner + size)):
                partner = row + np.uint64(size)
                differences = ((square[row] >> size) ^ square[partner]) & low
                square[row] ^= differences << size
                square[partner] ^= differences
        size //= 2
        low ^= low << size
