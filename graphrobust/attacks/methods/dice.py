"""DICE: delete internally, connect externally."""

import numpy as np

from graphrobust.attacks.allowed_changes import flippable_edges
from graphrobust.attacks.methods.random import Choices, coin_flips, drawn_at_goal
from graphrobust.attacks.relations import from_nearest
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.data.graph import Graph
from graphrobust.graphs.edges import PairSpace
from graphrobust.graphs.split import UNLABELLED


def dice(task: AttackTask) -> Found:
    """Removes edges within a class and adds others across. Evading ones touch a test node."""
    y = _classes(task.graph)

    def suits(pairs: np.ndarray, present: bool) -> np.ndarray:
        same_class = y[pairs[:, 0]] == y[pairs[:, 1]]
        return (y[pairs[:, :2]] != UNLABELLED).all(axis=1) & (same_class == present)

    if task.is_restricted:
        anchors = task.graph.split.test if task.threat == "evasion" else task.nodes
        return Found(drawn_at_goal(task, anchors, suits), exhausted=True)
    return Found(coin_flips(task, _choices(task)), exhausted=True)


def _classes(graph: Graph) -> np.ndarray:
    """A node of a type without labels is of the class that is commonest nearest to it."""
    if not graph.schema:
        return graph.y
    own = graph.y[:, None] == np.arange(graph.num_classes)
    shares = from_nearest(graph.adjacency, own.astype(np.float32), own.any(axis=1))
    is_guessed = (graph.node_types != graph.schema.labelled) & shares.any(axis=1)
    return np.where(is_guessed, shares.argmax(axis=1), graph.y)


def _choices(task: AttackTask) -> Choices:
    graph = task.graph
    usable = task.mask(task.nodes) & (graph.y != UNLABELLED)
    anchor = usable & task.mask(graph.split.test) if task.threat == "evasion" else usable
    edges = flippable_edges(graph)
    edges = edges[usable[edges].all(axis=1) & anchor[edges].any(axis=1)]
    same_class = graph.y[edges[:, 0]] == graph.y[edges[:, 1]]
    space = PairSpace.across(graph.y, np.flatnonzero(anchor), np.flatnonzero(usable & ~anchor))
    return Choices(edges[same_class], space, taken=edges[~same_class], directed=graph.directed)
