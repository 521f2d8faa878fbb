"""The one place where any attack's flips are checked. An attack only proposes."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from graphrobust.attacks.scaling import feature_range
from graphrobust.attacks.task import AttackTask, Injection
from graphrobust.graphs.arcs import arc_keys
from graphrobust.graphs.edges import distinct
from graphrobust.support.errors import WorkError


def verified(method: str, proposed: Any, task: AttackTask, single_arcs: bool = False) -> np.ndarray:
    """The flips as a k × 2 array in the order of their proposal. A pair has i < j; an arc stays."""

    def require(condition: Any, fault: str) -> None:
        if not condition:
            raise WorkError(f"The attack '{method}' is faulty: it proposed {fault}.")

    injects = isinstance(proposed, Injection)
    flips = _as_array(proposed.flips if injects else proposed)
    if flips.size == 0:
        return np.empty((0, 2), np.int64)
    require(flips.dtype.kind in "iu", "no k × 2 integer array")
    require(flips.shape[1:] == (2,), f"no k × 2 integer array, but one of shape {flips.shape}")
    require(len(flips) <= task.budget, f"{len(flips)} flips on a budget of {task.budget}")
    allowed = task.mask(task.nodes)
    if injects:
        low, high = feature_range(task.graph.x)
        in_range = (low <= proposed.x) & (proposed.x <= high)
        require(in_range.all(), "features outside the data's range")
        touches_new_node = flips.max(axis=1) >= task.graph.num_nodes
        require(touches_new_node.all(), "a flip between the graph's own nodes")
        allowed = np.pad(allowed, (0, len(proposed.x)), constant_values=True)
    require(flips.min() >= 0 and flips.max() < len(allowed), "a node that does not exist")
    require(allowed[flips].all(), "a node outside the part of the graph under attack")
    require((flips[:, 0] != flips[:, 1]).all(), "a loop")
    flips = flips.astype(np.int64)
    if not single_arcs:
        flips.sort(axis=1)
    kind = "arc" if single_arcs else "pair"
    require(len(distinct(arc_keys(flips))) == len(flips), f"the same {kind} twice")
    return flips


def _as_array(proposed: Any) -> np.ndarray:
    """From an array, a tensor on any device, or pairs in a list, a set or a generator."""
    if hasattr(proposed, "detach"):
        proposed = proposed.detach().cpu()
    elif isinstance(proposed, Set | Iterator):
        proposed = list(proposed)
    try:
        return np.asarray(proposed)
    except ValueError:  # rows of several lengths
        return np.asarray(proposed, dtype=object)
