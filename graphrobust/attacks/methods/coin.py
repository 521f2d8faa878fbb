"""The sampler behind DICE and Random: a fair coin decides between removing and adding."""

from typing import NamedTuple

import numpy as np

from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.edges import contains, pair_keys
from graphrobust.graphs.pairs import PairSpace


class Choices(NamedTuple):
    """Edges to remove, and a space of pairs to add, of which `taken` (sorted) are edges already."""

    removable: np.ndarray
    space: PairSpace
    taken: np.ndarray

    @property
    def addable(self) -> int:
        return self.space.size - len(self.taken)


def coin_flips(task: AttackTask, choices: Choices) -> np.ndarray:
    """When one kind runs out, the other takes the rest of the budget."""
    rng = task.rng()
    nodes = task.graph.num_nodes
    budget = min(task.budget, len(choices.removable) + choices.addable)
    heads = rng.binomial(budget, 0.5)
    removals = int(np.clip(heads, budget - choices.addable, len(choices.removable)))
    additions = budget - removals
    # Drawing as many extra as there are edges to hit leaves enough free pairs in one round.
    drawn = choices.space.sample(additions + len(choices.taken), rng)
    free = drawn[~contains(pair_keys(choices.taken, nodes), pair_keys(drawn, nodes))]
    removed = rng.choice(choices.removable, removals, replace=False)
    added = rng.choice(free, additions, replace=False)
    return np.concatenate([removed, added])
