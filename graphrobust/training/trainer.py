"""The default procedure: Adam, early stopping by validation, the best weights kept."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from graphrobust.compute.optim import Adam
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import view
from graphrobust.models.base import Loss, Model
from graphrobust.support.errors import NotApplicableError, WorkError
from graphrobust.support.progress import track
from graphrobust.training.final_check import FinalCheck
from graphrobust.training.restoring import restore_model
from graphrobust.training.targets import Targets, class_weights, stopping_metric
from graphrobust.training.weights import copy_weights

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

    def epoch(self) -> Tensor:
        """Train for one epoch, and give the logits for validation."""
        prepared = self.training_input()
        self.model.train()
        self.model.train_epoch(prepared, self.loss_on(self._train), self._optimizer)
        self.model.eval()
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
        self._best = (-math.inf, -math.inf)
        best_epoch = 0
        best_weights = {}
        with track(description, self.params["epochs"]) as advance:
            for epoch in range(1, self.params["epochs"] + 1):
                logits = self.epoch()
                loss = float(self.loss_on(self.validation)(logits))
                if not math.isfinite(loss):
                    raise WorkError(
                        f"Training diverged: the loss is {loss} at epoch {epoch}. "
                        "Lower lr or rescale the features."
                    )
                if self._is_new_best(logits, loss):
                    best_epoch = epoch
                    best_weights = copy_weights(self.model)
                advance(1)
                if epoch - best_epoch >= self.params["patience"]:
                    break
        self.model.load_state_dict(best_weights, strict=False)
        return epoch

    def final_check(self) -> FinalCheck:
        return FinalCheck(self.validation_input, self.validation, self.metric)

    def _is_new_best(self, logits: Tensor, loss: float) -> bool:
        before = self._best
        if self.metric:  # the loss breaks its ties
            self._best = max(before, (self.validation.score(self.metric, logits), -loss))
        else:
            accuracy = self.validation.accuracy(logits) if self.model.keeps_best_accuracy else 0.0
            self._best = (max(before[0], accuracy), max(before[1], -loss))
        return self._best != before
