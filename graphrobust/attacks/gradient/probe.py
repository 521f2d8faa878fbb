"""Whether a model gives an attacker any gradient to follow."""

import numpy as np

from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.task import AttackTask


def edge_gradient_size(task: AttackTask) -> float | None:
    """The largest gradient of the test nodes' summed margins by an edge's weight. None if there is no gradient."""
    with task.running() as device:
        objective, flips = (
            Objective.of(task, device, "test", "probability-margin"),
            SoftFlips.none(task.view.adjacency),
        )
        gradient = objective.gradient_at(flips, flips.pairs[:0])
    if gradient is None or not np.isfinite(gradient).all():
        return None
    return float(abs(gradient).max(initial=0)) * len(objective.nodes)
