"""The flips that the search on pairs tries.

A new neighbour w makes a node u more like w. So it moves the score of a pair (u, v) towards that of
(w, v), which the model can be asked for. Its scores of all nodes with a few landmarks give that
for every pair (Nyström's method). Other kinds of flip are drawn from the graph's structure, and
each kind is drawn as often as it has paid.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.pairs.costs import Standing

_LANDMARKS = 16
_MOST_PROFILED = 4096  # of the scored pairs' ends, and as many again of the other nodes
_POOL = 512  # partners among which one round chooses
_LEAST_SHARE = 0.03
_MEMORY = 0.95
_POWERS = (0.0, 0.3)

Scorer = Callable[[np.ndarray], np.ndarray]  # from k × 2 pairs to their scores


class Profiles(NamedTuple):
    """For the profiled `nodes`: score(u, v) − score of class 0 ≈ as_source[u] · as_target[v].

    Both are nodes × classes × landmarks, and have zeros for class 0. `places` has each node's row,
    or the last one, of zeros.
    """

    nodes: np.ndarray
    places: np.ndarray
    as_source: np.ndarray
    as_target: np.ndarray

    @staticmethod
    def of(
        score: Scorer, ends: np.ndarray, count: int, is_symmetric: bool, rng: np.random.Generator
    ) -> "Profiles":
        """Of a graph with `count` nodes."""
        some = (rng.permutation(each)[:_MOST_PROFILED] for each in (np.unique(ends), count))
        nodes = np.union1d(*some)
        marks = rng.permutation(len(nodes))[:_LANDMARKS]
        pairs = np.stack(np.broadcast_arrays(nodes[:, None], nodes[marks]), -1).reshape(-1, 2)

        def table(pairs: np.ndarray) -> np.ndarray:
            scores = np.nan_to_num(score(pairs), posinf=0, neginf=0)
            leads = (scores[:, 1:] - scores[:, :1]).reshape(len(nodes), len(marks), -1)
            return np.pad(leads.transpose(0, 2, 1), [(0, 1), (0, 0), (0, 0)])

        sent = table(pairs)
        received = sent if is_symmetric else table(pairs[:, ::-1])
        inverse = np.linalg.pinv(sent[marks].transpose(1, 0, 2), 0.01)
        places = np.full(count, len(nodes))
        places[nodes] = np.arange(len(nodes))
        return Profiles(nodes, places, np.einsum("ncl,clm->ncm", sent, inverse), received)


class PairProposer:
    """Draws flips at the ends of the scored `pairs`, which are k × 2."""

    KINDS = ("pulled", "removed", "closing", "copied", "random", "beside", "rewired")

    def __init__(self, pairs: np.ndarray, is_symmetric: bool, rng: np.random.Generator) -> None:
        self._pairs = pairs
        self._is_symmetric = is_symmetric
        self._rng = rng
        self._profiles: Profiles | None = None
        self._tried = np.ones(len(self.KINDS))
        self._paid = np.array([1.0, *[0.1] * (len(self.KINDS) - 1)])

    def ask(self, score: Scorer, nodes: int) -> None:
        """Profile the nodes anew, on the graph as it is now."""
        self._profiles = Profiles.of(score, self._pairs, nodes, self._is_symmetric, self._rng)

    def learn(self, kinds: np.ndarray, paid: np.ndarray) -> None:
        """From the kinds of the flips that were tried, and a mask of those that were kept."""
        memory = _MEMORY ** min(len(kinds) / 50, 1)
        self._tried = memory * self._tried + np.bincount(kinds, minlength=len(self.KINDS))
        self._paid = memory * self._paid + np.bincount(kinds, paid, len(self.KINDS))

    def draw(
        self,
        count: int,
        now: Standing,
        gains: np.ndarray,
        adjacency: sparse.csr_array,
        rules: AllowedChanges,
        made: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs of nodes, which may be no allowed flips, their kinds, and what each would replace.

        That is a place among the flips `made` so far, or −1. `gains` is what lowering each scored
        pair's margin is worth.
        """
        rng, pairs = self._rng, self._pairs
        degrees = np.diff(adjacency.indptr)
        weights = (gains[:, None] / (degrees[pairs] + 1)).ravel() + 1e-30
        weights *= np.where(rules.open[pairs.ravel()], 1, 0.1)
        drawn = np.searchsorted(np.cumsum(weights), rng.random(count) * weights.sum())
        drawn = drawn.clip(max=len(weights) - 1)
        anchors, others = pairs.ravel()[drawn], pairs.ravel()[drawn ^ 1]
        rates = self._paid / self._tried + 1e-9
        shares = np.maximum(rates / rates.sum(), _LEAST_SHARE)
        kinds = rng.choice(len(self.KINDS), count, p=shares / shares.sum())
        is_pulled, is_removed, is_closing, is_copied, _, is_beside, is_rewired = (
            kinds == kind for kind in range(len(self.KINDS))
        )
        replaced = np.full(count, -1)
        if len(made):
            places = rng.integers(made.size, size=int(is_rewired.sum()))
            anchors[is_rewired], replaced[is_rewired] = made.ravel()[places], places // 2

        def neighbours(nodes: np.ndarray) -> np.ndarray:
            """One of each node's, or for want of any the node itself."""
            places = adjacency.indptr[nodes] + (rng.random(len(nodes)) * degrees[nodes]).astype(int)
            return np.where(degrees[nodes] > 0, padded[places], nodes)

        padded = np.append(adjacency.indices, 0)
        ends = np.where(is_beside, neighbours(anchors), anchors)
        # The partner of a node that the attacker does not own must be one that it does.
        anyone, owned = (
            np.flatnonzero(each) for each in (rules.open, rules.open & rules.controlled)
        )
        if not len(owned):
            return pairs[:0], kinds[:0], replaced[:0]
        is_owned = rules.controlled[ends]
        partners = np.where(is_owned, rng.choice(anyone, count), rng.choice(owned, count))
        pulls = self._pulls(now, gains, degrees)
        for chosen, pool in ((is_owned, anyone), (~is_owned, owned)):
            at = np.flatnonzero(chosen & (is_pulled | is_beside | is_rewired))
            if len(at) and pulls is not None:
                partners[at] = self._best_partners(anchors[at], pool, pulls, degrees)
        is_removed |= is_beside & (rng.random(count) < 0.3)
        partners[is_removed] = neighbours(ends[is_removed])
        partners[is_closing] = neighbours(others[is_closing])
        if len(made):
            partners[is_copied] = rng.choice(made.ravel(), int(is_copied.sum()))
        return np.stack([ends, partners], axis=1), kinds, replaced

    def _pulls(self, now: Standing, gains: np.ndarray, degrees: np.ndarray) -> np.ndarray | None:
        """For each profiled node, the change of its profile that would harm its pairs most."""
        profiles = self._profiles
        if profiles is None or not profiles.as_source.any():
            return None
        classes = np.arange(1, profiles.as_source.shape[1] + 1)
        towards = (now.rival[:, None] == classes) * 1.0 - (now.own[:, None] == classes)
        towards = (gains[:, None] * towards / max(gains.max(), 1e-30)).astype(np.float32)
        sources, targets = profiles.places[self._pairs].T
        parts = []
        for own, other in (
            (sources, profiles.as_target[targets]),
            (targets, profiles.as_source[sources]),
        ):
            shape = len(profiles.as_source), len(own)
            members = sparse.csc_array(
                (np.ones(len(own), np.float32), own, np.arange(len(own) + 1)), shape
            )
            parts.append(members @ (towards[:, :, None] * other).reshape(len(own), -1))
        return np.hstack(parts)

    def _best_partners(
        self, anchors: np.ndarray, pool: np.ndarray, pulls: np.ndarray, degrees: np.ndarray
    ) -> np.ndarray:
        """A flip moves both its ends, and so is best where each has what the other's pairs need."""
        profiles, rng = self._profiles, self._rng
        assert profiles
        is_profiled = profiles.places[pool] < len(profiles.nodes)
        pool = pool[is_profiled] if is_profiled.any() else pool
        pool = rng.permutation(pool)[:_POOL]
        power = rng.uniform(*_POWERS)  # how much less a neighbour of high degree counts

        def factors(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
            rows = profiles.places[nodes]
            own = np.hstack([each[rows].reshape(len(rows), -1) for each in profiles[2:]])
            size = (degrees[nodes, None] + 2).astype(np.float32)
            pull = pulls[rows] / size ** (1 - power)
            return pull, own / size**power, (pull * own).sum(1, keepdims=True), size**-power

        pull, own, loss, weight = factors(anchors)
        left = np.hstack([pull, own, -loss, -weight])
        pull, own, loss, weight = factors(pool)
        gains = left @ np.hstack([own, pull, weight, loss]).T
        # Each anchor sees a part of the pool, or many would want the same partner.
        gains[np.arange(len(anchors))[:, None] % 3 != np.arange(len(pool)) % min(3, len(pool))] *= (
            0.7
        )
        return pool[gains.argmax(axis=1)]
