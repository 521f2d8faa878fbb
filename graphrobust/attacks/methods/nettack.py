from functools import partial

import numpy as np

from graphrobust.attacks.meta.rules import FlipRules
from graphrobust.attacks.targeted.feature_edits import GreedyEdits
from graphrobust.attacks.targeted.flip_scores import TargetMargins
from graphrobust.attacks.targeted.greedy_flips import GreedyFlips
from graphrobust.attacks.targeted.surrogates import linear_surrogate
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.features import NO_EDITS


def nettack(
    task: AttackTask,
    *,
    influencers: int,
    degree_cutoff: float | None,
    allow_singletons: bool,
    cooccurrence: bool,
) -> Found:
    """Zügner et al. (KDD 2018): the flip or edit that lowers the exact margin most, and again."""
    surrogate = linear_surrogate(task)
    attempt = GreedyFlips(task, surrogate)
    current_margins = partial(TargetMargins, attempt.graph, attempt.target, attempt.label)
    if influencers:
        attempt.go_through_neighbours(influencers, current_margins().after_flips)
    # Against the clean graph, so that a joint attack passes the test as a whole.
    rules_with = partial(
        FlipRules,
        clean_degrees=np.diff(task.clean.adjacency.indptr)[task.nodes] if task.earlier else None,
        allow_singletons=allow_singletons,
    )
    unnoticed = rules_with(attempt.graph.degrees, degree_cutoff=degree_cutoff)
    editor = None
    if task.feature_rules:
        editor = GreedyEdits(attempt, task.feature_rules, surrogate.weights, cooccurrence)

    while attempt.has_budget or editor:
        margins = current_margins()
        flip = None
        if attempt.has_budget:
            flip = attempt.cheapest(margins.after_flips, partial(_passes, unnoticed))
        edit = editor.cheapest(margins) if editor else None
        if editor and edit and not (flip and flip.cost < edit.cost):
            editor.make(edit)
        elif flip:
            attempt.make(flip)
            is_added = flip.partner in attempt.graph.neighbours(flip.anchor)
            unnoticed.apply(np.array(flip[1:]), 1 if is_added else -1)
        else:
            break

    # Budget that only the degree test held back must show as unspent, and not as robustness.
    exhausted = True
    if attempt.has_budget:
        lenient = rules_with(attempt.graph.degrees, degree_cutoff=None)
        exhausted = not attempt.cheapest(current_margins().after_flips, partial(_passes, lenient))
    return attempt.found(editor.edits if editor else NO_EDITS, exhausted=exhausted)


def _passes(rules: FlipRules, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
    passes = np.empty(len(pairs), dtype=bool)
    passes[present] = rules.allowed(pairs[present], -1)
    passes[~present] = rules.allowed(pairs[~present], 1)
    return passes
