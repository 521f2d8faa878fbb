"""The flips that each node has left, as plain arrays, and the compiled tests that read them."""

from typing import NamedTuple

import numpy as np

from graphrobust.attacks.constraints import ADDITIONS, FLIPS, REMOVALS
from graphrobust.compute.jit import jit, jit_inner


class Quotas(NamedTuple):
    """`AllowedChanges` for compiled loops. Only the functions here read `left`."""

    left: np.ndarray


@jit_inner
def is_open(quotas: Quotas, node: int) -> bool:
    """Whether the node's own budget has another flip."""
    return quotas.left[FLIPS, node] > 0


@jit_inner
def has_room(quotas: Quotas, node: int, is_removal: bool) -> bool:
    """Whether the node could be an end of another removal, or of another addition."""
    return is_open(quotas, node) and quotas.left[REMOVALS if is_removal else ADDITIONS, node] > 0


@jit_inner
def spend_flip(quotas: Quotas, first: int, second: int, is_removal: bool, amount: int) -> None:
    """In place. The amount −1 gives a flip back."""
    for node in (first, second):
        quotas.left[FLIPS, node] -= amount
        quotas.left[REMOVALS if is_removal else ADDITIONS, node] -= amount


@jit(nogil=True)
def shares_in_order(
    left: np.ndarray, pairs: np.ndarray, present: np.ndarray, wanted: np.ndarray, budget: float
) -> np.ndarray:
    """Each pair gets as much of its `wanted` weight as the budget and both its ends have `left`."""
    shares = np.zeros(len(pairs), np.float32)
    for at in range(len(pairs)):
        if budget <= 0:
            break
        first, second = pairs[at, 0], pairs[at, 1]
        kind = REMOVALS if present[at] else ADDITIONS
        share = min(wanted[at], budget, left[FLIPS, first], left[FLIPS, second])
        share = min(share, left[kind, first], left[kind, second])
        for node in (first, second):
            left[FLIPS, node] -= share
            left[kind, node] -= share
        budget -= share
        shares[at] = share
    return shares
