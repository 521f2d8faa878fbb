"""The search for a metric of many nodes: annealing of the flips, in turn with feature edits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import comb

import numpy as np

from graphrobust.attacks.search.annealing import Annealer
from graphrobust.attacks.search.evaluator import Evaluator, SearchSpace, starts_of
from graphrobust.attacks.search.feature_edits import FeatureSearch
from graphrobust.attacks.search.objective import (
    MetricObjective,
    NodeLoss,
    TargetsObjective,
    node_losses,
)
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.support.progress import track

# MERGED: The search for a metric of many nodes: annealing of the flips, in turn with feature edits.
# The shares of the passes after which the features' turn ends, and then that of the flips. Edits
# come first because they use up no flip.
_TURNS = ((0.15, 0.5), (0.75, 1.0))


def search_for_many(task: AttackTask, scene: ProbedVictim, nodes: np.ndarray, passes: int) -> Found:
    """`nodes` are positions in the task's view."""
    rng = task.rng()
    goal: MetricObjective | TargetsObjective
    if task.goal is None:
        goal = MetricObjective(task.metric, nodes, scene.truth, scene.clean)
    else:
        goal = TargetsObjective(scene.scale_for_targets, scene.scale_for_targets.labels, nodes)
    with track(f"search, {task.budget:,} flips", passes) as advance:
        ledger = Evaluator(scene.victim, goal, scene.clean, task.budget, advance)
        stage = SearchSpace(task, task.nodes, ledger)
        for start in starts_of(task):
            stage.go_on_from(*start)
        if stage.rules.unrestricted and suits(ledger, passes):
            try_small_sets(ledger, passes * 3 // 4)
        if task.threat_model.words:
            _under_a_threat_model(stage, scene, passes, rng)
        else:
            Annealer(stage, rng).run(passes)
        levelled_off = ledger.levelled_off()
        if stage.rules.unrestricted:
            fill(ledger, partial(among_bystanders, ledger, rng))
        else:
            fill(ledger, partial(within_rules, task, stage, rng))
    # Under rules, every flip that is left may be one that helps the model.
    exhausted = levelled_off and not stage.rules.unrestricted
    return Found(stage.flips, levelled_off, stage.edits, exhausted)


def _under_a_threat_model(
    stage: SearchSpace, scene: ProbedVictim, passes: int, rng: np.random.Generator
) -> None:
    goal = stage.ledger.goal
    editor = stage.feature_rules and FeatureSearch(stage, scene.slopes(goal), rng)
    if editor and not stage.ledger.budget:
        for share in (0.5, 1.0):
            editor.run(int(share * passes))
        return
    annealer = Annealer(stage, rng, scene.edge_survey(goal))
    if not editor:
        annealer.run(passes)
        return
    for for_edits, for_flips in _TURNS:
        editor.run(int(for_edits * passes))
        annealer.run(int(for_flips * passes))


# MERGED: A systematic search for a few flips, on a graph so small that each flip can have its own pass.
MOST_FLIPS = 4
_MOST_PAIRS = 5000  # with the next two, bounds the tables below whatever the passes
_MOST_PARENTS = 1000
_MOST_SETS = 50_000
_SOFTNESS = 0.5


def suits(ledger: Evaluator, passes: int) -> bool:
    possible = ledger.victim.links.possible
    return ledger.budget <= MOST_FLIPS and possible <= min(passes - ledger.passes, _MOST_PAIRS)


def try_small_sets(ledger: Evaluator, passes: int) -> None:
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
        tiled = NodeLoss(np.tile(labels[nodes], count), np.tile(weights[nodes], count), curves)
        return node_losses(tiled, stacked.reshape(count * len(nodes), -1)).reshape(count, -1).sum(1)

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


# MERGED: Spending what is left of the budget on flips that cost the attack nothing.
_MOST_PASSES = 200

# From a batch's size and the attempt's number to new keys, or None if there will be no more.
Draw = Callable[[int, int], np.ndarray | None]


def fill(ledger: Evaluator, draw: Draw) -> None:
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
    ledger: Evaluator, rng: np.random.Generator, batch: int, attempt: int
) -> np.ndarray:
    nodes = _bystanders(ledger, batch * (1 + attempt % 4) ** 2)
    drawn = nodes[rng.integers(len(nodes), size=(4 * batch + 16, 2))]
    keys = ledger.victim.links.keys(drawn[drawn[:, 0] != drawn[:, 1]])
    return rng.permutation(np.setdiff1d(keys, ledger.best))[:batch]


def within_rules(
    task: AttackTask, stage: SearchSpace, rng: np.random.Generator, batch: int, attempt: int
) -> np.ndarray | None:
    """Flips away from the nodes that count, as long as there are any."""
    if attempt >= _MOST_PASSES // 4:
        return None
    counts = task.mask(stage.nodes[stage.ledger.goal.counted])
    reseeded = replace(task, seed=int(rng.integers(2**32)))
    for suits in (lambda pairs, present: ~counts[pairs].any(axis=1), None):
        pairs = reseeded.random_flips(batch, stage.flips, task.graph.directed, suits=suits)
        if len(pairs):
            return stage.keys(pairs)
    return None


def _bystanders(ledger: Evaluator, pairs: int) -> np.ndarray:
    """The nodes that are least tied to the goal, enough of them to have many such pairs."""
    graph = ledger.victim.links.toggled(ledger.best)
    scored = np.zeros(graph.nodes)
    scored[ledger.goal.counted] = 1
    count = int(np.sqrt(4 * (pairs + ledger.budget))) + 2
    return np.lexsort((graph.summed(scored), scored))[:count]
