"""The exact meta-gradient for all pairs, without an n × n matrix. docs/attacks.md derives it."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.attacks.gradient.pairs import MixedRows, PairGradient
from graphrobust.attacks.meta import unrolled
from graphrobust.compute.jit import jit
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.graph import Features
from graphrobust.models.base import node_features


def kernel_form_is_cheaper(labelled: int, features: int, classes: int, steps: int) -> bool:
    """By multiply-adds. K costs |L|²·F to make and to differentiate, but spares each step H."""
    columns = steps * classes
    return labelled * (2 * features + 3 * columns) < 8 * features * columns


class MetaGradient:
    """Of Σ_i node_weights[i] · cross-entropy(i), after training Â²·X·W₁·W₂ on nodes `labelled`."""

    def __init__(
        self,
        x: Features,
        one_hot: np.ndarray,
        labelled: np.ndarray,
        node_weights: np.ndarray,
        steps: int,
        device: torch.device,
    ) -> None:
        self._x = x
        self._labelled = labelled
        self._device = device
        self._features = node_features(x, device)
        self._one_hot = self._tensor(one_hot)
        self._node_weights = self._tensor(node_weights)[:, None]
        self._train_one_hot = np.ascontiguousarray(one_hot[labelled].T, np.float32)
        self._effects = unrolled.lasting_effects(steps)
        features, classes = x.shape[1], one_hot.shape[1]
        self.kernel_form = kernel_form_is_cheaper(len(labelled), features, classes, steps)

    def __call__(
        self, adjacency: sparse.csr_array, first: np.ndarray, second: np.ndarray
    ) -> PairGradient:
        """For training that starts from the weights `first` and `second`."""
        nodes = adjacency.shape[0]
        looped = adjacency + sparse.eye_array(nodes, dtype=np.float32, format="csr")
        counts = np.diff(looped.indptr)
        scale = counts.astype(np.float32) ** -0.5
        row_scale = np.repeat(scale, counts)
        looped.data = row_scale * scale[looped.indices]
        operator = SparseMatrix.from_scipy(looped, self._device, symmetric=True)
        near = looped[self._labelled]
        h = self._tensor(_dense_product(near @ looped, self._x))
        left, right, for_h = self._differentiate(operator, h, self._tensor(first), second)

        # Every factor takes D^-½, which turns a gradient for Â into one for A at fixed degrees.
        column = self._tensor(scale)[:, None]
        table = (self._features @ for_h.T).mul_(column)
        spread_table = operator.with_values(self._tensor(row_scale**2)) @ table
        count = len(self._labelled)
        own_entries = (self._labelled, np.arange(count))
        own = sparse.csr_array((scale[self._labelled], own_entries), (nodes, count))
        near.data *= scale[near.indices]
        mixed = (MixedRows(own, spread_table), MixedRows(near.T.tocsr(), table))
        return _through_degrees(PairGradient(left * column, right * column, mixed), adjacency)

    def _differentiate(
        self, operator: SparseMatrix, h: Tensor, first: Tensor, second: np.ndarray
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The thin factors of the trained model's own gradient for Â, and the gradient for H."""
        factors = [h @ h.T] if self.kernel_form else [h, h.T]
        gram = tuple(np.ascontiguousarray(factor.cpu().numpy()) for factor in factors)
        path = self._start((first.T @ h.T).cpu().numpy(), second)
        unrolled.train(gram, self._train_one_hot, path)
        residuals = self._tensor(path.residuals).flatten(0, 1)
        lasting = self._tensor(path.weights[:-1] * self._effects[:, None, None])
        b = lasting.transpose(0, 1).flatten(1) @ residuals
        w1 = first + (b @ h).T
        w2 = self._tensor(path.weights[-1])

        values = self._features @ (w1 @ w2)
        spread = operator @ values
        for_logits = ((operator @ spread).softmax(1) - self._one_hot) * self._node_weights
        for_spread = operator @ for_logits
        for_product = self._features.T @ (operator @ for_spread)
        for_w1 = for_product @ w2.T

        for_b = (for_w1.T @ h.T).cpu().numpy()
        for_w2 = (w1.T @ for_product).cpu().numpy()
        backward = unrolled.reverse(gram, self._train_one_hot, path, self._effects, for_b, for_w2)
        for_start = self._tensor(backward[0])
        for_smoothed = self._tensor(backward[1]).flatten(0, 1)
        if self.kernel_form:
            for_gram = for_smoothed.T @ residuals
            for_h = (for_gram + for_gram.T) @ h
        else:
            for_h = for_smoothed.T @ (residuals @ h) + residuals.T @ (for_smoothed @ h)
        for_h.addmm_(torch.cat([for_start, b]).T, torch.cat([first, for_w1], 1).T)
        return torch.cat([for_logits, for_spread], 1), torch.cat([spread, values], 1), for_h

    def _start(self, hidden: np.ndarray, weights: np.ndarray) -> unrolled.Trajectory:
        steps = len(self._effects)
        path = unrolled.Trajectory(
            hidden=np.zeros((steps + 1, *hidden.shape), np.float32),
            weights=np.zeros((steps + 1, *weights.shape), np.float32),
            residuals=np.zeros((steps, *self._train_one_hot.shape), np.float32),
            smoothed=np.zeros((steps, *self._train_one_hot.shape), np.float32),
        )
        path.hidden[0], path.weights[0] = hidden, weights
        return path

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)


def _through_degrees(fixed: PairGradient, adjacency: sparse.csr_array) -> PairGradient:
    """Add what a flip does by changing its ends' degrees, which rescales their entries of Â."""
    nodes = np.arange(adjacency.shape[0])
    edges = edge_pairs(adjacency)
    on_loops = fixed.at(np.stack([nodes, nodes], axis=1))
    on_edges = np.bincount(edges.ravel(), np.repeat(fixed.at(edges), 2), len(nodes))
    totals = on_loops + on_edges
    return fixed.plus_node_terms(-totals / (2 * (np.diff(adjacency.indptr) + 1)))


def _dense_product(rows: sparse.csr_array, x: Features) -> np.ndarray:
    if not sparse.issparse(x):
        return rows @ x
    # SciPy would build the product sparse, ten times slower.
    product = np.zeros((rows.shape[0], x.shape[1]), np.float32)
    _accumulate(rows.indptr, rows.indices, rows.data, x.indptr, x.indices, x.data, product)
    return product


@jit(nogil=True)
def _accumulate(*arrays: np.ndarray) -> None:
    indptr, indices, weights, x_indptr, x_indices, x_values, out = arrays
    for row in range(len(out)):
        for entry in range(indptr[row], indptr[row + 1]):
            for at in range(x_indptr[indices[entry]], x_indptr[indices[entry] + 1]):
                out[row, x_indices[at]] += weights[entry] * x_values[at]
