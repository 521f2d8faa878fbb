"""A cheap model of what one flip does to the logits near it, learned from the passes so far.

It has the form of one round of message passing. It only chooses which flips to try: the victim's
own outputs decide which are kept.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.adjacency_lists import AdjacencyLists, Sides, opposite, partner_of, side_of
from graphrobust.attacks.relations import from_nearest
from graphrobust.compute.jit import jit_inner, jit_loop

DIRECT, INDIRECT = 0, 1  # a flip's effect on one of its ends, and on that end's neighbours

_MOST_FITTED = 6000  # observations in the regression, for one relation


class EdgeEffects(NamedTuple):
    """The predicted effects of flips on one graph. A removal has the opposite of an addition's.

    A new edge to v moves u's logits by

        receiver_norm[u] · sender_norm[v] · messages[v] + self_norm[u] · self_terms[u].

    The norms fall as the degree rises. `messages` and `self_terms` have a `DIRECT` row, and an
    `INDIRECT` one that moves u's neighbour w by a further factor hearing[w] · passing[u]. The
    first five have a first index for one of the `sides`: u's, or for `sender_norm` v's.
    """

    messages: np.ndarray
    self_terms: np.ndarray
    receiver_norm: np.ndarray
    sender_norm: np.ndarray
    self_norm: np.ndarray
    hearing: np.ndarray
    passing: np.ndarray
    sides: Sides

    def among(self, nodes: np.ndarray) -> "EdgeEffects":
        by_side = {name: getattr(self, name)[:, nodes] for name in self._fields[:5]}
        return self._replace(**by_side, hearing=self.hearing[nodes], passing=self.passing[nodes])


class Observations(NamedTuple):
    """Nodes to which a pass gave one new edge, as their `entries`, and what that did to the logits.

    `changes` and their `reliability` have a `DIRECT` row and an `INDIRECT` one.
    """

    nodes: np.ndarray
    entries: np.ndarray
    changes: np.ndarray
    reliability: np.ndarray


class EffectModel:
    """Learns `EdgeEffects`: a ridge regression that all nodes share, and a correction for each."""

    def __init__(
        self,
        graph: AdjacencyLists,
        clean: np.ndarray,
        edgeless: np.ndarray,
        labelled: np.ndarray | None = None,
    ) -> None:
        """`clean` has the logits on the clean graph, and `edgeless` those without any edge.

        A node outside the mask `labelled` has none. It starts with those around it, and its
        messages then follow what its edges are seen to do.
        """
        clean, edgeless = _centred(clean), _centred(edgeless)
        self._labelled = labelled
        if labelled is not None:
            both = from_nearest(graph.matrix(), np.hstack([clean, edgeless]), labelled)
            clean, edgeless = np.hsplit(both, 2)
        self._most_fitted = _MOST_FITTED * int(np.clip(graph.sides.size // 2, 1, 4))
        degrees = np.diff(graph.starts)
        shares = np.repeat(1 / np.maximum(degrees, 1), degrees)
        mean = sparse.csr_array((shares, graph.partners, graph.starts), (graph.nodes,) * 2)
        self._regressors = np.hstack([edgeless, clean, mean @ edgeless], dtype=np.float32)
        self._sides = graph.sides
        self._messages = np.zeros((graph.sides.size, graph.nodes, 2, clean.shape[1]), np.float32)
        self._self_terms = np.zeros_like(self._messages)
        self._messages[:, :, DIRECT] = (edgeless + clean) / 2
        self._self_terms[:, :, DIRECT] = -clean
        self._powers = (0.5, 0.5)  # of `self_norm`, which give the receiver's and the sender's norm
        self._observed: list[tuple[np.ndarray, ...]] = []
        self._seen = self._fitted = 0

    def on(self, graph: AdjacencyLists) -> EdgeEffects:
        """With this graph's degrees. It shares the terms that `learn` changes."""
        self_norm = 1 / (_degrees(graph).astype(np.float32) + 2)
        receiver_norm, sender_norm = (self_norm**power for power in self._powers)
        terms, norms = (self._messages, self._self_terms), (receiver_norm, sender_norm, self_norm)
        hearing, passing = receiver_norm[-1], sender_norm[0]
        if self._labelled is not None:  # over all of a node's relations
            norm = 1 / (np.diff(graph.starts).astype(np.float32) + 2)
            hearing, passing = norm ** self._powers[0] * self._labelled, norm ** self._powers[1]
        return EdgeEffects(*terms, *norms, hearing, passing, self._sides)

    def learn(self, effects: EdgeEffects, observations: Observations, rate: float) -> None:
        """`effects` are those on the graph that the observed edges were added to."""
        _correct(effects, observations, rate)
        if self._fitted >= self._most_fitted:
            return
        nodes, entries, changes, reliability = (part[:_MOST_FITTED] for part in observations)
        others, sides = self._sides.split(entries)
        opposites = self._sides.opposites[sides]
        norms = effects.self_norm[sides, nodes], effects.self_norm[opposites, others]
        self._observed.append((nodes, others, sides, *norms, changes, reliability))
        self._seen += len(nodes)
        enough = max(3 * self._fitted, 10 * self._regressors.shape[1])
        if self._seen >= min(self._most_fitted, enough):
            self._fit()
            self._fitted = self._seen

    def _fit(self) -> None:
        """The regression, with the powers of the degrees that explain the observations best."""
        nodes, others, sides, own_norm, other_norm, changes, reliability = (
            np.concatenate(part) for part in zip(*self._observed, strict=True)
        )

        def design(powers: tuple[float, float]) -> np.ndarray:
            edge_norm = own_norm ** powers[0] * other_norm ** powers[1]
            of_sender = edge_norm[:, None] * self._regressors[others]
            of_self = own_norm[:, None] * self._regressors[nodes]
            return np.hstack([of_sender, of_self], dtype=np.float64)

        def error(powers: tuple[float, float]) -> float:
            inputs, wanted = design(powers), changes[:, DIRECT]
            predicted = np.zeros(wanted.shape)
            for own in (sides == side for side in np.unique(sides)):
                predicted[own] = (inputs @ _ridge(inputs, wanted, own))[own]
            return float(np.square(predicted - wanted).sum())

        self._powers = min(product((0.5, 1.0), (0.0, 0.5)), key=error)
        inputs = design(self._powers)
        for side, hop in product(range(self._sides.size), (DIRECT, INDIRECT)):
            weights = _ridge(inputs, changes[:, hop], reliability[:, hop] * (sides == side))
            for_messages, for_self_terms = np.split(weights.astype(np.float32), 2)
            self._messages[side, :, hop] = self._regressors @ for_messages
            self._self_terms[side, :, hop] = self._regressors @ for_self_terms


