"""A last look at a fitted model: its validation scores, and what it reads of the edges."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphrobust.data.kept import Keep
from graphrobust.metrics.metric import Metric
from graphrobust.models.base import EDGE_VALUES, Model
from graphrobust.models.own.edge_values import ignores_weights, reads_kept
from graphrobust.models.user import UserModel
from graphrobust.support.errors import InputError, WorkError
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.restoring import restore_model
from graphrobust.training.targets import Targets

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinalCheck:
    """`prepared` is the validation graph, or if there is no `validation` set the test graph.

    `scores` and `traits` give fields of `TrainingInfo`.
    """

    prepared: Any
    validation: Targets | None
    metric: Metric | None = None
    score_under_attack: float | None = None

    @torch.no_grad()
    def scores(self, model: Model) -> dict[str, Any]:
        logits = model.eval()(self.prepared)
        if not logits.isfinite().all():
            raise WorkError(
                "The model gives values that are not finite. Check its weights and the features."
            )
        found: dict[str, Any] = {"val_accuracy": None, "val_loss": None}
        if self.validation:
            found["val_accuracy"] = self.validation.accuracy(logits)
            found["val_loss"] = float(self.validation.loss(logits))
            found["val_score"] = self.metric and self.validation.score(self.metric, logits)
        if self.score_under_attack is not None:  # which tuning then goes by
            found["val_score"] = self.score_under_attack
        return found

    @torch.no_grad()
    def traits(self, model: Model, name: str, kept: Keep, shown: bool = True) -> dict[str, Any]:
        """`shown` says whether the model is ever given what is `kept`."""
        found: dict[str, Any] = {}
        used: list[str] = []
        if isinstance(model, UserModel):
            found["ignores_weights"] = ignores_weights(model, self.prepared)
            used = [each for each in kept if shown and reads_kept(model, self.prepared, each)]
        ignored = [each for each in kept if each not in used]
        is_meant = isinstance(model, UserModel) and EDGE_VALUES in model.ignores
        if ignored and not is_meant:
            log.info("%s does not read the edges' kept %s.", name, " or ".join(ignored))
        return found | {"kept_used": used, "kept_ignored": ignored}

    @torch.no_grad()
    def require_saved(self, model: Model, trained: TrainedModel, device: torch.device) -> None:
        """Every later figure is of the model as it is rebuilt from its weights."""
        logits = model(self.prepared)
        rebuilt = restore_model(trained, device)(self.prepared)
        if _agree(logits, model(self.prepared)) and not _agree(logits, rebuilt):
            raise InputError(
                f"{trained.info.procedure} changes {trained.info.model} in a way that its state "
                "dict does not hold. Keep what training sets in a parameter or a buffer."
            )


def _agree(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-3, atol=1e-4)
