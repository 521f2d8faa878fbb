"""The spectral view of labels and of trained polynomial filters, by sparse products alone.

P = D^-½ A D^-½ is the normalised adjacency, and λ an eigenvalue of I − P, from 0 to 2.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import sparse

from graphrobust.compute.runtime import share_out
from graphrobust.data.graph import Graph
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.views import View, view
from graphrobust.models import MODELS
from graphrobust.models.hardening import ADVERSARIAL

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

Table = Any  # nodes × classes, as a NumPy or a CSR array

BANDS = 10
_MOMENTS = 128
_BLOCK = 64
_MOST_THREADS = 4  # each holds four blocks in memory


def propagation(adjacency: sparse.csr_array, *, loops: bool = False) -> sparse.csr_array:
    """P, or with `loops` the same normalisation of A + I."""
    matrix = adjacency.astype(np.float64)
    if loops:
        matrix = matrix + sparse.eye_array(matrix.shape[0], format="csr")
    degrees = matrix.sum(axis=1)
    scale = sparse.diags_array((degrees > 0) / np.sqrt(np.maximum(degrees, 1)))
    return sparse.csr_array(scale @ matrix @ scale)


def one_hot_labels(y: np.ndarray) -> Table:
    """A row for each node, which is all zeros for an unlabelled one."""
    labelled = np.flatnonzero(y != UNLABELLED)
    ones = np.ones(len(labelled)), (labelled, y[labelled])
    return compact(sparse.coo_array(ones, (len(y), y.max() + 1)))


def compact(table: Table) -> Table:
    """Sparse for as long as that is faster."""
    if not sparse.issparse(table):
        return table
    is_empty_enough = table.shape[1] >= _BLOCK and table.nnz < np.prod(table.shape) / 4
    return table.tocsr() if is_empty_enough else table.toarray()


def label_signal(y: np.ndarray, classes: int) -> np.ndarray:
    """One-hot rows less their mean, so ±½ for two classes. Unlabelled nodes have 0."""
    centred = (y[:, None] == np.arange(classes)) - 1 / classes
    centred[y == UNLABELLED] = 0
    return centred


def response(coefficients: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """g(λ) = Σ w_k (1 − λ)^k."""
    return polyval(1 - eigenvalues, coefficients)


def filtered(
    operator: sparse.csr_array, coefficients: np.ndarray, signal: np.ndarray
) -> np.ndarray:
    """Σ w_k Pᵏ · signal, by Horner's rule."""
    total = np.zeros(signal.shape)
    for weight in coefficients[::-1]:
        total = operator @ total + weight * signal
    return total


def band_energies(operator: sparse.csr_array, signal: np.ndarray) -> list[float]:
    """The signal's share of energy in each of `BANDS` equal bands of λ.

    By the kernel polynomial method: Chebyshev moments with Jackson's damping, which blurs λ by
    0.025 at most.
    """
    moments = _chebyshev_moments(operator, signal)
    orders = np.arange(1, _MOMENTS)
    terms = _jackson_damping(orders) * moments[1:] / (moments[0] * orders)
    band_edges = np.linspace(0, 2, BANDS + 1)
    angles = np.arccos(1 - band_edges)
    # π times the share of the energy that lies below each edge.
    below = angles + 2 * np.sin(np.outer(angles, orders)) @ terms
    return np.maximum(np.diff(below) / np.pi, 0).tolist()


