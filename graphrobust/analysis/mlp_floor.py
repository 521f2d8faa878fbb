"""The MLP floor: what a model that reads no edge scores, when it is given its best chance.

A floor that is too low makes any graph model look worth its risk. So the MLP is trained for the
user's metric, and gets a threshold of its own, since its probabilities are not the model's.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from graphrobust.attacks.feature_scaling import Scaling
from graphrobust.data.graph import Graph
from graphrobust.graphs.features import as_features
from graphrobust.graphs.split import Phase
from graphrobust.graphs.views import training_digest, with_validation
from graphrobust.metrics.metric import OF_ONE_CLASS, OF_THE_RANKING, TRADED_FOR, Metric
from graphrobust.metrics.scores import probabilities
from graphrobust.metrics.thresholds import cuts_between, matching_threshold
from graphrobust.models import MODELS
from graphrobust.support.errors import WorkError
from graphrobust.tasks import task_of
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.graph_checks import graph_parts
from graphrobust.training.model_under_test import ModelUnderTest
from graphrobust.training.train import train

_MOST_CUTS = 200  # thresholds that validation compares


def mlp_score(
    graph: Graph,
    metric: Metric,
    model_scores: Mapping[str, Any],
    seed: int,
    device: str,
    threads: int | None,
) -> float | None:
    """The floor under a model that has these clean scores."""
    mlp = best_mlp(graph, metric, seed, device, threads)
    threshold = own_threshold(mlp, graph, metric, model_scores, device, threads)
    return replace(metric, threshold=threshold).score(*_seen(mlp, graph, "test", device, threads))


def best_mlp(
    graph: Graph, metric: Metric, seed: int, device: str, threads: int | None
) -> TrainedModel:
    """The best in validation of up to four fits. It holds no test label."""
    simple = with_validation(_of_labelled_type(graph))
    fits, failure = [], None
    for scaling, params in _candidates(simple, metric):
        own = replace(simple, x=scaling.apply(simple.x)) if scaling else simple
        try:
            fit = train(
                own, MODELS.builtin["mlp"], seed=seed, params=params, device=device, threads=threads
            )
        except WorkError as error:  # huge features can make it diverge, but not once scaled
            failure = error
        else:
            fits.append(_for_unscaled(fit, scaling) if scaling else fit)
    if failure and not fits:
        raise failure
    best = max(fits, key=lambda fit: _merit(metric, *_seen(fit, simple, "val", device, threads)))
    digest = training_digest(graph)
    for_graph = {"graph_digest": digest, "clean_digest": digest, "graph_parts": graph_parts(graph)}
    return replace(best, info=replace(best.info, **for_graph))  # type: ignore[arg-type]


def _of_labelled_type(graph: Graph) -> Graph:
    """Without the other types' rows, whose zeros would set the scale of every column."""
    if graph.task == "edge":  # it reads each edge's own values, and of the graph nothing else
        return graph
    if graph.schema is None or not graph.num_features:
        return replace(graph, arcs=None)
    nodes = np.flatnonzero(graph.of_labelled_type)
    split = graph.split.mapped(lambda own: np.searchsorted(nodes, own))
    edges = sparse.csr_array((len(nodes),) * 2, dtype=np.float32)
    rows = as_features(graph.x[nodes]), graph.y[nodes]
    own = Graph(edges, *rows, graph.num_classes, split, graph.origin)
    return replace(own, names=replace(graph.names, nodes=None), encoding=graph.encoding)


def own_threshold(
    mlp: TrainedModel,
    graph: Graph,
    metric: Metric,
    model_scores: Mapping[str, Any],
    device: str,
    threads: int | None,
) -> float | None:
    """Where the MLP flags a node. None stands for its highest score.

    Recall can be bought with precision, and precision with recall. So each is read off the test
    nodes' curve where the other equals the model's. For other metrics validation chooses.
    """
    if metric.positive is None or metric.name in OF_THE_RANKING:
        return None
    if least := model_scores.get(TRADED_FOR.get(metric.name, "")):
        return matching_threshold(metric, least, *_seen(mlp, graph, "test", device, threads))
    if metric.name in TRADED_FOR:  # the model has no hit, so there is nothing to equal
        metric = replace(metric, name="f1")
    return _best_cut(metric, *_seen(mlp, with_validation(graph), "val", device, threads))[1]


