"""A systematic search for a few flips, on a graph so small that each flip can have its own pass."""

from math import comb

import numpy as np

from graphrobust.attacks.search.costs import Costs, node_costs
from graphrobust.attacks.search.ledger import Ledger

MOST_FLIPS = 4
_MOST_PAIRS = 5000  # with the next two, bounds the tables below whatever the passes
_MOST_PARENTS = 1000
_MOST_SETS = 50_000
_SOFTNESS = 0.5


def suits(ledger: Ledger, passes: int) -> bool:
    possible = ledger.victim.links.possible
    return ledger.budget <= MOST_FLIPS and possible <= min(passes - ledger.passes, _MOST_PAIRS)


def try_small_sets(ledger: Ledger, passes: int) -> None:
    """Tries every flip, and then larger sets in the order that adding up their effects suggests."""
    nodes, links = ledger.goal.nodes, ledger.victim.links
    sources, targets = np.nonzero(~np.eye(links.nodes, dtype=bool))
    keys = np.unique(links.keys(np.stack([sources, targets], axis=1)))
    sets = np.arange(len(keys))[:, None]
    scores = np.stack([ledger.scores(keys[each])[nodes] for each in sets])
    effects = scores - ledger.clean_scores[nodes]

    labels, weights, curves = ledger.goal.costs(ledger.clean_scores, _SOFTNESS)

    def total_costs(stacked: np.ndarray) -> np.ndarray:
        count = len(stacked)
        tiled = Costs(np.tile(labels[nodes], count), np.tile(weights[nodes], count), curves)
        return node_costs(tiled, stacked.reshape(count * len(nodes), -1)).reshape(count, -1).sum(1)

    largest = min(ledger.budget, len(keys))
    for size in range(2, largest + 1):
        count = min(
            (passes - ledger.passes) // (largest - size + 1), comb(len(keys), size), _MOST_SETS
        )
        if count <= 0 or ledger.lowest == 0:
            return
        parents = np.argsort(total_costs(scores), kind="stable")[:_MOST_PARENTS]
        guesses = np.stack([total_costs(scores[parent] + effects) for parent in parents])
        sets = _best_extensions(sets[parents], guesses, count)
        scores = np.stack([ledger.scores(keys[each])[nodes] for each in sets])


def _best_extensions(parents: np.ndarray, guesses: np.ndarray, count: int) -> np.ndarray:
    """Distinct sets of a parent and one more flip. `guesses` has their costs, a row a parent."""
    size = parents.shape[1] + 1
    np.put_along_axis(guesses, parents, np.inf, axis=1)
    order = np.argsort(guesses, axis=None, kind="stable")[: size * count]
    rows, flips = np.divmod(order[np.isfinite(guesses.flat[order])], guesses.shape[1])
    sets = np.sort(np.column_stack([parents[rows], flips]), axis=1)
    _, firsts = np.unique(sets, axis=0, return_index=True)
    return sets[np.sort(firsts)[:count]]
