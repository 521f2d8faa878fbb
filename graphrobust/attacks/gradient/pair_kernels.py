"""Reading a gradient's entries off its factors: by compiled loops, or on any device by torch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.compute import dense_kernels
from graphrobust.compute.compiled import array
from graphrobust.compute.jit import jit
from graphrobust.compute.runtime import share_out
from graphrobust.compute.simd import (
    count_bits,
    load,
    lowest_bit,
    positive_bits,
    store,
    total,
    zeros,
)
from graphrobust.compute.sparse import SparseMatrix, row_products

_CHUNK = 2**16
_LEAST_SHARED = 2**19  # entries of a tile that repay a further thread
_PIECE = 16, 256  # of a tile, which stays in the CPU's first cache until it is scanned


class CsrIndices(NamedTuple):
    """Pairs as the index arrays of a symmetric CSR matrix."""

    indptr: np.ndarray
    indices: np.ndarray


class PairKernels(NamedTuple):
    """The three ways in which a gradient is read.

    `thin` gives left_i · right_j + left_j · right_i, and `mixed` the same for a mix and a table.

    `scan` takes a tile, as its `rows` and the `columns` from `first` on. It gives the pairs right
    of the diagonal that exceed a floor and are not skipped, with their values. The tile's row or
    column i is `nodes[i]`.
    """

    thin: Callable[[Tensor, Tensor, np.ndarray], np.ndarray]
    mixed: Callable[[sparse.csr_array, Tensor, np.ndarray], np.ndarray]
    scan: Callable[
        [Tensor, Tensor, int, float, np.ndarray, CsrIndices], tuple[np.ndarray, np.ndarray]
    ]


@jit(nogil=True)
def _thin_loop(left: np.ndarray, right: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    values, width = np.empty(len(pairs), np.float32), left.shape[1]
    for at in range(len(pairs)):
        sums = zeros(16)
        for side in range(2):
            row, column = pairs[at, side] * width, pairs[at, 1 - side] * width
            for start in range(0, width, 16):
                own = load(sums, left, row + start, width - start)
                sums += own * load(sums, right, column + start, width - start)
        values[at] = total(sums)
    return values


@jit(nogil=True)
def _mixed_loop(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    pairs: np.ndarray,
) -> np.ndarray:
    values = np.zeros(len(pairs), np.float32)
    for at in range(len(pairs)):
        value = np.float32(0)
        for side in range(2):
            i, j = pairs[at, side], np.uint64(pairs[at, 1 - side])
            for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                value += weights[entry] * table[j, np.uint64(indices[entry])]
        values[at] = value
    return values


@jit(nogil=True)
def _scan_loop(
    rows: np.ndarray,
    columns: np.ndarray,
    first: int,
    floor: np.float32,
    nodes: np.ndarray,
    skipped: CsrIndices,
) -> tuple[np.ndarray, np.ndarray]:
    """The tile is never held. Where it has a pair to give, those 64 entries are made again."""
    height, width = len(rows), len(nodes)
    above = np.zeros((height, -(-width // 64)), np.uint64)
    room, most = np.empty(_PIECE[0] * _PIECE[1], np.float32), 0
    for left in range(0, width, _PIECE[1]):
        for top in range(0, min(height, left + _PIECE[1]), _PIECE[0]):
            tall, wide = min(_PIECE[0], height - top), min(_PIECE[1], width - left)
            piece = room[: tall * wide].reshape(tall, wide)
            dense_kernels.product(rows[top : top + tall], columns, piece, False, first + left)
            for i in range(tall):
                for start in range(0, wide, 64):
                    lanes = load(zeros(64), piece, i * wide + start, wide - start)
                    above[top + i, (left + start) // 64] = word = positive_bits(lanes + -floor)
                    most += count_bits(word)
    pairs, values = np.empty((most, 2), np.int64), np.empty(most, np.float32)
    found = 0
    skipped_by = np.full(len(skipped.indptr), -1, np.int32)
    for i in range(height):
        for entry in range(skipped.indptr[nodes[i]], skipped.indptr[nodes[i] + 1]):
            skipped_by[skipped.indices[entry]] = i
        for start in range(0, width, 64):
            word, lanes = above[i, start // 64], zeros(64)
            if not word:
                continue
            for k in range(len(columns)):
                at = k * columns.shape[1] + first + start
                lanes += load(lanes, columns, at, width - start) * rows[i, k]
            store(lanes, room, 0, 64)
            while word:
                j = start + lowest_bit(word)
                word &= word - np.uint64(1)
                if i < j < width and skipped_by[nodes[j]] != i:
                    pairs[found, 0], pairs[found, 1] = nodes[i], nodes[j]
                    values[found] = room[j - start]
                    found += 1
    return pairs[:found], values[:found]


def _scan_by_threads(
    rows: Tensor, columns: Tensor, first: int, floor: float, nodes: np.ndarray, skipped: CsrIndices
) -> tuple[np.ndarray, np.ndarray]:
    """Each band of rows is a tile of its own, whose diagonal starts further along."""
    threads = min(torch.get_num_threads(), 1 + len(rows) * len(nodes) // _LEAST_SHARED)
    height, own, other, found = -(-len(rows) // threads), array(rows), array(columns), {}

    def scan(top: int) -> None:
        band, least = own[top : top + height], np.float32(floor)
        found[top] = _scan_loop(band, other, first + top, least, nodes[top:], skipped)

    share_out(scan, tops := range(0, len(rows), height), threads)
    pairs, values = zip(*(found[top] for top in tops), strict=True)
    return np.concatenate(pairs), np.concatenate(values)


def _scan_gather(
    rows: Tensor, columns: Tensor, first: int, floor: float, nodes: np.ndarray, skipped: CsrIndices
) -> tuple[np.ndarray, np.ndarray]:
    tile = rows @ columns[:, first : first + len(nodes)]
    size = len(skipped.indptr) - 1
    ones = np.ones(len(skipped.indices))
    barred = sparse.csr_array((ones, skipped.indices, skipped.indptr), (size, size))
    barred_in_tile = barred[nodes[: len(tile)]][:, nodes].tocoo()
    above = (tile > floor).triu_(1)
    above[*(torch.as_tensor(each, device=tile.device) for each in barred_in_tile.coords)] = False
    return nodes[above.nonzero().cpu().numpy()], tile[above].cpu().numpy()


def _thin_gather(left: Tensor, right: Tensor, pairs: np.ndarray) -> np.ndarray:
    i, j = torch.as_tensor(pairs, device=left.device).T
    return (row_products(left, i, right, j) + row_products(left, j, right, i)).cpu().numpy()


def _mixed_gather(mix: sparse.csr_array, table: Tensor, pairs: np.ndarray) -> np.ndarray:
    values = np.zeros(len(pairs), np.float32)
    for start in range(0, len(pairs), _CHUNK):
        chunk = pairs[start : start + _CHUNK]
        for i, j in (chunk.T, chunk.T[::-1]):
            rows = mix[i]  # shifted to where row j lies in the flattened table
            flat = rows.indices + np.repeat(j * table.shape[1], np.diff(rows.indptr))
            picks = sparse.csr_array((rows.data, flat, rows.indptr), (len(chunk), table.numel()))
            product = SparseMatrix.from_scipy(picks, table.device) @ table.reshape(-1, 1)
            values[start : start + _CHUNK] += product.squeeze(1).cpu().numpy()
    return values


ON_CPU = PairKernels(
    lambda left, right, pairs: _thin_loop(array(left), array(right), pairs),
    lambda mix, table, pairs: _mixed_loop(mix.indptr, mix.indices, mix.data, table.numpy(), pairs),
    _scan_by_threads,
)
ON_ANY_DEVICE = PairKernels(_thin_gather, _mixed_gather, _scan_gather)
