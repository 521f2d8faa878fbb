"""The one training loop: Adam, early stopping on the validation loss, the best weights kept."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from graphrobust.checkpoint import TrainedModel, Weights
from graphrobust.errors import WorkError
from graphrobust.graph import Graph
from graphrobust.models import MODELS, TRAINER, ModelEntry
from graphrobust.models.base import Model
from graphrobust.optim import Adam
from graphrobust.progress import track
from graphrobust.views import View, view


def build_model(entry: ModelEntry, params: Mapping[str, Any], in_channels: int, out_channels: int) -> Model:
    for_trainer = {param.name for param in TRAINER}
    own = {name: value for name, value in params.items() if name not in for_trainer}
    return entry.load()(in_channels, out_channels, **own)


def restore_model(trained: TrainedModel, device: torch.device) -> Model:
    info = trained.info
    entry = MODELS[info.model]
    model = build_model(entry, entry.resolve(info.params), info.in_channels, info.out_channels)
    model.load_state_dict(trained.weights)
    return model.to(device).eval()


class _Targets:
    def __init__(self, seen: View, device: torch.device) -> None:
        self.nodes = torch.as_tensor(seen.targets, device=device)
        self.labels = torch.as_tensor(seen.labels, device=device)

    def loss(self, logits: Tensor) -> Tensor:
        return cross_entropy(logits.index_select(0, self.nodes), self.labels)

    def accuracy(self, logits: Tensor) -> float:
        return int((logits.index_select(0, self.nodes).argmax(1) == self.labels).sum()) / len(self.labels)


@dataclass(frozen=True)
class Outcome:
    epochs_run: int
    val_loss: float
    val_accuracy: float


class Trainer:
    """Holds no test label, so none can influence training or stopping."""

    def __init__(self, model: Model, graph: Graph, params: Mapping[str, Any], device: torch.device) -> None:
        self.model, self.params = model.to(device), params
        train, val = view(graph, "train"), view(graph, "val")
        self._train, self._val = _Targets(train, device), _Targets(val, device)
        self._train_input = model.prepare_view(train, device)
        self._val_input = model.prepare_view(val, device) if graph.split.inductive else self._train_input
        self._optimizer = Adam(model.parameter_groups(params["lr"], params["weight_decay"]))

    def epoch(self) -> float:
        """Train for one epoch, and give the validation loss."""
        self.model.train()
        self.model.train_epoch(self._train_input, self._train.loss, self._optimizer)
        return float(self._val.loss(self._validation_logits()))

    def fit(self, description: str) -> Outcome:
        """Leaves the model with the weights of its best epoch."""
        best_loss, best_epoch, best_weights = math.inf, 0, {}
        with track(description, self.params["epochs"]) as advance:
            for epoch in range(1, self.params["epochs"] + 1):
                loss = self.epoch()
                if not math.isfinite(loss):
                    raise WorkError(
                        f"Training diverged: the loss is {loss} at epoch {epoch}. Lower lr or rescale the features."
                    )
                if loss < best_loss:
                    best_loss, best_epoch, best_weights = loss, epoch, copy_weights(self.model)
                advance(1)
                if epoch - best_epoch >= self.params["patience"]:
                    break
        self.model.load_state_dict(best_weights)
        return self.outcome(epoch)

    def outcome(self, epochs_run: int) -> Outcome:
        logits = self._validation_logits()
        return Outcome(epochs_run, float(self._val.loss(logits)), self._val.accuracy(logits))

    @torch.no_grad()
    def _validation_logits(self) -> Tensor:
        return self.model.eval()(self._val_input)


def copy_weights(model: torch.nn.Module) -> Weights:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}
