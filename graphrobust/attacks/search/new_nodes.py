"""The search with new nodes: their links and their features in turn.

A link does harm only once its new node has the right features, and features only through links. So
the search begins with a few plain plans of links, fits features to each, and goes on from the best.
"""

import numpy as np

from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.feature_edits import FeatureSearch
from graphrobust.attacks.search.flips import anneal
from graphrobust.attacks.search.new_links import NewLinks
from graphrobust.attacks.search.new_rows import RowSearch
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.task import AttackTask

# The shares of the passes after which the turn of the edits, groups, flips and rows ends.
_TURNS = ((0.35, 0.42, 0.54, 0.62), (0.69, 0.77, 0.9, 1.0))
_PLANS_SHARE = 0.25
_PASSES_FOR_A_PLAN = (4, 60)  # the fewest and the most
_LIKENESS = 2.0


def search_with_new_nodes(
    task: AttackTask,
    probed: ProbedVictim,
    evaluator: Evaluator,
    passes: int,
    rng: np.random.Generator,
) -> None:
    """Improves the evaluator's best flips, edits and rows."""
    objective = evaluator.objective
    rows = planned(task, probed, evaluator, int(_PLANS_SHARE * passes), rng)
    links = NewLinks(task, evaluator)
    for for_edits, for_groups, for_flips, for_rows in _TURNS:
        if evaluator.space.feature_rules is not None:
            effects = probed.feature_effects(objective)
            FeatureSearch(evaluator, effects, rng).run(int(for_edits * passes))
        links.try_groups(int(for_groups * passes), rng)
        if not evaluator.goes_on():
            return
        anneal(task, probed, evaluator, int(for_flips * passes), rng)
        assert evaluator.best_rows is not None
        left = int(for_rows * passes) - evaluator.passes
        rows.improved(evaluator.best_flips, evaluator.best_rows, left)


def planned(
    task: AttackTask,
    probed: ProbedVictim,
    evaluator: Evaluator,
    passes: int,
    rng: np.random.Generator,
) -> RowSearch:
    """Tries the plans with rows fitted to each, and gives the search that fitted them."""
    rows = RowSearch(task, probed, evaluator, rng)
    distinct = {plan.tobytes(): plan for plan in NewLinks(task, evaluator).plans() if len(plan)}
    plans = list(distinct.values())
    each = int(np.clip(passes // (len(plans) + 1), *_PASSES_FOR_A_PLAN))

    def value_of(plan: np.ndarray) -> float:
        fitted = rows.improved(plan, rows.like_neighbours(plan), each)
        return evaluator.objective.value(evaluator.outputs(plan, rows=fitted))

    if values := [value_of(plan) for plan in plans]:
        # A model may drop the edges between unlike nodes, and its gradient does not say so.
        rows.likeness = _LIKENESS
        if not value_of(plans[int(np.argmin(values))]) < min(values):
            rows.likeness = 0.0
    return rows
