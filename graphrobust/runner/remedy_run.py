"""`remedy`: compare candidates on the validation nodes, and audit the best on the test nodes."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from graphrobust.attacks.run import attack_series
from graphrobust.attacks.target_nodes import threat_model_for
from graphrobust.data.graph import Graph
from graphrobust.graphs.items import require_task
from graphrobust.graphs.threat_model import Words
from graphrobust.metrics.metric import Metric
from graphrobust.metrics.thresholds import BOUGHT_BY_A_THRESHOLD, OperatingPoint
from graphrobust.models.hardening import NO_EDGES, is_monotone, rising_class
from graphrobust.runner.audit_run import Audit
from graphrobust.runner.execution import execute_audit
from graphrobust.runner.model_cost import cost_fields
from graphrobust.runner.remedy_candidates import Remedies, Remedy, standing_in, validation_as_test
from graphrobust.support.deadline import OutOfTimeError, has_passed, until
from graphrobust.support.errors import (
    InputError,
    NotApplicableError,
    WorkError,
    choose,
    describe_failure,
)
from graphrobust.support.exits import was_interrupted
from graphrobust.support.progress import without_notices
from graphrobust.tasks.base import Predictions
from graphrobust.training.carrying_over import carried_over
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.info import Threshold
from graphrobust.training.model_under_test import ModelUnderTest
from graphrobust.verdicts import soundness
from graphrobust.verdicts.audit_findings import Findings
from graphrobust.verdicts.gates import Limits

log = logging.getLogger(__name__)

_FOR_CHOOSING = 0.7  # of a time limit. The rest is for the audit of the choice


@dataclass(frozen=True)
class Tried:
    """One row of the comparison, on the validation nodes.

    `worst` is `proved` if no attack can lower it. A `reason` says why the row cannot be chosen.
    """

    name: str
    floor: bool
    status: str = "ok"
    reason: str | None = None
    clean: float | None = None
    worst: float | None = None
    proved: bool = False
    levelled_off: bool | None = None
    precision: float | None = None
    threshold: float | None = None
    train_seconds: float | None = None
    inference_seconds: float | None = None
    parameters: int | None = None

    @property
    def merit(self) -> tuple[float, float]:
        """The worst case, and of equals the floor."""
        return (self.worst or 0, self.floor or self.clean or 0)


class Chosen(NamedTuple):
    """The best candidate as a model of the user's graph, with its audit on the test nodes."""

    row: Tried
    rows: list[Tried]
    trained: TrainedModel
    findings: Findings
    folder: Path

    @property
    def beats_floor(self) -> bool | None:
        """None if no floor has a result."""
        has_floor = any(row.floor and row.reason is None for row in self.rows)
        return not self.row.floor if has_floor else None


def choose_and_audit(
    audit: Audit, shipped: TrainedModel, graph: Graph, only: Sequence[str] = ()
) -> Chosen:
    """No test label is read before the last step, which is `audit` itself.

    The floors are tried beside `only` these, since a choice means nothing without them.
    """
    started, limit = time.time(), audit.time_limit
    _require_possible(audit, shipped, graph)
    comparison = _Comparison(audit, shipped, graph, limit and started + _FOR_CHOOSING * limit)
    wanted = [choose("candidate", each, [r.name for r in comparison.remedies]) for each in only]
    for remedy in comparison.remedies:
        if remedy.is_floor or remedy.name in wanted or not wanted:
            comparison.enter(remedy)
    if comparison.best is None:
        reasons = " ".join(f"{row.name}: {row.reason}" for row in comparison.rows[:2])
        raise WorkError(f"No candidate has a result. {reasons}")
    row, trained = comparison.best
    trained = carried_over(trained, graph, *audit.resources.runtime)
    left = limit and max(started + limit - time.time(), (1 - _FOR_CHOOSING) * limit / 2)
    final = replace(audit, scoring=replace(audit.scoring, threshold=None), time_limit=left)
    return Chosen(row, comparison.rows, trained, *final.of(trained, graph))


def _require_possible(audit: Audit, shipped: TrainedModel, graph: Graph) -> None:
    require_task("remedy", ("node",), graph.task)
    if audit.suite.threat != "evasion":
        raise NotApplicableError(
            "The remedies are for attacks after training. Leave out --threat poisoning, and to "
            "compare models under it, list them in a spec."
        )
    audit.require_possible(shipped, graph)
    threat_model_for(graph, audit.levels[0].words)
    if not len(graph.split.val):
        raise NotApplicableError(
            "The remedies are compared on validation nodes, and this graph has none. Give it some "
            "that the model was not trained on."
        )


