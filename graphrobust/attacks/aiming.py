"""What a task is aimed at: a metric, and either a victim or a surrogate's version of the graph."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphrobust.attacks.feature_scaling import Scaling
from graphrobust.attacks.interface import METRIC, AttackEntry
from graphrobust.attacks.new_node_rules import NewNodeRules
from graphrobust.attacks.task import AttackTask
from graphrobust.data.graph import Graph
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.metrics.metric import Metric, checked_metric
from graphrobust.support.errors import NotApplicableError
from graphrobust.tasks import task_of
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
    labels = task_of(graph).labels[list(threat_model.targets)]
    return metric.for_targets(labels, one_at_a_time=threat_model.flips_per_target is not None)


def aimed(task: AttackTask, entry: AttackEntry, graph: Graph, victim: "TrainedModel") -> AttackTask:
    """The task with its victim, or as it is if the attack has no way to reach that model."""
    entry.require_aimable(task.threat)
    victim.model_entry().require_threat(task.threat)
    if task.threat == "poisoning" and victim.info.answers:
        raise NotApplicableError(
            f"Poisoning acts through training, and {victim.info.model} is already trained. "
            "Use --threat evasion."
        )
    victim.require_match(graph)
    if entry.takes_metric:
        task = replace(task, metric=victim.info.deciding(task.metric))
    with_victim = replace(task, victim=victim)
    if task.threat == "evasion" and len(task.new_nodes):
        from graphrobust.attacks.obstacles import require_room_for_new_nodes

        require_room_for_new_nodes(with_victim)
    if obstacle := entry.obstacle(with_victim):
        remedy = " --method search attacks any model directly."
        if task.threat == "poisoning":
            others = "meta-pgd or search" if entry.through == "propagation" else "search"
            remedy = "" if victim.model_entry().learns_its_graph else f" Try --method {others}."
        message = "%s %s, so %s is transferred from %s.%s"
        log.warning(
            message,
            victim.info.model,
            obstacle,
            entry.name,
            "an R-GCN" if graph.schema else "a GCN",
            remedy,
        )
        return task
    if task.threat == "poisoning" and entry.built_in and entry.through == "outputs":
        return replace(task, victim=_refitted(task, victim))
    return with_victim


def named(victim: "TrainedModel", threat: str) -> str:
    """What the attack is meant for: these weights, or under poisoning any fit with the settings."""
    return settings_digest(victim.info) if threat == "poisoning" else victim.digest


def on_common_scale(task: AttackTask) -> tuple[AttackTask, Scaling | None]:
    """The task with the features that a surrogate is to learn from."""
    if not task.graph.num_features:
        return task, None
    scaling = Scaling.of(task.clean.x)
    scaled = replace(task.graph, x=scaling.apply(task.graph.x))
    rules = task.new_node_rules  # their range is stated in the graph's own units
    memo = {NewNodeRules: rules.scaled(scaling)} if rules else {}
    return replace(task, graph=scaled, memo=memo), scaling


def _refitted(task: AttackTask, victim: "TrainedModel") -> "TrainedModel":
    """With the attacker's own seed, if the victim's training is at hand to be repeated."""
    from graphrobust.training.train import train

    info, entry = victim.info, victim.model_entry()
    if info.imported or (info.procedure and not entry.procedure):
        return victim
    runtime: dict[str, Any] = {"device": task.device, "threads": task.threads}
    return train(task.clean, entry, seed=task.surrogate_seed, params=info.params, **runtime)
