"""From a model and a graph to their record. A stage, a cell and a Python call all come here."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from graphrobust.analysis.homophily import DEFAULT_HOPS
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.task import AttackTask
from graphrobust.data.tables.cells import plain
from graphrobust.experiments import soundness
from graphrobust.experiments.execution.steps import Runtime
from graphrobust.experiments.records import (
    SOUND,
    Record,
    Row,
    graph_fields,
    training_fields,
    without,
)
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.graphs.views import visible_nodes
from graphrobust.metrics.metric import Metric, checked_metric
from graphrobust.support.errors import InputError

if TYPE_CHECKING:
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
        valid = checked_metric(two_classes, metric, name, threshold, at_precision)
        return Scoring(valid.name, name, valid.threshold, valid.at_precision)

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
    hops: Sequence[int] | int = DEFAULT_HOPS,
    margins: Path | None = None,
) -> Record:
    """`margins` is a table to write, with a row for each target."""
    from graphrobust.analysis.evaluation import evaluate
    from graphrobust.analysis.targets import write_margins

    if margins and not len(graph.targets):
        raise InputError("--margins lists an attack's targets. Attack with --target-nodes.")
    result = evaluate(trained, graph, hops=hops, **scoring.options, **runtime._asdict())
    if margins:
        write_margins(result.target_outcomes, margins)
    of_targets = [] if len(graph.targets) else [TARGET_ACCURACY, f"clean_{TARGET_ACCURACY}"]
    evaluation = without(asdict(result), ["target_outcomes", *of_targets])
    evaluation["homophily"] = list(evaluation["homophily"])
    record: Record = {
        **SOUND,
        **graph_fields(graph, trained),
        **training_fields(trained.info),
        **cast(Record, evaluation),
        "model": trained.model_entry().name,
    }
    doubts = soundness.of_model(record, trained.info.warnings)
    if graph.perturbation:
        doubts += soundness.of_budget(record) + soundness.of_targets(record)
    if record.get("aimed_at"):
        obstacles = soundness.of_aim(record, _followed_gradient(record, trained, graph, runtime))
        record["reached"] = not obstacles and not soundness.misses_for_want_of_edges(record)
        doubts += obstacles + soundness.of_training(record)
    record["warnings"] = doubts
    return record


def edge_gradient(trained: "TrainedModel", clean: Graph, runtime: Runtime) -> float | None:
    """The size of the model's gradient for the edges, if it has one."""
    from graphrobust.attacks.gradient.probe import edge_gradient_size

    nodes = visible_nodes(clean, "test")
    task = AttackTask(clean, 0, "evasion", nodes, trained.info.seed, *runtime, victim=trained)
    return edge_gradient_size(task)


def _followed_gradient(
    record: Row, trained: "TrainedModel", graph: Graph, runtime: Runtime
) -> float | None:
    """None for an attack that needs no gradient."""
    entry = ATTACKS.builtin.get(record["method"])
    if entry is None or not entry.follows_gradients or soundness.edits_only(record):
        return None
    return edge_gradient(trained, graph.clean, runtime)


def warn_if_lopsided(
    record: Row, metric: str, option: str = "--metric recall --positive CLASS"
) -> None:
    if (
        metric == "accuracy"
        and not record.get("targets")
        and (record.get("majority_rate") or 0) >= LOPSIDED
    ):
        log.warning(
            "One class has most of the test nodes of %s, so accuracy can hold while a rare class "
            "falls. To test that class, add %s.",
            record["dataset"],
            option,
        )
