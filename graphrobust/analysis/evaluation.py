"""A trained model's scores under the threat model that the graph carries."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrobust.analysis.backdoor_success import success_rate
from graphrobust.analysis.homophily import (
    HomophilyBand,
    HopHomophily,
    accuracy_by_homophily,
    homophily_gaps,
)
from graphrobust.analysis.target_outcomes import (
    TargetOutcome,
    target_fields,
    target_scores,
)
from graphrobust.data.graph import Graph, as_graph
from graphrobust.graphs.threat_model import SUCCESS_RATE
from graphrobust.metrics import scores
from graphrobust.metrics.metric import METRICS, OF_ALL_CLASSES, OF_LINKS, Metric, checked_metric
from graphrobust.models.entry import UserEntry
from graphrobust.support.errors import InputError
from graphrobust.support.options import HOPS
from graphrobust.tasks import task_of
from graphrobust.tasks.base import Predictions
from graphrobust.tasks.nodes import NodeClassification
from graphrobust.training.checkpoint import TrainedModel, as_trained
from graphrobust.training.model_under_test import ModelUnderTest

if TYPE_CHECKING:
    from torch_geometric.data import Data

log = logging.getLogger(__name__)

Scores = dict[str, float | None]


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` measured on the test nodes. Scores are fractions; None was not measured.

    Attributes:
        accuracy: The share of the test nodes that the model gets right. Where each target has
            its own copy of the graph, this and the other scores of all test nodes are None.
        clean_accuracy: The same for the model trained and tested without the attack.
        accuracy_drop: `clean_accuracy` less `accuracy`, on an attacked graph.
        balanced_accuracy: The mean recall of the classes.
        majority_rate: The accuracy of always naming the largest class.
        roc_auc: The area under the ROC curve, for two classes.
        homophily: For each walk length its `hops`, `train`, `test` and `gap`.
        clean_balanced_accuracy: `balanced_accuracy` without the attack.
        clean_roc_auc: `roc_auc` without the attack.
        macro_f1: The mean F1 of the classes.
        clean_macro_f1: `macro_f1` without the attack.
        positive: The name of the class that the next ten scores are about.
        recall: The share of that class that the model flags.
        clean_recall: `recall` without the attack.
        precision: The share of the flagged nodes that are of that class.
        clean_precision: `precision` without the attack.
        f1: The harmonic mean of `recall` and `precision`.
        clean_f1: `f1` without the attack.
        average_precision: The area under the curve of precision against recall.
        clean_average_precision: `average_precision` without the attack.
        recall_at_precision: The highest recall with a precision of `at_precision` or more.
        clean_recall_at_precision: `recall_at_precision` without the attack.
        threshold: The probability from which a node is flagged, if one was given.
        decided_by: "threshold" or "argmax": what gave each node its class, in every score.
        at_precision: The precision that was asked for, if one was.
        edgeless_accuracy: Under evasion, the accuracy of this model when it is given no edge.
        edgeless_scores: The same for every metric that was measured, by its name.
        at_chance: Whether the clean balanced accuracy is no better than chance.
        ignores_edges: Under evasion, whether the model's output is the same without any edge.
        target_accuracy: The share of the attack's targets that the model gets right. `recall` is
            then among the targets too.
        clean_target_accuracy: `target_accuracy` without the attack.
        target_outcomes: For each target its `id`, `label`, `degree` and `flips`, and what is
            `predicted` and its `margin`, each also with `clean_` in front.
        not_finite: The nodes for which the model gave no number under evasion. They count as wrong.
        warnings: What else the examination of the model found, each a `code` and a `message`.
        mrr: For links, the mean reciprocal rank of each among the test pairs that are none.
        clean_mrr: `mrr` without the attack.
        hits_at_1: For links, the share that score above every test pair that is none.
        clean_hits_at_1: `hits_at_1` without the attack.
        hits_at_3: The share that score above all but 2 of those.
        clean_hits_at_3: `hits_at_3` without the attack.
        hits_at_10: The share that score above all but 9 of those.
        clean_hits_at_10: `hits_at_10` without the attack.
        hits_at_20: The share that score above all but 19 of those.
        clean_hits_at_20: `hits_at_20` without the attack.
        hits_at_50: The share that score above all but 49 of those.
        clean_hits_at_50: `hits_at_50` without the attack.
        hits_at_100: The share that score above all but 99 of those.
        clean_hits_at_100: `hits_at_100` without the attack.
        attack_success_rate: Under a backdoor, the share of the test nodes of other classes that
            are given its class once a trigger is attached. The other scores are without those.
        clean_attack_success_rate: The same for the model that was trained without the attack.
        unshifted_accuracy: If the split is shifted, the accuracy on its unshifted test nodes. It is
            taken without the attack, which is aimed at the others.
        unshifted_scores: The same for every metric that was measured, by its name.
        accuracy_by_homophily: For each `band` of a node's own homophily in the clean graph, the
            number of test `nodes` and the `accuracy` on them.

    Example:
        >>> graph = graphrobust.generate(nodes=200, phi=0.7)
        >>> result = graphrobust.evaluate(graphrobust.train(graph, "gcn"), graph)
        >>> result.accuracy > result.majority_rate, result.accuracy_drop
        (True, None)
    """

    accuracy: float | None
    clean_accuracy: float | None
    accuracy_drop: float | None
    balanced_accuracy: float | None
    majority_rate: float
    roc_auc: float | None
    homophily: tuple[HopHomophily, ...]
    clean_balanced_accuracy: float | None
    clean_roc_auc: float | None
    macro_f1: float | None = None
    clean_macro_f1: float | None = None
    positive: str | None = None
    recall: float | None = None
    clean_recall: float | None = None
    precision: float | None = None
    clean_precision: float | None = None
    f1: float | None = None
    clean_f1: float | None = None
    average_precision: float | None = None
    clean_average_precision: float | None = None
    recall_at_precision: float | None = None
    clean_recall_at_precision: float | None = None
    threshold: float | None = None
    at_precision: float | None = None
    edgeless_accuracy: float | None = None
    edgeless_scores: Scores | None = field(default=None, hash=False)
    at_chance: bool | None = None
    ignores_edges: bool | None = None
    target_accuracy: float | None = None
    clean_target_accuracy: float | None = None
    target_outcomes: tuple[TargetOutcome, ...] = field(default=(), repr=False)
    decided_by: str = "argmax"
    not_finite: int = 0
    warnings: tuple[dict[str, str], ...] = field(default=(), hash=False)
    mrr: float | None = field(default=None, repr=False)
    clean_mrr: float | None = field(default=None, repr=False)
    hits_at_1: float | None = field(default=None, repr=False)
    clean_hits_at_1: float | None = field(default=None, repr=False)
    hits_at_3: float | None = field(default=None, repr=False)
    clean_hits_at_3: float | None = field(default=None, repr=False)
    hits_at_10: float | None = field(default=None, repr=False)
    clean_hits_at_10: float | None = field(default=None, repr=False)
    hits_at_20: float | None = field(default=None, repr=False)
    clean_hits_at_20: float | None = field(default=None, repr=False)
    hits_at_50: float | None = field(default=None, repr=False)
    clean_hits_at_50: float | None = field(default=None, repr=False)
    hits_at_100: float | None = field(default=None, repr=False)
    clean_hits_at_100: float | None = field(default=None, repr=False)
    attack_success_rate: float | None = None
    clean_attack_success_rate: float | None = None
    unshifted_accuracy: float | None = None
    unshifted_scores: Scores | None = field(default=None, hash=False, repr=False)
    accuracy_by_homophily: tuple[HomophilyBand, ...] = field(default=(), repr=False)


