"""Nettack (Zügner et al., KDD 2018): greedy flips and edits against one target."""

from functools import partial

import numpy as np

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
    """The flip or edit that lowers the exact margin most, and again."""
    surrogate = linear_surrogate(task)
    attempt = GreedyFlips(task, surrogate)
    current_margins = partial(TargetMargins, attempt.graph, attempt.target, attempt.label)
    if influencers:
        attempt.go_through_neighbours(influencers, current_margins().after_flips)
    # Against the clean graph, so that a joint attack passes the test as a whole.
    clean_degrees = np.diff(task.clean.adjacency.indptr)[task.nodes] if task.earlier else None
    test = {"clean_degrees": clean_degrees, "allow_singletons": allow_singletons}

    def keep_to(cutoff: float | None) -> None:
        degrees = attempt.graph.degrees
        attempt.rules = attempt.rules.unnoticeable(degrees, degree_cutoff=cutoff, **test)

    keep_to(degree_cutoff)
    editor = None
    if task.feature_rules:
        editor = GreedyEdits(attempt, task.feature_rules, surrogate.weights, cooccurrence)

    while attempt.has_budget or editor:
        margins = current_margins()
        flip = None
        if attempt.has_budget:
            flip = attempt.cheapest(margins.after_flips)
        edit = editor.cheapest(margins) if editor else None
        if editor and edit and not (flip and flip.cost < edit.cost):
            editor.make(edit)
        elif flip:
            attempt.make(flip)
        else:
            break

    # Budget that only the degree test held back must show as unspent, and not as robustness.
    exhausted = True
    if attempt.has_budget:
        keep_to(None)
        exhausted = not attempt.cheapest(current_margins().after_flips)
    return attempt.found(editor.edits if editor else NO_EDITS, exhausted=exhausted)
