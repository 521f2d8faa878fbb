"""What may be flipped in a collection: each graph has its own budget, and stays a graph apart.

`--keep-connected` and `--keep-valence` are about the graph that an attack ends on. So a bond may
move from one atom to another, even if neither half of that move would be allowed alone.
"""

import copy
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Self

import numpy as np
from scipy import sparse

from graphrobust.attacks.constraints import Condition
from graphrobust.data.graph import Graph
from graphrobust.graphs.batches import KINDS, batch_of, in_batches, with_flips
from graphrobust.graphs.edges import toggle
from graphrobust.graphs.items import ItemNodes, require_task
from graphrobust.graphs.threat_model import (
    FEATURES,
    NEW_NODES,
    OF_GRAPHS,
    ThreatModel,
    Words,
    flag,
    require_targets,
)
from graphrobust.graphs.views import View
from graphrobust.support.errors import InputError
from graphrobust.tasks import task_of


def require_words_of(task: str, words: Words) -> None:
    """Refuse a threat model that has no meaning for this task."""
    if "label_budget" in words:
        require_task(flag("label_budget"), ("node",), task)
    if task != "graph":
        for word in words.keys() & OF_GRAPHS:
            require_task(flag(word), ("graph",), task)
        require_targets(words)
        return
    for word in (*FEATURES, *NEW_NODES, "relations", "controlled_direction"):
        if word in words:
            require_task(flag(word), (), task)
    if words.get("flips_per_target") == "degree":
        raise InputError("A graph has no degree. Give --flips-per-target a count, or give --ratio.")


def require_threat_of(task: str, threat: str) -> None:
    if task == "graph" and threat == "poisoning":
        require_task("Poisoning", (), task, ["--threat evasion"])


def attacked_graphs(threat_model: ThreatModel, graph: Graph) -> np.ndarray:
    """The ascending targets, or else all test graphs."""
    return np.sort(threat_model.targets) if threat_model.targets else graph.split["test"]


def graph_budgets(ratio: float | None, threat_model: ThreatModel, graph: Graph) -> np.ndarray:
    """The most flips in each of the `attacked_graphs`: a count, or a share of its own edges."""
    edges = task_of(graph).degrees[attacked_graphs(threat_model, graph)]
    if ratio is None and threat_model.flips_per_target is None:
        raise InputError(
            "Each graph needs a budget of its own. Give --flips-per-target or --ratio."
        )
    if ratio is None:
        return np.full(len(edges), threat_model.flips_per_target)
    share = Fraction(repr(ratio))
    return np.array([math.floor(share * count) for count in edges.tolist()], np.int64)


def spared_graphs(ratio: float | None, threat_model: ThreatModel, graph: Graph) -> str | None:
    """A warning if the ratio leaves some of a collection's graphs without a flip."""
    if not (ratio and graph.task == "graph"):
        return None
    budgets = graph_budgets(ratio, threat_model, graph)
    if not 0 < (spared := int(np.sum(budgets == 0))) < len(budgets):
        return None
    return (
        f"Ratio {ratio:g} is less than one flip for {spared} of the {len(budgets)} graphs, which "
        "stay as they are. To attack each, give --flips-per-target."
    )


def conditions_of(threat_model: ThreatModel, clean: Graph) -> Iterator[Condition]:
    assert clean.items
    yield WithinOneGraph(clean.items)
    if threat_model.keep_valence:
        yield KeepsValence(spare_valence(clean))
    if threat_model.keep_connected:
        yield KeepsConnected(clean)


def spare_valence(clean: Graph) -> np.ndarray:
    """The neighbours that each node may gain. A kind that training lacks may gain none."""
    assert clean.items
    kinds, degrees = clean.items.extra[KINDS], np.diff(clean.adjacency.indptr)
    trained = task_of(clean).nodes_of(clean.split.train)
    highest = np.zeros(kinds.max() + 1, np.int64)
    np.maximum.at(highest, kinds[trained], degrees[trained])
    return np.maximum(highest[kinds] - degrees, 0)


def are_joined(adjacency: sparse.csr_array, pairs: np.ndarray) -> np.ndarray:
    """For each pair, whether a path leads from one end to the other."""
    from scipy.sparse.csgraph import connected_components

    _, component = connected_components(adjacency, connection="strong")  # it is symmetric
    return component[pairs[:, 0]] == component[pairs[:, 1]]


def edges_only(adjacency: sparse.csr_array, items: ItemNodes | None) -> View:
    """A view whose copies cost little."""
    blank = np.zeros(adjacency.shape[0], np.int8)
    return View(adjacency, blank, blank, blank[:0], items=items)


class WithinOneGraph(Condition):
    """The graphs of a collection stay apart."""

    fault = "a flip that joins two graphs"

    def __init__(self, items: ItemNodes) -> None:
        self._owners = items.batch

    def allows(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        return self._owners[pairs[:, 0]] == self._owners[pairs[:, 1]]


class KeepsValence(Condition):
    """No node ends above the highest degree that its kind has in training, or above its own."""

    fault = "additions that take a node above the highest degree of its kind in training"
    remembers = True

    def __init__(self, spare: np.ndarray) -> None:
        self._spare = spare

    def allows(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        return present | (self._spare[pairs] > 0).all(axis=1)

    def after(self, pairs: np.ndarray, present: np.ndarray) -> "KeepsValence":
        spare = self._spare.copy()
        np.add.at(spare, pairs, np.where(present, 1, -1)[:, None])
        return KeepsValence(spare)

    def is_broken_by(self, pairs: np.ndarray, present: np.ndarray) -> bool:
        return bool((self.after(pairs, present)._spare < 0).any())


class KeepsConnected(Condition):
    """Nodes that a path joined stay joined by one."""

    fault = "removals that cut a graph apart"
    remembers = True

    def __init__(self, clean: Graph) -> None:
        self._seen = edges_only(clean.adjacency, clean.items)

    def allows(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Each removal is tried on a copy of its own graph."""
        items, allowed = self._seen.items, np.ones(len(pairs), bool)
        assert items
        removals = np.flatnonzero(present)
        owners = items.batch[pairs[removals, 0]]
        for part in in_batches(items.sizes[owners]):
            copies = batch_of(self._seen, owners[part])
            assert copies.items
            shifts = copies.items.starts[:-1] - items.starts[owners[part]]
            own = pairs[removals[part]] + shifts[:, None]
            allowed[removals[part]] = are_joined(with_flips(copies, own).adjacency, own)
        return allowed

    def after(self, pairs: np.ndarray, present: np.ndarray) -> Self:
        changed = copy.copy(self)
        changed._seen = edges_only(toggle(self._seen.adjacency, pairs), self._seen.items)
        return changed

    def is_broken_by(self, pairs: np.ndarray, present: np.ndarray) -> bool:
        return not are_joined(toggle(self._seen.adjacency, pairs), pairs[present]).all()
