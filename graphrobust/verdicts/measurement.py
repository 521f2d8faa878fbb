"""From a model and a graph to their record. A stage, a cell and a Python call all come here."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.allowed_changes import target_budgets
from graphrobust.attacks.edge_value_rules import EdgeValueRules
from graphrobust.attacks.new_node_rules import with_new_nodes
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.unspent_budget import left_unspent
from graphrobust.attacks.whole_graph_rules import graph_budgets, spared_graphs
from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph
from graphrobust.data.tables.messages import plain
from graphrobust.graphs.items import NOUNS
from graphrobust.graphs.threat_model import SUCCESS_RATE, TARGET_ACCURACY, ThreatModel
from graphrobust.graphs.views import visible_nodes
from graphrobust.metrics.metric import LINK_CLASSES, OF_LINKS, Metric, checked_metric, metric_name
from graphrobust.models.hardening import is_monotone, rising_class
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.options import HOPS
from graphrobust.tasks import task_of
from graphrobust.verdicts import soundness
from graphrobust.verdicts.record_keys import Doubt
from graphrobust.verdicts.records import (
    SOUND,
    Record,
    graph_fields,
    training_fields,
    without,
)

if TYPE_CHECKING:
    from graphrobust.analysis.evaluation import Evaluation
    from graphrobust.training.checkpoint import TrainedModel

log = logging.getLogger(__name__)

LOPSIDED = 0.75  # the largest class's share of the test nodes


@dataclass(frozen=True)
class Scoring:
    """The user's metric, before there is a graph to say which class `positive` names."""

    metric: str = "accuracy"
    positive: str | None = None
    threshold: float | None = None
    at_precision: float | None = None

    @staticmethod
    def of(
        metric: str | None, positive: Any, threshold: float | None, at_precision: float | None
    ) -> "Scoring":
        """Checked as far as it can be without a graph."""
        if plain(metric or "") == plain(TARGET_ACCURACY):
            metric = "accuracy"  # which stands for that wherever there are targets
        name = None if positive is None else str(positive)
        two_classes = [name or "", f"not {name}"]  # which every metric can be measured on
        if metric_name(metric or "accuracy") in (*OF_LINKS, *["average_precision"] * (not name)):
            two_classes = [*LINK_CLASSES]  # the only ones for which these need no positive
        valid = checked_metric(two_classes, metric, name, threshold, at_precision)
        return Scoring(valid.name, name, valid.threshold, valid.at_precision)

    def require_classes(self) -> None:
        """Refuse at once what only link prediction could measure."""
        checked_metric([self.positive or "CLASS", "…"], self.metric, **self.options)

    def on(self, graph: Graph) -> Metric:
        return checked_metric(graph.class_names, self.metric, **self.options)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `evaluate`, which measures every metric that they allow."""
        return {key: value for key, value in vars(self).items() if key != "metric"}


def require_targets_for(metric: str | None, has_targets: bool) -> None:
    """`Scoring` takes this name for accuracy, which is another figure where there are none."""
    if plain(metric or "") == plain(TARGET_ACCURACY) and not has_targets:
        raise InputError(
            f"There are no targets, so there is no {TARGET_ACCURACY}. "
            "Attack with --target-nodes, or choose another metric."
        )


def measured(
    trained: "TrainedModel",
    graph: Graph,
    scoring: Scoring,
    runtime: Runtime,
    *,
    hops: Sequence[int] | int = HOPS.default,
    margins: Path | None = None,
    examines: bool = True,
    draws: bool = False,
) -> Record:
    """Test the model on the graph, and give the whole record with its warnings.

    `margins` is a table to write, with a row for each target.

    An audit `examines` its model in one of its cells, and not again in the others. Those are
    told whether to score fresh `draws` too, as the record of a random model does.
    """
    import torch

    from graphrobust.analysis.draws import drawn_scores
    from graphrobust.analysis.evaluation import evaluate
    from graphrobust.analysis.target_outcomes import write_margins
    from graphrobust.training.model_under_test import ModelUnderTest

    if margins and not len(graph.targets):
        raise InputError("--margins lists an attack's targets. Attack with --target-nodes.")
    if scoring.metric in (*OF_LINKS, "average_precision"):  # which only the graph can refuse
        scoring.on(graph)
    result = evaluate(trained, graph, hops=hops, **scoring.options, **runtime._asdict())
    if margins:
        write_margins(result.target_outcomes, margins)
    unasked = [TARGET_ACCURACY] * (not len(graph.targets)) + [*OF_LINKS] * (graph.task != "link")
    unasked += [SUCCESS_RATE] * (graph.trigger is None)
    unasked += [f"clean_{name}" for name in unasked]
    unasked += ["unshifted_accuracy", "unshifted_scores"] * (not len(graph.split.unshifted))
    evaluation = without(asdict(result), ["target_outcomes", "not_finite", "warnings", *unasked])
    evaluation |= {key: list(evaluation[key]) for key in ("homophily", "accuracy_by_homophily")}
    record = SOUND | graph_fields(graph, trained) | training_fields(trained.info)
    record |= Record.from_dict(evaluation) | Record(
        record_kind="evaluation",
        model=trained.model_entry().name,
        ignores=ModelUnderTest(trained, torch.device("cpu")).ignores,
    )
    if record.positive is not None:
        task = task_of(graph)
        is_positive = task.labels[task.scored] == graph.class_names.index(record.positive)
        record |= Record(positives=int(is_positive.sum()))
    if is_monotone(trained.info.model, trained.info.harden):
        record |= Record(rising_class=graph.class_names[rising_class(trained)])
    doubts = soundness.of_fit(trained.info) + soundness.of_outputs(result.not_finite)
    if examines:
        doubts += examined(trained, _threatened(graph, runtime), changes_of(graph))
    if draws or soundness.is_random(Record(warnings=doubts)):
        drawn = drawn_scores(trained, graph, scoring.on(graph), runtime)
        record |= Record(draw_scores={k: v for k, v in drawn.items() if k in evaluation})
    if graph.perturbation:
        record |= Record(unspent=_is_unspent(graph, record))
        doubts += soundness.of_budget(record) + soundness.of_targets(record)
        if spared := spared_graphs(record.ratio, graph.threat_model, graph.clean):
            doubts.append(soundness.doubt("graphs-spared", spared))
    if record.aimed_at:
        obstacles = soundness.of_aim(record, *_followed_gradient(record, trained, graph, runtime))
        is_unreachable = any(each["code"] in soundness.UNREACHABLE for each in doubts)
        record |= Record(reached=not obstacles and not is_unreachable)
        doubts += obstacles
    record |= Record(warnings=doubts)
    is_doubted = record.exact and soundness.against_the_figure(record)
    return record | Record(exact=False) if is_doubted else record


def examined_evaluation(
    trained: "TrainedModel", graph: Graph, runtime: Runtime, **options: Any
) -> "Evaluation":
    """The scores without a record, which has no gate to miss. So a hidden attack is an error."""
    from graphrobust.analysis.evaluation import evaluate

    result = evaluate(trained, graph, **options, **runtime._asdict())
    doubts = examined(trained, _threatened(graph, runtime), changes_of(graph))
    hiding = [each for each in doubts if each["code"] in soundness.UNREACHABLE]
    if [each["code"] for each in hiding] == ["ignores-edges"] and _takes_no_graph(trained):
        hiding = []
    if hiding:
        slips = " ".join(each["message"] for each in hiding)
        raise NotApplicableError(f"This score would be no evidence ({hiding[0]['code']}). {slips}")
    for each in doubts:
        log.warning("%s", each["message"])
    return replace(result, warnings=tuple(map(dict, doubts)))  # type: ignore[arg-type]


def _takes_no_graph(trained: "TrainedModel") -> bool:
    """Whether it is called with the features alone, and so is plainly meant to have no edges."""
    import torch

    from graphrobust.models.user import UserModel
    from graphrobust.training.model_under_test import ModelUnderTest

    model = ModelUnderTest(trained, torch.device("cpu")).inner()
    return isinstance(model, UserModel) and model.calling.roles == ("x",)


def examined(trained: "TrainedModel", task: AttackTask, changes: Sequence[str]) -> list[Doubt]:
    """What the examination finds of the model, for an attacker with this task."""
    from graphrobust.attacks.extreme_graphs import breakdowns
    from graphrobust.training.model_under_test import ModelUnderTest

    is_poisoning = task.threat == "poisoning"
    with task.running() as device:
        findings = ModelUnderTest(trained, device).examine(
            task.clean, changes, poisoning=is_poisoning, relations=_changeable(task)
        )
        if task.graph.trigger:  # which must also reach the model after its training
            after = ModelUnderTest(trained, device).examine(task.clean, changes)
            findings += [each for each in after if each not in findings]
        if changes and not is_poisoning and all(f.code == soundness.RANDOM for f in findings):
            extremes = breakdowns(trained, task, device)
            findings += [f for f in extremes if f.code != soundness.RANDOM or not findings]
    return [soundness.doubt(*each) for each in findings]


def _changeable(task: AttackTask) -> list[int] | None:
    """The relations in which the attacker owns an end, if the graph has types."""
    if task.graph.schema is None:
        return None
    rules = task.allowed_changes()
    ends = {relation: rules.ends(relation) for relation in task.graph.schema.relations}
    return [relation for relation, own in ends.items() if (own.as_source | own.as_target).any()]


def changes_of(graph: Graph) -> list[str]:
    """The kinds of change that the attack on this graph was allowed."""
    done = graph.perturbation
    if done is None:
        return []
    kinds = {
        "edges": done.attack.budget or len(done.flips),
        "features": done.injected or graph.threat_model.feature_budget,
    }
    threat_model = graph.threat_model
    if kinds["edges"] and threat_model.sets_edge_values:
        kinds["edge-values"] = EdgeValueRules(threat_model, graph.clean).varies
    return [kind for kind, is_allowed in kinds.items() if is_allowed]


def evasion_task(
    clean: Graph, runtime: Runtime, budget: int = 0, seed: int = 0, **more: Any
) -> AttackTask:
    grown = with_new_nodes(clean, more.get("threat_model", ThreatModel()))
    nodes = np.r_[visible_nodes(clean, "test"), clean.num_nodes : grown.num_nodes]
    return AttackTask(grown, budget, "evasion", nodes, seed, *runtime, **more)


def _threatened(graph: Graph, runtime: Runtime) -> AttackTask:
    """The task that gave this graph. A poisoned graph stays, since the model was fit to it."""
    done, threat_model = graph.perturbation, graph.threat_model
    if done is None or graph.threat == "poisoning":
        narrowed = ThreatModel(relations=threat_model.relations)
        task = evasion_task(graph.for_training, runtime, threat_model=narrowed)
        return replace(task, threat=graph.threat or "evasion")
    budget = 0 if done.injected and not threat_model.new_nodes else done.attack.budget
    if graph.separate:
        budget = int(target_budgets(threat_model, graph.clean).max())
    if graph.task == "graph":
        budget = int(graph_budgets(done.attack.ratio, threat_model, graph.clean).max())
    goal = graph.targets[:1] if graph.separate else graph.targets
    return evasion_task(
        graph.clean, runtime, budget, threat_model=threat_model, goal=goal if len(goal) else None
    )


def _is_unspent(graph: Graph, record: Record) -> bool:
    """An aimed attack finds no edit to make, or value to choose, for a model that ignores them."""
    excused = {"features", "edge-values"} & set(record.ignores)
    return bool(set(left_unspent(graph)) - excused)


def edge_gradient(trained: "TrainedModel", clean: Graph, runtime: Runtime) -> float | None:
    """The size of the model's gradient for the edges, if it has one."""
    from graphrobust.attacks.obstacles import edge_gradient_size

    return edge_gradient_size(evasion_task(clean, runtime, 0, trained.info.seed, victim=trained))


def _followed_gradient(
    record: Record, trained: "TrainedModel", graph: Graph, runtime: Runtime
) -> tuple[float | None, bool]:
    """Its size, and whether it describes another model. None for an attack that needs none."""
    from graphrobust.attacks.obstacles import misreads_absent_edges

    entry = ATTACKS.builtin.get(record.method or "")
    if entry is None or not entry.follows_gradients or soundness.edits_only(record):
        return None, False
    size = edge_gradient(trained, graph.clean, runtime)
    task = evasion_task(graph.clean, runtime, victim=trained)
    return size, size is not None and not entry.injects and misreads_absent_edges(task)


def warn_if_lopsided(
    record: Record, metric: str, option: str = "--metric recall --positive CLASS"
) -> None:
    if metric == "accuracy" and not record.targets and record.majority_rate >= LOPSIDED:
        log.warning(
            "One class has most of the test %ss of %s, so accuracy can hold while a rare class "
            "falls. To test that class, add %s.",
            NOUNS[record.task],
            record.dataset,
            option,
        )
