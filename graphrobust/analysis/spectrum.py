"""The spectral view of labels and filters, by sparse products alone. λ is an eigenvalue of I − P, from 0 to 2."""

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import sparse

from graphrobust.graphs.graph import UNLABELLED

BANDS = 10
_MOMENTS = 128


def propagation(adjacency: sparse.csr_array, *, loops: bool = False) -> sparse.csr_array:
    """P, or with `loops` Â."""
    matrix = adjacency.astype(np.float64)
    matrix = matrix + sparse.eye_array(matrix.shape[0], format="csr") if loops else matrix
    degrees = matrix.sum(axis=1)
    scale = sparse.diags_array((degrees > 0) / np.sqrt(np.maximum(degrees, 1)))
    return sparse.csr_array(scale @ matrix @ scale)


def label_signal(y: np.ndarray, classes: int) -> np.ndarray:
    """One-hot rows less their mean. For two classes the columns are ±Δy/2. Unlabelled nodes have 0."""
    return ((y[:, None] == np.arange(classes)) - 1 / classes) * (y != UNLABELLED)[:, None]


def response(coefficients: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """g(λ) = Σ w_k (1 − λ)^k."""
    return polyval(1 - eigenvalues, coefficients)


def filtered(
    operator: sparse.csr_array, coefficients: np.ndarray, signal: np.ndarray
) -> np.ndarray:
    total = np.zeros(signal.shape)
    for weight in coefficients[::-1]:
        total = operator @ total + weight * signal
    return total


def band_energies(operator: sparse.csr_array, signal: np.ndarray) -> list[float]:
    """The signal's share of energy in each of `BANDS` equal bands of λ.

    By the kernel polynomial method: Chebyshev moments with Jackson's damping, which blurs λ by 0.025 at most.
    """
    moments = np.empty(_MOMENTS)
    previous, current = signal, operator @ signal
    moments[:2] = np.vdot(signal, previous), np.vdot(signal, current)
    for k in range(1, _MOMENTS // 2):  # each product gives two moments
        previous, current = current, 2 * (operator @ current) - previous
        moments[2 * k : 2 * k + 2] = (
            2 * np.array([np.vdot(previous, previous), np.vdot(previous, current)]) - moments[:2]
        )
    orders, step = np.arange(1, _MOMENTS), np.pi / (_MOMENTS + 1)
    damping = (1 - orders / (_MOMENTS + 1)) * np.cos(step * orders) + np.sin(
        step * orders
    ) / np.tan(step) / (_MOMENTS + 1)
    angles = np.arccos(1 - np.linspace(0, 2, BANDS + 1))
    below = angles + 2 * np.sin(np.outer(angles, orders)) @ (
        damping * moments[1:] / (moments[0] * orders)
    )
    return np.maximum(np.diff(below) / np.pi, 0).tolist()


def signed_homophily(reached: np.ndarray, y: np.ndarray) -> float:
    """(1/n) Σ_ij M_ij · (+1 for the same label, else −1), given M times the one-hot labels."""
    labelled = np.flatnonzero(y != UNLABELLED)
    return float(2 * reached[labelled, y[labelled]].sum() - reached[labelled].sum()) / len(labelled)


def filtered_homophily(
    operator: sparse.csr_array, coefficients: np.ndarray, y: np.ndarray
) -> float:
    """Σ w_k H_{k+1}: the homophily that the filter leaves one hop away."""
    one_hot = (y[:, None] == np.arange(y.max() + 1)).astype(np.float64)
    return signed_homophily(filtered(operator, coefficients, operator @ one_hot), y)


def regression_loss(labels: np.ndarray, output: np.ndarray) -> float | None:
    """The spectral regression loss of a filter's `output`: 2 − 2·cos(labels, output)."""
    norms = float(np.linalg.norm(labels) * np.linalg.norm(output))
    return 2 - 2 * float(np.vdot(labels, output)) / norms if norms else None
