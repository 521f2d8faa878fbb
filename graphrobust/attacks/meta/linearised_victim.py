"""Metattack aimed at a model: the meta-gradient of S·X·W + b, with S that model's propagation."""

import numpy as np
import torch
from scipy import linalg
from scipy.special import log_softmax
from torch import Tensor
from torch.nn.functional import cross_entropy

from graphrobust.attacks.feature_scaling import Scaling
from graphrobust.attacks.gradient.pair_gradient import PairGradient
from graphrobust.attacks.gradient.taped_adjacency import TapedMatrix
from graphrobust.attacks.meta.replica import PoisoningLoss, Replica, training_view
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.graphs.views import View
from graphrobust.models.base import Model, NodeFeatures, Propagation, node_features, tensors_of
from graphrobust.models.gcn import twice
from graphrobust.support.memory import require_memory

_TOLERANCE = 1e-4
_MOST_NEWTON_STEPS = 50
_JITTER = 1e-6  # of K's mean diagonal: two training nodes may have the same row
# Times the mean squared size of a training node's propagated features. So strong a penalty
# stands in for early stopping.
PENALTY = 3e-3
_ROWS_AT_ONCE = 256


class LinearVictim:
    """The victim as a linear model, which is fitted anew on each graph.

    A model that states no propagation gets a GCN's.

    `train_weight` is the training loss's share of the attacker's, and `steps` bounds each solve.
    """

    def __init__(
        self,
        task: AttackTask,
        replica: Replica,
        goal: PoisoningLoss,
        train_weight: float = 0.0,
        steps: int = 100,
    ) -> None:
        seen, device = training_view(task), replica.device
        self._model = replica.trained
        self._goal = goal
        self._train_weight = train_weight
        self._steps = steps
        self._x, clean = tensors_of(seen, device)
        # A filter reads the features as they are. One penalty suits them only on a common scale.
        scaling = Scaling.of(seen.x)
        self._features = node_features(scaling.apply(seen.x), device)
        self._labelled = torch.as_tensor(seen.targets, device=device)
        classes = task.graph.num_classes
        self._one_hot = seen.labels[:, None] == np.arange(classes)
        shares = np.asarray(replica.class_weights or np.ones(classes))[seen.labels]
        self._shares = shares / shares.sum()
        h = self._training_rows(self._propagation(self._x, self._filtered(self._x, clean)))
        self._unit = float(h.square().sum(1).mean().sqrt()) or 1.0
        self._elsewhere = None
        if goal.elsewhere:
            x, adjacency = tensors_of(goal.elsewhere, device)
            features = node_features(scaling.apply(goal.elsewhere.x), device)
            self._elsewhere = self._propagation(x, self._filtered(x, adjacency)), features

    @staticmethod
    def bytes_needed(seen: View) -> float:
        labelled, (nodes, features) = len(seen.targets), seen.x.shape
        for_rows = 40 * nodes * min(labelled, _ROWS_AT_ONCE)
        return 4 * (for_rows + labelled * (3 * features + 8 * min(labelled, features)))

    def strengths(self, pairs: np.ndarray) -> np.ndarray | None:
        return strengths_of(self._model, self._x, pairs)

    def gradient(self, adjacency: SparseMatrix) -> PairGradient:
        """Of the loss after training on this graph, by each pair's weight behind the filter."""
        filtered = self._filtered(self._x, adjacency)
        spread = self._propagation(self._x, filtered)
        fitted = self._fit(spread)
        weights = self._tensor(fitted.weights).requires_grad_()
        logits = self._logits(spread, self._features, weights)
        loss = self._loss(logits, weights)
        for_weights, for_logits = torch.autograd.grad(loss, [weights, logits])
        for_rows, solved = map(self._tensor, fitted.backward(for_weights.cpu().numpy()))

        # The loss and the training both meet the graph only in S·X·[W, U].
        upstream = torch.cat([for_logits, torch.zeros_like(for_logits)], 1)
        upstream[self._labelled] += for_rows
        signal = self._features @ torch.cat([weights.detach(), solved], 1)[:-1]
        taped = TapedMatrix.of(filtered)
        return taped.pair_gradient((self._propagation(self._x, taped)(signal) * upstream).sum())

    def _fit(self, spread: Propagation) -> "Ridge":
        h = self._training_rows(spread)
        with_bias = torch.cat([h, torch.full_like(h[:, :1], self._unit)], 1).cpu().numpy()
        return Ridge(with_bias, self._one_hot, self._shares, PENALTY * self._unit**2, self._steps)

    def _logits(self, spread: Propagation, features: NodeFeatures, weights: Tensor) -> Tensor:
        return spread(features @ weights[:-1]) + self._unit * weights[-1]

    def _loss(self, logits: Tensor, weights: Tensor) -> Tensor:
        tested = logits if self._elsewhere is None else self._logits(*self._elsewhere, weights)
        in_training = cross_entropy(logits[self._labelled], self._tensor(self._one_hot))
        return self._goal(tested).lerp(in_training, self._train_weight)

    def _training_rows(self, spread: Propagation) -> Tensor:
        """H, the training nodes' rows of S·X. S need not be symmetric, so autograd gives Sᵀ."""
        nodes = torch.arange(self._x.shape[0]).to(self._labelled)
        columns = []
        for some in self._labelled.split(_ROWS_AT_ONCE):
            picks = (nodes[:, None] == some).float().requires_grad_()
            (reach,) = torch.autograd.grad(spread(picks), picks, picks.detach())
            columns.append(self._features.T @ reach)
        return torch.cat(columns, 1).T

    def _filtered(self, x: NodeFeatures, adjacency: SparseMatrix) -> SparseMatrix:
        strengths = self._model.edge_strengths(x, adjacency.pattern)
        if strengths is None:
            return adjacency
        return adjacency.with_values(adjacency.values * strengths, symmetric=True)

    def _propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation:
        own = self._model.propagation(x, adjacency)
        return own or twice(adjacency.plus_identity().normalized())

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._labelled.device)


def strengths_of(model: Model, x: NodeFeatures, pairs: np.ndarray) -> np.ndarray | None:
    """What the model's filter makes of an edge at each pair, if it has a filter."""
    ends = torch.as_tensor(pairs, device=next(model.parameters()).device)
    pattern, order = Pattern.from_entries(ends[:, 0], ends[:, 1], (x.shape[0], x.shape[0]))
    by_row = model.edge_strengths(x, pattern)
    if by_row is None:
        return None
    return torch.empty_like(by_row).index_copy_(0, order, by_row).cpu().numpy()


class Ridge:
    """Logistic regression with a ridge penalty at its optimum, and the gradient through that.

    `weights` minimise Σ_i shares[i] · cross-entropy(h_i·W, one_hot_i) + penalty · ‖W‖² / 2.

    At the optimum HᵀR + λW = 0, with R the loss's gradient for the logits. Differentiating this
    takes one linear solve, and gives a gradient for H of rank 2C, whatever the number of steps was.
    """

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


def require_room_for_linear(task: AttackTask, device: torch.device) -> None:
    """Refuse an attack that will not fit in memory, before anything is trained."""
    seen = training_view(task)
    require_memory(
        LinearVictim.bytes_needed(seen) + 200 * task.graph.num_edges,
        f"metattack on {len(task.nodes):,} nodes, {len(seen.targets):,} of them for training,",
        "Use meta-pgd or prbcd instead.",
        device,
    )
