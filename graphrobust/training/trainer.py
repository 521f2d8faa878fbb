"""The default procedure: Adam, early stopping by validation, the best weights kept."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from graphrobust.compute import compiled
from graphrobust.compute.optim import Adam
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import view
from graphrobust.models.base import Loss, Model
from graphrobust.support.errors import NotApplicableError
from graphrobust.support.progress import track
from graphrobust.training.final_check import FinalCheck
from graphrobust.training.restoring import restore_model
from graphrobust.training.stopping import Stopping
from graphrobust.training.targets import Targets, class_weights, stopping_metric

__all__ = ["Trainer", "restore_model"]


class Trainer:
    """Holds no test label, so none can influence training or stopping."""

    def __init__(
        self, model: Model, graph: Graph, params: Mapping[str, Any], device: torch.device
    ) -> None:
        if not len(graph.split.val):
            raise NotApplicableError(
                "This graph has no validation set, which training needs for stopping. Give it "
                "one, or give --weights or a --procedure."
            )
        self.model = model.to(device)
        self.params = params
        self.metric = stopping_metric(model, params, graph)
        weights = class_weights(model, params, graph)
        train, val = view(graph, "train"), view(graph, "val")
        self._train = Targets(train, device, weights)
        self.validation = Targets(val, device, weights)
        self._train_input = model.prepare_training(train, device)
        self.validation_input = self._train_input
        if graph.split.inductive:
            self.validation_input = model.prepare_view(val, device)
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

    def loss_on(self, targets: Targets) -> Loss:
        return targets.loss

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
                logits = self.epoch()
                with compiled.taking_torchs_threads():  # or they would spin into the next epoch
                    stopping.note(logits)
                advance(1)
        stopping.restore_best()
        return stopping.epochs

    def final_check(self) -> FinalCheck:
        return FinalCheck(self.validation_input, self.validation, self.metric)