@jit_inner
def sender_norm_of(effects: EdgeEffects, entry: int) -> float:
    sides = effects.sides
    return effects.sender_norm[opposite(sides, side_of(sides, entry)), partner_of(sides, entry)]


@jit_inner
def add_effect(effects: EdgeEffects, logits: np.ndarray, node: int, entry: int, sign: int) -> None:
    """Changes the node's `logits` as if that edge appeared (sign 1) or went (sign −1)."""
    side, other = side_of(effects.sides, entry), partner_of(effects.sides, entry)
    edge_norm = sign * effects.receiver_norm[side, node] * sender_norm_of(effects, entry)
    self_norm = sign * effects.self_norm[side, node]
    for k in range(len(logits)):
        logits[k] += edge_norm * effects.messages[side, other, DIRECT, k]
        logits[k] += self_norm * effects.self_terms[side, node, DIRECT, k]


@jit_inner
def margin_after(
    effects: EdgeEffects, logits: np.ndarray, label: int, node: int, entry: int, sign: int
) -> float:
    """The margin that the node's `logits` would have after `add_effect`."""
    side, other = side_of(effects.sides, entry), partner_of(effects.sides, entry)
    signed = np.float32(sign)
    edge_norm = signed * effects.receiver_norm[side, node] * sender_norm_of(effects, entry)
    self_norm = signed * effects.self_norm[side, node]
    message, own = effects.messages[side, other, DIRECT], effects.self_terms[side, node, DIRECT]
    lowest = np.float32(-1e30)
    rival = lowest
    for k in range(len(logits)):
        logit = logits[k] + edge_norm * message[k] + self_norm * own[k]
        rival = max(rival, lowest if k == label else logit)
    return logits[label] + edge_norm * message[label] + self_norm * own[label] - rival


