"""Spending what is left of the budget on flips that cost the attack nothing."""

import numpy as np

from graphrobust.attacks.search.ledger import Ledger

_MOST_PASSES = 200


def fill(ledger: Ledger, rng: np.random.Generator) -> None:
    """Tries batches of further flips. The ledger takes one only if the metric does not rise."""
    links = ledger.victim.links
    batch = ledger.budget
    for attempt in range(_MOST_PASSES):
        before = ledger.best
        missing = min(ledger.budget, links.possible) - len(before)
        if not missing:
            return
        batch = min(batch, missing)
        nodes = _bystanders(ledger, batch * (1 + attempt % 4) ** 2)
        drawn = nodes[rng.integers(len(nodes), size=(4 * batch + 16, 2))]
        keys = np.setdiff1d(links.keys(drawn[drawn[:, 0] != drawn[:, 1]]), before)
        ledger.outputs(np.union1d(before, rng.permutation(keys)[:batch]))
        batch = 2 * batch if len(ledger.best) > len(before) else max(batch // 2, 1)


def _bystanders(ledger: Ledger, pairs: int) -> np.ndarray:
    """The nodes that are least tied to the goal, enough of them to have many such pairs."""
    graph = ledger.victim.links.toggled(ledger.best)
    scored = np.zeros(graph.nodes)
    scored[ledger.goal.counted] = 1
    rows = np.repeat(np.arange(graph.nodes), np.diff(graph.starts))
    near = np.bincount(rows, scored[graph.entries >> 1], graph.nodes)
    count = int(np.sqrt(4 * (pairs + ledger.budget))) + 2
    return np.lexsort((near, scored))[:count]
