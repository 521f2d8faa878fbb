"""The sampler behind DICE and Random: a fair coin for each flip decides between removing and adding."""

import numpy as np

from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.edges import contains, pair_keys
from graphrobust.graphs.pairs import PairSpace


def coin_flips(
    task: AttackTask, removable: np.ndarray, space: PairSpace, taken: np.ndarray
) -> np.ndarray:
    """Remove from `removable`; add from `space`, whose pairs `taken` (sorted) are edges already.

    When one kind runs out, the other takes the rest of the budget.
    """
    rng, nodes = task.rng(), task.graph.num_nodes
    addable = space.size - len(taken)
    budget = min(task.budget, len(removable) + addable)
    removals = int(np.clip(rng.binomial(budget, 0.5), budget - addable, len(removable)))
    additions = budget - removals
    # Drawing as many extra as there are edges to hit leaves enough free pairs in one round.
    drawn = space.sample(additions + len(taken), rng)
    free = drawn[~contains(pair_keys(taken, nodes), pair_keys(drawn, nodes))]
    return np.concatenate(
        [rng.choice(removable, removals, False), rng.choice(free, additions, False)]
    )
