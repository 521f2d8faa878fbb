"""Metattack's exact meta-gradient for all pairs, through the training of its linear GCN.

No n × n matrix is formed. The model is H·W₁·W₂, with H the training nodes' rows of Â²X. Momentum
descent keeps W₁ = W₁⁰ + Hᵀ·B, so the inner training follows Z = H·W₁ and meets H only in K = H·Hᵀ.
`gram` holds K (the kernel form) or its two factors (the primal form). Nodes run along the last
axis. The steps are small and sequential, so they run compiled on the CPU whatever the device.
"""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.attacks.gradient.pair_gradient import MixedRows, PairGradient
from graphrobust.attacks.meta.propagated_features import (
    ChainedRows,
    FactoredRows,
    FormedRows,
    RowGradient,
    training_rows,
)
from graphrobust.compute import dense
from graphrobust.compute.dense import thin_factors
from graphrobust.compute.dense_kernels import add_product
from graphrobust.compute.jit import jit
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.features import Features
from graphrobust.models.base import node_features

_LEARNING_RATE = np.float32(0.1)
_MOMENTUM = np.float32(0.9)
# Past this, the tables of a row for each node and a column for each label are worth avoiding.
MOST_TABLE_ENTRIES = 2**22
_LEAST_THREADED_WORK = 5e8  # multiply-adds in a step's dense products


class Trajectory(NamedTuple):
    """The inner training, as the reverse pass needs it.

    For each step: Z, W₂, the loss's gradient R for the logits, and R·K.
    """

    hidden: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray
    smoothed: np.ndarray


