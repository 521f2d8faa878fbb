"""What a task is aimed at: a metric, and either a victim or a surrogate's version of the graph."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphrobust.attacks.feature_scaling import Scaling
from graphrobust.attacks.interface import AttackEntry
from graphrobust.attacks.params import METRIC
from graphrobust.attacks.task import AttackTask
from graphrobust.data.graph import Graph
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.metrics.metric import Metric, checked_metric
from graphrobust.training.info import settings_digest

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

log = logging.getLogger(__name__)


def metric_of(
    entry: AttackEntry, settings: Mapping[str, Any], graph: Graph, threat_model: ThreatModel
) -> Metric:
    if not entry.takes_metric:
        return Metric()
    metric = checked_metric(graph.class_names, *(settings[param.name] for param in METRIC))
    if not threat_model.targets:
        return metric
    labels = graph.y[list(threat_model.targets)]
    return metric.for_targets(labels, one_at_a_time=threat_model.flips_per_target is not None)


def aimed(task: AttackTask, entry: AttackEntry, graph: Graph, victim: "TrainedModel") -> AttackTask:
    """The task with its victim, or as it is if the attack has no way to reach that model."""
    from graphrobust.training.checkpoint import as_trained

    as_trained(victim).model_entry().require_threat(task.threat)
    victim.require_match(graph)
    if task.threat == "poisoning":
        from graphrobust.attacks.meta.applicability import aimed_at_training

        return aimed_at_training(task, entry, victim)
    with_victim = replace(task, victim=victim)
    obstacle = _obstacle(with_victim, entry) if entry.follows_gradients else None
    if obstacle is None:
        return with_victim
    log.warning(
        "%s %s, so %s is transferred from a GCN. --method search attacks any model directly.",
        victim.info.model,
        obstacle,
        entry.name,
    )
    return task


def named(victim: "TrainedModel", threat: str) -> str:
    """What the attack is meant for: these weights, or under poisoning any fit with the settings."""
    return settings_digest(victim.info) if threat == "poisoning" else victim.digest


def _obstacle(task: AttackTask, entry: AttackEntry) -> str | None:
    """What keeps a gradient attack from the task's victim, if anything does."""
    from graphrobust.attacks.gradient import diagnostics

    if diagnostics.needs_kept_arcs(task):
        return "reads the kept directions, weights or edge features, which a gradient attack lacks"
    if entry.injects or (task.threat_model.feature_budget and not task.budget):
        return (
            None
            if diagnostics.feature_gradient_size(task)
            else "gives no gradient for the features"
        )
    return None if diagnostics.edge_gradient_size(task) else "gives no gradient for the edges"


def on_common_scale(task: AttackTask) -> tuple[AttackTask, Scaling | None]:
    """The task with the features that a surrogate is to learn from."""
    if not task.graph.num_features:
        return task, None
    scaling = Scaling.of(task.graph.x)
    scaled = replace(task.graph, x=scaling.apply(task.graph.x))
    return replace(task, graph=scaled, memo={}), scaling
