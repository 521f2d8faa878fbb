"""A loss as a function of the graph's edges: all that a gradient attack knows of the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.gradient.pair_gradient import PairGradient
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.gradient.taped_adjacency import Taped, TapedMatrix
from graphrobust.attacks.surrogate import assumed_labels, surrogate
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.metrics.losses import attack_loss
from graphrobust.metrics.metric import OF_ONE_CLASS, Metric
from graphrobust.models.base import Model, NodeFeatures, Preparer, tensors_of
from graphrobust.support.errors import NotApplicableError
from graphrobust.training.model_under_test import ModelUnderTest

_TIE_BREAK = 1e-6


@dataclass(frozen=True, eq=False)
class Objective:
    """The attacker's loss on the scored `nodes`, as a function of the adjacency.

    `prepare` may freeze what has no gradient, so only `exact` is the model's true loss.
    """

    model: Model
    prepare: Preparer
    x: NodeFeatures
    nodes: Tensor
    labels: Tensor
    loss: str
    metric: Metric

    @staticmethod
    def of(task: AttackTask, device: torch.device, targets: str, loss: str) -> "Objective":
        nodes = task.goal_positions(targets)
        if task.victim:
            model = ModelUnderTest(task.victim, device).for_attack(task.view)
        else:
            model = surrogate(task, device)
        labels = assumed_labels(task, model, device)
        nodes = those_that_count(task, nodes, labels, targets)
        x, adjacency = tensors_of(task.view, device)
        return Objective(
            model=model,
            prepare=model.preparer_near(adjacency),
            x=x,
            nodes=torch.as_tensor(nodes, device=device),
            labels=torch.as_tensor(labels[nodes], device=device),
            loss=loss,
            metric=task.metric,
        )

    def __call__(self, adjacency: SparseMatrix | Taped) -> Tensor:
        logits = self._logits(self.prepare, adjacency)
        return attack_loss(self.metric, self.loss, logits, self.labels)

    @torch.no_grad()
    def exact(self, flips: SoftFlips) -> float:
        """A figure by which to rank sets of flips: the higher, the more harm."""
        logits = self._logits(self.model.prepare, flips.adjacency(self.nodes.device))
        # The masked loss falls when a node turns wrong, so it cannot rank graphs.
        name = "probability-margin" if self.loss == "masked-cross-entropy" else self.loss
        loss = float(attack_loss(self.metric, name, logits, self.labels))
        if self.metric.name == "accuracy":
            return loss
        # The other metrics' losses weight the nodes anew for each graph.
        score = self.metric.score(logits.cpu().numpy(), self.labels.cpu().numpy())
        return _TIE_BREAK * loss - (score or 0.0)

    def gradient_at(self, flips: SoftFlips, non_edges: np.ndarray) -> np.ndarray | None:
        """By the weight of the flips' pairs and then of `non_edges`. None if the model has none."""
        device = self.nodes.device
        pairs = np.concatenate([flips.pairs, non_edges])
        if self.model.linear_in_edges:  # the pairs of weight 0 then need not pass through the model
            return self.pair_gradient(flips.adjacency(device)).at(pairs)
        weights = torch.as_tensor(np.pad(flips.edge_weights, (0, len(non_edges))), device=device)
        loss = self(SparseMatrix.from_pairs(pairs, weights.requires_grad_(), flips.nodes))
        gradient = gradient_of(loss, weights)
        return None if gradient is None else gradient.cpu().numpy()

    def pair_gradient(self, adjacency: SparseMatrix | Taped) -> PairGradient:
        taped = adjacency if isinstance(adjacency, Taped) else TapedMatrix.of(adjacency)
        return taped.pair_gradient(self(taped))

    def _logits(self, prepare: Preparer, adjacency: Any) -> Tensor:
        return self.model(prepare(self.x, adjacency)).index_select(0, self.nodes)


def gradient_of(loss: Tensor, variable: Tensor) -> Tensor | None:
    """None if the loss does not depend on the variable, as far as autograd can see."""
    if not loss.requires_grad:
        return None
    return torch.autograd.grad(loss, variable, allow_unused=True)[0]


def those_that_count(
    task: AttackTask, nodes: np.ndarray, labels: np.ndarray, targets: str
) -> np.ndarray:
    """Those of `nodes` whose scores can change the metric. For recall, only the positives."""
    metric = task.metric
    if metric.name not in OF_ONE_CLASS:
        return nodes
    assert metric.positive is not None
    positives = nodes[labels[nodes] == metric.positive]
    if not len(positives):
        raise NotApplicableError(
            f"No {targets} node is of the class '{task.graph.class_names[metric.positive]}', "
            f"so there is no {metric.name} to lower. Name another class, or set other targets."
        )
    return positives if metric.name == "recall" else nodes
