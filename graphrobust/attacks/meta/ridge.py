"""Logistic regression with a ridge penalty, fitted to its optimum, and the gradient through that.

At the optimum HᵀR + λW = 0, with R the loss's gradient for the logits. Differentiating this takes
one linear solve, and gives a gradient for H of rank 2C, whatever the number of steps was.
"""

import numpy as np
from scipy import linalg
from scipy.special import log_softmax

_TOLERANCE = 1e-4
_MOST_NEWTON_STEPS = 50
_JITTER = 1e-6  # of K's mean diagonal: two training nodes may have the same row


class Ridge:
    """`weights` minimise Σ_i shares[i] · cross-entropy(h_i·W, one_hot_i) + penalty · ‖W‖² / 2."""

    def __init__(
        self, h: np.ndarray, one_hot: np.ndarray, shares: np.ndarray, penalty: float, steps: int
    ) -> None:
        self._h = h
        self._one_hot = one_hot.astype(h.dtype)
        self._shares = shares.astype(h.dtype)[:, None]
        self._penalty = float(penalty)
        self._steps = steps  # the most in each linear solve
        # With fewer rows than columns, a square factor of K = H·Hᵀ gives the same fit faster.
        self._is_reduced = len(h) < h.shape[1]
        self._design = _square_factor(h) if self._is_reduced else h
        self.weights = self._in_features(self._fit())

    def backward(self, for_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From a gradient for `weights` to L and U: that for H is L · [`weights`, U]ᵀ."""
        if self._is_reduced:
            inside = linalg.solve_triangular(self._design, self._h @ for_weights, lower=True)
            outside = for_weights - self._in_features(inside)  # it meets only the penalty
            solved = self._in_features(self._solve(inside, _TOLERANCE)) + outside / self._penalty
        else:
            solved = self._solve(for_weights, _TOLERANCE)
        return np.hstack([self._curved(self._h @ -solved), self._residuals()]), -solved

    def _fit(self) -> np.ndarray:
        """Newton's method, with each step halved until the loss falls."""
        weights = np.zeros((self._design.shape[1], self._one_hot.shape[1]), self._h.dtype)
        loss = self._move_to(weights)
        first_size = 0.0
        for _ in range(_MOST_NEWTON_STEPS):
            gradient = self._design.T @ self._residuals() + self._penalty * weights
            size = float(np.linalg.norm(gradient))
            first_size = first_size or size
            if size <= _TOLERANCE * first_size:
                break
            step = self._solve(gradient, min(0.3, (size / first_size) ** 0.5))
            while (reached := self._move_to(weights - step)) > loss * (1 + 1e-6):
                step /= 2
            weights, loss = weights - step, reached
        return weights

    def _move_to(self, weights: np.ndarray) -> float:
        """Keeps the probabilities there, and gives the loss."""
        logarithms = log_softmax(self._design @ weights, axis=1)
        self._probabilities = np.exp(np.maximum(logarithms, -30))  # denormal numbers are slow
        fit = -np.vdot(self._shares * self._one_hot, logarithms)
        return float(fit + self._penalty * np.vdot(weights, weights) / 2)

    def _residuals(self) -> np.ndarray:
        return self._shares * (self._probabilities - self._one_hot)

    def _curved(self, change: np.ndarray) -> np.ndarray:
        """What a change of the logits does to the residuals."""
        weighted = self._probabilities * change
        return self._shares * (weighted - self._probabilities * weighted.sum(1, keepdims=True))

    def _solve(self, target: np.ndarray, tolerance: float) -> np.ndarray:
        """Hessian⁻¹ · target by conjugate gradients. SciPy's overhead would exceed the products."""
        solution = np.zeros_like(target)
        rest = direction = target
        size = np.vdot(rest, rest)
        enough = tolerance**2 * size
        for _ in range(self._steps):
            if not size > enough:
                break
            image = self._design.T @ self._curved(self._design @ direction)
            image += self._penalty * direction
            length = size / np.vdot(direction, image)
            solution += length * direction
            rest = rest - length * image
            before, size = size, np.vdot(rest, rest)
            direction = rest + size / before * direction
        return solution

    def _in_features(self, weights: np.ndarray) -> np.ndarray:
        if not self._is_reduced:
            return weights
        return self._h.T @ linalg.solve_triangular(self._design, weights, lower=True, trans="T")


def _square_factor(h: np.ndarray) -> np.ndarray:
    gram = (h @ h.T).astype(np.float64)
    jitter = _JITTER * gram.trace() / len(gram) or _JITTER
    while True:
        try:
            factor = linalg.cholesky(gram + jitter * np.eye(len(gram)), lower=True)
        except linalg.LinAlgError:  # rounding has left an eigenvalue below zero
            jitter *= 10
        else:
            return np.ascontiguousarray(factor, h.dtype)
