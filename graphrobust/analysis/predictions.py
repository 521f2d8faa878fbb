"""Each item's prediction, as a table under the user's own ids."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from graphrobust.data.export import guarded, write_tables
from graphrobust.data.graph import Graph
from graphrobust.metrics.metric import Metric
from graphrobust.metrics.scores import probabilities
from graphrobust.tasks import task_of
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.model_under_test import ModelUnderTest


def write_predictions(
    trained: TrainedModel,
    graph: Graph,
    path: Path,
    metric: Metric,
    device: str,
    threads: int | None,
) -> None:
    """A row for each item that testing sees, the unlabelled ones included.

    Of separate copies only the targets are listed, each as on its own copy.
    """
    with ModelUnderTest.running(trained, device, threads) as tested:
        shown = tested.predict(graph)
    if graph.separate:
        shown = shown.among(np.sort(graph.targets))
    columns = [f"p({name})" for name in graph.class_names]
    cells = ([f"{each:.6g}" for each in row] for row in probabilities(shown.scores))
    write_items(path, graph, shown.numbers, metric.decisions(shown.scores), columns, cells)


def write_items(
    path: Path,
    graph: Graph,
    numbers: np.ndarray,
    predicted: np.ndarray,
    columns: Sequence[str],
    cells: Iterable[Sequence[str]],
) -> None:
    """For each of these items its id, set, label and `predicted` class, and then its `cells`."""
    task = task_of(graph)
    ids = guarded(task.ids)
    sets = {item: name for name, own in task.split.sets.items() for item in own.tolist()}
    classes = [*guarded(graph.class_names), ""]  # an unlabelled item's −1 picks the blank
    is_listed = task.is_listed
    rows = (
        [ids[item], sets.get(item, ""), classes[task.labels[item]], classes[decision], *own]
        for item, decision, own in zip(numbers.tolist(), predicted, cells, strict=True)
        if is_listed[item]
    )
    write_tables({path: chain([["id", "split", "label", "predicted", *columns]], rows)})
