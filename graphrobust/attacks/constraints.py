"""The constraints on flips that a threat model's words stand for. A new one is declared here.

Each is declared once, with the words in which the verifier reports a breach. `AllowedChanges` then
keeps every attack to it. A `Quota` counts flips at each node, and a `Condition` is any other test.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphrobust.data.graph import Graph
from graphrobust.graphs.edges import contains, distinct, pair_keys
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.tasks import task_of

UNLIMITED = 2**31 - 1
ADDITIONS, REMOVALS, FLIPS = range(3)  # what a quota counts. `present` as a number is its kind

_LEAST_DEGREE = 2  # where the power law of the degrees starts


def constraints_of(threat_model: ThreatModel, clean: Graph) -> Iterator["Quota | Condition"]:
    """Those in force, beside the one that every flip has one of the `own_ends`."""
    degrees, is_new = np.diff(clean.adjacency.indptr), new_mask(threat_model, clean)
    if threat_model.flips == "remove":
        yield Quota("an addition, where flips may only remove", ADDITIONS, 0)
    if threat_model.flips == "add":
        yield Quota("a removal, where flips may only add", REMOVALS, 0)
    if (local := threat_model.local_budget) is not None:
        most = np.floor(local * degrees + 1e-9) if isinstance(local, float) else local
        yield Quota(
            "more flips at a node than its local budget", FLIPS, np.where(is_new, UNLIMITED, most)
        )
    if (budget := threat_model.controlled_budget) is not None:
        most = np.where(controlled_mask(threat_model, clean) & ~is_new, budget, UNLIMITED)
        yield Quota("more flips at a node than its controlled budget", FLIPS, most)
    if least := threat_model.min_degree:
        most = np.maximum(degrees - least, 0)
        yield Quota("removals that take a node below the min_degree", REMOVALS, most)
    if (degree := threat_model.new_node_degree) is not None:
        most = np.where(is_new, degree, UNLIMITED)
        yield Quota("more edges at a new node than the new_node_degree", FLIPS, most)
    if threat_model.new_nodes_only and threat_model.controlled is not None:
        yield AtANewNode(is_new)  # with no others named, only they are controlled
    if len(scored := task_of(clean).protected_pairs):
        yield NotScored(scored, clean.num_nodes)


def controlled_mask(threat_model: ThreatModel, clean: Graph) -> np.ndarray:
    is_anyone = threat_model.controlled is None and not threat_model.new_nodes_only
    mask = new_mask(threat_model, clean) | is_anyone
    mask[list(threat_model.controlled_nodes)] = True
    return mask


def own_ends(controlled: np.ndarray, threat_model: ThreatModel) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the nodes whose arcs the attacker may flip: as their source, and as their target."""
    direction = threat_model.controlled_direction
    return controlled & (direction != "in"), controlled & (direction != "out")


def new_mask(threat_model: ThreatModel, clean: Graph) -> np.ndarray:
    """Of the new nodes, which the graph already has as its last."""
    return np.arange(clean.num_nodes) >= clean.num_nodes - threat_model.new_nodes


@dataclass(frozen=True, eq=False)
class Quota:
    """Each node may be an end of at `most` so many flips of a kind.

    No flip earns another back. So flips that are allowed together are allowed in any order, and
    so is any part of them.
    """

    fault: str
    counts: int
    most: int | np.ndarray

    def is_broken_by(self, pairs: np.ndarray, present: np.ndarray) -> bool:
        counted = pairs if self.counts == FLIPS else pairs[present == self.counts]
        return bool((np.bincount(counted.ravel(), minlength=np.size(self.most)) > self.most).any())


