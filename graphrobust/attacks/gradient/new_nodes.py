"""New nodes for an attack on the edges by gradient: its flips and their features in turn."""

from collections.abc import Callable

import numpy as np
import torch

from graphrobust.attacks.search.many_nodes import evaluator_for
from graphrobust.attacks.search.new_nodes import planned
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.task import AttackTask, Found

_TURNS = 2


def with_new_nodes_in_turn(
    task: AttackTask,
    device: torch.device,
    targets: str,
    steps: int,
    attack: Callable[[AttackTask, int], Found],
) -> Found:
    """`attack` takes a task and a number of steps. The rows get about as many steps as it does.

    The search's evaluator keeps the best of all that was tried.
    """
    if not len(task.new_nodes):
        return attack(task, steps)
    probed = ProbedVictim(task, device, steps, single_arcs=False)
    evaluator = evaluator_for(task, probed, task.goal_positions(targets))
    search = planned(task, probed, evaluator, steps, task.rng(5))
    rows, share = evaluator.best_rows, -(-steps // _TURNS)
    for _ in range(_TURNS):
        assert rows is not None
        found = attack(task.with_rows(rows), share)
        evaluator.warm_start(found.flips, found.edits, rows)
        rows = search.improved(np.sort(evaluator.space.keys(found.flips)), rows, share)
    flips, edits = evaluator.result()
    return Found(flips, edits=edits, exhausted=True, new_nodes=evaluator.best_rows)
