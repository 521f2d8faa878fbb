"""The one place where any attack's flips are checked. An attack only proposes."""

from typing import Any

import numpy as np

from graphrobust.attacks.task import AttackTask
from graphrobust.edges import distinct, pair_keys
from graphrobust.errors import WorkError


def verified(method: str, proposed: Any, task: AttackTask) -> np.ndarray:
    """The flips as a k × 2 array with i < j, in the order in which they were proposed."""

    def require(condition: Any, fault: str) -> None:
        if not condition:
            raise WorkError(f"The attack '{method}' is faulty: it proposed {fault}.")

    flips, nodes = np.asarray(proposed), task.graph.num_nodes
    if flips.size == 0:
        return np.empty((0, 2), np.int64)
    require(flips.ndim == 2 and flips.shape[1] == 2 and flips.dtype.kind in "iu", "no k × 2 integer array")
    require(len(flips) <= task.budget, f"{len(flips)} flips on a budget of {task.budget}")
    require(flips.min() >= 0 and flips.max() < nodes, "a node that does not exist")
    require(task.mask(task.nodes)[flips].all(), "a node outside the part of the graph under attack")
    require((flips[:, 0] != flips[:, 1]).all(), "a loop")
    require(len(distinct(pair_keys(flips, nodes))) == len(flips), "the same pair twice")
    return np.sort(flips.astype(np.int64), axis=1)
