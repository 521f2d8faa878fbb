"""The two forms of Metattack's inner training, each with what it keeps from flip to flip.

The training meets the graph in H = S·X, where S is the training nodes' rows of Â². A flip changes
few rows of H, and only those are made again. Each is made as it would be afresh, so no result
depends on the earlier graphs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from graphrobust.attacks.meta import inner_training
from graphrobust.attacks.meta.inner_training import Labels, Trajectory, in_lines, lasting_effects
from graphrobust.attacks.surrogate import SURROGATE_HIDDEN
from graphrobust.compute import dense
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import NodeFeatures

_ROWS_AT_ONCE = 32  # always as many, since a product's rounding may depend on its width
_LEAST_SHARED = 2**17  # entries of H that repay a second thread


class Propagation(NamedTuple):
    """One graph's Â for SciPy and for torch, and its rows `near` for the nodes `labelled`."""

    matrix: sparse.csr_array
    operator: SparseMatrix
    near: sparse.csr_array
    labelled: np.ndarray


class Trained(NamedTuple):
    """`values` are X·W₁·W₂. From a gradient for them, `reverse` gives two factors of that for Sᵀ.

    The left factor is still to be passed through the form's `at_nodes`.
    """

    values: Tensor
    reverse: Callable[[Tensor], tuple[Tensor, Tensor]]


class TrainingForm(ABC):
    """Trains the linear GCN on one graph after another."""

    def __init__(self, x: NodeFeatures, labels: Labels, steps: int, device: torch.device) -> None:
        self._x, self._labels, self._steps, self._device = x, labels, steps, device
        self._count = labels.one_hot.shape[1]

    @abstractmethod
    def renew(self, propagation: Propagation, changed: np.ndarray) -> None:
        """For a graph on which these rows of S may differ from the last one's."""

    @abstractmethod
    def train(
        self, propagation: Propagation, first: np.ndarray, second: np.ndarray, threads: int
    ) -> Trained:
        """From the weights `first` and `second`. The number of `threads` changes no result."""

    @abstractmethod
    def at_nodes(self, left: Tensor) -> Tensor:
        """Columns of the left factor from `reverse`, with a row for each node."""

    def _times_x(self, weights: Tensor) -> Tensor:
        x = self._x
        return dense.times(x, weights) if isinstance(x, Tensor) else x @ weights

    def _times_x_transposed(self, per_node: Tensor) -> Tensor:
        x = self._x
        return (per_node.T @ x).T if isinstance(x, Tensor) else x.T @ per_node

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)


class KernelForm(TrainingForm):
    """For few training nodes. It keeps M = X·Hᵀ, from which K = S·M, and never forms H.

    Beside M stand X·W₁⁰ and X times the gradient for W₁·W₂. The three are the left factor.
    """

    def __init__(self, x: NodeFeatures, labels: Labels, steps: int, device: torch.device) -> None:
        super().__init__(x, labels, steps, device)
        self._widths = [self._count, SURROGATE_HIDDEN, len(labels.one_hot)]
        self._left = torch.zeros(x.shape[0], sum(self._widths), dtype=torch.float32, device=device)

    def renew(self, propagation: Propagation, changed: np.ndarray) -> None:
        operator = propagation.operator
        for start in range(0, len(changed), _ROWS_AT_ONCE):
            rows = changed[start : start + _ROWS_AT_ONCE]
            picks = np.zeros((len(self._left), _ROWS_AT_ONCE), np.float32)
            picks[propagation.labelled[rows], np.arange(len(rows))] = 1
            reach = operator @ (operator @ self._tensor(picks))
            columns = self._times_x(self._times_x_transposed(reach))
            self._left[:, torch.as_tensor(rows, device=self._device)] = columns[:, : len(rows)]

    def train(
        self, propagation: Propagation, first: np.ndarray, second: np.ndarray, threads: int
    ) -> Trained:
        left, labels, widths = self._left, self._labels, self._widths
        _, hidden, last = left.split(widths, 1)
        hidden.copy_(self._times_x(self._tensor(first)))
        last.zero_()
        reach = SparseMatrix.from_scipy(propagation.near @ propagation.matrix, self._device)
        on_labels = (reach @ left).split(widths, 1)
        kernel, z = (each.contiguous().cpu().numpy() for each in on_labels[:2])
        path = Trajectory.starting_at(z.T, second, labels, self._steps)
        inner_training.train_kernel(kernel, labels, path)
        residuals = self._tensor(path.residuals).flatten(0, 1)
        lasting = self._tensor(path.second[:-1] * lasting_effects(self._steps)[:, None, None])
        b = dense.product(lasting.transpose(0, 1).flatten(1), residuals)
        w2 = self._tensor(path.second[-1])
        b_by_class = b.T @ w2

        def reverse(for_values: Tensor) -> tuple[Tensor, Tensor]:
            last.copy_(for_product := self._times_x(self._times_x_transposed(for_values)))
            for_rows = reach @ for_product
            for_b, for_w2 = w2 @ for_rows.T, hidden.T @ for_values + b @ for_rows
            ends = (each.contiguous().cpu().numpy() for each in (for_b, for_w2))
            found = inner_training.reverse_kernel(kernel, labels, path, *ends)
            for_z, for_smoothed = map(self._tensor, found)
            for_kernel = dense.transposed_product(for_smoothed.flatten(0, 1), residuals, threads)
            return left, torch.cat([for_kernel + for_kernel.T, for_z, b_by_class.T])

        weights = pad(torch.cat([b_by_class, w2]), (0, 0, 0, widths[2]))
        return Trained(dense.product(left, weights), reverse)

    def at_nodes(self, left: Tensor) -> Tensor:
        return left


class PrimalForm(TrainingForm):
    """For many training nodes. It keeps H itself, on the CPU, where the training reads it."""

    def __init__(self, x: NodeFeatures, labels: Labels, steps: int, device: torch.device) -> None:
        super().__init__(x, labels, steps, device)
        self._on_cpu = x.cpu().numpy() if isinstance(x, Tensor) else x.to_scipy()
        self._h = inner_training.aligned_zeros(self._count, in_lines(x.shape[1]))

    def renew(self, propagation: Propagation, changed: np.ndarray) -> None:
        rows = propagation.near[changed] @ propagation.matrix @ self._on_cpu
        self._h[changed, : rows.shape[1]] = rows.toarray() if sparse.issparse(rows) else rows

    def train(
        self, propagation: Propagation, first: np.ndarray, second: np.ndarray, threads: int
    ) -> Trained:
        h, labels, features = self._h, self._labels, len(first)
        threads = threads if h.size >= _LEAST_SHARED else 1
        padding = (0, 0), (0, h.shape[1] - features)
        path = Trajectory.starting_at(np.pad(first.T, padding), second, labels, self._steps)
        products = inner_training.train_primal(h, labels, path, threads)

        def reverse(for_values: Tensor) -> tuple[Tensor, Tensor]:
            for_product = np.pad(self._times_x_transposed(for_values).T.cpu().numpy(), padding)
            found = inner_training.reverse_primal(h, labels, path, for_product, threads)
            left = np.concatenate([found[0], products]).reshape(-1, h.shape[1])[:, :features]
            right = np.concatenate([path.residuals, found[1]]).reshape(-1, len(h))
            return self._tensor(left).T, self._tensor(right)

        product = path.first[-1, :, :features].T @ path.second[-1]
        return Trained(self._times_x(self._tensor(product)), reverse)

    def at_nodes(self, left: Tensor) -> Tensor:
        return self._times_x(left)
