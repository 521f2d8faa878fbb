import numpy as np

from graphrobust.attacks.methods.coin import Choices, coin_flips
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.pairs import PairSpace


def random(task: AttackTask) -> np.ndarray:
    """Flips that are blind to labels and splits: the control that a real attack must beat."""
    edges = edge_pairs(task.graph.adjacency)
    edges = edges[task.mask(task.nodes)[edges].all(axis=1)]
    return coin_flips(task, Choices(edges, PairSpace.within(task.nodes), taken=edges))
