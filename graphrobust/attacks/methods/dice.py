import numpy as np

from graphrobust.attacks.methods.coin import Choices, coin_flips, flippable_edges
from graphrobust.attacks.room import drawn_within_rules
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.edges import PairSpace
from graphrobust.graphs.split import UNLABELLED


def dice(task: AttackTask) -> np.ndarray | Found:
    """Delete internally, connect externally. Under evasion every flip touches a test node."""
    y = task.graph.y

    def suits(pairs: np.ndarray, present: bool) -> np.ndarray:
        same_class = y[pairs[:, 0]] == y[pairs[:, 1]]
        return (y[pairs] != UNLABELLED).all(axis=1) & (same_class == present)

    if task.threat_model.words:
        anchors = task.graph.split.test if task.threat == "evasion" else task.nodes
        return drawn_within_rules(task, anchors, suits)
    return coin_flips(task, _choices(task))


def room(task: AttackTask) -> int:
    """The flips that DICE can make before both kinds run out."""
    if task.threat_model.words:
        return task.budget  # it says itself when it has run out
    choices = _choices(task)
    return len(choices.removable) + choices.addable


def _choices(task: AttackTask) -> Choices:
    graph = task.graph
    usable = task.mask(task.nodes) & (graph.y != UNLABELLED)
    anchor = usable & task.mask(graph.split.test) if task.threat == "evasion" else usable
    edges = flippable_edges(graph)
    edges = edges[usable[edges].all(axis=1) & anchor[edges].any(axis=1)]
    same_class = graph.y[edges[:, 0]] == graph.y[edges[:, 1]]
    space = PairSpace.across(graph.y, np.flatnonzero(anchor), np.flatnonzero(usable & ~anchor))
    return Choices(edges[same_class], space, taken=edges[~same_class], directed=graph.directed)