class _Comparison:
    """Scores each candidate at one operating point, and keeps the best so far."""

    def __init__(
        self, audit: Audit, shipped: TrainedModel, graph: Graph, deadline: float | None
    ) -> None:
        self.rows: list[Tried] = []
        self.best: tuple[Tried, TrainedModel] | None = None
        self._graph = validation_as_test(graph)
        self._deadline = deadline
        self._runtime = runtime = audit.resources.runtime
        self._metric = metric = shipped.info.deciding(audit.scoring.on(graph))
        own = self._predicted(carried_over(shipped, self._graph, *runtime))
        if metric.score(own.scores, own.labels) is None:
            raise InputError(f"The validation nodes' labels leave {metric.name} undefined.")
        self._point = OperatingPoint(metric)
        if metric.positive is not None:  # whatever the metric, each needs a threshold to ship
            name = metric.name if metric.name in BOUGHT_BY_A_THRESHOLD else "recall"
            self._point = OperatingPoint.like(replace(metric, name=name), own.scores, own.labels)
        seed = shipped.info.seed if audit.seed is None else audit.seed
        largest = audit.levels[-1]
        self.remedies = Remedies(shipped, graph, metric, largest, seed, runtime)
        self._audit = replace(
            audit,
            suite=replace(audit.suite, effort="quick"),
            levels=[standing_in(largest, graph, metric)],
            scoring=replace(audit.scoring, threshold=None),
            out=audit.out / "validation",
        )

    def enter(self, remedy: Remedy) -> None:
        """A candidate that fails leaves a row that says why, and stops no other."""
        row, trained = Tried(remedy.name, remedy.is_floor), None
        try:
            with until(self._deadline):
                if has_passed(self._deadline):
                    raise OutOfTimeError("The time limit was reached.")
                started = time.perf_counter()
                trained = remedy.make()
                row = replace(row, train_seconds=time.perf_counter() - started)
            row, trained = self._scored(row, carried_over(trained, self._graph, *self._runtime))
            row = self._attacked(row, trained)
        except (NotApplicableError, OutOfTimeError) as error:
            row = replace(row, status="skipped", reason=str(error))
        except Exception as error:
            if was_interrupted(error):
                raise
            row = replace(row, status="failed", reason=describe_failure(error))
        self.rows.append(row)
        figures = row.reason or f"{row.worst:.1%} under attack in validation."
        log.info("%s: %s", row.name, figures)
        can_win = trained is not None and row.reason is None
        if trained and can_win and (self.best is None or row.merit > self.best[0].merit):
            self.best = row, trained

    def _predicted(self, trained: TrainedModel) -> Predictions:
        with ModelUnderTest.running(trained, *self._runtime) as tested:
            return tested.predict(self._graph).among(self._graph.split["test"])

    def _scored(self, row: Tried, trained: TrainedModel) -> tuple[Tried, TrainedModel]:
        """With its own threshold, and its clean score and cost."""
        own, point = self._predicted(trained), self._point
        metric = replace(point.metric_for(own.scores, own.labels), name=self._metric.name)
        threshold, found = None, {"clean": metric.score(own.scores, own.labels)}
        if metric.threshold and metric.positive is not None:
            name = self._graph.class_names[metric.positive]
            threshold = Threshold(metric.positive, name, metric.threshold, point.at_precision)
            precision = replace(metric, name="precision").score(own.scores, own.labels)
            found |= {"precision": precision, "threshold": metric.threshold}
        trained = replace(trained, info=replace(trained.info, threshold=threshold))
        cost = cost_fields(trained, self._graph, self._runtime).to_dict()
        measured: dict[str, Any] = found | cost
        if threshold and not found["precision"]:
            reason = f"No threshold gives it a {point.held} of {point.least:.3f}."
            measured |= {"status": "skipped", "reason": reason, "threshold": None}
        return replace(row, **measured), trained

    def _attacked(self, row: Tried, trained: TrainedModel) -> Tried:
        """An audit that goes on for as long as this candidate may be the best."""
        words = self._audit.levels[0].words
        if row.reason:
            return row
        if "target_nodes" not in words and _is_proved(trained, self._metric, words):
            return replace(row, worst=row.clean, proved=True)
        left = self._deadline and self._deadline - time.time()
        if left is not None and left <= 0:
            raise OutOfTimeError("The time limit was reached.")
        to_beat = self.best[0].worst if self.best else None
        limits = Limits(self._metric.name, min_accuracy=to_beat)
        audit = replace(self._audit, limits=limits, time_limit=left)
        with without_notices(attack_series, execute_audit):
            findings, _ = audit.of(trained, self._graph)
        case = findings.worst_cases[-1]
        worst = case.lasting(findings.metric)
        row = replace(row, clean=findings.clean_score, worst=worst, levelled_off=case.levelled_off)
        doubts = [each.detail for each in limits.obstacles([case])]
        if not doubts and limits.wants_more([case]):
            doubts = ["more effort may take it below the best"]
        return replace(row, reason=f"Not chosen, since {doubts[0]}.") if doubts else row


def _is_proved(trained: TrainedModel, metric: Metric, words: Words) -> bool:
    """Whether the model's own form leaves this attacker nothing to gain."""
    info = trained.info
    if info.model == soundness.FLOOR_MODEL or info.harden == NO_EDGES:
        return "feature_budget" not in words
    rises = is_monotone(info.model, info.harden) and rising_class(trained) == metric.positive
    return rises and metric.name == "recall" and soundness.only_adds(words)
