"""What an attack did to each of its targets."""

from dataclasses import astuple, dataclass, fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.export import guarded, write_tables
from graphrobust.data.graph import Graph
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.graphs.views import visible_nodes
from graphrobust.metrics.metric import Metric


@dataclass(frozen=True)
class TargetOutcome:
    """A margin is the probability of the node's label less that of the likeliest other class.

    With a threshold, the positive class is measured against that instead.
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


def of_targets(outputs: np.ndarray, graph: Graph, targets: np.ndarray) -> np.ndarray:
    """Their rows among the outputs for all that testing sees of the graph."""
    return outputs[np.searchsorted(visible_nodes(graph, "test"), targets)]


def target_scores(outputs: np.ndarray, graph: Graph, metric: Metric) -> dict[str, Any]:
    """From the targets' own rows. Other nodes of the class would dilute the recall."""
    labels = graph.y[graph.targets]
    found: dict[str, Any] = {TARGET_ACCURACY: float(np.mean(metric.decisions(outputs) == labels))}
    if metric.positive is not None:
        found["recall"] = replace(metric, name="recall").score(outputs, labels)
    return found


def target_fields(
    graph: Graph, metric: Metric, outputs: np.ndarray, clean_outputs: np.ndarray | None
) -> dict[str, Any]:
    """Those of an `Evaluation` that an attack's targets add or replace."""
    after = of_targets(outputs, graph, graph.targets)
    found = target_scores(after, graph, metric)
    before = None
    if clean_outputs is not None:
        before = of_targets(clean_outputs, graph.clean, graph.targets)
        clean = target_scores(before, graph, metric)
        found |= {f"clean_{name}": score for name, score in clean.items()}
    return found | {"target_outcomes": target_outcomes(graph, before, after, metric)}


def target_outcomes(
    graph: Graph, before: np.ndarray | None, after: np.ndarray, metric: Metric
) -> tuple[TargetOutcome, ...]:
    """From the targets' own rows of the outputs."""
    assert graph.perturbation
    targets = graph.targets
    labels = graph.y[targets]
    ids, classes = graph.node_ids, graph.class_names

    def seen_in(outputs: np.ndarray | None) -> tuple[list, list]:
        if outputs is None:
            return [None] * len(targets), [None] * len(targets)
        predicted = [classes[label] for label in metric.decisions(outputs)]
        return predicted, metric.margins(outputs, labels).tolist()

    done = graph.perturbation
    spent_on = done.flips.ravel() if done.owners is None else done.owners
    clean_predicted, clean_margins = seen_in(before)
    predicted, attacked_margins = seen_in(after)
    columns = (
        [ids[node] for node in targets],
        [classes[label] for label in labels],
        np.diff(graph.clean.adjacency.indptr)[targets].tolist(),
        np.bincount(spent_on, minlength=graph.num_nodes)[targets].tolist(),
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