def _candidates(graph: Graph, metric: Metric) -> Iterator[tuple[Scaling | None, dict[str, Any]]]:
    """The default MLP, with balanced classes, and both in a form that suits a table's columns."""
    stopping = {"stop_on": stop_on(graph, metric)}
    weightings: list[dict[str, Any]] = [{}]
    if metric.name != "accuracy" and graph.task != "link":  # which trains on as many of each class
        weightings.append({"class_weights": "balanced", **stopping})
    if graph.task == "graph":  # it scales what it pools, and a row for each graph needs no batches
        whole = {"batch_size": len(graph.y), "dropout": 0.2}
        yield from ((None, whole | weighting) for weighting in weightings)
        return
    yield from ((None, weighting) for weighting in weightings)
    if graph.num_features and (not sparse.issparse(graph.x) or abs(graph.x).max() > 1):
        # Such columns have any scale, and are too few for half of them to be dropped.
        scaling = Scaling.of(graph.x)
        yield from ((scaling, {"dropout": 0.0, **stopping, **each}) for each in weightings)


def stop_on(graph: Graph, metric: Metric) -> str:
    """The trainer's metric that is closest to the user's."""
    task = task_of(graph)
    if not task.class_sizes("val")[task.class_sizes("train") > 0].all():
        return "loss"
    if graph.task == "link":
        return "roc_auc"
    if metric.name not in OF_ONE_CLASS:
        return metric.name
    is_rarest = metric.positive == task.rarest_class()
    return "average_precision" if is_rarest else "macro_f1"


def _for_unscaled(fit: TrainedModel, scaling: Scaling) -> TrainedModel:
    """The same function of the graph's own features: the first layer takes over the scaling."""
    weights = dict(fit.weights)
    weight, bias = (
        next(key for key in weights if key.endswith(f"first.{part}")) for part in ("weight", "bias")
    )
    first = weights[weight] / torch.as_tensor(scaling.scale)[:, None]
    shift = torch.as_tensor(scaling.offset).to(first) @ first
    weights |= {weight: first, bias: weights[bias] - shift}
    return replace(fit, weights=weights)


def _merit(metric: Metric, outputs: np.ndarray, labels: np.ndarray) -> float:
    if metric.name in OF_ONE_CLASS:  # the whole curve is steadier than one point of it
        metric = replace(metric, name="average_precision")
    return _best_cut(metric, outputs, labels)[0]


def _best_cut(
    metric: Metric, outputs: np.ndarray, labels: np.ndarray
) -> tuple[float, float | None]:
    """The highest score, and the threshold that gives it."""
    tried: list[float | None] = [None]
    if metric.positive is not None and metric.name not in OF_THE_RANKING:
        cuts = cuts_between(probabilities(outputs)[:, metric.positive])
        # Closer together towards the top, where a rare class is.
        places = np.unique(np.linspace(0, 1, _MOST_CUTS) ** 2 * (len(cuts) - 1) // 1).astype(int)
        tried += cuts[places].tolist()
    scores = [replace(metric, threshold=cut).score(outputs, labels) or 0.0 for cut in tried]
    return max(scores), tried[int(np.argmax(scores))]


def _seen(
    mlp: TrainedModel, graph: Graph, phase: Phase, device: str, threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The scores and the labels of the phase's own items."""
    with ModelUnderTest.running(mlp, device, threads) as tested:
        own = tested.predict(graph, phase).among(task_of(graph).split[phase])
    return own.scores, own.labels
