"""The flips that the search on pairs tries.

A new neighbour w makes a node u more like w. So it moves the score of a pair (u, v) towards that of
(w, v), which the model can be asked for. Its scores of all nodes with a few landmarks give that
for every pair (Nyström's method). Other kinds of flip are drawn from the graph's structure, and
each kind is drawn as often as it has paid.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.pairs.costs import Standing

_LANDMARKS = 32
_MOST_PROFILED = 4096  # of the scored pairs' ends, and as many again of the other nodes
_POOL = 512  # partners among which a node chooses
_RCOND = 0.005  # of the greatest singular value: the landmarks tell nothing of a smaller one
_PARTS = 3  # such pools in one round
_REMOVALS_COMPARED = 3
_LEAST_SHARE = 0.03
_MEMORY = 0.95
_POWERS = (0.1, 0.5)  # each round draws its `Affinity.power` between these

Scorer = Callable[[np.ndarray], np.ndarray]  # from k × 2 pairs to their scores


class FlipKind(IntEnum):
    """How a flip at an end of a scored pair is drawn."""

    PULLED = 0  # to the partner of the highest affinity
    REWIRED = 1  # the same, in place of a flip that is made
    BESIDE = 2  # at one of the end's neighbours
    REMOVED = 3
    CLOSING = 4  # to a neighbour of the pair's other end
    COPIED = 5  # to a node of a flip that is made
    RANDOM = 6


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
        inverse = np.linalg.pinv(sent[marks].transpose(1, 0, 2), _RCOND)
        places = np.full(count, len(nodes))
        places[nodes] = np.arange(len(nodes))
        return Profiles(nodes, places, np.einsum("ncl,clm->ncm", sent, inverse), received)


class PairProposer:
    """Draws flips at the ends of the scored `pairs`, which are k × 2."""

    def __init__(self, pairs: np.ndarray, is_symmetric: bool, rng: np.random.Generator) -> None:
        self._pairs = pairs
        self._is_symmetric = is_symmetric
        self._rng = rng
        self._profiles: Profiles | None = None
        self._tried = np.ones(len(FlipKind))
        self._paid = np.array([1.0, *[0.1] * (len(FlipKind) - 1)])

    def ask(self, score: Scorer, nodes: int) -> None:
        """Profile the nodes anew, on the graph as it is now."""
        self._profiles = Profiles.of(score, self._pairs, nodes, self._is_symmetric, self._rng)

    def learn(self, kinds: np.ndarray, paid: np.ndarray) -> None:
        """From the kinds of the flips that were tried, and a mask of those that were kept."""
        memory = _MEMORY ** min(len(kinds) / 50, 1)
        self._tried = memory * self._tried + np.bincount(kinds, minlength=len(FlipKind))
        self._paid = memory * self._paid + np.bincount(kinds, paid, len(FlipKind))

    def aim(self, now: Standing, gains: np.ndarray, adjacency: sparse.csr_array) -> None:
        """At this graph. `gains` is what lowering each scored pair's margin is worth."""
        self._gains, self._adjacency = gains, adjacency
        self._affinity = self._affinity_for(now, gains, np.diff(adjacency.indptr))

    def draw(
        self, count: int, rules: AllowedChanges, made: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs of nodes, which may be no allowed flips, their kinds, and what each would replace.

        That is a place among the flips `made` so far, or −1.
        """
        gains, adjacency, affinity = self._gains, self._adjacency, self._affinity
        rng, scored = self._rng, self._pairs.ravel()
        anyone, owned = np.flatnonzero(rules.open), np.flatnonzero(rules.open & rules.controlled)
        count = count if len(owned) else 0
        degrees, padded = np.diff(adjacency.indptr), np.append(adjacency.indices, 0)

        def neighbours(nodes: np.ndarray) -> np.ndarray:
            """One of each node's, or for want of any the node itself."""
            offsets = (rng.random(nodes.shape) * degrees[nodes]).astype(np.int64)
            return np.where(degrees[nodes] > 0, padded[adjacency.indptr[nodes] + offsets], nodes)

        weights = (np.repeat(gains, 2) + 1e-30) / (degrees[scored] + 1)
        totals = np.cumsum(weights * np.where(rules.open[scored], 1, 0.1))
        drawn = np.searchsorted(totals[:-1], rng.random(count) * totals[-1])
        anchors, others = scored[drawn], scored[drawn ^ 1]
        rates = self._paid / self._tried + 1e-9
        shares = np.maximum(rates / rates.sum(), _LEAST_SHARE)
        kinds = rng.choice(len(FlipKind), count, p=shares / shares.sum())
        replaced, is_rewired = np.full(count, -1), kinds == FlipKind.REWIRED
        if len(made):
            places = rng.integers(made.size, size=int(is_rewired.sum()))
            anchors[is_rewired], replaced[is_rewired] = made.ravel()[places], places // 2
        # Two at one node could not be tried together.
        firsts = np.unique(anchors, return_index=True)[1]
        anchors, others, kinds, replaced = (
            each[firsts] for each in (anchors, others, kinds, replaced)
        )

        ends = np.where(kinds == FlipKind.BESIDE, neighbours(anchors), anchors)
        is_removal = (kinds == FlipKind.REMOVED) | (
            (kinds == FlipKind.BESIDE) & (rng.random(len(ends)) < 0.3)
        )
        is_pulled = (
            np.isin(kinds, (FlipKind.PULLED, FlipKind.BESIDE, FlipKind.REWIRED)) & ~is_removal
        )
        partners = ends.copy()
        # The partner of a node that the attacker does not own must be one that it does.
        for chosen, pool in ((rules.controlled[ends], anyone), (~rules.controlled[ends], owned)):
            partners[chosen] = rng.choice(pool, int(chosen.sum()))
            if affinity and (chosen & is_pulled).any():
                at = chosen & is_pulled
                partners[at] = affinity.best_partners(anchors[at], pool, rng)
        options = neighbours(np.repeat(ends[is_removal, None], _REMOVALS_COMPARED, axis=1))
        best = affinity.at(anchors[is_removal], options).argmin(axis=1) if affinity else 0
        partners[is_removal] = options[np.arange(len(options)), best]
        partners[kinds == FlipKind.CLOSING] = neighbours(others[kinds == FlipKind.CLOSING])
        if len(made):
            partners[kinds == FlipKind.COPIED] = rng.choice(
                made.ravel(), np.sum(kinds == FlipKind.COPIED)
            )
        return np.stack([ends, partners], axis=1), kinds, replaced

    def _affinity_for(
        self, now: Standing, gains: np.ndarray, degrees: np.ndarray
    ) -> "Affinity | None":
        """None for a model that scores only the edges which it is given."""
        profiles = self._profiles
        if profiles is None or not profiles.as_source.any():
            return None
        classes = np.arange(1, profiles.as_source.shape[1] + 1)
        towards = (now.rival[:, None] == classes) * 1.0 - (now.own[:, None] == classes)
        towards = (gains[:, None] * towards / max(gains.max(), 1e-30)).astype(np.float32)
        sources, targets = profiles.places[self._pairs].T
        nodes, count = len(profiles.as_source), len(sources)

        def pull(own: np.ndarray, other: np.ndarray) -> np.ndarray:
            parts = np.ones(count, np.float32), own, np.arange(count + 1)
            terms = (towards[:, :, None] * other).reshape(count, -1)
            return sparse.csc_array(parts, (nodes, count)) @ terms

        pulls = [pull(sources, profiles.as_target[targets])]
        owns = [profiles.as_source.reshape(nodes, -1)]
        if self._is_symmetric:
            pulls[0] += pull(targets, profiles.as_target[sources])
        else:
            pulls.append(pull(targets, profiles.as_source[sources]))
            owns.append(profiles.as_target.reshape(nodes, -1))
        power = self._rng.uniform(*_POWERS)
        return Affinity(profiles.places, np.hstack(owns), np.hstack(pulls), degrees, power)


class Affinity(NamedTuple):
    """The harm that an edge is expected to do. It moves each end's profile towards the other's.

    `pulls` has the change of each profile that would harm the node's pairs most. A neighbour
    counts less by this `power` of its degree.
    """

    places: np.ndarray
    profiles: np.ndarray
    pulls: np.ndarray
    degrees: np.ndarray
    power: float

    def at(self, nodes: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """For each node, with each in its row of `partners`."""
        right = self._factors(partners.ravel())[1]
        left = self._factors(nodes)[0]
        return np.einsum("nf,npf->np", left, right.reshape(*partners.shape, left.shape[1]))

    def best_partners(
        self, nodes: np.ndarray, pool: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Each node sees its own part of the pool, or many would want the same partner."""
        is_profiled = self.places[pool] < len(self.profiles) - 1
        pool = rng.permutation(pool[is_profiled] if is_profiled.any() else pool)[: _PARTS * _POOL]
        left, right = self._factors(nodes)[0], self._factors(pool)[1]
        parts = -(-len(pool) // _POOL)
        best = np.empty(len(nodes), np.int64)
        for part in range(parts):
            harm = left[part::parts] @ right[part::parts].T
            best[part::parts] = pool[part::parts][harm.argmax(axis=1)]
        return best

    def _factors(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The product of one node's first and another's second is their affinity."""
        rows, size = self.places[nodes], (self.degrees[nodes, None] + 2).astype(np.float32)
        weight = size**-self.power
        pull, own = self.pulls[rows] / (size * weight), self.profiles[rows]
        loss = np.einsum("nf,nf->n", pull, own)[:, None]
        own = own * weight
        return np.hstack([pull, own, -loss, -weight]), np.hstack([own, pull, weight, loss])
