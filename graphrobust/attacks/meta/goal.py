"""What aimed poisoning maximises once the model is trained."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.gradient.objective import those_that_count
from graphrobust.attacks.meta.replica import Replica
from graphrobust.attacks.surrogate import assumed_labels
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.views import View, visible_nodes
from graphrobust.metrics.losses import at_threshold, attack_loss
from graphrobust.metrics.metric import Metric

# With a single target only the gradient's direction counts, and tanh must not round it to zero.
_SINGLE_TARGET_TEMPERATURE = 4.0


class Goal:
    """A loss of the logits that rises as the metric of the test nodes, or the targets, falls.

    Under an inductive split training never sees those nodes. The logits are then those of the
    graph `elsewhere`, and the flips act on them through the trained weights alone.
    """

    def __init__(self, task: AttackTask, replica: Replica, loss: str) -> None:
        self.elsewhere: View | None = None
        if task.goal is None and not len(task.positions("test")):
            task = replace(task, threat="evasion", nodes=visible_nodes(task.graph, "test"))
            self.elsewhere = task.view
        labels = assumed_labels(task, replica.trained, replica.device)
        self.nodes: np.ndarray = those_that_count(task, task.goal_positions(), labels, "test")
        self._rows = torch.as_tensor(self.nodes, device=replica.device)
        self._labels = torch.as_tensor(labels[self.nodes], device=replica.device).long()
        self._metric = task.metric
        self._loss = loss
        self._is_single = len(self.nodes) == 1 and task.metric.name == "accuracy"

    def __call__(self, logits: Tensor) -> Tensor:
        own = logits.index_select(0, self._rows)
        if not self._is_single:
            return attack_loss(self._metric, self._loss, own, self._labels)
        softened = at_threshold(self._metric, own) / _SINGLE_TARGET_TEMPERATURE
        return attack_loss(Metric(), self._loss, softened, self._labels)
