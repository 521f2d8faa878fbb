"""A smooth cost for each scored pair, whose sum falls as the metric does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit

from graphrobust.metrics.losses import margins_and_stakes
from graphrobust.metrics.metric import HITS, OF_THE_RANKING, Metric

_GRID = 96
_TINY = 1e-12


class Standing(NamedTuple):
    """Each pair's `margin`, which the attacker lowers: how far the class `own` leads `rival`."""

    margin: np.ndarray
    own: np.ndarray
    rival: np.ndarray
    stakes: np.ndarray


Curve = Callable[[np.ndarray], np.ndarray]  # from each pair's margin to its cost


class PairCosts:
    """For pairs with these labels. Margins are in units of their spread on the clean graph."""

    def __init__(self, metric: Metric, labels: np.ndarray, clean: np.ndarray) -> None:
        """`clean` has the scores of all test pairs, whichever are attacked."""
        self._metric = metric
        self._labels = labels
        leads = clean.max(axis=1) - clean.min(axis=1)
        self._unit = float(np.sqrt(np.mean(leads**2))) or 1.0

    def standing(self, scores: np.ndarray) -> Standing:
        """A pair for which the model gives no number is lost."""
        is_lost = ~np.isfinite(scores).all(axis=1)
        finite = torch.as_tensor(np.where(is_lost[:, None], 0, scores))
        parts = margins_and_stakes(self._metric, finite, torch.as_tensor(self._labels))
        margin, own, rival, stakes = (each.numpy() for each in parts)
        return Standing(np.where(is_lost, -1e3, margin / self._unit), own, rival, stakes)

    def value(self, scores: np.ndarray) -> float:
        """The metric itself."""
        is_lost = ~np.isfinite(scores).all(axis=1)
        if is_lost.any():
            wrong = np.where(np.arange(scores.shape[1]) == self._labels[:, None], -1e4, 0)
            scores = np.where(is_lost[:, None], wrong, scores)
        return self._metric.score(scores, self._labels) or 0.0

    def curve(self, now: Standing, blur: float) -> Curve:
        """Each pair's cost if it alone moves from where it stands `now`."""
        is_positive = self._labels == self._metric.ranked_class
        if self._metric.name not in OF_THE_RANKING or is_positive.all() or not is_positive.any():
            stakes = now.stakes / max(now.stakes.sum(), _TINY)
            return lambda margin: stakes * _step(margin / blur)
        signs = np.where(is_positive, 1, -1)
        ranking = signs * now.margin
        within = ranking.clip(-20, 20)  # a lost pair must not stretch the grid
        grid = np.linspace(within.min() - 3, within.max() + 3, _GRID)
        positives, negatives = (
            _counts(grid, ranking[each]) for each in (is_positive, ~is_positive)
        )
        is_auc = self._metric.name == "roc_auc"
        # Where only the top counts, long tails would let the mass of negatives outweigh it.
        above = (_step if is_auc else expit)(
            (grid[:, None] - grid) / (blur if is_auc else blur / 3)
        )
        worth, slope = self._worth(negatives @ above, positives @ above, negatives.sum())
        of_positive = worth / positives.sum()
        of_negative = above @ (positives * slope) / positives.sum()

        def costs(margin: np.ndarray) -> np.ndarray:
            tables = (np.interp(signs * margin, grid, each) for each in (of_positive, of_negative))
            return np.where(is_positive, *tables)

        return costs

    def _worth(
        self, negatives: np.ndarray, positives: np.ndarray, all_negatives: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """What a positive with so many of each above it adds, and its slope in the negatives."""
        name = self._metric.name
        if name == "roc_auc":
            return 1 - negatives / all_negatives, np.full(len(negatives), -1 / all_negatives)
        if name in HITS:
            worth = 1 / (1 + (negatives / HITS[name]) ** 2)
            return worth, -2 * negatives * (worth / HITS[name]) ** 2
        hits = 1 if name == "mrr" else positives + 1
        return hits / (hits + negatives), -hits / (hits + negatives) ** 2


def _step(lead: np.ndarray) -> np.ndarray:
    """From 0 to 1. Its tails are long, so that a pair which is far from turning still counts."""
    return 0.5 + 0.5 * lead / (abs(lead) + 1)


def _counts(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value is shared between the two points around it."""
    places = np.interp(values, grid, np.arange(len(grid)))
    lower = np.minimum(places.astype(np.int64), len(grid) - 2)
    upper = places - lower
    return np.bincount(lower, 1 - upper, len(grid)) + np.bincount(lower + 1, upper, len(grid))
