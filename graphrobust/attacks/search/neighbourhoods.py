"""Running the search on a part of a large graph, so that its cost follows the attack's size.

How far a model looks is found by trial: the part grows hop by hop, until the model gives the nodes
that matter the logits that it gives them on the whole graph. The whole graph confirms the result.
"""

import logging

import numpy as np

from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.objective import margins_and_rivals
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.search.search_space import NO_FLIPS, SearchSpace
from graphrobust.attacks.task import AttackTask

log = logging.getLogger(__name__)

LARGE = 8000  # nodes, from which a part is looked for
SAME = 0.05  # the most that a part may change a logit by, where a typical margin is 2.5

_MOST_HOPS = 4
_INFLUENTIAL = 300  # partners that are sure of their class, by each of two measures


def neighbourhood(
    task: AttackTask, probed: ProbedVictim, whole: Evaluator, scored: np.ndarray, ends: np.ndarray
) -> Evaluator | None:
    """For the `scored` nodes, and flips among the `ends`. None if it takes half of the graph."""
    space, adjacency = whole.space, whole.space.victim.view.adjacency
    places = np.union1d(ends, adjacency[scored].indices)  # any end may become such a neighbour
    for _ in range(1, _MOST_HOPS):
        places = np.union1d(places, adjacency[places].indices)
        if len(places) > len(space.nodes) // 2:
            return None
        try:
            victim = probed.victim_on(task, space.nodes[places])
            outputs = victim.outputs(NO_FLIPS)
        except Exception:
            log.debug("The model cannot run on a part of the graph.", exc_info=True)
            probed.runs_on_subgraphs = False
            return None
        objective = whole.objective.among(places, scored)
        if (
            abs(objective.logits(outputs)[objective.nodes] - whole.clean_logits[scored]).max()
            <= SAME
        ):
            # Other nodes lack some of their own surroundings, so they make no partners.
            part = SearchSpace(task, space.nodes[places], victim, ends=np.isin(places, ends))
            return Evaluator(part, objective, outputs, whole.advance)
    return None


def around_controlled(task: AttackTask, probed: ProbedVictim, whole: Evaluator) -> Evaluator | None:
    """The neighbourhood of a few controlled nodes, and of the partners that promise most."""
    space, objective, clean = whole.space, whole.objective, whole.clean_logits
    owners = np.flatnonzero(space.rules.controlled & space.rules.open)
    is_large = len(space.nodes) >= max(LARGE, 10 * (len(owners) + space.budget))
    if not (is_large and objective.adds_up and probed.runs_on_subgraphs) or space.graph.is_typed:
        return None
    ease = space.rules.open / np.sqrt(np.diff(space.graph.starts) + 1)
    margins, _ = margins_and_rivals(clean, objective.labels)
    right = objective.counted[(margins * ease)[objective.counted] > 0]
    # A flip can also turn its partner, if that counts and is close to turning.
    fragile = right[np.argsort(margins[right] / ease[right], kind="stable")[: space.budget]]
    scored = np.union1d(np.intersect1d(owners, objective.counted), fragile)
    ends = [owners, scored]
    if space.rules.removals:
        ends.append(space.victim.view.adjacency[owners].indices)
    count = _INFLUENTIAL // clean.shape[1] + 1
    for logits in (clean, whole.logits_without_edges()):
        leads = (logits - logits.mean(axis=1, keepdims=True)) * ease[:, None]
        ends.append(np.argpartition(-leads, count, axis=0)[:count].ravel())
    ends.append(space.graph.pairs(whole.best_flips).ravel())
    if not len(scored):
        return None
    return neighbourhood(task, probed, whole, scored, np.unique(np.concatenate(ends)))
