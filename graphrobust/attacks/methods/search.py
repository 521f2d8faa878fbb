"""The search: an attack that needs only a model's outputs. Its parts are in search/."""

from graphrobust.attacks.search.many_nodes import search_many_nodes
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.search.single_target import SingleTargetSearch
from graphrobust.attacks.task import AttackTask, Found


def search(task: AttackTask, *, passes: int, targets: str) -> Found:
    """Lowers the task's metric with about `passes` forward passes of the model, and no gradient."""
    nodes = task.goal_positions(targets)
    with task.running() as device:
        probed = ProbedVictim.of(task, device, passes)
        if task.goal is not None and len(nodes) == 1 and not len(task.new_nodes):
            return SingleTargetSearch(task, probed, int(nodes[0]), passes).run()
        return search_many_nodes(task, probed, nodes, passes)
