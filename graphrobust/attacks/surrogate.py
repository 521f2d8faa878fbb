"""What an attacker uses in place of the model and the labels that it lacks."""

from dataclasses import replace

import numpy as np
import torch

from graphrobust.data.graph import Graph
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.views import with_validation
from graphrobust.metrics.metric import OF_ONE_CLASS, Metric
from graphrobust.metrics.scores import log_odds
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.train import train

SURROGATE_HIDDEN = 16


def trained_surrogate(clean: Graph, seed: int, device: torch.device) -> TrainedModel:
    """The attacker's own GCN, or for a graph with types its R-GCN."""
    model, arcs = "gcn", None
    if clean.arcs and clean.schema:
        model, arcs = "rgcn", replace(clean.arcs, weights=None, features=None)
    graph = with_validation(replace(clean, arcs=arcs))
    return train(graph, model, seed=seed, params={"hidden": SURROGATE_HIDDEN}, device=device.type)


def completed_labels(
    labels: np.ndarray, scores: np.ndarray, metric: Metric, all_labels: np.ndarray
) -> np.ndarray:
    """Some items' `labels`, with a guess from their `scores` for each that is `UNLABELLED`."""
    # A threshold may be set to flag too many on purpose. The better guess of the labels serves.
    guesses = scores.argmax(axis=1), metric.decisions(scores)
    predicted = max(guesses, key=lambda guess: np.sum(guess == labels))
    if metric.name in OF_ONE_CLASS:
        predicted = _with_suspects(labels, scores, metric, all_labels[all_labels != UNLABELLED])
    return np.where(labels == UNLABELLED, predicted, labels)


def _with_suspects(
    labels: np.ndarray, scores: np.ndarray, metric: Metric, known: np.ndarray
) -> np.ndarray:
    """Predictions in which the positive class is at least as common as among the `known` labels.

    A model often flags too few items of a rare class, or none, which would leave nothing to attack.
    """
    positive = metric.positive
    assert positive is not None
    unknown = np.flatnonzero(labels == UNLABELLED)
    expected = int(np.ceil(np.mean(known == positive) * len(unknown)))
    flagged = metric.flagged(scores)
    likeliest_first = np.argsort(-log_odds(scores, positive)[unknown], kind="stable")
    flagged[unknown[likeliest_first[:expected]]] = True
    best_other = np.where(np.arange(scores.shape[1]) == positive, -np.inf, scores).argmax(axis=1)
    return np.where(flagged, positive, best_other)
