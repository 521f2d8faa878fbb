"""The search with new nodes: their links and their features in turn.

A link does harm only once its new node has the right features, and features only through links. So
the search begins with a few plain plans of links, fits features to each, and goes on from the best.
"""

from collections.abc import Iterator

import numpy as np

from graphrobust.attacks.search.annealing import Annealer
from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.feature_edits import FeatureSearch
from graphrobust.attacks.search.new_rows import RowSearch
from graphrobust.attacks.search.objective import margins_and_rivals
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.task import AttackTask

# The shares of the passes after which the turn of the edits, the flips and the rows ends.
_TURNS = ((0.35, 0.5, 0.6), (0.67, 0.85, 1.0))
_PLANS_SHARE = 0.25
_PASSES_FOR_A_PLAN = (4, 60)  # the fewest and the most
_LIKENESS = 2.0
_MOST_PLANNED = 2_000_000  # links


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
    for for_edits, for_flips, for_rows in _TURNS:
        if evaluator.space.feature_rules is not None:
            effects = probed.feature_effects(objective)
            FeatureSearch(evaluator, effects, rng).run(int(for_edits * passes))
        if evaluator.best_value <= 0:
            return
        probe = probed.edge_probe_with(objective, evaluator.victim_with())
        Annealer(evaluator, rng, probe).run(int(for_flips * passes))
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
    plans = list({plan.tobytes(): plan for plan in _plans(task, evaluator) if len(plan)}.values())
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


def _plans(task: AttackTask, evaluator: Evaluator) -> Iterator[np.ndarray]:
    """Allowed links of the counted nodes that turn most easily: one, two or many at each.

    Where budget is left, the last plan links their neighbours too.
    """
    space, logits = evaluator.space, evaluator.clean_logits
    loss = evaluator.objective.loss(logits, 1.0)
    margins, rivals = margins_and_rivals(logits, loss.labels)
    adjacency = space.graph.matrix()
    right = np.flatnonzero((loss.weights > 0) & (margins > 0))
    cost = margins[right] * np.sqrt(adjacency.sum(axis=1)[right] + 1) / loss.weights[right]
    right = right[np.argsort(cost, kind="stable")]
    new = np.searchsorted(space.nodes, task.new_nodes)
    degree = task.threat_model.new_node_degree or space.budget
    room = min(space.budget, degree * len(new), _MOST_PLANNED)
    most = space.rules.most_flips(removals=False)

    def links(nodes: np.ndarray, each: int, room: int, after: np.ndarray) -> np.ndarray:
        """A new node's neighbours share their rival class, so that one row misleads them all."""
        nodes = nodes[most[nodes] > 0][: max(room // each, 1)]
        nodes = nodes[np.lexsort([loss.labels[nodes], rivals[nodes]])]
        first = np.arange(len(nodes)) * (len(new) // each) // max(len(nodes), 1) * each
        pairs = np.stack([new[first[:, None] + np.arange(each)].ravel(), nodes.repeat(each)], 1)
        # Messages follow the arcs, so those out of a new node come first.
        keys = space.graph.keys(pairs)
        if space.graph.directed:
            keys = np.where(space.each_allowed(keys, after), keys, space.graph.keys(pairs[:, ::-1]))
        return np.union1d(after, space.take(keys, after))

    none = np.empty(0, np.int64)
    many = int(np.clip(min(room // max(len(right), 1), most[right].max(initial=1)), 3, None))
    for each in (1, 2):
        yield links(right, min(each, len(new)), room, none)
    # A node that is wrong already may be put right by the others' links.
    wrong = np.flatnonzero((loss.weights > 0) & (margins <= 0))
    counted = np.concatenate([right, wrong])
    yield (plan := links(counted, min(many, len(new)), room, none))
    beside = adjacency[right].indices
    beside = beside[np.sort(np.unique(beside, return_index=True)[1])]
    beside = beside[~np.isin(beside, counted)]
    if (left := room - len(plan)) > len(plan) // 4:
        yield links(beside, int(np.clip(left // max(len(beside), 1), 1, len(new))), left, plan)
