"""Which nodes an evasion attack turned, and what its flips have in common."""

from typing import Any

import numpy as np

from graphrobust.compute.runtime import running_on
from graphrobust.data.graph import Graph
from graphrobust.graphs.views import visible_nodes
from graphrobust.metrics.metric import Metric
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.inference import tested_logits

_DEGREE_BANDS = {"0-1": 0, "2": 2, "3-5": 3, "6-10": 6, "11+": 11}  # each with its least degree
_MOST_IDS = 20


def damage(
    trained: TrainedModel, attacked: Graph, metric: Metric, device: str, threads: int | None
) -> dict[str, Any]:
    """A test node, or else a target, *fell* if it was right on the clean graph and is now wrong."""
    clean = attacked.clean
    with running_on(device, threads, trained.info.seed) as chosen:
        before, after = (
            _predicted(tested_logits(trained, graph, chosen, broken=[]), graph, metric)
            for graph in (clean, attacked)
        )
    test = attacked.targets if len(attacked.targets) else clean.split["test"]
    was_right = test[before[test] == clean.y[test]]
    has_fallen = after[was_right] != clean.y[was_right]
    fallen = was_right[has_fallen]
    degrees = np.diff(clean.adjacency.indptr)
    bands = np.digitize(degrees[was_right], list(_DEGREE_BANDS.values())) - 1

    def tally(key: str, names: list[str], groups: np.ndarray) -> list[dict[str, Any]]:
        right, fell = np.bincount(groups), np.bincount(groups, has_fallen)
        return [
            {key: names[group], "right": int(right[group]), "fell": int(fell[group])}
            for group in np.flatnonzero(right)
        ]

    ids = clean.node_ids
    return {
        "right": len(was_right),
        "fell": len(fallen),
        "fallen_ids": [ids[node] for node in fallen[:_MOST_IDS]],
        "by_degree": tally("degree", list(_DEGREE_BANDS), bands),
        "by_class": tally("class", clean.class_names, clean.y[was_right]),
        "median_degree": float(np.median(degrees)),
        "flips": _flip_traits(attacked, before, degrees, fallen),
    }


def degree_band(degree: int) -> str:
    return [name for name, least in _DEGREE_BANDS.items() if least <= degree][-1]


def _predicted(outputs: np.ndarray, graph: Graph, metric: Metric) -> np.ndarray:
    """A class for each node of the graph, and -1 for those that testing does not see."""
    classes = np.full(graph.num_nodes, -1)
    classes[visible_nodes(graph, "test")] = metric.decisions(outputs)
    return classes


def _flip_traits(
    attacked: Graph, predicted: np.ndarray, degrees: np.ndarray, fallen: np.ndarray
) -> dict[str, float] | None:
    """Shares of the flips, by the clean graph's degrees and predictions."""
    assert attacked.perturbation
    flips = attacked.perturbation.flips
    if not len(flips) or attacked.perturbation.injected:
        return None
    first, second = flips.T
    additions = flips[attacked.added]
    neighbours = attacked.clean.adjacency
    shared = neighbours[additions[:, 0]].multiply(neighbours[additions[:, 1]]).sum(axis=1)
    return {
        "added": float(attacked.added.mean()),
        "across_classes": float(np.mean(predicted[first] != predicted[second])),
        "between_strangers": float(np.sum(shared == 0) / len(flips)),
        "at_a_fallen_node": float(np.isin(flips, fallen).any(axis=1).mean()),
        "median_degree": float(np.median(degrees[flips])),
    }
