"""The search: an attack that needs only a model's outputs. Its parts are in search/."""

from graphrobust.attacks.pairs.search import search_pairs
from graphrobust.attacks.search.edge_values import search_with_values
from graphrobust.attacks.search.many_nodes import search_many_nodes
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.search.single_target import SingleTargetSearch
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.items import PAIR_TASKS


def search(task: AttackTask, *, passes: int, targets: str) -> Found:
    """Lowers the task's metric with about `passes` forward passes of the model, and no gradient."""
    if task.graph.task in PAIR_TASKS:
        return search_pairs(task, passes, targets)
    nodes = task.goal_positions(targets)

    def flips_for(task: AttackTask, probed: ProbedVictim, passes: int) -> Found:
        if task.goal is not None and len(nodes) == 1 and not len(task.new_nodes):
            return SingleTargetSearch(task, probed, int(nodes[0]), passes).run()
        return search_many_nodes(task, probed, nodes, passes)

    with task.running() as device:
        probed = ProbedVictim.of(task, device, passes)
        if task.value_rules:
            return search_with_values(task, probed, nodes, passes, flips_for)
        return flips_for(task, probed, passes)
