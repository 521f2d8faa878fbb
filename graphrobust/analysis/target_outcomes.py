"""What an attack did to each of its targets."""

from dataclasses import astuple, dataclass, fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.export import guarded, write_tables
from graphrobust.data.graph import Graph
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.metrics.metric import Metric
from graphrobust.tasks import task_of
from graphrobust.tasks.base import Predictions


@dataclass(frozen=True)
class TargetOutcome:
    """One target before and after the attack.

    A margin is the probability of its label less that of the likeliest other class. With a
    threshold, the positive class is measured against that instead.
    The clean figures are None for a poisoned model without a clean twin.
    """

    id: str
    label: str
    degree: int
    flips: int
    clean_predicted: str | None
    predicted: str
    clean_margin: float | None
    margin: float

    @property
    def right(self) -> bool:
        return self.predicted == self.label

    @property
    def clean_right(self) -> bool:
        return self.clean_predicted == self.label


def target_scores(targets: Predictions, metric: Metric) -> dict[str, Any]:
    """Of the targets alone. Other items of the class would dilute the recall."""
    outputs, labels = targets.scores, targets.labels
    found: dict[str, Any] = {TARGET_ACCURACY: float(np.mean(metric.decisions(outputs) == labels))}
    if metric.positive is not None:
        found["recall"] = replace(metric, name="recall").score(outputs, labels)
    return found


def target_fields(
    graph: Graph, metric: Metric, before: Predictions | None, after: Predictions
) -> dict[str, Any]:
    """Those of an `Evaluation` that an attack's targets add or replace."""
    after = after.among(graph.targets)
    found = target_scores(after, metric)
    if before is not None:
        before = before.among(graph.targets)
        found |= {f"clean_{name}": score for name, score in target_scores(before, metric).items()}
    return found | {"target_outcomes": _outcomes(graph, before, after, metric)}


def _outcomes(
    graph: Graph, before: Predictions | None, after: Predictions, metric: Metric
) -> tuple[TargetOutcome, ...]:
    done, task = graph.perturbation, task_of(graph)
    assert done
    targets, ids, classes = graph.targets, task.ids, graph.class_names

    def seen_in(own: Predictions | None) -> tuple[list, list]:
        if own is None:
            return [None] * len(targets), [None] * len(targets)
        predicted = [classes[label] for label in metric.decisions(own.scores)]
        return predicted, metric.margins(own.scores, own.labels).tolist()

    if done.owners is None:
        flips = task.nodes_by_item @ np.bincount(done.flips.ravel(), minlength=graph.num_nodes)
    else:
        flips = np.bincount(done.owners, minlength=len(ids))
    clean_predicted, clean_margins = seen_in(before)
    predicted, attacked_margins = seen_in(after)
    columns = (
        [ids[target] for target in targets],
        [classes[label] for label in after.labels],
        task_of(graph.clean).degrees[targets].tolist(),
        flips[targets].tolist(),
        clean_predicted,
        predicted,
        clean_margins,
        attacked_margins,
    )
    return tuple(map(TargetOutcome, *columns))


def write_margins(outcomes: tuple[TargetOutcome, ...], path: Path) -> None:
    def cell(value: object) -> object:
        if isinstance(value, str):
            return guarded([value])[0]
        return f"{value:.6g}" if isinstance(value, float) else value

    header = [each.name for each in fields(TargetOutcome)]
    rows = ([*map(cell, astuple(outcome))] for outcome in outcomes)
    write_tables({path: chain([header], rows)})