@jit_loop
def observe(
    graph: AdjacencyLists,
    effects: EdgeEffects,
    nodes: np.ndarray,
    entries: np.ndarray,
    moved: np.ndarray,
    causes: np.ndarray,
) -> Observations:
    """What a pass showed about these new edges.

    `moved` is each node's change of logits in it, and `causes` the move that this is put down to.
    """
    classes = moved.shape[1]
    changes = np.zeros((len(nodes), 2, classes), np.float32)
    reliability = np.ones((len(nodes), 2), np.float32)
    for row, node in enumerate(nodes):
        total = 0.0
        for at in range(graph.starts[node], graph.starts[node + 1]):
            other = partner_of(graph.sides, graph.entries[at])
            if causes[other] == causes[node]:
                factor = effects.hearing[other] * effects.passing[node]
                total += factor * factor
                for k in range(classes):
                    changes[row, INDIRECT, k] += factor * moved[other, k]
        reliability[row, INDIRECT] = total / (total + 0.05)
        direct_mean = indirect_mean = 0.0
        for k in range(classes):
            direct_mean += moved[node, k] / classes
            indirect_mean += changes[row, INDIRECT, k] / classes
        for k in range(classes):
            changes[row, DIRECT, k] = moved[node, k] - direct_mean
            changes[row, INDIRECT, k] = (changes[row, INDIRECT, k] - indirect_mean) / (total + 1e-9)
    return Observations(nodes, entries, changes, reliability)


@jit_inner
def _correct(effects: EdgeEffects, observations: Observations, rate: float) -> None:
    """Moves the two nodes' own terms a share of the way to what was seen."""
    messages, self_terms = effects.messages, effects.self_terms
    for row in range(len(observations.nodes)):
        node, entry = observations.nodes[row], observations.entries[row]
        side, other = side_of(effects.sides, entry), partner_of(effects.sides, entry)
        edge_norm = effects.receiver_norm[side, node] * sender_norm_of(effects, entry)
        self_norm = effects.self_norm[side, node]
        for hop in range(2):
            size = edge_norm * edge_norm + self_norm * self_norm
            step = rate * observations.reliability[row, hop] / size
            message, own = messages[side, other, hop], self_terms[side, node, hop]
            for k in range(len(message)):
                seen = observations.changes[row, hop, k]
                error = seen - edge_norm * message[k] - self_norm * own[k]
                message[k] += step * edge_norm * error
                own[k] += step * self_norm * error


def _centred(logits: np.ndarray) -> np.ndarray:
    return logits - logits.mean(axis=1, keepdims=True)


def _degrees(graph: AdjacencyLists) -> np.ndarray:
    """A row for each side."""
    if graph.sides.size == 1:
        return np.diff(graph.starts)[None]
    places = graph.sides.split(graph.entries)[1].astype(np.int64) * graph.nodes + graph.rows
    return np.bincount(places, minlength=graph.sides.size * graph.nodes).reshape(-1, graph.nodes)


def _ridge(inputs: np.ndarray, outputs: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    weighted = inputs.T * sample_weights
    gram = weighted @ inputs
    penalty = 1e-3 * gram.diagonal() + 1e-9
    return np.linalg.solve(gram + np.diag(penalty), weighted @ outputs)
