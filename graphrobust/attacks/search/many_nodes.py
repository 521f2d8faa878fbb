"""The search against many nodes that share one budget: the test set, or several targets.

It tries the warm starts, and on a tiny graph the small sets of flips. It then anneals the flips, in
turn with any feature edits. What is left of the budget goes to flips that cost the attack nothing.
"""

from math import comb

import numpy as np

from graphrobust.attacks.search.evaluator import Evaluator, warm_starts
from graphrobust.attacks.search.feature_edits import FeatureSearch
from graphrobust.attacks.search.flips import anneal, fill_budget
from graphrobust.attacks.search.new_nodes import search_with_new_nodes
from graphrobust.attacks.search.objective import NodeLoss, node_losses
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.search.search_space import SearchSpace
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.features import dense_rows
from graphrobust.support.progress import Advance, track

# The shares of the passes after which the features' turn ends, and then that of the flips. Edits
# come first because they use up no flip.
_TURNS = ((0.15, 0.5), (0.75, 1.0))

_LARGEST_SMALL_SET = 4
_MOST_PAIRS = 5000  # with the next two, bounds the small sets' tables whatever the passes
_MOST_PARENTS = 1000
_MOST_SETS = 50_000
_SMALL_SETS_SOFTNESS = 0.5


def search_many_nodes(
    task: AttackTask, probed: ProbedVictim, nodes: np.ndarray, passes: int
) -> Found:
    """`nodes` are positions in the task's view."""
    rng = task.rng()
    with track(f"search, {task.budget:,} flips", passes) as advance:
        evaluator = evaluator_for(task, probed, nodes, advance)
        for start in warm_starts(task):
            evaluator.warm_start(*start)
        if _can_try_every_flip(evaluator, passes):
            _try_small_sets(evaluator, passes * 3 // 4)
        is_filled = False
        if len(task.new_nodes):
            search_with_new_nodes(task, probed, evaluator, passes, rng)
        elif evaluator.space.feature_rules is not None:
            _search_with_edits(task, probed, evaluator, passes, rng)
        else:
            is_filled = anneal(task, probed, evaluator, passes, rng)
        # Under rules, every flip that is left may be one that helps the model.
        has_rules = not evaluator.space.rules.unrestricted
        if not (is_filled and has_rules):
            fill_budget(task, evaluator, rng)
    flips, edits = evaluator.result()
    exhausted = has_rules and not task.out_of_time()
    is_exact = evaluator.best_value <= 0 and not evaluator.objective.noise
    return Found(flips, None, edits, exhausted, evaluator.best_rows, exact=is_exact)


def evaluator_for(
    task: AttackTask, probed: ProbedVictim, nodes: np.ndarray, advance: Advance = lambda _: None
) -> Evaluator:
    """Of the task's metric at `nodes`, or of the share of its targets that are right."""
    objective = probed.objective(task, nodes)
    space = SearchSpace(task, task.nodes, probed.victim)
    evaluator = Evaluator(space, objective, probed.clean_outputs, advance)
    if len(task.new_nodes):
        evaluator.best_rows = dense_rows(task.graph.x, task.new_nodes)
    return evaluator


def _search_with_edits(
    task: AttackTask,
    probed: ProbedVictim,
    evaluator: Evaluator,
    passes: int,
    rng: np.random.Generator,
) -> None:
    """Edits, in turn with any flips."""
    features = FeatureSearch(evaluator, probed.feature_effects(evaluator.objective), rng)
    if not evaluator.space.budget:
        for share in (0.5, 1.0):
            features.run(int(share * passes))
        return
    for for_edits, for_flips in _TURNS:
        features.run(int(for_edits * passes))
        anneal(task, probed, evaluator, int(for_flips * passes), rng)


def _can_try_every_flip(evaluator: Evaluator, passes: int) -> bool:
    space = evaluator.space
    is_tiny = space.graph.possible <= min(passes - evaluator.passes, _MOST_PAIRS)
    return is_tiny and space.budget <= _LARGEST_SMALL_SET and space.rules.unrestricted


def _try_small_sets(evaluator: Evaluator, passes: int) -> None:
    """Tries every flip, and then larger sets in the order that adding up their effects suggests."""
    nodes, graph = evaluator.objective.nodes, evaluator.space.graph
    keys = np.unique(graph.keys(np.argwhere(~np.eye(graph.nodes, dtype=bool))))
    sets = np.arange(len(keys))[:, None]
    logits = np.stack([evaluator.logits(keys[each])[nodes] for each in sets])
    effects = logits - evaluator.clean_logits[nodes]

    labels, weights, curves = evaluator.objective.loss(evaluator.clean_logits, _SMALL_SETS_SOFTNESS)

    def total_losses(stacked: np.ndarray) -> np.ndarray:
        count = len(stacked)
        tiled = NodeLoss(np.tile(labels[nodes], count), np.tile(weights[nodes], count), curves)
        return node_losses(tiled, stacked.reshape(count * len(nodes), -1)).reshape(count, -1).sum(1)

    largest = min(evaluator.space.budget, len(keys))
    for size in range(2, largest + 1):
        share = (passes - evaluator.passes) // (largest - size + 1)
        count = min(share, comb(len(keys), size), _MOST_SETS)
        if count <= 0 or evaluator.best_value == 0:
            return
        parents = np.argsort(total_losses(logits), kind="stable")[:_MOST_PARENTS]
        guesses = np.stack([total_losses(logits[parent] + effects) for parent in parents])
        sets = _best_extensions(sets[parents], guesses, count)
        logits = np.stack([evaluator.logits(keys[each])[nodes] for each in sets])


def _best_extensions(parents: np.ndarray, guesses: np.ndarray, count: int) -> np.ndarray:
    """Distinct sets of a parent and one more flip. `guesses` has their losses, a row a parent."""
    size = parents.shape[1] + 1
    np.put_along_axis(guesses, parents, np.inf, axis=1)
    order = np.argsort(guesses, axis=None, kind="stable")[: size * count]
    rows, flips = np.divmod(order[np.isfinite(guesses.flat[order])], guesses.shape[1])
    sets = np.sort(np.column_stack([parents[rows], flips]), axis=1)
    _, firsts = np.unique(sets, axis=0, return_index=True)
    return sets[np.sort(firsts)[:count]]
