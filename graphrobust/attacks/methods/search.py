from graphrobust.attacks.search.many_nodes import search_for_many
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.search.single_target import SingleTargetSearch
from graphrobust.attacks.task import AttackTask, Found


def search(task: AttackTask, *, passes: int, targets: str) -> Found:
    """Lowers the task's metric with about `passes` forward passes of the model, and no gradient."""
    nodes = task.goal_positions(targets)
    with task.running() as device:
        scene = ProbedVictim.of(task, device, passes)
        if task.goal is not None and len(nodes) == 1:
            return SingleTargetSearch(task, scene, int(nodes[0]), passes).search()
        return search_for_many(task, scene, nodes, passes)
