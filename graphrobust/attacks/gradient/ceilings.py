"""Upper bounds on the rows of a factored gradient: loops for a CPU, and torch for any device."""

import numpy as np
import torch
from torch import Tensor

from graphrobust.compute.compiled import array
from graphrobust.compute.jit import jit

_TINY = 1e-30


def row_ceilings(left: Tensor, right: Tensor) -> Tensor:
    """At least max_j left_i · right_j, by a ball or a box around `right`, whichever is tighter."""
    centre = right.mean(0)
    spread = right - centre
    low, high = -column_maxima(-spread), column_maxima(spread)
    reach = torch.maximum(high, -low)
    radius = (spread.square_() @ reach.square().clamp_min(_TINY).reciprocal()).max().sqrt()
    ball = (left.square() @ reach.square()).sqrt() * radius
    box = left @ ((high + low) / 2) + left.abs() @ ((high - low) / 2)
    return left @ centre + torch.minimum(ball, box)


def column_maxima(table: Tensor) -> Tensor:
    return torch.from_numpy(_maxima_loop(array(table))) if table.is_cpu else table.amax(0)


def greatest_shares(table: Tensor, highest: Tensor) -> Tensor:
    """For each row, the least r ≥ 0 with row ≤ r · highest. No column may exceed `highest`."""
    inverse = highest.clamp_min(_TINY).reciprocal()
    if not table.is_cpu:
        return (table.clamp_min(0) * inverse).amax(1)
    return torch.from_numpy(_shares_loop(array(table), inverse.numpy()))


@jit(nogil=True)
def _shares_loop(table: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """Positive floats are ordered as their bits are, and a maximum of integers is vectorised."""
    shares = np.zeros(len(table), np.int32)
    for row in range(len(table)):
        top = np.int32(0)
        for column in range(len(inverse)):
            top = max(top, np.float32(table[row, column] * inverse[column]).view(np.int32))
        shares[row] = top
    return shares.view(np.float32)


@jit(nogil=True)
def _maxima_loop(table: np.ndarray) -> np.ndarray:
    """A column that holds something other than a number gives that."""
    highest = table[0].copy()
    for row in range(len(table)):
        for column in range(len(highest)):
            value = table[row, column]
            is_higher = (value > highest[column]) | (value != value)
            highest[column] = value if is_higher else highest[column]
    return highest
