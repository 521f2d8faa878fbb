"""Spending what is left of the budget on flips that cost the attack nothing."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphrobust.attacks.room import Room
from graphrobust.attacks.search.ledger import Ledger
from graphrobust.attacks.search.stage import Stage
from graphrobust.attacks.task import AttackTask

_MOST_PASSES = 200

# From a batch's size and the attempt's number to new keys, or None if there will be no more.
Draw = Callable[[int, int], np.ndarray | None]


def fill(ledger: Ledger, draw: Draw) -> None:
    """Tries batches of further flips. The ledger takes one only if the metric does not rise."""
    batch = ledger.budget
    for attempt in range(_MOST_PASSES):
        before = ledger.best
        missing = min(ledger.budget, ledger.victim.links.possible) - len(before)
        batch = min(batch, missing)
        keys = draw(batch, attempt) if missing else None
        if keys is None:
            return
        ledger.outputs(np.union1d(before, keys))
        batch = 2 * batch if len(ledger.best) > len(before) else max(batch // 2, 1)


def among_bystanders(
    ledger: Ledger, rng: np.random.Generator, batch: int, attempt: int
) -> np.ndarray:
    nodes = _bystanders(ledger, batch * (1 + attempt % 4) ** 2)
    drawn = nodes[rng.integers(len(nodes), size=(4 * batch + 16, 2))]
    keys = ledger.victim.links.keys(drawn[drawn[:, 0] != drawn[:, 1]])
    return rng.permutation(np.setdiff1d(keys, ledger.best))[:batch]


def within_rules(
    task: AttackTask, stage: Stage, rng: np.random.Generator, batch: int, attempt: int
) -> np.ndarray | None:
    """Flips away from the nodes that count, as long as there are any."""
    if attempt >= _MOST_PASSES // 4:
        return None
    counts = task.mask(stage.nodes[stage.ledger.goal.counted])
    reseeded = replace(task, seed=int(rng.integers(2**32)))
    for suits in (lambda pairs, present: ~counts[pairs].any(axis=1), None):
        pairs = Room(reseeded, stage.flips, task.graph.directed, suits=suits).take(batch)
        if len(pairs):
            return stage.keys(pairs)
    return None


def _bystanders(ledger: Ledger, pairs: int) -> np.ndarray:
    """The nodes that are least tied to the goal, enough of them to have many such pairs."""
    graph = ledger.victim.links.toggled(ledger.best)
    scored = np.zeros(graph.nodes)
    scored[ledger.goal.counted] = 1
    count = int(np.sqrt(4 * (pairs + ledger.budget))) + 2
    return np.lexsort((graph.summed(scored), scored))[:count]
