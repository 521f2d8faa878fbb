"""A loss as a function of the graph's edges: all that a gradient attack knows of the model."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.gradient.losses import LOSSES
from graphrobust.attacks.gradient.pairs import PairGradient
from graphrobust.attacks.gradient.tape import TapedMatrix
from graphrobust.attacks.task import AttackTask
from graphrobust.errors import NotApplicableError
from graphrobust.graph import UNLABELLED
from graphrobust.models.base import Model, NodeFeatures, node_features
from graphrobust.sparse import SparseMatrix
from graphrobust.trainer import restore_model
from graphrobust.training import train

SURROGATE_HIDDEN = 16


@dataclass(frozen=True, eq=False)
class Objective:
    model: Model
    x: NodeFeatures
    nodes: Tensor
    labels: Tensor
    loss: str

    @staticmethod
    def of(task: AttackTask, device: torch.device, targets: str, loss: str) -> "Objective":
        nodes = task.positions(targets)
        if not len(nodes):
            raise NotApplicableError(f"The part of the graph under attack has no {targets} node. Set other targets.")
        model = surrogate(task, device)
        labels = assumed_labels(task, model, device)[nodes]
        x = node_features(task.view.x, device)
        return Objective(model, x, torch.as_tensor(nodes, device=device), torch.as_tensor(labels, device=device), loss)

    def __call__(self, adjacency: SparseMatrix) -> Tensor:
        logits = self.model(self.model.prepare(self.x, adjacency))
        return LOSSES[self.loss](logits.index_select(0, self.nodes), self.labels)

    def pair_gradient(self, adjacency: SparseMatrix) -> PairGradient:
        taped = TapedMatrix(adjacency.pattern, adjacency.values, symmetric=True)
        return taped.pair_gradient(self(taped))


def surrogate(task: AttackTask, device: torch.device) -> Model:
    """The attacker's own GCN, trained on the clean graph."""
    trained = train(task.graph, "gcn", seed=task.seed, params={"hidden": SURROGATE_HIDDEN}, device=device.type)
    return restore_model(trained, device).requires_grad_(False)


def assumed_labels(task: AttackTask, model: Model, device: torch.device) -> np.ndarray:
    """The labels that the attacker knows, and the model's predictions for the other nodes."""
    with torch.no_grad():
        predicted = model(model.prepare_view(task.view, device)).argmax(1).cpu().numpy()
    return np.where(task.view.y == UNLABELLED, predicted, task.view.y)
