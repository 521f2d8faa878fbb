"""Which items an evasion attack turned, and what its flips have in common."""

from typing import Any

import numpy as np

from graphrobust.attacks.relations import from_nearest
from graphrobust.data.graph import Graph
from graphrobust.graphs.items import PAIR_TASKS
from graphrobust.metrics.metric import Metric
from graphrobust.tasks import task_of
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.model_under_test import ModelUnderTest

_DEGREE_BANDS = {"0-1": 0, "2": 2, "3-5": 3, "6-10": 6, "11+": 11}  # each with its least degree
_MOST_IDS = 20


def damage(
    trained: TrainedModel, attacked: Graph, metric: Metric, device: str, threads: int | None
) -> dict[str, Any]:
    """A test item, or else a target, *fell* if it was right on the clean graph and is now wrong."""
    clean = attacked.clean
    task, scored = task_of(clean), task_of(attacked).scored
    with ModelUnderTest.running(trained, device, threads) as tested:
        before, after = (_decisions(tested, graph, metric) for graph in (clean, attacked))
    was_right = scored[before[scored] == task.labels[scored]]
    has_fallen = after[was_right] != task.labels[was_right]
    fallen = was_right[has_fallen]
    bands = np.digitize(task.degrees[was_right], list(_DEGREE_BANDS.values())) - 1

    def tally(key: str, names: list[str], groups: np.ndarray) -> list[dict[str, Any]]:
        right, fell = np.bincount(groups), np.bincount(groups, has_fallen)
        return [
            {key: names[group], "right": int(right[group]), "fell": int(fell[group])}
            for group in np.flatnonzero(right)
        ]

    ids = task.ids
    return {
        "right": len(was_right),
        "fell": len(fallen),
        "fallen_ids": [ids[item] for item in fallen[:_MOST_IDS]],
        "by_degree": tally("degree", list(_DEGREE_BANDS), bands),
        "by_class": tally("class", clean.class_names, task.labels[was_right]),
        "median_degree": float(np.median(task.degrees)),
        "flips": _flip_traits(attacked, before, fallen),
    }


def degree_band(degree: int) -> str:
    return [name for name, least in _DEGREE_BANDS.items() if least <= degree][-1]


def _decisions(tested: ModelUnderTest, graph: Graph, metric: Metric) -> np.ndarray:
    """A class for each item, and -1 for those that testing does not see."""
    shown = tested.predict(graph, not_finite_is_wrong=True)
    classes = np.full(len(task_of(graph).labels), -1)
    classes[shown.numbers] = metric.decisions(shown.scores)
    return classes


def _flip_traits(
    attacked: Graph, decisions: np.ndarray, fallen: np.ndarray
) -> dict[str, float] | None:
    """Shares of the flips, by the clean graph's degrees and predictions for nodes."""
    assert attacked.perturbation
    flips = attacked.perturbation.flips
    if not len(flips) or attacked.perturbation.injected or attacked.task in PAIR_TASKS:
        return None
    task = task_of(attacked.clean)
    items, nodes = task.nodes_by_item.nonzero()
    predicted = np.full(attacked.num_nodes, -1)
    predicted[nodes] = decisions[items]
    first, second = flips.T
    clean = attacked.clean
    if clean.schema:  # a node without a prediction takes after those nearest to it
        is_class = (predicted[:, None] == np.arange(clean.num_classes)).astype(np.float32)
        is_labelled = clean.node_types == clean.schema.labelled
        predicted = from_nearest(clean.adjacency, is_class, is_labelled).argmax(axis=1)
    additions = flips[attacked.added]
    neighbours = clean.adjacency
    around = neighbours[additions[:, 0]]
    if clean.schema:  # nodes of two types may have no kind of neighbour in common
        around = around + around @ neighbours
    shared = around.multiply(neighbours[additions[:, 1]]).sum(axis=1)
    return {
        "added": float(attacked.added.mean()),
        "across_classes": float(np.mean(predicted[first] != predicted[second])),
        "between_strangers": float(np.sum(shared == 0) / len(flips)),
        "at_a_fallen_node": float(np.isin(flips, task.nodes_of(fallen)).any(axis=1).mean()),
        "median_degree": float(np.median(np.diff(neighbours.indptr)[flips])),
    }
