"""SGA (Li et al., 2021): greedy flips against one target, by a linear model's gradient."""

from functools import partial

import numpy as np

from graphrobust.attacks.targeted.flip_scores import TargetGradient
from graphrobust.attacks.targeted.greedy_flips import GreedyFlips
from graphrobust.attacks.targeted.surrogates import linear_surrogate
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.split import UNLABELLED


def sga(task: AttackTask, *, influencers: int) -> Found:
    """The steepest flip for the lead over the runner-up, among a few pairs."""
    surrogate = linear_surrogate(task)
    attempt = GreedyFlips(task, surrogate)
    classes = np.arange(task.graph.num_classes)
    logits = surrogate.head.logits(attempt.graph, attempt.target)
    runner_up = np.where(classes == attempt.label, -np.inf, logits).argmax()
    lead = 1.0 * (classes == attempt.label) - (classes == runner_up)
    current_slopes = partial(TargetGradient, attempt.graph, surrogate.head, attempt.target, lead)

    at_first = current_slopes()
    if influencers:
        attempt.go_through_neighbours(influencers, at_first.of_flips)
    is_rival = _classes(attempt) == runner_up
    partners = {
        anchor: _partners(attempt, anchor, at_first.of_flips(anchor), is_rival)
        for anchor in attempt.anchors
    }

    def costs(slopes: TargetGradient, anchor: int) -> np.ndarray:
        return np.where(partners[anchor], slopes.of_flips(anchor), np.inf)

    while attempt.has_budget and (flip := attempt.cheapest(partial(costs, current_slopes()))):
        attempt.make(flip)
    return attempt.found()


def _classes(attempt: GreedyFlips) -> np.ndarray:
    """The labels that are known, and else the surrogate's. Ask before any flip."""
    graph, seen = attempt.graph, attempt.task.view
    sent = graph.scales[:, None] ** 2 * graph.sums
    predicted = (seen.adjacency @ sent + sent).argmax(axis=1)
    return np.where(seen.y == UNLABELLED, predicted, seen.y)


def _partners(
    attempt: GreedyFlips, anchor: int, costs: np.ndarray, is_rival: np.ndarray
) -> np.ndarray:
    """A mask of the neighbours and the best few rivals. Others stand in if too few are allowed."""
    partners = attempt.graph.linked(anchor)
    strangers = np.flatnonzero(~partners)
    strangers = strangers[attempt.allowed(anchor, strangers)]
    order = np.lexsort((costs[strangers], ~is_rival[strangers]))
    partners[strangers[order[: attempt.task.budget + 1]]] = True
    return partners
