"""The one place where any attack's flips are checked. An attack only proposes."""

from typing import Any

import numpy as np

from graphrobust.attacks.scaling import feature_range
from graphrobust.attacks.task import AttackTask, Injection
from graphrobust.graphs.edges import distinct, pair_keys
from graphrobust.support.errors import WorkError


def verified(method: str, proposed: Any, task: AttackTask) -> np.ndarray:
    """The flips as a k × 2 array with i < j, in the order in which they were proposed."""

    def require(condition: Any, fault: str) -> None:
        if not condition:
            raise WorkError(f"The attack '{method}' is faulty: it proposed {fault}.")

    allowed = task.mask(task.nodes)
    if isinstance(proposed, Injection):
        low, high = feature_range(task.graph.x)
        require(
            ((low <= proposed.x) & (proposed.x <= high)).all(), "features outside the data's range"
        )
        require(
            (proposed.flips.max(axis=1) >= len(allowed)).all(),
            "a flip between the graph's own nodes",
        )
        proposed, allowed = (
            proposed.flips,
            np.pad(allowed, (0, len(proposed.x)), constant_values=True),
        )
    flips, nodes = np.asarray(proposed), len(allowed)
    if flips.size == 0:
        return np.empty((0, 2), np.int64)
    require(
        flips.ndim == 2 and flips.shape[1] == 2 and flips.dtype.kind in "iu",
        "no k × 2 integer array",
    )
    require(len(flips) <= task.budget, f"{len(flips)} flips on a budget of {task.budget}")
    require(flips.min() >= 0 and flips.max() < nodes, "a node that does not exist")
    require(allowed[flips].all(), "a node outside the part of the graph under attack")
    require((flips[:, 0] != flips[:, 1]).all(), "a loop")
    require(len(distinct(pair_keys(flips, nodes))) == len(flips), "the same pair twice")
    return np.sort(flips.astype(np.int64), axis=1)
