import numpy as np

from graphrobust.attacks.methods.coin import Choices, coin_flips, flippable_edges
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.pairs import PairSpace


def random(task: AttackTask) -> np.ndarray:
    """Flips that are blind to labels and splits: the control that a real attack must beat."""
    edges = flippable_edges(task.graph)
    edges = edges[task.mask(task.nodes)[edges].all(axis=1)]
    space = PairSpace.within(task.nodes)
    return coin_flips(task, Choices(edges, space, taken=edges, directed=task.graph.directed))
