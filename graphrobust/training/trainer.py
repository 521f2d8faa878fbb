"""The default training procedure: Adam, early stopping by validation, the best weights kept."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from graphrobust.compute.optim import Adam
from graphrobust.data.edge_attributes import DIRECTIONS, Keep
from graphrobust.data.graph import Graph
from graphrobust.graphs.views import view
from graphrobust.metrics.losses import NODE_LOSSES
from graphrobust.metrics.metric import Metric
from graphrobust.models.base import EDGE_VALUES, Loss, Model
from graphrobust.models.entry import CLASS_WEIGHTS, STOP_ON
from graphrobust.models.user import UserModel, ignores_weights, reads_kept
from graphrobust.support.deadline import require_time
from graphrobust.support.errors import InputError, NotApplicableError, WorkError
from graphrobust.support.params import Param, checked
from graphrobust.support.progress import track
from graphrobust.tasks import task_of
from graphrobust.tasks.base import Items
from graphrobust.training.info import Threshold
from graphrobust.training.weights import Weights, copy_weights

log = logging.getLogger(__name__)


class Supervision:
    """Labelled items, and the losses and scores of a model's output on them."""

    def __init__(
        self, items: Items, device: torch.device, class_weights: list[float] | None = None
    ) -> None:
        self._scores = items.scores
        self.labels = torch.as_tensor(items.labels, device=device)
        self._weights = None if class_weights is None else torch.tensor(class_weights).to(device)

    def loss(self, logits: Tensor) -> Tensor:
        weights = None if self._weights is None else self._weights.to(logits.dtype)
        return cross_entropy(self._scores(logits), self.labels, weights)

    def margin_loss(self, logits: Tensor) -> Tensor:
        """−tanh of each item's margin, so that one that is lost anyway stops pulling."""
        losses = NODE_LOSSES["tanh-margin"](self._scores(logits), self.labels)
        if self._weights is None:
            return losses.mean()
        weights = self._weights[self.labels]
        return (losses * weights).sum() / weights.sum()

    def accuracy(self, logits: Tensor) -> float:
        right = self._scores(logits).argmax(1) == self.labels
        return int(right.sum()) / len(right)

    def score(self, metric: Metric, logits: Tensor) -> float:
        outputs = self._scores(logits).cpu().numpy()
        score = metric.score(outputs, self.labels.cpu().numpy())
        if score is None:
            raise InputError(
                f"The validation nodes' classes leave {metric.name} undefined. Set another stop_on."
            )
        return score


class Stopping:
    """Early stopping: the best epoch by `metric` or else the loss, and whether patience is out."""

    def __init__(
        self,
        model: Model,
        params: Mapping[str, Any],
        validation: Supervision,
        loss_of: Loss,
        metric: Metric | None,
    ) -> None:
        self._model = model
        self._params = params
        self._validation = validation
        self._loss_of = loss_of
        self._metric = metric
        self._best = (-math.inf, -math.inf)
        self._best_epoch = 0
        self._best_weights: Weights = {}
        self.epochs = 0

    @property
    def is_over(self) -> bool:
        waited = self.epochs - self._best_epoch
        return self.epochs >= self._params["epochs"] or waited >= self._params["patience"]

    def note(self, logits: Tensor) -> None:
        """Those for validation, after one more epoch."""
        self.epochs += 1
        loss = float(self._loss_of(logits))
        if not math.isfinite(loss):
            raise WorkError(
                f"Training diverged: the loss is {loss} at epoch {self.epochs}. "
                "Lower lr or rescale the features."
            )
        if self._is_new_best(logits, loss):
            self._best_epoch = self.epochs
            self._best_weights = copy_weights(self._model)

    def restore_best(self) -> None:
        self._model.load_state_dict(self._best_weights, strict=False)

    def _is_new_best(self, logits: Tensor, loss: float) -> bool:
        before = self._best
        if self._metric:  # the loss breaks its ties
            self._best = max(before, (self._validation.score(self._metric, logits), -loss))
        else:
            by_accuracy = self._model.keeps_best_accuracy
            accuracy = self._validation.accuracy(logits) if by_accuracy else 0.0
            self._best = (max(before[0], accuracy), max(before[1], -loss))
        return self._best != before


