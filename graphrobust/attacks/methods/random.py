import numpy as np

from graphrobust.attacks.methods.coin import Choices, coin_flips, flippable_edges
from graphrobust.attacks.room import drawn_within_rules
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.edges import PairSpace
from graphrobust.graphs.features import NO_EDITS, Edits


def random(task: AttackTask) -> np.ndarray | Found:
    """Flips that are blind to labels and splits: the control that a real attack must beat."""
    if task.threat_model.words:
        return drawn_within_rules(task, task.nodes)._replace(edits=_random_edits(task))
    edges = flippable_edges(task.graph)
    edges = edges[task.mask(task.nodes)[edges].all(axis=1)]
    space = PairSpace.within(task.nodes)
    return coin_flips(task, Choices(edges, space, taken=edges, directed=task.graph.directed))


def _random_edits(task: AttackTask) -> Edits:
    rules = task.feature_rules
    if rules is None:
        return NO_EDITS
    nodes = np.flatnonzero(rules.editable)
    if task.goal is not None and task.threat_model.controlled is None:
        nodes = np.intersect1d(nodes, task.goal)
    rules.require_room(len(nodes))
    gains = task.rng(4).standard_normal((len(nodes), task.graph.num_features), np.float32)
    _, low, high = rules.bounds(nodes)
    return rules.best(nodes, gains / np.where(high > low, high - low, 1), least=-np.inf)
