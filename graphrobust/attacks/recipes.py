"""The literature's ways of choosing targets. A surrogate chooses, so all models face the same."""

import numpy as np

from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import visible_nodes
from graphrobust.metrics.metric import Metric

RECIPES = ("nettack", "pro-gnn", "gab")
BY_MARGIN = ("nettack", "gab")
_GROUP = 10
_PRO_GNN_DEGREE = 10


def chosen_by(recipe: str, graph: Graph, seed: int) -> np.ndarray:
    """Test nodes, each once. A small graph gives as many as it has."""
    test = graph.split.test
    degrees = np.diff(graph.adjacency.indptr)
    if recipe == "pro-gnn":
        return test[degrees[test] > _PRO_GNN_DEGREE]
    margin = _surrogate_margins(graph, seed)
    chance = np.random.default_rng([seed, *b"targets"]).random(graph.num_nodes)
    rankings = [-margin, margin, chance, chance]
    if recipe == "gab":
        rankings = [-margin, margin, chance - degrees, chance + degrees, chance]
    left = test[margin[test] > 0]
    groups = []
    for ranking in rankings:
        left = left[np.argsort(ranking[left], kind="stable")]
        groups.append(left[:_GROUP])
        left = left[_GROUP:]
    return np.concatenate(groups)


def _surrogate_margins(graph: Graph, seed: int) -> np.ndarray:
    from graphrobust.attacks.aiming import on_common_scale
    from graphrobust.attacks.task import AttackTask

    nodes = visible_nodes(graph, "test")
    # On one thread of the CPU, so that the machine's resources do not change the targets.
    task, _ = on_common_scale(AttackTask(graph, 0, "evasion", nodes, seed, "cpu", 1))
    margin = np.zeros(graph.num_nodes)
    margin[nodes] = Metric().margins(task.scores()[nodes], graph.y[nodes])
    return margin
