"""Metattack's exact meta-gradient for all pairs, through the training of its linear GCN.

No n × n matrix is formed. The model is H·W₁·W₂, with H the training nodes' rows of Â²X.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from graphrobust.attacks.gradient.pair_gradient import FaintColumns, MixedRows, PairGradient
from graphrobust.attacks.meta.inner_training import Labels, in_lines
from graphrobust.attacks.meta.training_forms import (
    KernelForm,
    PrimalForm,
    Propagation,
    TrainingForm,
)
from graphrobust.compute import dense
from graphrobust.compute.jit import jit
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.features import Features
from graphrobust.models.base import node_features

# Past this, the tables of a row for each node and a column for each label are worth avoiding.
MOST_TABLE_ENTRIES = 2**22
_FAINT = 0.02  # of the greatest principal axis. The search bounds what lies along lesser ones
_THINNING = 250  # multiply-adds for each entry of a matrix whose thin factors are found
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
        self._labels = Labels.of(one_hot[labelled])
        self._labelled, self._count = labelled, self._labels.one_hot.shape[1]
        self._picks = sparse.eye_array(x.shape[0], dtype=np.float32, format="csr")[labelled]
        self._picks.resize(self._count, x.shape[0])
        self._own = self._picks.T.tocsr()
        self._last: sparse.csr_array | None = None
        self._device = device
        self._x = node_features(x, device)
        self._one_hot = self._tensor(one_hot[:, :-1])
        self._node_weights = self._tensor(node_weights)[:, None]
        self._steps = steps
        classes = one_hot.shape[1]
        self.kernel_form = kernel_form_is_cheaper(x, len(labelled), classes, steps)
        for_each_label = len(labelled) * steps * classes + (0 if sparse.issparse(x) else x.size)
        self.repays_threads = len(labelled) * for_each_label > _LEAST_THREADED_WORK

    def __call__(
        self, adjacency: sparse.csr_array, first: np.ndarray, second: np.ndarray, threads: int = 1
    ) -> PairGradient:
        """For training that starts from the weights `first` and `second`.

        The number of `threads` changes no result.
        """
        arrays, scale, pairs = _propagation_arrays(adjacency.indptr, adjacency.indices)
        propagation = self._renewed(sparse.csr_array(arrays, adjacency.shape))
        operator, form = propagation.operator, self._form
        values, reverse = form.train(propagation, first, second, threads)
        spread = operator @ values
        # Along the first axis, softmax is several times faster on so few classes.
        probabilities = pad((operator @ spread).T, (0, 0, 0, 1)).softmax(0)[:-1].T
        for_logits = ((probabilities - self._one_hot) * self._node_weights).contiguous()
        for_spread = operator @ for_logits
        factors = reverse(operator @ for_spread)

        # Every factor takes D^-½, which turns a gradient for Â into one for A at fixed degrees.
        column = self._tensor(scale)[:, None]
        lefts, rights = [for_logits, for_spread], [spread, values]
        rest: Sequence[MixedRows | FaintColumns]
        if thin := self._thin(*factors):
            by_label, table = thin[1], form.at_nodes(thin[0])
            own = SparseMatrix.from_scipy(self._own, self._device) @ by_label
            sizes = thin[0].norm(dim=0)
            lead = int((sizes >= _FAINT * sizes[0]).sum())
            sides = (own, operator @ own), (operator @ table, table)
            lefts += [each[:, :lead] for each in sides[0]]
            rights += [each[:, :lead] for each in sides[1]]
            faint = (torch.cat([each[:, lead:] for each in side], 1).mul_(column) for side in sides)
            rest = [FaintColumns(*faint)] if lead < len(sizes) else []
        else:
            table = form.at_nodes(dense.product(*factors, threads=threads))
            spreading = operator.with_values(self._tensor(_scaled(propagation.matrix, scale).data))
            rest = [
                MixedRows(_scaled(self._own, scale), spreading @ table),
                MixedRows(_scaled(propagation.near.T.tocsr(), scale), table.mul_(column)),
            ]
        left, right = (torch.cat(side, 1).mul_(column) for side in (lefts, rights))
        return _through_degrees(PairGradient(left, right, rest), pairs, scale)

    def _thin(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor] | None:
        """The same product in fewer columns, where its table would be large."""
        if self._x.shape[0] * self._count <= MOST_TABLE_ENTRIES:
            return None
        return dense.thin_factors(left, right, widest=min(len(left), self._count) // 3)

    @cached_property
    def _form(self) -> TrainingForm:
        form = KernelForm if self.kernel_form else PrimalForm
        return form(self._x, self._labels, self._steps, self._device)

    def _renewed(self, matrix: sparse.csr_array) -> Propagation:
        """Brings the training up to date with the graph whose Â this is."""
        near = self._picks @ matrix
        operator = SparseMatrix.from_scipy(matrix, self._device, symmetric=True)
        propagation = Propagation(matrix, operator, near, self._labelled)
        if (last := self._last) is None:
            changed = np.arange(len(self._labelled))
        else:
            touched = _differing_rows(matrix.indptr, matrix.indices, last.indptr, last.indices)
            changed = np.flatnonzero(near @ (matrix @ touched))
        self._form.renew(propagation, changed)
        self._last = matrix
        return propagation

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)


def kernel_form_is_cheaper(x: Features, labelled: int, classes: int, steps: int) -> bool:
    """By the multiply-adds for each training node: in the steps, and then for its table."""
    (nodes, features), columns = x.shape, steps * (classes - 1)
    is_thin = nodes * in_lines(labelled) > MOST_TABLE_ENTRIES
    kernel = 3 * labelled * columns + nodes * (_THINNING if is_thin else labelled)
    return kernel < 6 * features * columns + (0 if is_thin else x.size)


def _scaled(matrix: sparse.csr_array, scale: np.ndarray) -> sparse.csr_array:
    """diag(scale) · matrix."""
    scaled = copy(matrix)
    scaled.data = matrix.data * np.repeat(scale, np.diff(matrix.indptr))
    return scaled


def _through_degrees(fixed: PairGradient, pairs: np.ndarray, scale: np.ndarray) -> PairGradient:
    """Add what a flip does by changing its ends' degrees, which rescales their entries of Â."""
    nodes, values = len(scale), fixed.at(pairs)
    edges, on_edges = pairs[nodes:], values[nodes:]
    totals = values[:nodes] + sum(np.bincount(ends, on_edges, nodes) for ends in edges.T)
    terms = (-0.5 * totals * scale**2).astype(np.float32)
    on_edges += terms[edges[:, 0]] + terms[edges[:, 1]]
    return replace(fixed.plus_node_terms(terms), on_edges=(edges, on_edges))