@dataclass(frozen=True)
class FinalCheck:
    """A last look at a fitted model: its validation scores, and what it reads of the edges.

    `prepared` is the validation graph, or if there is no `validation` set the test graph.
    `scores` and `traits` give fields of `TrainingInfo`.
    """

    prepared: Any
    validation: Supervision | None
    metric: Metric | None = None
    score_under_attack: float | None = None
    threshold: Threshold | None = None  # if the training chose one

    @torch.no_grad()
    def scores(self, model: Model) -> dict[str, Any]:
        logits = model.eval()(self.prepared)
        if not logits.isfinite().all():
            raise WorkError(
                "The model gives values that are not finite. Check its weights and the features."
            )
        found: dict[str, Any] = {"val_accuracy": None, "val_loss": None}
        found["threshold"] = self.threshold
        if self.validation:
            found["val_accuracy"] = self.validation.accuracy(logits)
            found["val_loss"] = float(self.validation.loss(logits))
            found["val_score"] = self.metric and self.validation.score(self.metric, logits)
        if self.score_under_attack is not None:  # which tuning then goes by
            found["val_score"] = self.score_under_attack
        return found

    @torch.no_grad()
    def traits(self, model: Model, name: str, kept: Keep, shown: bool) -> dict[str, Any]:
        """`shown` says whether the model is ever given what is `kept`."""
        found: dict[str, Any] = {}
        used: list[str] = []
        if isinstance(model, UserModel):
            found["ignores_weights"] = ignores_weights(model, self.prepared)
            used = [each for each in kept if shown and reads_kept(model, self.prepared, each)]
        elif model.uses_arcs:
            used = [each for each in kept if each == DIRECTIONS or EDGE_VALUES not in model.ignores]
        elif model.reads_own_values:
            used = [each for each in kept if each != DIRECTIONS]
        ignored = [each for each in kept if each not in used]
        is_meant = isinstance(model, UserModel) and EDGE_VALUES in model.ignores
        if ignored and not is_meant:
            log.info("%s does not read the edges' kept %s.", name, " or ".join(ignored))
        return found | {"kept_used": used, "kept_ignored": ignored}


class Trainer:
    """Fits one model. It holds no test label, so none can influence training or stopping."""

    def __init__(
        self, model: Model, graph: Graph, params: Mapping[str, Any], device: torch.device
    ) -> None:
        task = task_of(graph)
        if not len(task.split.val):
            raise NotApplicableError(
                "This graph has no validation set, which training needs for stopping. Give it "
                "one, or give --weights or a --procedure."
            )
        self.model = model.to(device)
        self.params = params
        self.metric = stopping_metric(model, params, graph)
        weights = class_weights(model, params, graph)
        self._train = Supervision(task.items("train"), device, weights)
        self.validation = Supervision(task.items("val"), device, weights)
        self._train_input = model.prepare_training(view(graph, "train"), device)
        self.validation_input = self._train_input
        if task.split.inductive:
            self.validation_input = model.prepare_view(view(graph, "val"), device)
        self._optimizer = Adam(model.parameter_groups(params["lr"], params["weight_decay"]))

    def step(self) -> None:
        """Train for one epoch."""
        prepared = self.training_input()
        self.model.train()
        self.model.train_epoch(prepared, self.loss_on(self._train), self._optimizer)
        self.model.eval()

    def epoch(self) -> Tensor:
        """A step, and then the logits for validation."""
        self.step()
        with torch.no_grad():
            return self.validation_logits()

    def loss_on(self, labelled: Supervision) -> Loss:
        return labelled.loss

    def training_input(self) -> Any:
        """For the next epoch."""
        return self._train_input

    def validation_logits(self) -> Tensor:
        return self.model(self.validation_input)

    def fit(self, description: str) -> int:
        """Leaves the model with the weights of its best epoch, and gives the epochs run."""
        loss_of = self.loss_on(self.validation)
        stopping = Stopping(self.model, self.params, self.validation, loss_of, self.metric)
        with track(description, self.params["epochs"]) as advance:
            while not stopping.is_over:
                require_time()
                logits = self.epoch()
                stopping.note(logits)
                advance(1)
        stopping.restore_best()
        return stopping.epochs

    def final_check(self) -> FinalCheck:
        return FinalCheck(self.validation_input, self.validation, self.metric)


def class_weights(model: Model, params: Mapping[str, Any], graph: Graph) -> list[float] | None:
    """Balanced weights are scikit-learn's: inverse to the classes' sizes in the training set."""
    weights = setting(model, params, CLASS_WEIGHTS)
    if weights == "balanced":
        sizes = task_of(graph).class_sizes("train")
        return (sizes.sum() / (len(sizes) * sizes.clip(min=1))).tolist()
    if weights is not None and len(weights) != graph.num_classes:
        raise InputError(
            f"class_weights has {len(weights)} values, and the graph has {graph.num_classes} "
            f"classes. Give one for each, in this order: {', '.join(graph.class_names[:10])}."
        )
    return weights


def stopping_metric(model: Model, params: Mapping[str, Any], graph: Graph) -> Metric | None:
    """None stands for the loss. A metric of one class is of the rarest in the training set."""
    name = setting(model, params, STOP_ON)
    if name == "loss":
        return None
    return Metric(name, positive=task_of(graph).rarest_class())


def setting(model: Model, params: Mapping[str, Any], param: Param) -> Any:
    """A value arrives unchecked if a user's constructor has an argument of the same name."""
    value = params.get(param.name, param.default)
    try:
        return checked(param.name, value, param.kind)
    except InputError:
        model.warn(f"Only the model's constructor uses {param.name} = {value}, not the trainer.")
        return param.default
