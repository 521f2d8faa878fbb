"""The one training loop: Adam, early stopping on the validation loss, the best weights kept."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from graphrobust.compute.optim import Adam
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import View, view
from graphrobust.models.base import Model, tensors_of
from graphrobust.models.user import UserModel
from graphrobust.support.errors import WorkError
from graphrobust.support.progress import track
from graphrobust.training.checkpoint import TrainedModel, Weights
from graphrobust.training.weights import load_weights


def restore_model(trained: TrainedModel, device: torch.device) -> Model:
    info, entry = trained.info, trained.model_entry()
    model = entry.build(
        entry.resolve({**entry.implied, **info.params}), info.in_channels, info.out_channels
    )
    load_weights(model, trained.weights)
    return model.to(device).eval()


class _Targets:
    def __init__(self, seen: View, device: torch.device) -> None:
        self.nodes = torch.as_tensor(seen.targets, device=device)
        self.labels = torch.as_tensor(seen.labels, device=device)

    def loss(self, logits: Tensor) -> Tensor:
        return cross_entropy(logits.index_select(0, self.nodes), self.labels)

    def accuracy(self, logits: Tensor) -> float:
        return int((logits.index_select(0, self.nodes).argmax(1) == self.labels).sum()) / len(
            self.labels
        )


@dataclass(frozen=True)
class Outcome:
    epochs_run: int
    val_loss: float
    val_accuracy: float


class Trainer:
    """Holds no test label, so none can influence training or stopping."""

    def __init__(
        self, model: Model, graph: Graph, params: Mapping[str, Any], device: torch.device
    ) -> None:
        self.model, self.params = model.to(device), params
        train, val = view(graph, "train"), view(graph, "val")
        self._train, self._val = _Targets(train, device), _Targets(val, device)
        seen = tensors_of(train, device)
        model.begin_training(*seen)
        self._train_input = model.prepare(*seen)
        self._val_input = (
            model.prepare_view(val, device) if graph.split.inductive else self._train_input
        )
        self._optimizer = Adam(model.parameter_groups(params["lr"], params["weight_decay"]))

    def epoch(self) -> float:
        """Train for one epoch, and give the validation loss."""
        self.model.train()
        self.model.train_epoch(self._train_input, self._train.loss, self._optimizer)
        return float(self._val.loss(self._validation_logits()))

    def fit(self, description: str) -> Outcome:
        """Leaves the model with the weights of its best epoch."""
        best_loss, best_accuracy, best_epoch, best_weights = math.inf, 0.0, 0, {}
        with track(description, self.params["epochs"]) as advance:
            for epoch in range(1, self.params["epochs"] + 1):
                loss = self.epoch()
                if not math.isfinite(loss):
                    raise WorkError(
                        f"Training diverged: the loss is {loss} at epoch {epoch}. Lower lr or rescale the features."
                    )
                accuracy = (
                    self._val.accuracy(self._validation_logits())
                    if self.model.keeps_best_accuracy
                    else 0.0
                )
                if loss < best_loss or accuracy > best_accuracy:
                    best_loss, best_accuracy = min(loss, best_loss), max(accuracy, best_accuracy)
                    best_epoch, best_weights = epoch, copy_weights(self.model)
                advance(1)
                if epoch - best_epoch >= self.params["patience"]:
                    break
        self.model.load_state_dict(best_weights)
        return self.outcome(epoch)

    def outcome(self, epochs_run: int) -> Outcome:
        logits = self._validation_logits()
        if not logits.isfinite().all():
            raise WorkError(
                "The model gives values that are not finite. Check its weights and the features."
            )
        if isinstance(self.model, UserModel):
            self.model.warn_if_unsound(self._val_input)
        return Outcome(epochs_run, float(self._val.loss(logits)), self._val.accuracy(logits))

    @torch.no_grad()
    def _validation_logits(self) -> Tensor:
        return self.model.eval()(self._val_input)


def copy_weights(model: torch.nn.Module) -> Weights:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}
