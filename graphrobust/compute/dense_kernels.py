"""Small dense products. BLAS would first repack the operands, which takes about as long as this."""

from typing import Any

import numpy as np

from graphrobust.compute.jit import jit, jit_part
from graphrobust.compute.simd import STRIP, load, store, zeros

_CACHED_ENTRIES = 2**20


@jit_part(forceinline=True)
def _strip(none: Any, operands: tuple[Any, ...], start: int, count: int) -> None:
    """`count` of the columns, for four rows at a time. The last row stands in for any past it."""
    left, right, first, out, keep = operands
    last, width = len(left) - 1, out.shape[1]
    for top in range(0, len(left), 4):
        i, j, k, m = top, min(top + 1, last), min(top + 2, last), min(top + 3, last)
        a = b = c = d = none
        if keep:
            a, b = load(a, out, i * width + start, count), load(a, out, j * width + start, count)
            c, d = load(a, out, k * width + start, count), load(a, out, m * width + start, count)
        for inner in range(len(right)):
            lanes = load(a, right, inner * right.shape[1] + first + start, count)
            a += lanes * left[np.uint64(i), inner]
            b += lanes * left[np.uint64(j), inner]
            c += lanes * left[np.uint64(k), inner]
            d += lanes * left[np.uint64(m), inner]
        store(a, out, i * width + start, count)
        store(b, out, j * width + start, count)
        store(c, out, k * width + start, count)
        store(d, out, m * width + start, count)


# Left open, it would be compiled again for each layout and each constant that a caller has.
@jit("void(f4[:, :], f4[:, ::1], f4[:, ::1], b1, intp)", nogil=True)
def product(left: np.ndarray, right: np.ndarray, out: np.ndarray, keep: bool, first: int) -> None:
    """out ← left · as many columns of `right`, from `first`. With `keep` it is added to `out`.

    Only `left` may be a strided view.
    """
    width, operands = out.shape[1], (left, right, first, out, keep)
    whole = width - width % STRIP
    for start in range(0, whole, STRIP):
        _strip(zeros(STRIP), operands, start, np.intp(STRIP))
    if width - whole > 32:
        _strip(zeros(STRIP), operands, whole, width - whole)
    elif width - whole > 16:
        _strip(zeros(32), operands, whole, width - whole)
    elif width > whole:
        _strip(zeros(16), operands, whole, width - whole)


@jit("void(f4[:, :], f4[:, ::1], f4[:, ::1])", nogil=True)
def add_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out += left · right for a tall `right`, by bands of it that stay in the first cache."""
    # From memory, the CPU fetches only a few long rows ahead at once.
    depth = 32 if right.size < _CACHED_ENTRIES or right.shape[1] <= STRIP else 8
    for top in range(0, len(right), depth):
        product(left[:, top : top + depth], right[top : top + depth], out, True, 0)
