"""Flip weights within the nodes' own budgets (Gosch et al., NeurIPS 2023)."""

from typing import TYPE_CHECKING

import numpy as np

from graphrobust.compute.jit import jit

if TYPE_CHECKING:
    from graphrobust.attacks.rules import Rules


def within_rules(
    rules: "Rules", pairs: np.ndarray, present: np.ndarray, values: np.ndarray, budget: int
) -> np.ndarray:
    """By falling value, each pair gets what the budget and both its ends still allow, up to 1."""
    positive = np.flatnonzero(values > 0)
    usable = positive[rules.allowed(pairs[positive], present[positive])]
    order = usable[np.argsort(-values[usable], kind="stable")]
    wanted = np.minimum(values[order], 1).astype(np.float32)
    weights = np.zeros(len(values), np.float32)
    weights[order] = shares_in_order(rules, pairs[order], present[order], wanted, budget)
    return weights


def shares_in_order(
    rules: "Rules", pairs: np.ndarray, present: np.ndarray, wanted: np.ndarray, budget: int
) -> np.ndarray:
    """The same for allowed pairs in their given order. Nothing is spent."""
    flips_left, removals_left = rules.flips_left.astype(float), rules.removals_left.astype(float)
    ends = np.ascontiguousarray(pairs, np.int64)
    return _shares(ends, present, wanted, float(budget), flips_left, removals_left)


@jit(nogil=True)
def _shares(
    pairs: np.ndarray,
    present: np.ndarray,
    wanted: np.ndarray,
    budget: float,
    flips_left: np.ndarray,
    removals_left: np.ndarray,
) -> np.ndarray:
    shares = np.zeros(len(pairs), np.float32)
    for at in range(len(pairs)):
        if budget <= 0:
            break
        first, second = pairs[at, 0], pairs[at, 1]
        share = min(wanted[at], budget, flips_left[first], flips_left[second])
        if present[at]:
            share = min(share, removals_left[first], removals_left[second])
            removals_left[first] -= share
            removals_left[second] -= share
        flips_left[first] -= share
        flips_left[second] -= share
        budget -= share
        shares[at] = share
    return shares
