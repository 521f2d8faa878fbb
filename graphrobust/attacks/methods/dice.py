import numpy as np

from graphrobust.attacks.methods.coin import coin_flips
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.graph import UNLABELLED
from graphrobust.graphs.pairs import PairSpace


def dice(task: AttackTask) -> np.ndarray:
    """Delete internally, connect externally. Under evasion every flip touches a test node."""
    graph, y = task.graph, task.graph.y
    usable = task.mask(task.nodes) & (y != UNLABELLED)
    anchor = usable & task.mask(graph.split.test) if task.threat == "evasion" else usable
    edges = edge_pairs(graph.adjacency)
    edges = edges[usable[edges].all(axis=1) & anchor[edges].any(axis=1)]
    same_class = y[edges[:, 0]] == y[edges[:, 1]]
    space = PairSpace.across(y, np.flatnonzero(anchor), np.flatnonzero(usable & ~anchor))
    return coin_flips(task, edges[same_class], space, edges[~same_class])
