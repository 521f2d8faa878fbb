import logging

import numpy as np

from graphrobust.attacks.gradient.ascent import ascend, require_room
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.methods.prbcd import ascend_in_blocks
from graphrobust.attacks.task import AttackTask

log = logging.getLogger(__name__)


def pgd(
    task: AttackTask, *, loss: str, targets: str, steps: int, step_size: float | None
) -> np.ndarray:
    """Xu et al. (IJCAI 2019), against a fixed model. A step that does not grow with the budget leaves it weak."""
    with task.running() as device:
        require_room(task, "pgd", device)
        objective = Objective.of(task, device, targets, loss)
        if objective.model.linear_in_edges:
            return ascend(task, objective, "pgd", steps, step_size or 0.1 * task.budget)
        log.info(
            "This model's gradient cannot be had for all pairs at once, so pgd samples them as prbcd does."
        )
        return ascend_in_blocks(task, objective, steps, step_size, None)