class Condition:
    """A test of flips, in the graph's own node numbers. `present` marks the pairs that are edges.

    One that `remembers` depends on the flips so far, so flips are taken one at a time under it.
    """

    fault: str
    remembers = False

    def allows(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        """For each pair, whether it could be the next flip."""
        raise NotImplementedError

    def after(self, pairs: np.ndarray, present: np.ndarray) -> "Condition":
        """The test for the flips that follow these. The condition itself never changes."""
        return self

    def is_broken_by(self, pairs: np.ndarray, present: np.ndarray) -> bool:
        condition = self
        for turn in np.arange(len(pairs))[:, None] if self.remembers else [slice(None)]:
            if not condition.allows(pairs[turn], present[turn]).all():
                return True
            condition = condition.after(pairs[turn], present[turn])
        return False


class Barring(Condition):
    """Some pairs stay as they are, in both directions."""

    def __init__(self, barred: np.ndarray, nodes: int) -> None:
        self._nodes = nodes
        self._keys = distinct(pair_keys(barred, nodes))

    def allows(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        return ~contains(self._keys, pair_keys(pairs, self._nodes))


class NotUndoing(Barring):
    """In a joint attack, no pair that was flipped for an earlier target is flipped back."""

    fault = "a flip that undoes an earlier target's"


class NotScored(Barring):
    """To flip a pair that is scored would change its true label, and fool no model."""

    fault = "a flip of a pair that is scored"


class OneOwnArc(Condition):
    """For an attack on node pairs under a direction: flipping one allowed arc removes the edge."""

    fault = "the removal of an edge that is more than one of the attacker's own arcs"

    def __init__(self, clean: Graph, as_source: np.ndarray, as_target: np.ndarray) -> None:
        assert clean.arcs
        arcs, self._nodes = clean.arcs.pairs, clean.num_nodes
        is_own = as_source[arcs[:, 0]] | as_target[arcs[:, 1]]
        is_alone = ~clean.arcs.has(arcs[:, ::-1])
        self._keys = distinct(pair_keys(arcs[is_own & is_alone], self._nodes))

    def allows(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        return ~present | contains(self._keys, pair_keys(pairs, self._nodes))


class AtANewNode(Condition):
    """The old nodes' edges among themselves stay as they are."""

    fault = "a flip between two old nodes, where each must touch a new one"

    def __init__(self, is_new: np.ndarray) -> None:
        self._is_new = is_new

    def allows(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        return self._is_new[pairs[:, 0]] | self._is_new[pairs[:, 1]]


class Unnoticeable(Condition):
    """Metattack's and Nettack's own test: no flip isolates a node or shows in the degrees."""

    fault = "a flip that isolates a node or shows in the degrees"
    remembers = True

    def __init__(
        self,
        degrees: np.ndarray,
        *,
        allow_singletons: bool,
        degree_cutoff: float | None,
        clean_degrees: np.ndarray | None = None,
    ) -> None:
        """`clean_degrees` are needed only if some flips have been made."""
        self._degrees = degrees.astype(np.int64)
        self._allow_singletons = allow_singletons
        self._cutoff = degree_cutoff
        self._current = degree_tail(self._degrees).sum(-1)
        self._clean = self._current if clean_degrees is None else degree_tail(clean_degrees).sum(-1)

    def allows(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        allowed = np.ones(len(pairs), dtype=bool)
        if not self._allow_singletons:
            allowed &= ~present | (self._degrees[pairs] > 1).all(axis=1)
        if self._cutoff is not None:
            allowed &= self.likelihood_ratio(pairs, present) < self._cutoff
        return allowed

    def after(self, pairs: np.ndarray, present: np.ndarray) -> "Unnoticeable":
        changed = copy.copy(self)
        changed._degrees = self._degrees.copy()
        for pair, is_removal in zip(pairs, present, strict=True):
            changed._current = changed._tail_after(pair[None], is_removal)[:, 0]
            changed._degrees[pair] += -1 if is_removal else 1
        return changed

    def likelihood_ratio(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        return degree_likelihood_ratio(self._clean[:, None], self._tail_after(pairs, present))

    def _tail_after(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        ends = self._degrees[pairs]
        change = np.where(present, -1, 1)[..., None]
        return self._current[:, None] + (degree_tail(ends + change) - degree_tail(ends)).sum(-1)


def degree_tail(degrees: np.ndarray) -> np.ndarray:
    """Each degree's part of a power law's two statistics: the count, and the sum of logarithms."""
    inside = degrees >= _LEAST_DEGREE
    return np.stack([inside, np.log(np.where(inside, degrees, 1))])


def degree_likelihood_ratio(clean: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """Twice the log-likelihood that a power law each for two summed `degree_tail`s gains on one."""
    separate = _log_likelihood(clean) + _log_likelihood(changed)
    return 2 * (separate - _log_likelihood(clean + changed))


def _log_likelihood(statistics: np.ndarray) -> np.ndarray:
    """Of the fitted power law, in the form of the test in Zügner et al. (KDD 2018)."""
    count, log_sum = statistics
    alpha = 1 + count / np.maximum(log_sum - count * np.log(_LEAST_DEGREE - 0.5), 1e-12)
    return count * np.log(alpha) + count * alpha * np.log(_LEAST_DEGREE) - (alpha + 1) * log_sum
