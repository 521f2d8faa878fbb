"""Means with intervals, paired comparisons, and the area under a robustness curve."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit  # scipy.stats takes a second to import

RAUC_BUDGET = 0.15
LEVEL = 0.05
LEAST_SEEDS = 3  # for a test: the spread of two differences says next to nothing


class Estimate(NamedTuple):
    """A mean of `n` values. `margin` is half of Student's 95% interval, and one value has none."""

    mean: float
    margin: float | None
    n: int

    def times(self, factor: float) -> "Estimate":
        return Estimate(factor * self.mean, self.margin and factor * self.margin, self.n)

    def spread(self, kind: str) -> float | None:
        """The margin for "ci", the sample's standard deviation for "sd", and else nothing."""
        if kind == "sd" and self.margin is not None:
            return float(self.margin * math.sqrt(self.n) / stdtrit(self.n - 1, 0.975))
        return self.margin if kind == "ci" else None


class PairedTest(NamedTuple):
    """A test of the mean lead over a reference, `difference`, on the `n` seeds that both have."""

    difference: float
    n: int
    p: float
    p_holm: float

    @property
    def significant(self) -> bool:
        return self.p_holm < LEVEL


def estimate(values: Sequence[float]) -> Estimate:
    n = len(values)
    margin = float(stdtrit(n - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(n)) if n > 1 else None
    return Estimate(float(np.mean(values)), margin, n)


def paired_p(differences: Sequence[float]) -> float | None:
    """Two-sided, by Student's t.

    Scores move in steps of one node, so differences can be equal by chance. t is then undefined,
    and the sign test stands in.
    """
    n = len(differences)
    if n < 2:
        return None
    mean, spread = float(np.mean(differences)), float(np.std(differences, ddof=1))
    if spread < 1e-12:
        return 1.0 if abs(mean) < 1e-12 else 2.0 ** (1 - n)
    return float(2 * stdtr(n - 1, -abs(mean) / spread * math.sqrt(n)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction for the number of comparisons."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.take(p_values, order) * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled)
    return np.minimum(adjusted, 1).tolist()


def paired_tests(
    reference: Mapping[int, float], others: Mapping[str, Mapping[int, float]]
) -> dict[str, PairedTest]:
    """Scores by seed. Only those that share enough seeds with the reference get a test."""
    gaps = {
        name: [own[seed] - reference[seed] for seed in own if seed in reference]
        for name, own in others.items()
    }
    gaps = {name: own for name, own in gaps.items() if len(own) >= LEAST_SEEDS}
    p_values = {name: p for name, own in gaps.items() if (p := paired_p(own)) is not None}
    corrected = holm(list(p_values.values())) if p_values else []
    return {
        name: PairedTest(float(np.mean(gaps[name])), len(gaps[name]), p, p_holm)
        for (name, p), p_holm in zip(p_values.items(), corrected, strict=True)
    }


def rauc(accuracies: Mapping[float, float], floor: float) -> float | None:
    """The area between the score and an MLP's `floor` up to ratio 0.15, as a share of its most.

    The curve is made monotone, and is straight between the ratios given. None if they stop
    short of 0.15, or if none lies strictly between 0 and 0.15: the curve is then only a line
    that nothing measured.
    """
    ratios = sorted(accuracies)
    if ratios[0] > 0 or ratios[-1] < RAUC_BUDGET or ratios[1] >= RAUC_BUDGET or floor >= 1:
        return None
    curve = np.minimum.accumulate([accuracies[ratio] for ratio in ratios])
    crossing = np.interp(-floor, -curve, ratios)
    corners = np.unique(np.minimum([*ratios, crossing], RAUC_BUDGET))
    above_floor = np.maximum(np.interp(corners, ratios, curve) - floor, 0)
    return float(np.trapezoid(above_floor, corners) / (RAUC_BUDGET * (1 - floor)))
