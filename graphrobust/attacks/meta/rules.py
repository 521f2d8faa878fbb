"""Which flips Metattack and Nettack may make: none isolates a node or shows in the degrees."""

import numpy as np

_LEAST_DEGREE = 2  # where the power law starts


class FlipRules:
    def __init__(
        self,
        degrees: np.ndarray,
        *,
        allow_singletons: bool,
        degree_cutoff: float | None,
        clean_degrees: np.ndarray | None = None,
    ) -> None:
        """`clean_degrees` are needed only if some flips have been made."""
        self._degrees = degrees.astype(np.int64)
        self._allow_singletons = allow_singletons
        self._cutoff = degree_cutoff
        self._current = _tail(self._degrees).sum(-1)
        self._clean = self._current if clean_degrees is None else _tail(clean_degrees).sum(-1)

    def allowed(self, pairs: np.ndarray, change: int) -> np.ndarray:
        """For each pair, whether it alone may be added (`change` 1) or removed (−1)."""
        allowed = np.ones(len(pairs), dtype=bool)
        if not self._allow_singletons:
            allowed &= (self._degrees[pairs] + change > 0).all(axis=1)
        if self._cutoff is not None:
            allowed &= self.likelihood_ratio(pairs, change) < self._cutoff
        return allowed

    def apply(self, pair: np.ndarray, change: int) -> None:
        self._current = self._after(pair[None], change)[:, 0]
        self._degrees[pair] += change

    def likelihood_ratio(self, pairs: np.ndarray, change: int) -> np.ndarray:
        """Twice the log-likelihood that a power law each for clean and new degrees gains on one."""
        clean = self._clean[:, None]
        changed = self._after(pairs, change)
        separate = _log_likelihood(clean) + _log_likelihood(changed)
        return 2 * (separate - _log_likelihood(clean + changed))

    def _after(self, pairs: np.ndarray, change: int) -> np.ndarray:
        ends = self._degrees[pairs]
        return self._current[:, None] + (_tail(ends + change) - _tail(ends)).sum(-1)


def _tail(degrees: np.ndarray) -> np.ndarray:
    """Each degree's part of a power law's two statistics: the count, and the sum of logarithms."""
    inside = degrees >= _LEAST_DEGREE
    return np.stack([inside, np.log(np.where(inside, degrees, 1))])


def _log_likelihood(statistics: np.ndarray) -> np.ndarray:
    """Of the fitted power law, in the form of the test in Zügner et al. (KDD 2018)."""
    count, log_sum = statistics
    alpha = 1 + count / np.maximum(log_sum - count * np.log(_LEAST_DEGREE - 0.5), 1e-12)
    return count * np.log(alpha) + count * alpha * np.log(_LEAST_DEGREE) - (alpha + 1) * log_sum