@jit(nogil=True)
def _propagation_arrays(
    indptr: np.ndarray, indices: np.ndarray
) -> tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray]:
    """The arrays of Â, its D^-½, and its pairs: each node's loop, and then the `edge_pairs`."""
    nodes = len(indptr) - 1
    scale, bounds = np.empty(nodes, np.float32), indptr.copy()
    for node in range(nodes):
        scale[node] = 1 / np.sqrt(indptr[node + 1] - indptr[node] + 1)
        bounds[node + 1] += node + 1
    columns, values = np.empty(bounds[-1], indices.dtype), np.empty(bounds[-1], np.float32)
    pairs, found = np.empty((bounds[-1], 2), np.int64), nodes
    for node in range(nodes):
        pairs[node, 0] = pairs[node, 1] = node
        for entry in range(indptr[node], indptr[node + 1] + 1):
            other = indices[entry] if entry < indptr[node + 1] else node
            columns[entry + node], values[entry + node] = other, scale[node] * scale[other]
            if node < other:
                pairs[found, 0], pairs[found, 1] = node, other
                found += 1
    return (values, columns, bounds), scale, pairs[:found]


@jit(nogil=True)
def _differing_rows(
    indptr: np.ndarray, indices: np.ndarray, old_indptr: np.ndarray, old_indices: np.ndarray
) -> np.ndarray:
    """1 for each row whose entries are in other columns than before, and else 0."""
    differs = np.ones(len(indptr) - 1, np.float32)
    for row in range(len(differs)):
        shift = old_indptr[row] - indptr[row]
        if old_indptr[row + 1] - indptr[row + 1] == shift:
            differs[row] = 0
            for entry in range(indptr[row], indptr[row + 1]):
                if indices[entry] != old_indices[entry + shift]:
                    differs[row] = 1
    return differs