class MetaGradient:
    """The gradient of the attacker's loss after training Â²·X·W₁·W₂ on the nodes `labelled`.

    That loss is Σ_i node_weights[i] · cross-entropy(i).
    """

    def __init__(
        self,
        x: Features,
        one_hot: np.ndarray,
        labelled: np.ndarray,
        node_weights: np.ndarray,
        steps: int,
        device: torch.device,
    ) -> None:
        self._identity = sparse.eye_array(x.shape[0], dtype=np.float32, format="csr")
        self._labelled = labelled
        self._own = self._identity[labelled].T.tocsr()
        self._device = device
        self._features = node_features(x, device)
        self._one_hot = self._tensor(one_hot)
        self._node_weights = self._tensor(node_weights)[:, None]
        self._train_one_hot = np.ascontiguousarray(one_hot[labelled].T, np.float32)
        self._effects = _lasting_effects(steps)
        features, classes = x.shape[1], one_hot.shape[1]
        self.kernel_form = kernel_form_is_cheaper(len(labelled), features, classes, steps)
        for_each_label = len(labelled) * steps * classes + (0 if sparse.issparse(x) else x.size)
        self.repays_threads = len(labelled) * for_each_label > _LEAST_THREADED_WORK

    def __call__(
        self, adjacency: sparse.csr_array, first: np.ndarray, second: np.ndarray, threads: int = 1
    ) -> PairGradient:
        """For training that starts from the weights `first` and `second`.

        `threads` share out the blocks of labels, which changes no result.
        """
        nodes = adjacency.shape[0]
        looped = adjacency + self._identity
        counts = np.diff(looped.indptr)
        scale = counts.astype(np.float32) ** -0.5
        row_scale = np.repeat(scale, counts)
        looped.data = row_scale * scale[looped.indices]
        operator = SparseMatrix.from_scipy(looped, self._device, symmetric=True)
        near = looped[self._labelled]
        must_form = not self.kernel_form
        h = training_rows(near @ looped, self._features, self._device, threads, must_form=must_form)
        left, right, for_h = self._differentiate(operator, h, self._tensor(first), second, threads)

        # Every factor takes D^-½, which turns a gradient for Â into one for A at fixed degrees.
        column = self._tensor(scale)[:, None]
        count = len(self._labelled)
        own = copy(self._own)
        own.data = scale[self._labelled[own.indices]]
        near.data *= scale[near.indices]
        mixes = own, near.T.tocsr()
        spreading = operator.with_values(self._tensor(row_scale**2))

        def tables_of(weights: Tensor) -> tuple[Tensor, Tensor]:
            table = self._times_features(weights).mul_(column)
            return spreading @ table, table

        left, right = left * column, right * column
        whole = for_h.columns(h, slice(None)) if nodes * count > MOST_TABLE_ENTRIES else None
        if whole is not None and (thin := thin_factors(whole, min(whole.shape) // 3)):
            mixed = [SparseMatrix.from_scipy(mix, self._device) @ thin[1] for mix in mixes]
            right = torch.cat([right, *tables_of(thin[0])], 1)
            return _through_degrees(PairGradient(torch.cat([left, *mixed], 1), right), adjacency)
        if isinstance(h, ChainedRows) and spreading.arrays:
            tables = h.tables(for_h, column[:, 0], spreading)
        else:
            tables = left.new_empty(2, nodes, count)
            for block in h.blocks:
                tables[0, :, block], tables[1, :, block] = tables_of(for_h.columns(h, block))
        fixed = PairGradient(left, right, list(map(MixedRows, mixes, tables)))
        return _through_degrees(fixed, adjacency)

    def _differentiate(
        self,
        operator: SparseMatrix,
        h: FormedRows | FactoredRows,
        first: Tensor,
        second: np.ndarray,
        threads: int,
    ) -> tuple[Tensor, Tensor, RowGradient]:
        """Thin factors of the trained model's own gradient for Â, and that for Hᵀ."""
        is_primal = not self.kernel_form
        factors = [h.h, h.h.T] if isinstance(h, FormedRows) and is_primal else [h.kernel()]
        gram = tuple(np.ascontiguousarray(factor.cpu().numpy()) for factor in factors)
        path = self._start(h.times(first).T.cpu().numpy(), second)
        _train(gram, self._train_one_hot, path)
        residuals = self._tensor(path.residuals).flatten(0, 1)
        lasting = self._tensor(path.weights[:-1] * self._effects[:, None, None])
        b = dense.product(lasting.transpose(0, 1).flatten(1), residuals)
        w1 = first + h.transposed_times(b.T)
        w2 = self._tensor(path.weights[-1])

        values = self._times_features(w1 @ w2)
        spread = operator @ values
        # Along the first axis, softmax is several times faster on so few classes.
        probabilities = (operator @ spread).T.contiguous().softmax(0).T
        for_logits = ((probabilities - self._one_hot) * self._node_weights).contiguous()
        for_spread = operator @ for_logits
        for_values, x = operator @ for_spread, self._features
        for_product = (for_values.T @ x).T if isinstance(x, Tensor) else x.T @ for_values
        for_w1 = for_product @ w2.T

        for_b = h.times(for_w1).T.contiguous().cpu().numpy()
        for_w2 = (w1.T @ for_product).cpu().numpy()
        backward = _reverse(gram, self._train_one_hot, path, self._effects, for_b, for_w2)
        for_start = self._tensor(backward[0])
        for_smoothed = self._tensor(backward[1]).flatten(0, 1)
        thin_left, thin_right = torch.cat([first, for_w1], 1), torch.cat([for_start, b])
        if is_primal:
            through_h = h.transposed_times(torch.cat([residuals, for_smoothed]).T)
            thin_left = torch.cat([thin_left, through_h], 1)
            thin_right = torch.cat([thin_right, for_smoothed, residuals])
            per_row = None
        else:
            for_gram = dense.transposed_product(for_smoothed, residuals, threads)
            per_row = for_gram + for_gram.T
        for_h = RowGradient(thin_left, thin_right, per_row)
        return torch.cat([for_logits, for_spread], 1), torch.cat([spread, values], 1), for_h

    def _times_features(self, weights: Tensor) -> Tensor:
        x = self._features
        return dense.times(x, weights) if isinstance(x, Tensor) else x @ weights

    def _start(self, hidden: np.ndarray, weights: np.ndarray) -> Trajectory:
        steps = len(self._effects)
        path = Trajectory(
            hidden=np.zeros((steps + 1, *hidden.shape), np.float32),
            weights=np.zeros((steps + 1, *weights.shape), np.float32),
            residuals=np.zeros((steps, *self._train_one_hot.shape), np.float32),
            smoothed=np.zeros((steps, *self._train_one_hot.shape), np.float32),
        )
        path.hidden[0], path.weights[0] = hidden, weights
        return path

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)


def kernel_form_is_cheaper(labelled: int, features: int, classes: int, steps: int) -> bool:
    """By multiply-adds. K costs |L|²·F to make and to differentiate, but spares each step H."""
    columns = steps * classes
    return labelled * (2 * features + 3 * columns) < 8 * features * columns


def _through_degrees(fixed: PairGradient, adjacency: sparse.csr_array) -> PairGradient:
    """Add what a flip does by changing its ends' degrees, which rescales their entries of Â."""
    nodes = np.arange(adjacency.shape[0])
    edges = edge_pairs(adjacency)
    on_loops, on_edges = np.split(fixed.at(np.vstack([np.c_[nodes, nodes], edges])), [len(nodes)])
    totals = on_loops + np.bincount(edges.ravel(), np.repeat(on_edges, 2), len(nodes))
    terms = (-totals / (2 * (np.diff(adjacency.indptr) + 1))).astype(np.float32)
    on_edges += terms[edges[:, 0]] + terms[edges[:, 1]]
    return replace(fixed.plus_node_terms(terms), on_edges=on_edges)


def _lasting_effects(steps: int) -> np.ndarray:
    """What a step's gradient has added to the weights by the end, through the momentum."""
    steps_left = np.arange(steps, 0, -1)
    effects = -_LEARNING_RATE * (1 - _MOMENTUM**steps_left) / (1 - _MOMENTUM)
    return effects.astype(np.float32)


@jit(fastmath=True, nogil=True)
def _add_times_gram(rows: np.ndarray, gram: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    if len(gram) > 1:
        halfway = np.zeros((len(rows), gram[0].shape[1]), np.float32)
        add_product(rows, gram[0], halfway)
        rows = halfway
    add_product(rows, gram[-1], out)


@jit(fastmath=True, nogil=True)
def _descend(
    value: np.ndarray, velocity: np.ndarray, gradient: np.ndarray, out: np.ndarray
) -> None:
    for i in range(value.shape[0]):
        for j in range(value.shape[1]):
            velocity[i, j] = _MOMENTUM * velocity[i, j] + gradient[i, j]
            out[i, j] = value[i, j] - _LEARNING_RATE * velocity[i, j]


@jit(fastmath=True, nogil=True)
def _blend(out: np.ndarray, keep: np.float32, other: np.ndarray, take: np.float32) -> None:
    """out ← keep · out + take · other."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = keep * out[i, j] + take * other[i, j]


@jit(fastmath=True, nogil=True, forceinline=True)
def _exp(x: np.float32) -> np.float32:
    """From −30 to 0, as (e^(x/64))⁶⁴ by Taylor's series. libm's would keep the loop scalar."""
    small, power = np.float64(x) / 64, 1.0
    for order in range(10, 0, -1):
        power = 1 + power * small * (1 / order)
    for _ in range(6):
        power *= power
    return np.float32(power)


@jit(fastmath=True, nogil=True, error_model="numpy")
def _residual(logits: np.ndarray, one_hot: np.ndarray, out: np.ndarray) -> None:
    """(softmax − one_hot) / nodes."""
    classes, nodes = logits.shape
    top = logits[0].copy()
    total = np.zeros(nodes, np.float32)
    for c in range(1, classes):
        for i in range(nodes):
            top[i] = max(top[i], logits[c, i])
    for c in range(classes):
        for i in range(nodes):
            # The floor keeps denormal numbers, which are very slow, out of the products.
            out[c, i] = _exp(max(logits[c, i] - top[i], np.float32(-30)))
            total[i] += out[c, i]
    for c in range(classes):
        for i in range(nodes):
            out[c, i] = (out[c, i] / total[i] - one_hot[c, i]) / np.float32(nodes)


@jit(fastmath=True, nogil=True)
def _through_softmax(upstream: np.ndarray, residual: np.ndarray, one_hot: np.ndarray) -> None:
    """From the gradient for R to that for the logits, in place."""
    classes, nodes = upstream.shape
    count = np.float32(nodes)
    mean = np.zeros(nodes, np.float32)
    for c in range(classes):
        for i in range(nodes):
            mean[i] += (residual[c, i] * count + one_hot[c, i]) * upstream[c, i]
    for c in range(classes):
        for i in range(nodes):
            upstream[c, i] = (residual[c, i] + one_hot[c, i] / count) * (upstream[c, i] - mean[i])


@jit(fastmath=True, nogil=True)
def _train(gram: tuple[np.ndarray, ...], one_hot: np.ndarray, path: Trajectory) -> None:
    """Fill in `path` from its first `hidden` and `weights`. The rest of it is zero at first."""
    hidden_velocity = np.zeros_like(path.hidden[0])
    weight_velocity = np.zeros_like(path.weights[0])
    logits = np.empty_like(one_hot)
    for t in range(len(path.residuals)):
        z, w, r = path.hidden[t], path.weights[t], path.residuals[t]
        logits[:] = 0
        add_product(w.T, z, logits)
        _residual(logits, one_hot, r)
        _add_times_gram(r, gram, path.smoothed[t])
        _descend(z, hidden_velocity, w @ path.smoothed[t], path.hidden[t + 1])
        _descend(w, weight_velocity, z @ r.T, path.weights[t + 1])


@jit(fastmath=True, nogil=True)
def _reverse(
    gram: tuple[np.ndarray, ...],
    one_hot: np.ndarray,
    path: Trajectory,
    effects: np.ndarray,
    for_b: np.ndarray,
    for_w: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """From the gradients for the final B and W₂ to those for the first Z and each step's R·K."""
    one = np.float32(1)
    for_z = np.zeros_like(for_b)
    for_w = for_w.copy()
    for_smoothed, upstream = np.zeros_like(path.smoothed), np.empty_like(one_hot)
    for_z_velocity, for_w_velocity = np.zeros_like(for_z), np.zeros_like(for_w)
    for t in range(len(effects) - 1, -1, -1):
        z, w, r = path.hidden[t], path.weights[t], path.residuals[t]
        _blend(for_z_velocity, _MOMENTUM, for_z, -_LEARNING_RATE)
        _blend(for_w_velocity, _MOMENTUM, for_w, -_LEARNING_RATE)
        add_product(w.T, for_z_velocity, for_smoothed[t])
        upstream[:] = 0
        _add_times_gram(for_smoothed[t], gram, upstream)
        add_product(for_w_velocity.T, z, upstream)
        add_product((w * effects[t]).T, for_b, upstream)
        _through_softmax(upstream, r, one_hot)
        _blend(for_w, one, for_z_velocity @ path.smoothed[t].T, one)
        _blend(for_w, one, for_b @ r.T, effects[t])
        _blend(for_w, one, z @ upstream.T, one)
        add_product(for_w_velocity, r, for_z)
        add_product(w, upstream, for_z)
    return for_z, for_smoothed
