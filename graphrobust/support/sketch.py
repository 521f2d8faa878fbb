"""A few numbers that stand for an array, and that can be compared up to rounding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_PROJECTIONS = 4
_NOT_A_NUMBER = 1000.0  # no float's arcsinh is as large


def sketch(values: Any) -> list[float]:
    """The norm and some random projections, which a change in any one value moves."""
    flat = np.asarray(values, np.float64).ravel()
    # Compressed, or one huge value would hide a change in all the others.
    flat = np.nan_to_num(np.arcsinh(flat), nan=_NOT_A_NUMBER, posinf=800, neginf=-800)
    rng = np.random.default_rng(0)
    projections = [flat @ rng.standard_normal(len(flat)) for _ in range(_PROJECTIONS)]
    return [float(each) for each in (np.linalg.norm(flat), *projections)]


def sketches_agree(first: Sequence[float], second: Sequence[float], rounding: float) -> bool:
    """`rounding` is a share of the values' norm."""
    return np.allclose(first, second, rtol=0, atol=rounding * first[0])
