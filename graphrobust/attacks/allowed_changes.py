"""Which flips a threat model allows. Attacks ask here, and so does the verifier."""

import copy

import numpy as np

from graphrobust.graphs.edges import contains, key_pairs, pair_keys
from graphrobust.graphs.threat_model import ThreatModel

UNLIMITED = 2**31 - 1


class Rules:
    """For one graph, or one target's copy of it. Its arrays have an entry for each node.

    A flip needs an end that is `controlled`, and uses up one of the `flips_left` at both ends.
    A removal also uses up one of their `removals_left`. No addition earns one back, so flips
    that are allowed together are allowed in any order, and so is any part of them.
    `barred` has the sorted keys of the pairs that were flipped for an earlier target.
    """

    def __init__(self, threat_model: ThreatModel, degrees: np.ndarray) -> None:
        """`degrees` count each node's neighbours in the clean graph."""
        self.additions = threat_model.flips != "remove"
        self.removals = threat_model.flips != "add"
        self.controlled = np.full(len(degrees), threat_model.controlled is None)
        self.controlled[list(threat_model.controlled_nodes)] = True
        self.flips_left = np.full(len(degrees), UNLIMITED)
        if isinstance(threat_model.local_budget, float):
            self.flips_left[:] = np.floor(threat_model.local_budget * degrees + 1e-9)
        elif threat_model.local_budget is not None:
            self.flips_left[:] = threat_model.local_budget
        if threat_model.controlled_budget is not None:
            capped = np.minimum(self.flips_left, threat_model.controlled_budget)
            self.flips_left = np.where(self.controlled, capped, self.flips_left)
        self.removals_left = np.full(len(degrees), UNLIMITED)
        if threat_model.min_degree:
            self.removals_left[:] = np.maximum(degrees - threat_model.min_degree, 0)
        self.barred = np.empty(0, np.int64)

    @property
    def unrestricted(self) -> bool:
        no_limits = min(self.flips_left.min(), self.removals_left.min()) > UNLIMITED // 2
        any_pair = self.controlled.all() and not len(self.barred)
        return bool(self.additions and self.removals and any_pair and no_limits)

    @property
    def limits_each_node(self) -> bool:
        return bool(self.flips_left[self.controlled].max(initial=0) < UNLIMITED // 2)

    def among(self, nodes: np.ndarray) -> "Rules":
        """A copy for the subgraph whose node i is `nodes[i]`. They ascend."""
        part = copy.copy(self)
        for name in ("controlled", "flips_left", "removals_left"):
            setattr(part, name, getattr(self, name)[nodes])
        pairs = key_pairs(self.barred, len(self.controlled))
        inside = pairs[np.isin(pairs, nodes).all(axis=1)]
        part.barred = pair_keys(np.searchsorted(nodes, inside), len(nodes))
        return part

    def copy(self) -> "Rules":
        return copy.deepcopy(self)

    def allowed(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        """For each of k × 2 pairs, whether it could be the next flip. `present` marks the edges."""
        removable = self.removals & (self.removals_left[pairs] > 0).all(axis=1)
        within_budgets = (self.flips_left[pairs] > 0).all(axis=1)
        by_the_attacker = self.controlled[pairs].any(axis=1)
        if len(self.barred):
            within_budgets &= ~contains(self.barred, pair_keys(pairs, len(self.controlled)))
        return within_budgets & by_the_attacker & np.where(present, removable, self.additions)

    def spend(self, pairs: np.ndarray, present: np.ndarray) -> None:
        np.subtract.at(self.flips_left, pairs.ravel(), 1)
        np.subtract.at(self.removals_left, pairs[present].ravel(), 1)

    def take(self, pairs: np.ndarray, present: np.ndarray, count: int) -> np.ndarray:
        """Go through distinct pairs in order, and spend up to `count`. Gives their places."""
        from graphrobust.attacks.gradient.relaxation import shares_in_order

        places = np.flatnonzero(self.allowed(pairs, present))
        whole = np.ones(len(places), np.float32)
        taken = places[shares_in_order(self, pairs[places], present[places], whole, count) > 0]
        self.spend(pairs[taken], present[taken])
        return taken
