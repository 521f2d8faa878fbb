"""Improving a search's flips in the cheapest way that suits the model, and filling its budget."""

from dataclasses import replace

import numpy as np

from graphrobust.attacks.search.annealing import Annealer
from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.local_annealing import LocalAnnealer
from graphrobust.attacks.search.neighbourhoods import SAME, around_controlled
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.task import AttackTask

_MOST_FILLING_PASSES = 200


def anneal(
    task: AttackTask,
    probed: ProbedVictim,
    evaluator: Evaluator,
    passes: int,
    rng: np.random.Generator,
) -> bool:
    """By local updates, or else on a part of the graph, or else on the whole.

    It goes on until the evaluator has counted about that many passes. Gives whether it has also
    tried to fill the budget, which is cheaper there than on the whole graph.
    """
    if not evaluator.goes_on():
        return False
    local = LocalAnnealer.of(evaluator, rng)
    if local and local.run(passes):
        return True
    is_edited = evaluator.victim_with() is not evaluator.space.victim
    if not is_edited and _anneal_a_part(task, probed, evaluator, passes, rng):
        return True
    probe = None
    if evaluator.best_rows is not None:
        probe = probed.edge_probe_with(evaluator)
    elif task.is_restricted:
        probe = probed.edge_probe(evaluator.objective)
    Annealer(evaluator, rng, probe).run(passes)
    return False


def _anneal_a_part(
    task: AttackTask, probed: ProbedVictim, whole: Evaluator, passes: int, rng: np.random.Generator
) -> bool:
    """Gives whether there is such a part, and the whole graph bears out what was found there."""
    if (part := around_controlled(task, probed, whole)) is None:
        return False
    part.warm_start(*whole.result())
    Annealer(part, rng, probed.edge_probe_with(part)).run(passes - whole.passes)
    fill_budget(task, part, rng)
    scored = part.objective.nodes
    hoped = part.logits(part.best_flips)[scored]
    real = whole.logits(np.sort(whole.space.keys(part.result()[0])))
    places = np.searchsorted(whole.space.nodes, part.space.nodes[scored])
    if abs(real[places] - hoped).mean() > SAME:
        return False
    whole.passes += part.passes
    return True


def fill_budget(task: AttackTask, evaluator: Evaluator, rng: np.random.Generator) -> None:
    """Tries batches of further flips. The evaluator keeps one only if the value does not rise."""
    space = evaluator.space
    unrestricted = space.rules.unrestricted
    batch = space.budget
    for attempt in range(_MOST_FILLING_PASSES if unrestricted else _MOST_FILLING_PASSES // 4):
        before = evaluator.best_flips
        missing = min(space.budget, space.graph.possible) - len(before)
        if not missing or task.out_of_time():
            return
        batch = min(batch, missing)
        if unrestricted:
            keys = _remote_flips(evaluator, batch, batch * (1 + attempt % 4) ** 2, rng)
        elif not len(keys := _allowed_flips(task, evaluator, batch, rng)):
            return
        evaluator.outputs(np.union1d(before, keys))
        batch = 2 * batch if len(evaluator.best_flips) > len(before) else max(batch // 2, 1)


def _remote_flips(
    evaluator: Evaluator, count: int, choice: int, rng: np.random.Generator
) -> np.ndarray:
    """Random flips among the nodes that are least tied to the counted ones.

    Those nodes are enough to have several times `choice` pairs left.
    """
    graph = evaluator.space.graph.toggled(evaluator.best_flips)
    counted = np.zeros(graph.nodes)
    counted[evaluator.objective.counted] = 1
    enough = int(np.sqrt(4 * (choice + evaluator.space.budget))) + 2
    nodes = np.lexsort((graph.neighbour_sums(counted), counted))[:enough]
    drawn = nodes[rng.integers(len(nodes), size=(4 * count + 16, 2))]
    keys = graph.keys(drawn[drawn[:, 0] != drawn[:, 1]])
    return rng.permutation(np.setdiff1d(keys, evaluator.best_flips))[:count]


def _allowed_flips(
    task: AttackTask, evaluator: Evaluator, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Random flips within the rules, away from the counted nodes as long as there are any."""
    space = evaluator.space
    is_counted = task.mask(space.nodes[evaluator.objective.counted])
    reseeded = replace(task, seed=int(rng.integers(2**32)), nodes=space.nodes)
    made = space.pairs(evaluator.best_flips)
    for suits in (lambda pairs, present: ~is_counted[pairs[:, :2]].any(axis=1), None):
        pairs = reseeded.random_flips(count, made, task.graph.directed, suits=suits)
        if len(pairs):
            break
    return space.keys(pairs)
