"""The poisoning attacker's own copy of the victim, and the loss to raise once that is trained."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from graphrobust.attacks.surrogate import SURROGATE_HIDDEN
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.runtime import running_on
from graphrobust.graphs.views import View, view, visible_nodes, with_validation
from graphrobust.metrics.losses import at_threshold, attack_loss, read_as_whole
from graphrobust.metrics.metric import Metric
from graphrobust.models import MODELS
from graphrobust.models.base import Model
from graphrobust.models.entry import TRAINER, UserEntry
from graphrobust.models.signatures import Sizes
from graphrobust.models.user import UserModel
from graphrobust.models.user.module_state import other_generators_seeded, reinitialize
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.params import checked
from graphrobust.training.fitter import sizes_of
from graphrobust.training.trainer import Trainer, class_weights

# With a single target only the gradient's direction counts, and tanh must not round it to zero.
_SINGLE_TARGET_TEMPERATURE = 4.0


class Replica:
    """The attacker's own copy of the victim: the same model and settings, but never its weights.

    Whoever trains on the poisoned graph therefore does so from a seed that the attack has not seen.
    For want of a victim it is a small GCN. It sees the simple graph.
    """

    def __init__(self, task: AttackTask, device: torch.device) -> None:
        self.device = device
        self._graph = replace(task.clean, arcs=None)
        self.seed = task.surrogate_seed
        self._victim = task.victim
        if task.victim is None:
            self._entry = MODELS.builtin["gcn"]
            params = self._entry.resolve({"hidden": SURROGATE_HIDDEN})
            stored = None
        else:
            self._entry = task.victim.model_entry()
            params, stored = task.victim.info.params, task.victim.info.model_arguments
        self._arguments = self._entry.model_arguments(params) if stored is None else stored
        self.settings = _trainer_settings(params)

    @staticmethod
    def of(task: AttackTask, device: torch.device) -> "Replica":
        return task.shared((Replica, task.victim is None), lambda: Replica(task, device))

    def untrained(self, seed: int) -> Model:
        graph, entry = self._graph, self._entry
        sizes = Sizes(graph.inputs.shape[1], graph.num_classes, graph.num_nodes)
        sizes = sizes._replace(class_sizes=sizes_of(graph).class_sizes)
        with running_on(self.device.type, None, seed), other_generators_seeded(seed):
            model = entry.construct(self._arguments, sizes).to(self.device)
            if isinstance(entry, UserEntry) and entry.is_built():
                reinitialize(model.owner)
            if isinstance(model, UserModel) and self._victim and self._victim.info.ignores_weights:
                model.takes_weights = False
            model.warn = lambda text, **_: None  # type: ignore[method-assign] # they were told
            model.prepare_training(view(graph, "train"), self.device)
        return model

    @property
    def trained(self) -> Model:
        """On the clean graph."""
        return self._fit[0]

    @property
    def best_epoch(self) -> int:
        return self._fit[1]

    @cached_property
    def class_weights(self) -> list[float] | None:
        return class_weights(self.trained, self.settings, self._graph)

    @cached_property
    def _fit(self) -> tuple[Model, int]:
        model = self.untrained(self.seed)
        with running_on(self.device.type, None, self.seed), other_generators_seeded(self.seed):
            trainer = Trainer(model, with_validation(self._graph), self.settings, self.device)
            epochs_run = trainer.fit(f"Training a copy of {self._entry.name}")
        stopped_early = epochs_run < self.settings["epochs"]
        best_epoch = epochs_run - self.settings["patience"] if stopped_early else epochs_run
        return model.eval().requires_grad_(False), best_epoch


def training_view(task: AttackTask) -> View:
    """The part of the graph under attack, with its training nodes as the targets."""
    labelled = task.positions("train")
    if not len(labelled):
        raise NotApplicableError(
            "The part of the graph under attack has no training node. Use pgd, or poisoning."
        )
    return task.view if task.threat == "poisoning" else replace(task.view, targets=labelled)


def _trainer_settings(params: dict[str, Any]) -> dict[str, Any]:
    """The default trainer's. A user's procedure may lack some, or give a name another meaning."""
    settings = {param.name: param.default for param in TRAINER}
    for param in TRAINER:
        with suppress(KeyError, InputError):
            settings[param.name] = checked(param.name, params[param.name], param.kind)
    return settings


class PoisoningLoss:
    """A loss of the logits that rises as the metric of the test nodes, or the targets, falls.

    Under an inductive split training never sees those nodes. The logits are then those of the
    graph `elsewhere`, and the flips act on them through the trained weights alone.
    """

    def __init__(self, task: AttackTask, replica: Replica, loss: str) -> None:
        self.elsewhere: View | None = None
        if task.goal is None and not len(task.positions("test")):
            task = replace(task, threat="evasion", nodes=visible_nodes(task.graph, "test"))
            self.elsewhere = task.view
        self._items = task.goal_items("test", replica.trained, replica.device)
        self.nodes = self._items.nodes
        self._labels = torch.as_tensor(self._items.labels, device=replica.device).long()
        self._metric = task.metric
        self._loss = loss
        self._is_single = len(self._labels) == 1 and task.metric.name == "accuracy"

    def __call__(self, logits: Tensor) -> Tensor:
        own = read_as_whole(self._metric, self._items.scores(logits), logits)
        if not self._is_single:
            return attack_loss(self._metric, self._loss, own, self._labels)
        softened = at_threshold(self._metric, own) / _SINGLE_TARGET_TEMPERATURE
        return attack_loss(Metric(), self._loss, softened, self._labels)
