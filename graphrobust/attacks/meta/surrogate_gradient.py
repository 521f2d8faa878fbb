"""Metattack's exact meta-gradient for all pairs, through the training of its linear GCN.

No n × n matrix is formed. The model is H·W₁·W₂, with H the training nodes' rows of Â²X.
"""

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphrobust.attacks.gradient.pair_gradient import FaintColumns, MixedRows, PairGradient
from graphrobust.attacks.meta.inner_training import Gram, Labels, lasting_effects, reverse, train
from graphrobust.attacks.meta.propagated_features import (
    FormedRows,
    RowGradient,
    TrainingRows,
    training_rows,
)
from graphrobust.compute import dense
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.features import Features
from graphrobust.models.base import node_features

# Past this, the tables of a row for each node and a column for each label are worth avoiding.
MOST_TABLE_ENTRIES = 2**22
_FAINT = 0.02  # of the greatest principal axis. The search bounds what lies along lesser ones
_LEAST_THREADED_WORK = 5e8  # multiply-adds in a step's dense products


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
        self._labels = Labels.of(one_hot[labelled])
        self._count = self._labels.one_hot.shape[1]
        self._picks = self._identity[labelled]
        self._picks.resize(self._count, x.shape[0])
        self._own = self._picks.T.tocsr()
        self._device = device
        self._features = node_features(x, device)
        self._one_hot = self._tensor(one_hot)
        self._node_weights = self._tensor(node_weights)[:, None]
        self._effects = lasting_effects(steps)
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
        near = self._picks @ looped
        h = self._rows
        h.renew(near @ looped, threads)
        left, right, for_h = self._differentiate(operator, self._tensor(first), second, threads)

        # Every factor takes D^-½, which turns a gradient for Â into one for A at fixed degrees.
        column = self._tensor(scale)[:, None]
        own = copy(self._own)
        own.data = scale[self._picks.indices[own.indices]]
        near.data *= scale[near.indices]
        mixes = own, near.T.tocsr()
        spreading = operator.with_values(self._tensor(row_scale**2))

        left, right = left * column, right * column
        if nodes * self._count > MOST_TABLE_ENTRIES and (thin := self._thin(for_h)):
            by_feature, by_label = thin
            table = h.times_features(by_feature).mul_(column)
            lefts = [SparseMatrix.from_scipy(mix, self._device) @ by_label for mix in mixes]
            rights, sizes = (spreading @ table, table), by_feature.norm(dim=0)
            lead = int((sizes >= _FAINT * sizes[0]).sum())
            left = torch.cat([left, *(each[:, :lead] for each in lefts)], 1)
            right = torch.cat([right, *(each[:, :lead] for each in rights)], 1)
            faint = (torch.cat([each[:, lead:] for each in both], 1) for both in (lefts, rights))
            return _through_degrees(PairGradient(left, right, [FaintColumns(*faint)]), adjacency)
        tables = h.tables(for_h, column[:, 0], spreading)
        fixed = PairGradient(left, right, list(map(MixedRows, mixes, tables)))
        return _through_degrees(fixed, adjacency)

    @cached_property
    def _rows(self) -> TrainingRows:
        must_form = not self.kernel_form
        return training_rows(self._features, self._device, self._count, must_form=must_form)

    def _thin(self, for_h: RowGradient) -> tuple[Tensor, Tensor] | None:
        widest = min(len(for_h.left), self._count) // 3
        factors = for_h[:2] if for_h.per_row is None else [self._rows.columns(for_h)]
        return dense.thin_factors(*factors, widest=widest)

    def _differentiate(
        self, operator: SparseMatrix, first: Tensor, second: np.ndarray, threads: int
    ) -> tuple[Tensor, Tensor, RowGradient]:
        """Thin factors of the trained model's own gradient for Â, and that for Hᵀ."""
        h, is_primal = self._rows, not self.kernel_form
        matrix = h.transpose if isinstance(h, FormedRows) and is_primal else h.kernel()
        gram = Gram(matrix.cpu().numpy(), is_primal)
        hidden = h.times(first).T.cpu().numpy()
        path = train(gram, self._labels, hidden, second, len(self._effects))
        residuals = self._tensor(path.residuals).flatten(0, 1)
        lasting = self._tensor(path.weights[:-1] * self._effects[:, None, None])
        b = dense.product(lasting.transpose(0, 1).flatten(1), residuals)
        w2 = self._tensor(path.weights[-1])
        b_by_class = b.T @ w2

        values = h.times_features(h.transposed_times(b_by_class).addmm_(first, w2))
        spread = operator @ values
        # Along the first axis, softmax is several times faster on so few classes.
        probabilities = (operator @ spread).T.contiguous().softmax(0).T
        for_logits = ((probabilities - self._one_hot) * self._node_weights).contiguous()
        for_spread = operator @ for_logits
        for_values, x = operator @ for_spread, self._features
        for_product = (for_values.T @ x).T if isinstance(x, Tensor) else x.T @ for_values
        for_rows = h.times(for_product)

        for_b = (w2 @ for_rows.T).cpu().numpy()
        for_w2 = (first.T @ for_product + b @ for_rows).cpu().numpy()
        backward = reverse(gram, self._labels, path, for_b, for_w2)
        for_smoothed = self._tensor(backward[1]).flatten(0, 1)
        lefts, rights = [first, for_product], [self._tensor(backward[0]), b_by_class.T]
        per_row = None
        if is_primal:
            lefts += [self._tensor(each).flatten(0, 1).T for each in (path.halfway, backward[2])]
            rights += [for_smoothed, residuals]
        else:
            for_gram = dense.transposed_product(for_smoothed, residuals, threads)
            per_row = for_gram + for_gram.T
        for_h = RowGradient(torch.cat(lefts, 1), torch.cat(rights), per_row)
        return torch.cat([for_logits, for_spread], 1), torch.cat([spread, values], 1), for_h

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
    return replace(fixed.plus_node_terms(terms), on_edges=(edges, on_edges))
