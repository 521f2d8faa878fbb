"""A loss as a function of the graph's edges: all that a gradient attack knows of the model."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.gradient.pairs import PairGradient
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.gradient.tape import TapedMatrix
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.graph import UNLABELLED
from graphrobust.metrics.losses import LOSSES
from graphrobust.models.base import Model, NodeFeatures, Preparer, tensors_of
from graphrobust.support.errors import NotApplicableError
from graphrobust.training.fitting import train
from graphrobust.training.trainer import restore_model

SURROGATE_HIDDEN = 16


@dataclass(frozen=True, eq=False)
class Objective:
    """`prepare` may freeze what has no gradient, so only `exact` is the model's true loss."""

    model: Model
    prepare: Preparer
    x: NodeFeatures
    nodes: Tensor
    labels: Tensor
    loss: str

    @staticmethod
    def of(task: AttackTask, device: torch.device, targets: str, loss: str) -> "Objective":
        nodes = task.positions(targets)
        if not len(nodes):
            raise NotApplicableError(
                f"The part of the graph under attack has no {targets} node. Set other targets."
            )
        model = (
            restore_model(task.victim, device).requires_grad_(False)
            if task.victim
            else surrogate(task, device)
        )
        labels = torch.as_tensor(assumed_labels(task, model, device)[nodes], device=device)
        x, adjacency = tensors_of(task.view, device)
        return Objective(
            model,
            model.preparer_near(adjacency),
            x,
            torch.as_tensor(nodes, device=device),
            labels,
            loss,
        )

    def __call__(self, adjacency: SparseMatrix) -> Tensor:
        return LOSSES[self.loss](self._logits(self.prepare, adjacency), self.labels)

    @torch.no_grad()
    def exact(self, flips: SoftFlips) -> float:
        """The masked loss falls when a node turns wrong, so it cannot rank graphs. A margin stands in for it."""
        loss = LOSSES["probability-margin" if self.loss == "masked-cross-entropy" else self.loss]
        return float(
            loss(self._logits(self.model.prepare, flips.adjacency(self.nodes.device)), self.labels)
        )

    def _logits(self, prepare: Preparer, adjacency: SparseMatrix) -> Tensor:
        return self.model(prepare(self.x, adjacency)).index_select(0, self.nodes)

    def gradient_at(self, flips: SoftFlips, non_edges: np.ndarray) -> np.ndarray | None:
        """By the weight of each of the flips' pairs and then of `non_edges`. None if the model gives none."""
        device, pairs = self.nodes.device, np.concatenate([flips.pairs, non_edges])
        if self.model.linear_in_edges:  # the pairs of weight 0 then need not pass through the model
            return self.pair_gradient(flips.adjacency(device)).at(pairs)
        weights = torch.as_tensor(
            np.pad(flips.edge_weights, (0, len(non_edges))), device=device
        ).requires_grad_()
        loss = self(SparseMatrix.from_pairs(pairs, weights, flips.nodes))
        (gradient,) = (
            torch.autograd.grad(loss, weights, allow_unused=True) if loss.requires_grad else (None,)
        )
        return None if gradient is None else gradient.cpu().numpy()

    def pair_gradient(self, adjacency: SparseMatrix) -> PairGradient:
        taped = TapedMatrix(adjacency.pattern, adjacency.values, symmetric=True)
        return taped.pair_gradient(self(taped))


def surrogate(task: AttackTask, device: torch.device) -> Model:
    """The attacker's own GCN, trained on the clean graph."""
    trained = train(
        task.graph, "gcn", seed=task.seed, params={"hidden": SURROGATE_HIDDEN}, device=device.type
    )
    return restore_model(trained, device).requires_grad_(False)


def assumed_labels(task: AttackTask, model: Model, device: torch.device) -> np.ndarray:
    """The labels that the attacker knows, and the model's predictions for the other nodes."""
    with torch.no_grad():
        predicted = model(model.prepare_view(task.view, device)).argmax(1).cpu().numpy()
    return np.where(task.view.y == UNLABELLED, predicted, task.view.y)
