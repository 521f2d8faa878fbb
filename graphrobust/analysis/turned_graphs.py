"""What an attack did to each graph of a collection: the flips that turned it, and a few to draw."""

from typing import Any

import numpy as np

from graphrobust.attacks.whole_graph_rules import attacked_graphs, graph_budgets
from graphrobust.data.graph import Graph
from graphrobust.graphs.batches import KINDS
from graphrobust.graphs.edges import edge_pairs
from graphrobust.metrics.metric import Metric
from graphrobust.tasks import task_of
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.model_under_test import ModelUnderTest

_MOST_DRAWN = 4
_MOST_NODES = 80  # in a drawing, which would be a tangle with more


def graph_outcomes(
    trained: TrainedModel, attacked: Graph, metric: Metric, device: str, threads: int | None
) -> dict[str, list[dict[str, Any]]]:
    """A record's `fewest_flips` and `turned_graphs`, as far as this one attack shows them."""
    done, items, clean = attacked.perturbation, attacked.items, attacked.clean
    assert done and items
    task, numbers = task_of(clean), attacked_graphs(attacked.threat_model, clean)
    with ModelUnderTest.running(trained, device, threads) as tested:
        before, after = (
            metric.decisions(tested.predict(each, not_finite_is_wrong=True).among(numbers).scores)
            for each in (clean, attacked)
        )
    labels, ids = task.labels[numbers], task.ids
    flips = np.bincount(items.batch[done.flips[:, 0]], minlength=items.count)[numbers]
    budgets = graph_budgets(done.attack.ratio, attacked.threat_model, clean)
    fewest = [
        {
            "id": ids[number],
            "edges": int(task.degrees[number]),
            "right": bool(before[k] == labels[k]),
            "flips": None
            if before[k] == after[k] == labels[k]
            else int(flips[k] * (before[k] == labels[k])),
            "budget": int(budgets[k]),
        }
        for k, number in enumerate(numbers)
    ]
    sizes = items.sizes[numbers]
    turned = np.flatnonzero((before == labels) & (after != labels) & (sizes <= _MOST_NODES))
    # Those with the fewest flips, and of these the nearest to the usual size.
    turned = turned[np.lexsort([abs(sizes[turned] - np.median(sizes)), flips[turned]])]
    classes = clean.class_names
    drawn = [
        {"id": ids[numbers[k]], "label": classes[labels[k]], "predicted": classes[after[k]]}
        | _structure(attacked, numbers[k])
        for k in turned[:_MOST_DRAWN]
    ]
    return {"fewest_flips": fewest, "turned_graphs": drawn}


def _structure(attacked: Graph, number: int) -> dict[str, Any]:
    """With its nodes numbered from 0. `edges` are those that stay."""
    assert attacked.items and attacked.perturbation
    first, end = attacked.items.starts[number : number + 2]
    own = attacked.items.batch[attacked.perturbation.flips[:, 0]] == number
    flips, is_added = attacked.perturbation.flips[own] - first, attacked.added[own]
    edges = edge_pairs(attacked.clean.adjacency[first:end, first:end]).tolist()
    removed = flips[~is_added].tolist()
    return {
        "kinds": attacked.items.extra[KINDS][first:end].tolist(),
        "edges": [edge for edge in edges if edge not in removed],
        "added": flips[is_added].tolist(),
        "removed": removed,
    }
