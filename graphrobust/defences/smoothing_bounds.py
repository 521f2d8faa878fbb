"""The certificate of sparse smoothing: from counts of votes to what holds within a radius."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import betaincinv
from scipy.stats import binom

from graphrobust.defences.guarantee import Guarantee
from graphrobust.defences.smoothing import Noise

LARGEST_RADIUS = 100  # nothing beyond it is certified
_ROUNDING = 1e-12


def least_probability(p: np.ndarray, noise: Noise, additions: int, removals: int) -> np.ndarray:
    """ρ: the least chance on the attacked graph of an event with chance `p` on the clean one.

    All that tells the two apart is how many of the attacked pairs the noise moves away from their
    clean state. The fewer, the likelier the clean graph, so the worst event takes the low counts.
    """
    clean = _counts(additions, noise.p_add, removals, noise.p_remove)
    attacked = _counts(additions, 1 - noise.p_remove, removals, 1 - noise.p_add)
    occurs = clean > 0
    clean_mass, attacked_mass = (np.cumsum([0, *each[occurs]]) for each in (clean, attacked))
    return np.interp(p, clean_mass, attacked_mass)


def _counts(first: int, first_chance: float, second: int, second_chance: float) -> np.ndarray:
    return np.convolve(_binomial(first, first_chance), _binomial(second, second_chance))


@lru_cache(maxsize=1024)
def _binomial(trials: int, chance: float) -> np.ndarray:
    return binom.pmf(np.arange(trials + 1), trials, chance)


def lower_bound(hits: np.ndarray, trials: int, confidence: float) -> np.ndarray:
    """Clopper and Pearson's, one-sided."""
    counts, places = np.unique(hits, return_inverse=True)
    bounds = betaincinv(counts.clip(min=1), trials - counts + 1, 1 - confidence)
    return np.where(counts > 0, bounds, 0.0)[places].reshape(hits.shape)


@dataclass(frozen=True, eq=False)
class SmoothCertificate:
    """`predicted` comes from other noise than `votes`. `flips` is "add", "remove" or "both"."""

    predicted: np.ndarray
    votes: np.ndarray
    noise: Noise
    confidence: float
    flips: str

    @cached_property
    def radii(self) -> np.ndarray:
        """−1 where not even the prediction on the clean graph is sure."""
        own = self._at_least(self.votes[np.arange(len(self.votes)), self.predicted])
        radii = np.full(len(own), -1)
        holding = np.arange(len(own))
        for radius in range(LARGEST_RADIUS + 1):
            holding = holding[self._within(own[holding], radius) > 0.5 + _ROUNDING]
            if not len(holding):
                break
            radii[holding] = radius
        return radii

    def at(self, radius: int) -> Guarantee:
        possible = np.arange(self.votes.shape[1]) == self.predicted[:, None]
        possible[self.radii < radius] = True
        lowest = self._within(self._at_least(self.votes), radius)
        others = self._within(self._at_least(self._trials - self.votes), radius)
        return Guarantee(possible, lowest, 1 - others)

    @property
    def _trials(self) -> int:
        return int(self.votes[0].sum())

    def _at_least(self, hits: np.ndarray) -> np.ndarray:
        return lower_bound(hits, self._trials, self.confidence)

    def _within(self, p: np.ndarray, radius: int) -> np.ndarray:
        """ρ for the worst mix of additions and removals. Fewer flips never lower it."""
        if radius > LARGEST_RADIUS:
            return np.zeros_like(p)
        mixes = {"add": [radius], "remove": [0], "both": range(radius + 1)}[self.flips]
        least = p
        for additions in mixes:
            least = np.minimum(
                least, least_probability(p, self.noise, additions, radius - additions)
            )
        return least