def _chebyshev_moments(operator: sparse.csr_array, signal: np.ndarray) -> np.ndarray:
    """⟨signal, T_k(P) · signal⟩ for each k below `_MOMENTS`.

    Many columns go in float32, whose rounding is far below the method's blur, and a block at a
    time, which stays in the CPU's cache.
    """
    if signal.ndim == 1 or signal.shape[1] < _BLOCK:
        return _moments_by((2 * operator).__matmul__, signal)
    from graphrobust.compute.sparse_kernels import product

    doubled = operator.indptr, operator.indices, 2 * operator.data.astype(np.float32)

    def times_doubled(block: np.ndarray) -> np.ndarray:
        product(doubled, block, out := np.empty_like(block))
        return out

    starts = range(0, signal.shape[1], _BLOCK)
    moments = np.empty((len(starts), _MOMENTS))

    def fill(start: int) -> None:
        block = signal[:, start : start + _BLOCK].astype(np.float32, "C")
        moments[start // _BLOCK] = _moments_by(times_doubled, block)

    share_out(fill, starts, min(os.cpu_count() or 1, _MOST_THREADS))
    return moments.sum(axis=0)


def _moments_by(
    times_doubled: Callable[[np.ndarray], np.ndarray], signal: np.ndarray
) -> np.ndarray:
    """Each product with 2P gives two."""

    def inner(left: np.ndarray, right: np.ndarray) -> float:
        if left.dtype == np.float64:
            return np.vdot(left, right)
        return np.vecdot(left, right).sum(dtype=np.float64)

    moments = np.empty(_MOMENTS)
    previous = signal
    current = times_doubled(signal) / 2
    moments[0] = inner(signal, previous)
    moments[1] = inner(signal, current)
    for k in range(1, _MOMENTS // 2):
        following = times_doubled(current)
        following -= previous
        previous, current = current, following
        moments[2 * k] = 2 * inner(previous, previous) - moments[0]
        moments[2 * k + 1] = 2 * inner(previous, current) - moments[1]
    return moments


def _jackson_damping(orders: np.ndarray) -> np.ndarray:
    """A factor for each moment, so that the truncated series does not ring at sharp peaks."""
    size = _MOMENTS + 1
    step = np.pi / size
    cosine_part = (1 - orders / size) * np.cos(step * orders)
    sine_part = np.sin(step * orders) / np.tan(step) / size
    return cosine_part + sine_part


def signed_homophily(reached: Table, y: np.ndarray) -> float:
    """(1/n) Σ_ij M_ij · (+1 for the same label, else −1), given M times the one-hot labels."""
    labelled = np.flatnonzero(y != UNLABELLED)
    to_own_label = reached[labelled, y[labelled]].sum()
    to_any_label = reached.sum(axis=1)[labelled].sum()
    return float(2 * to_own_label - to_any_label) / len(labelled)


def filtered_homophily(
    operator: sparse.csr_array, coefficients: np.ndarray, y: np.ndarray
) -> float:
    """Σ w_k H_{k+1}: the homophily that the filter leaves one hop away."""
    one_hop = operator @ one_hot_labels(y)
    return signed_homophily(filtered(operator, coefficients, one_hop), y)


def regression_loss(labels: np.ndarray, output: np.ndarray) -> float | None:
    """The spectral regression loss of a filter's `output`: 2 − 2·cos(labels, output)."""
    norms = float(np.linalg.norm(labels) * np.linalg.norm(output))
    return 2 - 2 * float(np.vdot(labels, output)) / norms if norms else None


def filter_terms(trained: "TrainedModel") -> list[dict[str, float]] | None:
    """None for a model that has no such filter."""
    from graphrobust.models.polynomial import PolynomialModel

    entry = MODELS.builtin.get(trained.info.model)
    if (
        entry is None
        or trained.info.harden not in (None, ADVERSARIAL)
        or trained.info.task != "node"
    ):
        return None
    model = entry.load()
    if not issubclass(model, PolynomialModel):
        return None
    weights = trained.weights["coefficients"].tolist()
    return [{"power": k * model.stride, "weight": weight} for k, weight in enumerate(weights)]


def coefficients_of(terms: list[dict[str, Any]]) -> np.ndarray:
    """A weight for every power."""
    coefficients = np.zeros(terms[-1]["power"] + 1)
    for term in terms:
        coefficients[term["power"]] = term["weight"]
    return coefficients


def label_energy(graph: Graph) -> dict[str, list[float]]:
    """The labels' share of energy in each band of λ.

    It is given before and after an attack, or under an inductive split for training and testing.
    """

    def bands(seen: View) -> list[float]:
        signal = label_signal(seen.y, graph.num_classes)
        return band_energies(propagation(seen.adjacency), signal)

    if graph.perturbation and not graph.separate:
        return {"clean": bands(view(graph.clean, "test")), "attacked": bands(view(graph, "test"))}
    if graph.split.inductive:
        return {"train": bands(view(graph, "train")), "test": bands(view(graph, "test"))}
    return {"clean": bands(view(graph, "test"))}


def spectral_view(trained: "TrainedModel", graph: Graph) -> dict[str, Any] | None:
    """The filter, and how it suits the graphs that training and testing see."""
    import torch

    from graphrobust.models.base import node_features
    from graphrobust.training.model_under_test import ModelUnderTest

    terms = filter_terms(trained)
    if terms is None:
        return None
    cpu = torch.device("cpu")
    model: Any = ModelUnderTest(trained, cpu).frozen()
    coefficients = coefficients_of(terms)
    # Any scale can move between the filter and the MLP before it, so filters compare at Σ|w| = 1.
    scale = float(np.abs(coefficients).sum()) or 1.0

    views = {"train": view(graph.for_training, "train"), "test": view(graph, "test")}
    homophily = {}
    loss = {}
    for phase, seen in views.items():
        operator = propagation(seen.adjacency, loops=model.loops)
        homophily[phase] = filtered_homophily(operator, coefficients / scale, seen.y)

        signal = model.mlp(node_features(seen.x, cpu))
        centred = (signal - signal.mean(1, keepdim=True)).numpy()
        output = filtered(operator, coefficients, centred)
        labelled = seen.y != UNLABELLED
        labels = label_signal(seen.y[labelled], graph.num_classes)
        loss[phase] = regression_loss(labels, output[labelled])
    return {
        "filter": terms,
        "filtered_homophily": homophily,
        "regression_loss": loss,
        "label_energy": label_energy(graph),
    }
