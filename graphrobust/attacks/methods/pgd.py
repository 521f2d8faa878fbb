"""PGD (Xu et al., IJCAI 2019): projected gradient ascent over all node pairs."""

import logging
from functools import partial

import numpy as np

from graphrobust.attacks.gradient.feature_edits import with_edits
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.projected_ascent import ascend, require_room
from graphrobust.attacks.methods.prbcd import ascend_in_blocks
from graphrobust.attacks.task import AttackTask, Found

log = logging.getLogger(__name__)

STEADY_STEP = 0.0015


def pgd(task: AttackTask, *, loss: str, targets: str, steps: int, step_size: float | None) -> Found:
    """Against a fixed model, with weights that are driven towards 0 and 1."""
    with task.running() as device:
        require_room(task, "pgd", device)
        ascent = partial(_ascent, task, steps, step_size)
        return with_edits(task, Objective.of(task, device, targets, loss), ascent)


def _ascent(
    task: AttackTask, steps: int, step_size: float | None, objective: Objective
) -> np.ndarray:
    if not objective.model.linear_in_edges:
        log.info("This model has no gradient for all pairs at once, so pgd samples them.")
        return ascend_in_blocks(task, objective, steps, step_size, None)
    if step_size is None:
        step_size = _steady_step(task, objective)
    return ascend(task, objective, "pgd", steps, step_size, sharpen=True)


def _steady_step(task: AttackTask, objective: Objective) -> float:
    """Short of overshooting. The loss is a mean over nodes, and curves as 1 / degree² at each."""
    degrees = np.diff(task.view.adjacency.indptr)[objective.nodes] + 1
    count = len(degrees)
    if objective.metric.name != "accuracy":  # the nodes of the rarest class weigh most
        class_sizes = objective.labels.unique(return_counts=True)[1]
        count = len(class_sizes) * int(class_sizes.min())
    return STEADY_STEP * count / float(np.mean(1 / degrees.astype(float) ** 2))
