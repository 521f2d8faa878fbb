"""The victim as the linear model S·X·W + b, with S its own propagation, and its meta-gradient."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from graphrobust.attacks.gradient.pairs import PairGradient
from graphrobust.attacks.gradient.tape import TapedMatrix
from graphrobust.attacks.meta.goal import Goal
from graphrobust.attacks.meta.replica import Replica, training_view
from graphrobust.attacks.meta.ridge import Ridge
from graphrobust.attacks.scaling import Scaling
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.graphs.views import View
from graphrobust.models.base import Model, NodeFeatures, Propagation, node_features, tensors_of
from graphrobust.models.gcn import twice

# Times the mean squared size of a training node's propagated features. So strong a penalty
# stands in for early stopping.
PENALTY = 3e-3
_ROWS_AT_ONCE = 256


def strengths_of(model: Model, x: NodeFeatures, pairs: np.ndarray) -> np.ndarray | None:
    """What the model's filter makes of an edge at each pair, if it has a filter."""
    ends = torch.as_tensor(pairs, device=next(model.parameters()).device)
    pattern, order = Pattern.from_entries(ends[:, 0], ends[:, 1], (x.shape[0], x.shape[0]))
    by_row = model.edge_strengths(x, pattern)
    if by_row is None:
        return None
    return torch.empty_like(by_row).index_copy_(0, order, by_row).cpu().numpy()


class LinearVictim:
    """A model that states no propagation gets a GCN's.

    `train_weight` is the training loss's share of the attacker's, and `steps` bounds each solve.
    """

    def __init__(
        self,
        task: AttackTask,
        replica: Replica,
        goal: Goal,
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

    def _fit(self, spread: Propagation) -> Ridge:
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
