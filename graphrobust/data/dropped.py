"""Attributes of a PyG `Data` that a graph has no place for. The graph remembers their names."""

import logging
from collections.abc import Sequence
from typing import Any

from graphrobust.data.graph_file import REMOVED_ARCS
from graphrobust.data.kept import EDGE_FEATURES, WEIGHTS, Keep
from graphrobust.data.readers.pyg import as_array
from graphrobust.data.stored_changes import KEYS
from graphrobust.graphs.graph import PHASES

log = logging.getLogger(__name__)

DROPPED = "dropped"  # the key in a graph's settings
KEPT_BY = {"edge_weight": WEIGHTS, "edge_attr": EDGE_FEATURES}

_READ = ("x", "y", "edge_index", *(f"{phase}_mask" for phase in PHASES))
_OUR_OWN = ("graphrobust", "flips", REMOVED_ARCS, *KEYS)


def extra_attributes(data: Any) -> list[str]:
    """The names of its other arrays. Weights that are all 1 say nothing."""
    attributes = dict(data.items() if hasattr(data, "items") else vars(data))
    weights = attributes.get("edge_weight")
    if weights is not None and (as_array(weights) == 1).all():
        del attributes["edge_weight"]
    return sorted(
        name
        for name, value in attributes.items()
        if name not in _READ and not name.startswith(_OUR_OWN)
        if getattr(value, "shape", ()) or isinstance(value, list | tuple | dict)
    )


def report_dropped(extra: Sequence[str], keep: Keep, *, is_chosen: bool) -> list[str]:
    """Warn of those that are lost, and give their names. A `keep` that `is_chosen` loses none."""
    lost = [name for name in extra if name not in KEPT_BY]
    if lost:
        log.warning(
            "The graph has no place for the Data's %s, so no model gets that. If yours needs it, "
            "make a node's values columns of x, and an edge's values edge_attr, with "
            "keep='edge-features'. Otherwise delete it from the Data.",
            ", ".join(lost),
        )
    unkept = [name for name in extra if name in KEPT_BY and KEPT_BY[name] not in keep]
    if is_chosen:
        return lost
    if "edge_weight" in unkept:  # `report_edges` warns of edge_attr
        log.warning("The Data's edge_weight is dropped. To use it, give keep='weights'.")
    return sorted(lost + unkept)