def evaluate(
    trained: TrainedModel,
    graph: "Graph | Data",
    *,
    hops: Iterable[int] | int = HOPS.default,
    positive: str | int | None = None,
    threshold: float | None = None,
    at_precision: float | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Evaluation:
    """The scores alone. They are evidence only of a model that has been examined."""
    graph = as_graph(graph)
    info = as_trained(trained).info
    trained.require_match(graph)
    metric = checked_metric(graph.class_names, None, positive, threshold, at_precision)
    metric = info.deciding(metric)
    homophily = homophily_gaps(graph, [hops] if isinstance(hops, int) else hops)
    if graph.separate:  # there is no one attacked graph to measure
        homophily = tuple(replace(each, train=None, test=None, gap=None) for each in homophily)
    is_evasion = graph.threat == "evasion"
    with ModelUnderTest.running(trained, device, threads) as tested:
        if isinstance(trained.model_entry(), UserEntry) and info.val_accuracy is not None:
            _require_same_model(tested, graph.for_training, info.val_accuracy)
        after = tested.predict(graph, not_finite_is_wrong=is_evasion)
        twin = tested if info.graph_digest == info.clean_digest else None
        if trained.twin_weights is not None:
            twin = tested.with_weights(trained.twin_weights)
        before = None if graph.perturbation else after
        if twin and graph.perturbation:
            before = twin.predict(graph.clean)
        rates: dict[str, Any] = {}
        if trigger := graph.trigger:
            rates[SUCCESS_RATE] = success_rate(tested, graph, trigger, metric)
        if trigger and twin:
            rates[f"clean_{SUCCESS_RATE}"] = success_rate(twin, graph.clean, trigger, metric)
        edgeless = _without_edges(tested, graph.clean) if is_evasion else None

    test = task_of(graph).split["test"]
    found: dict[str, Any] = dict.fromkeys(["accuracy_drop", *(f"clean_{m}" for m in METRICS)])
    attacked = every_score(after.among(test), metric, graph.task)
    found |= dict.fromkeys(attacked) if graph.separate else attacked
    if before is not None:
        clean = before.among(test)
        unattacked = every_score(clean, metric, graph.task)
        found |= {f"clean_{name}": score for name, score in unattacked.items()}
        found["at_chance"] = _is_at_chance(clean.scores, clean.labels, metric)
        if graph.perturbation and not graph.separate:
            found["accuracy_drop"] = found["clean_accuracy"] - found["accuracy"]
    if before is not None and len(graph.split.unshifted):
        unshifted = every_score(before.among(graph.split.unshifted), metric, graph.task)
        found |= {"unshifted_scores": unshifted, "unshifted_accuracy": unshifted["accuracy"]}
    if not graph.separate and isinstance(task_of(graph), NodeClassification):
        own = after.among(test)
        is_right = metric.decisions(own.scores) == own.labels
        found["accuracy_by_homophily"] = accuracy_by_homophily(graph.clean, test, is_right)
    if edgeless is not None and before is not None:
        found["edgeless_scores"] = every_score(edgeless.among(test), metric, graph.task)
        found["edgeless_accuracy"] = found["edgeless_scores"]["accuracy"]
        found["ignores_edges"] = np.array_equal(edgeless.scores, before.scores)
        if len(graph.targets):
            found["edgeless_scores"] |= target_scores(edgeless.among(graph.targets), metric)
    if len(graph.targets):
        found |= target_fields(graph, metric, before, after)
    return Evaluation(
        **found | rates,
        not_finite=len(after.not_finite),
        majority_rate=scores.majority_rate(after.among(test).labels),
        homophily=homophily,
        positive=None if metric.positive is None else graph.class_names[metric.positive],
        threshold=metric.threshold,
        decided_by="argmax" if metric.threshold is None else "threshold",
        at_precision=metric.at_precision,
    )


def _without_edges(tested: ModelUnderTest, clean: Graph) -> Predictions | None:
    try:
        return tested.predict(clean, without_edges=True)
    except Exception as error:  # a user's model need not cope with an empty graph
        notice = "%s cannot run without edges (%s), so that floor is left out."
        log.info(notice, tested.name, error)
        return None


def every_score(predictions: Predictions, metric: Metric, task: str) -> Scores:
    """Every metric that the task, and the user's choice of a class and a precision, allow."""
    names = [
        name
        for name in (OF_ALL_CLASSES if metric.positive is None else METRICS)
        if name != "recall_at_precision" or metric.at_precision is not None
    ]
    names += OF_LINKS if task == "link" else ()
    outputs, labels = predictions.scores, predictions.labels
    return {name: replace(metric, name=name).score(outputs, labels) for name in names}


def _is_at_chance(outputs: np.ndarray, labels: np.ndarray, metric: Metric) -> bool:
    """With a threshold, the decision that counts is between the positive class and the rest."""
    if metric.threshold is not None:
        outputs = np.eye(2)[metric.flagged(outputs).astype(int)]
        labels = (labels == metric.positive).astype(int)
    return scores.balanced_accuracy(outputs, labels) <= 1 / len(np.unique(labels)) + 1e-12


def _require_same_model(tested: ModelUnderTest, graph: Graph, val_accuracy: float) -> None:
    """Weights also fit a class whose code or arguments have changed: another model."""
    predictions = tested.predict(graph, "val")
    own = predictions.among(task_of(graph).split["val"])
    accuracy = scores.accuracy(own.scores, own.labels)
    if abs(accuracy - val_accuracy) <= 0.01:
        return
    # The examination reports a model that never repeats its output.
    if np.allclose(predictions.scores, tested.predict(graph, "val").scores, atol=1e-4):
        raise InputError(
            f"{tested.name} is not the model that was trained: its validation accuracy was "
            f"{val_accuracy:.3f} and is now {accuracy:.3f}. Give the same code, or a module "
            "built with the same arguments, or train again."
        )
