"""Early stopping: the best epoch by validation, and whether patience has run out."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from graphrobust.metrics.metric import Metric
from graphrobust.models.base import Loss, Model
from graphrobust.support.errors import WorkError
from graphrobust.training.targets import Targets
from graphrobust.training.weights import Weights, copy_weights


class Stopping:
    """Without a `metric` it goes by the loss."""

    def __init__(
        self,
        model: Model,
        params: Mapping[str, Any],
        validation: Targets,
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
