"""The search's flips, in turn with feature edits, new nodes' features and new edges' values."""

import numpy as np
import torch
from scipy import sparse

from graphrobust.attacks.gradient.feature_edits import with_edits
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.pairs.new_rows import with_rows_in_turn
from graphrobust.attacks.pairs.rounds import PairSearch
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.features import Features
from graphrobust.models.base import NodeFeatures

_FOR_VALUES = 10  # one pass in so many goes to the edges' values, at each of two turns


def search_pairs(task: AttackTask, passes: int, targets: str) -> Found:
    """The flips and their values need no gradient. Feature edits follow the model's."""
    with task.running() as device:

        def attack(task: AttackTask, passes: int) -> Found:
            return _with_edits(task, device, passes, targets)

        if len(task.new_nodes):
            return with_rows_in_turn(task, device, targets, passes, attack)
        return attack(task, passes)


def _with_edits(task: AttackTask, device: torch.device, passes: int, targets: str) -> Found:
    objective = Objective.of(task, device, targets, "probability-margin")
    victim, labels = task.scoring_only(objective.items, device), objective.items.labels
    values = None

    def flips_for(edited: Objective) -> np.ndarray:
        nonlocal values
        own = victim if edited is objective else victim.with_features(_as_array(edited.x))
        if not (task.value_rules and task.value_rules.has_choice):
            return PairSearch(task, own, labels).run(passes, task.starts)
        flips, values = _with_values(task, own, labels, passes)
        return flips

    found = with_edits(task, objective, flips_for)
    # A search that has found too few flips of any use has not shown that there are no more.
    return found._replace(edge_values=values, exhausted=False)


def _with_values(
    task: AttackTask, victim: Victim, labels: np.ndarray, passes: int
) -> tuple[np.ndarray, np.ndarray]:
    """In the second turn, a new flip carries what most of the first turn's do."""
    rules, arcs, starts = task.value_rules, victim.view.arcs, task.starts
    assert rules and arcs
    for start, carried in zip(starts, task.start_values, strict=False):
        arcs = arcs if carried is None else arcs.carrying(start, carried, arcs.directed)
    for turn in range(2):
        search = PairSearch(task, victim.with_arcs(arcs), labels, turn)
        flips = search.run(passes // 2 - passes // _FOR_VALUES, starts)
        values = search.improved_values(flips, arcs.values_for(flips), passes // _FOR_VALUES)
        if len(flips):
            rows, counts = np.unique(values, axis=0, return_counts=True)
            arcs = arcs.carrying(flips, values, arcs.directed, rows[[counts.argmax()]])
        starts = (flips,)
    return flips, values


def _as_array(x: NodeFeatures) -> Features:
    if isinstance(x, torch.Tensor):
        return x.cpu().numpy()
    parts = (x.values, x.pattern.indices, x.pattern.indptr)
    return sparse.csr_array(tuple(each.cpu().numpy() for each in parts), x.shape)
