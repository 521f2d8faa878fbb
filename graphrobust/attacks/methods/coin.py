"""The sampler behind DICE and Random: a fair coin decides between removing and adding."""

from typing import NamedTuple

import numpy as np

from graphrobust.attacks.task import AttackTask
from graphrobust.data.graph import Graph
from graphrobust.graphs.arcs import arc_keys
from graphrobust.graphs.edges import PairSpace, contains, edge_pairs


class Choices(NamedTuple):
    """Edges to remove, and a space of pairs to add, of which `taken` (sorted) are edges already.

    If `directed`, the edges are arcs, and each pair of the space stands for two.
    """

    removable: np.ndarray
    space: PairSpace
    taken: np.ndarray
    directed: bool

    @property
    def addable(self) -> int:
        return (2 if self.directed else 1) * self.space.size - len(self.taken)

    def free(self, at_least: int, rng: np.random.Generator) -> np.ndarray:
        """A random sample of what can be added."""
        # Drawing as many extra as there are edges to hit leaves enough free pairs in one round.
        count = at_least + len(self.taken)
        if self.directed:
            forward = _heads(count, self.space.size, self.space.size, rng)
            backward = self.space.sample(count - forward, rng)[:, ::-1]
            drawn = np.concatenate([self.space.sample(forward, rng), backward])
        else:
            drawn = np.sort(self.space.sample(count, rng), axis=1)
        return drawn[~contains(arc_keys(self.taken), arc_keys(drawn))]


def flippable_edges(graph: Graph) -> np.ndarray:
    """Sorted, k × 2: a directed graph's arcs, and else each edge once."""
    return graph.arcs.pairs if graph.arcs and graph.directed else edge_pairs(graph.adjacency)


def coin_flips(task: AttackTask, choices: Choices) -> np.ndarray:
    """When one kind runs out, the other takes the rest of the budget."""
    rng = task.rng()
    budget = min(task.budget, len(choices.removable) + choices.addable)
    removals = _heads(budget, len(choices.removable), choices.addable, rng)
    free = choices.free(budget - removals, rng)
    removed = rng.choice(choices.removable, removals, replace=False)
    added = rng.choice(free, budget - removals, replace=False)
    return np.concatenate([removed, added])


def _heads(tosses: int, most_heads: int, most_tails: int, rng: np.random.Generator) -> int:
    return int(np.clip(rng.binomial(tosses, 0.5), tosses - most_tails, most_heads))
