"""A loss as a function of the graph's edges: all that a gradient attack knows of the model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.gradient.messages import message_gradient, passing_layers
from graphrobust.attacks.gradient.pair_gradient import PairGradient
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.gradient.taped_adjacency import Taped, TapedMatrix
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import weighted_output
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.views import View
from graphrobust.metrics.losses import attack_loss, read_as_whole
from graphrobust.metrics.metric import Metric
from graphrobust.models.base import Model, NodeFeatures, Preparer, tensors_of
from graphrobust.models.user import UserModel
from graphrobust.tasks.base import Items

_TIE_BREAK = 1e-6


@dataclass(frozen=True, eq=False)
class Objective:
    """The attacker's loss on the scored `nodes`, as a function of the adjacency.

    `prepare` may freeze what has no gradient, so only `exact` is the model's true loss.
    """

    model: Model
    prepare: Preparer
    x: NodeFeatures
    items: Items
    device: torch.device
    loss: str
    metric: Metric

    @staticmethod
    def of(task: AttackTask, device: torch.device, targets: str, loss: str) -> "Objective":
        model = task.under_test(device).for_attack(task.view)
        items = task.goal_items(targets, model, device)
        return Objective.on(task.view, model, items, device, loss, task.metric)

    @staticmethod
    def on(
        seen: View,
        model: Model,
        items: Items,
        device: torch.device,
        loss: str,
        metric: Metric,
        tensors: tuple[NodeFeatures, SparseMatrix] | None = None,
    ) -> "Objective":
        """`tensors` are those of the view, if they are at hand."""
        x, adjacency = tensors or tensors_of(seen, device)
        parts = model, model.preparer_near(adjacency), x, items, device, loss, metric
        if seen.arcs and seen.arcs.schema:
            return TypedObjective(*parts, seen.arcs, adjacency)
        return Objective(*parts)

    @property
    def nodes(self) -> np.ndarray:
        """Those that the items depend on."""
        return self.items.nodes

    @cached_property
    def labels(self) -> Tensor:
        return torch.as_tensor(self.items.labels, device=self.device)

    def __call__(self, adjacency: SparseMatrix | Taped | Arcs) -> Tensor:
        logits = self._logits(self.prepare, adjacency)
        return attack_loss(self.metric, self.loss, logits, self.labels)

    def graph_with(self, flips: SoftFlips) -> SparseMatrix | Arcs:
        """What to call it with for these whole flips."""
        return flips.adjacency(self.device)

    @torch.no_grad()
    def exact(self, flips: SoftFlips) -> float:
        """A figure by which to rank sets of flips: the higher, the more harm."""
        logits = self._logits(self.model.prepare, self.graph_with(flips))
        # The masked loss falls when a node turns wrong, so it cannot rank graphs.
        name = "probability-margin" if self.loss == "masked-cross-entropy" else self.loss
        loss = float(attack_loss(self.metric, name, logits, self.labels))
        if self.metric.name == "accuracy":
            return loss
        # The other metrics' losses weight the nodes anew for each graph.
        score = self.metric.score(logits.cpu().numpy(), self.items.labels)
        return _TIE_BREAK * loss - (score or 0.0)

    def gradient_at(self, flips: SoftFlips, non_edges: np.ndarray) -> np.ndarray | None:
        """By the weight of the flips' pairs and then of `non_edges`. None if the model has none."""
        device = self.device
        pairs = np.concatenate([flips.pairs, non_edges])
        if self.model.linear_in_edges:  # the pairs of weight 0 then need not pass through the model
            return self.pair_gradient(flips.adjacency(device)).at(pairs)
        if passing_layers(self.model) and not self.model.takes_weights:
            by_messages = self._message_gradient(flips)
            return None if by_messages is None else by_messages.at(pairs)
        weights = torch.as_tensor(np.pad(flips.edge_weights, (0, len(non_edges))), device=device)
        loss = self(SparseMatrix.from_pairs(pairs, weights.requires_grad_(), flips.nodes))
        gradient = gradient_of(loss, weights)
        return None if gradient is None else gradient.cpu().numpy()

    def pair_gradient(self, adjacency: SparseMatrix | Taped) -> PairGradient:
        taped = adjacency if isinstance(adjacency, Taped) else TapedMatrix.of(adjacency)
        return taped.pair_gradient(self(taped))

    def _message_gradient(self, flips: SoftFlips) -> PairGradient | None:
        """The model takes only whole edges, so each flip is made with its weight as its chance."""
        whole = flips.with_weights(torch.rand(len(flips.weights)).numpy() < flips.weights)

        def loss_of(outputs: Tensor) -> Tensor:
            return attack_loss(self.metric, self.loss, self._read(outputs), self.labels)

        return message_gradient(
            self.model, self.prepare(self.x, whole.adjacency(self.device)), loss_of
        )

    def _logits(self, prepare: Preparer, adjacency: Any) -> Tensor:
        return self._read(self.model(prepare(self.x, adjacency)))

    def _read(self, outputs: Tensor) -> Tensor:
        return read_as_whole(self.metric, self.items.scores(outputs), outputs)


@dataclass(frozen=True, eq=False)
class TypedObjective(Objective):
    """The same on a graph with types, as a function of its arcs. `simple` is their simple view."""

    arcs: Arcs
    simple: SparseMatrix

    def graph_with(self, flips: SoftFlips) -> Arcs:
        return self.arcs.flipped(flips.pairs[flips.weights > 0], single=True)

    def gradient_at(self, flips: SoftFlips, non_edges: np.ndarray) -> np.ndarray | None:
        if any(isinstance(m, UserModel) and not m.takes_weights for m in self.model.modules()):
            return None  # it would count the whole block in its degrees and means
        rows = np.concatenate([flips.pairs, non_edges])
        values = np.pad(flips.edge_weights, (0, len(non_edges)))
        weights = torch.as_tensor(values, device=self.device).requires_grad_()
        logits = self._read(weighted_output(self.model, self.x, self.arcs, rows, weights))
        gradient = gradient_of(attack_loss(self.metric, self.loss, logits, self.labels), weights)
        return None if gradient is None else gradient.cpu().numpy()

    def _logits(self, prepare: Preparer, adjacency: Any) -> Tensor:
        if self.model.uses_arcs:
            reader: Any = self.model
            return self._read(reader(reader.prepare(self.x, self.simple, adjacency)))
        simple = adjacency.simple(len(adjacency.node_types))
        return super()._logits(
            prepare, SparseMatrix.from_scipy(simple, self.device, symmetric=True)
        )


def gradient_of(loss: Tensor, variable: Tensor) -> Tensor | None:
    """None if the loss does not depend on the variable, as far as autograd can see."""
    if not loss.requires_grad:
        return None
    return torch.autograd.grad(loss, variable, allow_unused=True)[0]
