"""The meta-gradient of a training that stops early, as the real one does.

Early stopping is a defence: flips that ruin a GCN at its 30th epoch leave it 20 points better at
the 10th, which validation then picks. So the loss is a mean over the epochs, weighted by a softmin
of their validation losses. Its gradient also steers validation towards the harmful epochs.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.meta.goal import Goal
from graphrobust.attacks.meta.replica import Replica, training_view
from graphrobust.attacks.meta.training import UnrolledTraining
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.views import View, view
from graphrobust.models.base import Model, tensors_of
from graphrobust.models.user import UserModel
from graphrobust.support.errors import WorkError
from graphrobust.training.trainer import Targets

_CHECK_EVERY = 2
_PATIENCE = 8
_SOFTNESS = 0.15  # of the lowest validation loss
_LEAST_SHARE = 0.02
_FLOOR = 0.3  # Adam's, as a share of each tensor's first gradient on the clean graph
_MOST_SPEED_UP = 5.0


class ModelGradient:
    """Through at most `epochs` of the replica's training, at a learning rate raised to fit them."""

    def __init__(self, task: AttackTask, replica: Replica, goal: Goal, epochs: int) -> None:
        device = replica.device
        self._replica = replica
        self._goal = goal
        self._epochs = epochs
        self._speed_up = min(max(2 * replica.best_epoch / epochs, 1), _MOST_SPEED_UP)
        self._x, clean = tensors_of(task.view, device)
        self._training = Targets(training_view(task), device, replica.class_weights)
        validated = view(task.graph, "val") if len(task.graph.split.val) else None
        self._validation = (
            None if validated is None else Targets(validated, device, replica.class_weights)
        )
        self._validated_elsewhere = validated if task.graph.split.inductive else None
        model = replica.untrained(replica.seed)
        sizes = self._unrolled(model, replica.seed).gradient_sizes(model.prepare(self._x, clean))
        self._floors = [_FLOOR * (size or max(sizes) or 1.0) for size in sizes]

    def __call__(self, pairs: np.ndarray, values: np.ndarray, seed: int) -> np.ndarray:
        """By the weight of each pair, on the graph that gives them these `values`."""
        model = self._replica.untrained(seed)
        weights = torch.tensor(values, device=self._replica.device, requires_grad=True)
        adjacency = SparseMatrix.from_pairs(pairs, weights, self._x.shape[0])
        fixed = adjacency.with_values(adjacency.values.detach(), symmetric=True)
        prepare = model.preparer_near(fixed)
        varying = prepare(self._x, adjacency)
        # A user's module is given weights only when they need a gradient.
        forward = varying if isinstance(model, UserModel) else prepare(self._x, fixed)

        unrolled = self._unrolled(model, seed)
        tested, validated = self._other_graphs(model)
        scores = partial(self._scores, model, tested, validated)
        record = self._train(unrolled, forward, scores)

        def mixed(shares: tuple[float, float]) -> Tensor:
            harm, validation_loss = scores(varying)
            return shares[0] * harm + shares[1] * validation_loss

        losses = {epoch: partial(mixed, shares) for epoch, shares in _shares(record).items()}
        return unrolled.gradient(varying, weights, losses).cpu().numpy()

    def _unrolled(self, model: Model, seed: int) -> UnrolledTraining:
        settings = self._replica.settings
        groups = model.parameter_groups(settings["lr"], settings["weight_decay"])
        faster = [group._replace(lr=group.lr * self._speed_up) for group in groups]
        return UnrolledTraining(model, faster, self._training.loss, seed)

    def _train(
        self, unrolled: UnrolledTraining, prepared: Any, scores: Callable[[Any], list[Tensor]]
    ) -> dict[int, list[float]]:
        """The `scores` after some epochs. Without validation nodes, only after the last."""
        record: dict[int, list[float]] = {}
        for epoch in unrolled.epochs(prepared, self._floors):
            if epoch == self._epochs or (self._validation and epoch % _CHECK_EVERY == 0):
                with torch.no_grad():
                    record[epoch] = [float(each) for each in scores(prepared)]
                if not math.isfinite(sum(record[epoch])):
                    raise WorkError("The training inside meta-pgd diverged. Set more epochs.")
                best = min(record, key=lambda each: record[each][1])
                if epoch == self._epochs or epoch - best >= _PATIENCE:
                    break
        return record

    def _other_graphs(self, model: Model) -> list[Any]:
        """Those on which an inductive split tests and validates. They are taken to stay clean."""
        views: list[View | None] = [self._goal.elsewhere, self._validated_elsewhere]
        return [each and model.prepare(*tensors_of(each, self._replica.device)) for each in views]

    def _scores(self, model: Model, tested: Any, validated: Any, prepared: Any) -> list[Tensor]:
        """The attacker's loss, and that of validation."""
        logits = model.eval()(prepared if tested is None else tested)
        harm = self._goal(logits)
        if self._validation is None:
            return [harm, harm.new_ones(())]
        return [harm, self._validation.loss(logits if validated is None else model(validated))]


def _shares(record: dict[int, list[float]]) -> dict[int, tuple[float, float]]:
    """The derivatives of the softmin's mean by each epoch's two scores, where they matter."""
    harms, losses = np.array(list(record.values())).T
    softness = _SOFTNESS * max(losses.min(), 1e-6)
    chances = np.exp((losses.min() - losses) / softness)
    chances /= chances.sum()
    for_losses = chances * (chances @ harms - harms) / softness
    least = min(_LEAST_SHARE, chances.max())
    shares = zip(record, chances.tolist(), for_losses.tolist(), strict=True)
    return {epoch: (chance, for_loss) for epoch, chance, for_loss in shares if chance >= least}
