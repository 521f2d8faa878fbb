"""Giving a trained model a threshold of its own, which its checkpoint keeps."""

from dataclasses import replace

from graphrobust.data.graph import Graph
from graphrobust.metrics.metric import checked_metric
from graphrobust.metrics.thresholds import ThresholdRule, threshold_for_precision
from graphrobust.support.errors import NotApplicableError, WorkError
from graphrobust.tasks import task_of
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.info import Threshold
from graphrobust.training.model_under_test import ModelUnderTest


def positive_of(rule: ThresholdRule, graph: Graph) -> int:
    """The class's number. A rule that this graph cannot serve is refused before any training."""
    positive = checked_metric(graph.class_names, positive=rule.positive).positive
    assert positive is not None
    if rule.at_precision and not task_of(graph).class_sizes("val")[positive]:
        raise NotApplicableError(
            f"--at-precision is reached in validation, and nothing there is of the class "
            f"'{graph.class_names[positive]}'. Use another split, or give --threshold."
        )
    return positive


def with_threshold(
    trained: TrainedModel, graph: Graph, rule: ThresholdRule, device: str, threads: int | None
) -> TrainedModel:
    """For a precision, it is the threshold with the best recall on the validation items."""
    positive, probability = positive_of(rule, graph), rule.threshold
    name = graph.class_names[positive]
    if rule.at_precision:
        with ModelUnderTest.running(trained, device, threads) as tested:
            own = tested.predict(graph, "val").among(task_of(graph).split["val"])
        probability = threshold_for_precision(positive, rule.at_precision, own.scores, own.labels)
    if probability is None:
        raise WorkError(
            f"No threshold gives {trained.info.model} a precision of {rule.at_precision:g} for "
            f"'{name}' in validation. Lower --at-precision, or train a better model."
        )
    threshold = Threshold(positive, name, probability, rule.at_precision)
    return replace(trained, info=replace(trained.info, threshold=threshold))
