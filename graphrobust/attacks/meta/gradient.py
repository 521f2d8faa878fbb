"""The exact meta-gradient for all pairs, without an n × n matrix. docs/attacks.md derives it."""

from copy import copy
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.attacks.gradient.pairs import MixedRows, PairGradient
from graphrobust.attacks.meta import unrolled
from graphrobust.attacks.meta.rows import (
    ChainedRows,
    FactoredRows,
    FormedRows,
    RowGradient,
    training_rows,
)
from graphrobust.compute import dense
from graphrobust.compute.low_rank import thin_factors
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.graph import Features
from graphrobust.models.base import node_features

# Past this, the tables of a row for each node and a column for each label are worth avoiding.
MOST_TABLE_ENTRIES = 2**22
_LEAST_THREADED_WORK = 5e8  # multiply-adds in a step's dense products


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
        self._identity = sparse.eye_array(x.shape[0], dtype=np.float32, format="csr")
        self._labelled = labelled
        self._own = self._identity[labelled].T.tocsr()
        self._device = device
        self._features = node_features(x, device)
        self._one_hot = self._tensor(one_hot)
        self._node_weights = self._tensor(node_weights)[:, None]
        self._train_one_hot = np.ascontiguousarray(one_hot[labelled].T, np.float32)
        self._effects = unrolled.lasting_effects(steps)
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
        unrolled.train(gram, self._train_one_hot, path)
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
        backward = unrolled.reverse(gram, self._train_one_hot, path, self._effects, for_b, for_w2)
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
    on_loops, on_edges = np.split(fixed.at(np.vstack([np.c_[nodes, nodes], edges])), [len(nodes)])
    totals = on_loops + np.bincount(edges.ravel(), np.repeat(on_edges, 2), len(nodes))
    terms = (-totals / (2 * (np.diff(adjacency.indptr) + 1))).astype(np.float32)
    on_edges += terms[edges[:, 0]] + terms[edges[:, 1]]
    return replace(fixed.plus_node_terms(terms), on_edges=on_edges)
