"""A random model's scores over fresh draws of its noise.

Every graph gets the same draws, so that two graphs differ by their flips and not by their luck.
"""

import statistics
from dataclasses import replace

from graphrobust.analysis.evaluation import every_score
from graphrobust.analysis.target_outcomes import target_scores
from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph
from graphrobust.metrics.metric import Metric
from graphrobust.tasks import task_of
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.model_under_test import ModelUnderTest

DRAWS = 16


def drawn_scores(
    trained: TrainedModel, graph: Graph, metric: Metric, runtime: Runtime, count: int = DRAWS
) -> dict[str, list[float]]:
    """Each figure at each draw. With a `count` of 0 it is that of the call as it ships."""
    with ModelUnderTest.running(trained, *runtime) as tested:
        calls = [replace(tested, draw=draw) for draw in range(count)] or [tested]
        found = [_figures(each, graph, trained.info.deciding(metric)) for each in calls]
    return {name: [each[name] for each in found] for name in found[0]}


def mean_scores(
    trained: TrainedModel, graph: Graph, metric: Metric, runtime: Runtime, is_random: bool
) -> dict[str, float]:
    found = drawn_scores(trained, graph, metric, runtime, DRAWS if is_random else 0)
    return {name: statistics.fmean(scores) for name, scores in found.items()}


def _figures(tested: ModelUnderTest, graph: Graph, metric: Metric) -> dict[str, float]:
    """Those of a record, and of targets the least `margin` by which one is still right."""
    after = tested.predict(graph, not_finite_is_wrong=True)
    is_one_graph = not (graph.separate and len(graph.targets))
    tested_items = after.among(task_of(graph).split["test"])
    found = every_score(tested_items, metric, graph.task) if is_one_graph else {}
    if len(graph.targets):
        own = after.among(graph.targets)
        found |= target_scores(own, metric)
        if graph.separate:
            margins = metric.margins(own.scores, own.labels)
            found["margin"] = float(margins[margins > 0].min(initial=1))
    return {name: score for name, score in found.items() if score is not None}
