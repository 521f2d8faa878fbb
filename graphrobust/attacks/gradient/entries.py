"""Picking entries out of a factored pair gradient: loops for a CPU, and gathers for any device."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.compute.compiled import array
from graphrobust.compute.jit import jit
from graphrobust.compute.lanes import count_bits, load, lowest_bit, positive_bits, total, zeros
from graphrobust.compute.sparse import SparseMatrix, row_products

_CHUNK = 2**16


class Neighbours(NamedTuple):
    """Pairs as the index arrays of a symmetric CSR matrix."""

    indptr: np.ndarray
    indices: np.ndarray


class Kernels(NamedTuple):
    """`thin` gives rows_i · columns_j, and `mixed` gives mix_i · table_j + mix_j · table_i.

    `scan` gives the pairs right of a tile's diagonal that exceed a floor and are not skipped, with
    their values. The tile's row or column i is `nodes[i]`.
    """

    thin: Callable[[Tensor, Tensor, np.ndarray], np.ndarray]
    mixed: Callable[[sparse.csr_array, Tensor, np.ndarray], np.ndarray]
    scan: Callable[[Tensor, float, np.ndarray, Neighbours], tuple[np.ndarray, np.ndarray]]


@jit(nogil=True)
def _thin_loop(rows: np.ndarray, columns: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    values, width = np.empty(len(pairs), np.float32), rows.shape[1]
    for at in range(len(pairs)):
        row, column, sums = pairs[at, 0] * width, pairs[at, 1] * width, zeros(16)
        for start in range(0, width, 16):
            own = load(sums, rows, row + start, width - start)
            sums += own * load(sums, columns, column + start, width - start)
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
    tile: np.ndarray, floor: np.float32, nodes: np.ndarray, skipped: Neighbours
) -> tuple[np.ndarray, np.ndarray]:
    height, width = tile.shape
    above = np.zeros((height, -(-width // 64)), np.uint64)
    most = 0
    for i in range(height):
        for start in range(i // 64 * 64, width, 64):
            lanes = load(zeros(64), tile, i * width + start, width - start)
            above[i, start // 64] = word = positive_bits(lanes + -floor)
            most += count_bits(word)
    pairs, values = np.empty((most, 2), np.int64), np.empty(most, np.float32)
    found = 0
    skipped_by = np.full(len(skipped.indptr), -1)
    for i in range(height):
        for entry in range(skipped.indptr[nodes[i]], skipped.indptr[nodes[i] + 1]):
            skipped_by[skipped.indices[entry]] = i
        for start in range(0, width, 64):
            word = above[i, start // 64]
            while word:
                j = start + lowest_bit(word)
                word &= word - np.uint64(1)
                if i < j < width and skipped_by[nodes[j]] != i:
                    pairs[found, 0], pairs[found, 1] = nodes[i], nodes[j]
                    values[found] = tile[i, j]
                    found += 1
    return pairs[:found], values[:found]


def _scan_gather(
    tile: Tensor, floor: float, nodes: np.ndarray, skipped: Neighbours
) -> tuple[np.ndarray, np.ndarray]:
    size = len(skipped.indptr) - 1
    ones = np.ones(len(skipped.indices))
    barred = sparse.csr_array((ones, skipped.indices, skipped.indptr), (size, size))
    barred_in_tile = barred[nodes[: len(tile)]][:, nodes].tocoo()
    rows, columns = (torch.as_tensor(each, device=tile.device) for each in barred_in_tile.coords)
    above = (tile > floor).triu_(1)
    above[rows, columns] = False
    return nodes[above.nonzero().cpu().numpy()], tile[above].cpu().numpy()


def _thin_gather(rows: Tensor, columns: Tensor, pairs: np.ndarray) -> np.ndarray:
    ends = torch.as_tensor(pairs, device=rows.device)
    return row_products(rows, ends[:, 0], columns, ends[:, 1]).cpu().numpy()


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


ON_CPU = Kernels(
    lambda rows, columns, pairs: _thin_loop(array(rows), array(columns), pairs),
    lambda mix, table, pairs: _mixed_loop(mix.indptr, mix.indices, mix.data, table.numpy(), pairs),
    lambda tile, floor, nodes, skipped: _scan_loop(array(tile), np.float32(floor), nodes, skipped),
)
ON_ANY_DEVICE = Kernels(_thin_gather, _mixed_gather, _scan_gather)
