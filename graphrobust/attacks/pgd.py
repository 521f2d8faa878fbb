import numpy as np

from graphrobust.attacks.gradient.ascent import ascend, require_room
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.task import AttackTask


def pgd(task: AttackTask, *, loss: str, targets: str, steps: int, step_size: float | None) -> np.ndarray:
    """Xu et al. (IJCAI 2019), against a fixed model. A step that does not grow with the budget leaves it weak."""
    with task.running() as device:
        require_room(task, "pgd", device)
        return ascend(task, Objective.of(task, device, targets, loss), "pgd", steps, step_size or 0.1 * task.budget)
