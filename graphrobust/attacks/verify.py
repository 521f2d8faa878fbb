"""The one place where any attack's flips are checked. An attack only proposes."""

from collections.abc import Iterator, Set
from functools import partial
from typing import Any

import numpy as np

from graphrobust.attacks.feature_scaling import Scaling, feature_range
from graphrobust.attacks.task import AttackTask, Injection
from graphrobust.graphs.arcs import arc_keys
from graphrobust.graphs.edges import contains, distinct, pair_keys
from graphrobust.graphs.features import NO_EDITS, Edits, selected, values_before
from graphrobust.graphs.perturbation import Perturbation
from graphrobust.support.errors import InputError, WorkError


def verified(method: str, proposed: Any, task: AttackTask, single_arcs: bool = False) -> np.ndarray:
    """The flips as a k × 2 array in the order of their proposal. A pair has i < j; an arc stays."""
    require = partial(_require, method)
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
    if injects:
        require(not task.threat_model.limits, "new nodes, which no constraint covers")
    elif task.threat_model.words:
        flips, fault = _under_rules(flips, task, single_arcs)
        require(fault is None, fault)
    return flips


def verified_edits(method: str, proposed: Any, task: AttackTask, scaling: Scaling | None) -> Edits:
    """Those that change something, in the task's units. The attack saw them after `scaling`."""
    require = partial(_require, method)
    require(isinstance(proposed, tuple) and len(proposed) == 3, "edits that are no Edits")
    nodes, features, values = map(_as_array, proposed)
    if not (nodes.size or features.size or values.size):
        return NO_EDITS
    rules = task.feature_rules
    require(rules is not None, "feature edits without a feature_budget")
    assert rules is not None
    are_lists = nodes.ndim == 1 and nodes.shape == features.shape == values.shape
    are_numbers = {nodes.dtype.kind, features.dtype.kind} <= {*"iu"} and values.dtype.kind in "fiub"
    require(are_lists and are_numbers, "edits that are not a node, a feature and a value each")
    edits = Edits(nodes.astype(np.int64), features.astype(np.int64), values.astype(np.float32))
    places = np.stack(edits[:2], axis=1)
    require(((places >= 0) & (places < task.graph.x.shape)).all(), "an edit outside the features")
    require(len(distinct(arc_keys(places))) == edits.count, "the same edit twice")
    if scaling is not None:
        own = edits.values * scaling.scale[edits.features] + scaling.offset[edits.features]
        edits = rules.clipped(edits._replace(values=own))
    edits = selected(edits, edits.values != values_before(task.graph.x, edits))
    fault = rules.fault(edits) if edits.count else None
    require(fault is None, fault)
    return edits


def require_obeyed(what: str, given: Perturbation, task: AttackTask) -> None:
    """For changes that were made earlier or elsewhere, where a breach is the user's mistake."""
    _, fault = _under_rules(given.flips, task, given.single_arcs)
    if given.edits.count and not fault:
        rules = task.feature_rules
        fault = rules.fault(given.edits) if rules else "feature edits without a feature_budget"
    if fault:
        raise InputError(f"{what} has {fault}. Give the threat model that it was made under.")


def _under_rules(
    flips: np.ndarray, task: AttackTask, single_arcs: bool
) -> tuple[np.ndarray, str | None]:
    """The flips that do not undo an earlier target's, and the rule that they break, if any."""
    rules = task.fresh_rules()
    flips = flips[~contains(rules.barred, pair_keys(flips, task.graph.num_nodes))]
    present = task.graph.has(flips, single_arcs)
    rules.spend(flips, present)
    faults = {
        "a flip that touches no controlled node": not rules.controlled[flips].any(axis=1).all(),
        "an addition, where flips may only remove": not (rules.additions or present.all()),
        "a removal, where flips may only add": not rules.removals and present.any(),
        "more flips at a node than its local or controlled budget": rules.flips_left.min() < 0,
        "removals that take a node below the min_degree": rules.removals_left.min() < 0,
    }
    return flips, next((fault for fault, found in faults.items() if found), None)


def _require(method: str, condition: Any, fault: str | None) -> None:
    if not condition:
        raise WorkError(f"The attack '{method}' is faulty: it proposed {fault}.")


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
