"""Taking a trained model further: to another split of its graph, or into more training."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import null_space

from graphrobust.data.graph import Graph
from graphrobust.graphs.views import training_digest
from graphrobust.metrics import scores
from graphrobust.models.entry import CLASS_WEIGHTS
from graphrobust.tasks import task_of
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.graph_checks import graph_parts
from graphrobust.training.model_under_test import ModelUnderTest
from graphrobust.training.predictors import first_answers

log = logging.getLogger(__name__)

_MOST_WEIGHT = 100  # of one class against another


def carried_over(
    trained: TrainedModel, graph: Graph, device: str, threads: int | None
) -> TrainedModel:
    """The same weights as a model of this clean graph.

    The caller answers for a fair test: the weights must not have seen this graph's test labels.
    """
    digest, val = training_digest(graph), task_of(graph).split["val"]
    found: dict[str, Any] = {"graph_digest": digest, "clean_digest": digest, "val_accuracy": None}
    if len(val):
        with ModelUnderTest.running(trained, device, threads) as tested:
            own = tested.predict(graph, "val").among(val)
        found["val_accuracy"] = scores.accuracy(own.scores, own.labels)
    if trained.info.answers:
        found["answers"] = first_answers(trained, graph)
    return replace(trained, info=replace(trained.info, graph_parts=graph_parts(graph), **found))


def class_weights_of(
    start: TrainedModel, given: Any, graph: Graph, device: str, threads: int | None
) -> Any:
    """Those that these weights were trained with. `given` is their checkpoint, if they had one.

    Any others show in the outputs. At the end of a training the loss is flat in the last bias, so
    each class loses as much weighted probability to the others as it gains from them.
    """
    if isinstance(given, TrainedModel) and not (given.info.imported or given.info.procedure):
        return given.info.params.get(CLASS_WEIGHTS.name)
    with ModelUnderTest.running(start, device, threads) as tested:
        own = tested.predict(graph, "train").among(task_of(graph).split["train"])
    flows = np.eye(graph.num_classes)[own.labels].T @ scores.probabilities(own.scores) + 1e-9
    balance = null_space((flows - np.diag(flows.sum(axis=1))).T, rcond=1e-9)
    weights = np.abs(balance[:, 0]) + 1e-12
    weights = (weights / weights[np.bincount(own.labels).argmax()]).clip(
        1 / _MOST_WEIGHT, _MOST_WEIGHT
    )
    found = [float(f"{each:.2g}") for each in weights]
    log.info(
        "The weights behave as if trained with class_weights=%s, so training goes on with those.",
        ",".join(f"{each:g}" for each in found),
    )
    return found
