"""New nodes for an attack on the edges by gradient: its flips and their features in turn."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.pairs.new_rows import with_rows_in_turn
from graphrobust.attacks.search.many_nodes import evaluator_for
from graphrobust.attacks.search.new_nodes import planned
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.edges import in_part

_TURNS = 2


def first_flips(task: AttackTask) -> SoftFlips:
    """Those that the attack begins with: none, but for the new nodes' turns."""
    flips = SoftFlips.on(task.view, task.allowed_in_view())
    return flips.with_whole(in_part(task.starts[0], task.nodes)) if task.starts else flips


def with_new_nodes_in_turn(
    task: AttackTask,
    device: torch.device,
    targets: str,
    steps: int,
    attack: Callable[[AttackTask, int], Found],
) -> Found:
    """`attack` takes a task and a number of steps. The rows get about as many steps as it does.

    It goes on from the task's start, since an unlinked node's gradient says little of a linked
    one. The search's evaluator keeps the best of all that was tried.
    """
    if not len(task.new_nodes):
        return attack(task, steps)
    if task.graph.items:
        return with_rows_in_turn(task, device, targets, steps, attack)
    probed = ProbedVictim(task, device, steps, single_arcs=False)
    evaluator = evaluator_for(task, probed, task.goal_positions(targets))
    search = planned(task, probed, evaluator, steps, task.rng(5))
    share = -(-steps // _TURNS)
    for _ in range(_TURNS):
        rows, so_far = evaluator.best_rows, evaluator.result()[0]
        assert rows is not None
        found = attack(replace(task.with_rows(rows), starts=(so_far,)), share)
        evaluator.warm_start(found.flips, found.edits, rows)
        search.improved(np.sort(evaluator.space.keys(found.flips)), rows, share)
    flips, edits = evaluator.result()
    return Found(flips, edits=edits, exhausted=True, new_nodes=evaluator.best_rows)
