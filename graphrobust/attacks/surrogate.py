"""What an attacker uses in place of the model and the labels that it lacks."""

from dataclasses import replace

import numpy as np
import torch

from graphrobust.attacks.task import AttackTask, attacked_phase
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.views import view, with_validation
from graphrobust.metrics.metric import OF_ONE_CLASS
from graphrobust.metrics.scores import log_odds
from graphrobust.models.base import Model
from graphrobust.training.model_under_test import ModelUnderTest
from graphrobust.training.train import train

SURROGATE_HIDDEN = 16


def surrogate_seed(task: AttackTask) -> int:
    """Unrelated to the task's seed, with which a GCN of 16 units would be the victim itself."""
    return int(np.random.default_rng([task.seed, *b"surrogate"]).integers(2**32))


def surrogate(task: AttackTask, device: torch.device) -> Model:
    """The attacker's own GCN, trained on the clean graph."""
    params = {"hidden": SURROGATE_HIDDEN}
    simple = with_validation(replace(task.clean, arcs=None))
    seed = surrogate_seed(task)
    trained = task.shared(
        ("surrogate", seed),
        lambda: train(simple, "gcn", seed=seed, params=params, device=device.type),
    )
    return ModelUnderTest(trained, device).frozen()


def assumed_labels(task: AttackTask, model: Model, device: torch.device) -> np.ndarray:
    """The labels that the attacker knows, and the model's predictions for the other nodes."""
    clean = view(task.clean, attacked_phase(task.threat)) if task.earlier else task.view
    with torch.no_grad():
        outputs = model(model.prepare_view(clean, device)).cpu().numpy()
    # A threshold may be set to flag too many on purpose. The better guess of the labels serves.
    guesses = outputs.argmax(axis=1), task.metric.decisions(outputs)
    predicted = max(guesses, key=lambda guess: np.sum(guess == task.view.y))
    if task.metric.name in OF_ONE_CLASS:
        predicted = _with_suspects(task, outputs)
    return np.where(task.view.y == UNLABELLED, predicted, task.view.y)


def _with_suspects(task: AttackTask, outputs: np.ndarray) -> np.ndarray:
    """Predictions in which the positive class is at least as common as among the known labels.

    A model often flags too few nodes of a rare class, or none, which would leave nothing to attack.
    """
    positive = task.metric.positive
    assert positive is not None
    known = task.graph.y[task.graph.y != UNLABELLED]
    unknown = np.flatnonzero(task.view.y == UNLABELLED)
    expected = int(np.ceil(np.mean(known == positive) * len(unknown)))
    flagged = task.metric.flagged(outputs)
    likeliest_first = np.argsort(-log_odds(outputs, positive)[unknown], kind="stable")
    flagged[unknown[likeliest_first[:expected]]] = True
    best_other = np.where(np.arange(outputs.shape[1]) == positive, -np.inf, outputs).argmax(axis=1)
    return np.where(flagged, positive, best_other)
