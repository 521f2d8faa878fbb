"""A cheap guess at what a flip does to the scores near it, learned from the passes so far.

It only chooses which moves to try. The model's own outputs decide which are kept.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.search.adjacency_lists import AdjacencyLists
from graphrobust.attacks.search.compiled import compiled, inner

OWN, SPILL = 0, 1  # a flip's effect on one of its ends, and on that end's neighbours
_MOST_EXAMPLES = 6000


class Forecast(NamedTuple):
    """An edge to v moves u's scores by `reach[u]·voice[v]·sends[v] + inverse[u]·keeps[u]`.

    `reach`, `voice` and `inverse` fall as the degree rises. `sends` and `keeps` have a row for
    `OWN`, and one for `SPILL` that moves u's neighbour w by a further `reach[w] · voice[u]`.
    All five have a first index for the side: with directions, 0 as source and 1 as target.
    """

    sends: np.ndarray
    keeps: np.ndarray
    reach: np.ndarray
    voice: np.ndarray
    inverse: np.ndarray


class Examples(NamedTuple):
    """Nodes to which a pass gave one new edge, and what that did.

    `changes` and `trust` have a row for `OWN` and one for `SPILL`.
    """

    nodes: np.ndarray
    entries: np.ndarray
    changes: np.ndarray
    trust: np.ndarray


class Forecaster:
    """First a regression shared by all nodes, then a correction for each node."""

    def __init__(self, links: AdjacencyLists, clean: np.ndarray, alone: np.ndarray) -> None:
        """`clean` has the scores on the clean graph, and `alone` those without any edge."""
        clean, alone = _centred(clean), _centred(alone)
        degrees = np.diff(links.starts)
        shares = np.repeat(1 / np.maximum(degrees, 1), degrees)
        mean = sparse.csr_array((shares, links.entries >> 1, links.starts), (links.nodes,) * 2)
        self._traits = np.hstack([alone, clean, mean @ alone], dtype=np.float32)
        self._sides = 2 if links.directed else 1
        self._sends = np.zeros((self._sides, links.nodes, 2, clean.shape[1]), np.float32)
        self._keeps = np.zeros_like(self._sends)
        self._sends[:, :, OWN] = (alone + clean) / 2
        self._keeps[:, :, OWN] = -clean
        self._powers = (0.5, 0.5)
        self._examples: list[tuple[np.ndarray, ...]] = []
        self._seen = self._fitted = 0

    def on(self, links: AdjacencyLists) -> Forecast:
        inverse = 1 / (_degrees(links).astype(np.float32) + 2)
        reach, voice = (inverse**power for power in self._powers)
        return Forecast(self._sends, self._keeps, reach, voice, inverse)

    def learn(self, forecast: Forecast, examples: Examples, rate: float) -> None:
        _correct(forecast, examples, rate)
        if self._fitted >= _MOST_EXAMPLES:
            return
        nodes, entries, changes, trust = (part[:_MOST_EXAMPLES] for part in examples)
        sides, others = entries & 1, entries >> 1
        degrees = forecast.inverse[sides, nodes], forecast.inverse[self._sides - 1 - sides, others]
        self._examples.append((nodes, others, sides, *degrees, changes, trust))
        self._seen += len(nodes)
        if self._seen >= min(_MOST_EXAMPLES, max(3 * self._fitted, 10 * self._traits.shape[1])):
            self._fit()
            self._fitted = self._seen

    def _fit(self) -> None:
        nodes, others, sides, own, other, changes, trust = (
            np.concatenate(part) for part in zip(*self._examples, strict=True)
        )

        def inputs(powers: tuple[float, float]) -> np.ndarray:
            heard = (own ** powers[0] * other ** powers[1])[:, None] * self._traits[others]
            return np.hstack([heard, own[:, None] * self._traits[nodes]], dtype=np.float64)

        def error(powers: tuple[float, float]) -> float:
            given, wanted = inputs(powers), changes[:, OWN]
            fits = (_ridge(given, wanted, sides == side) for side in range(self._sides))
            guesses = np.choose(sides[:, None], [given @ weights for weights in fits])
            return float(np.square(guesses - wanted).sum())

        self._powers = min(product((0.5, 1.0), (0.0, 0.5)), key=error)
        given = inputs(self._powers)
        for side, effect in product(range(self._sides), (OWN, SPILL)):
            weights = _ridge(given, changes[:, effect], trust[:, effect] * (sides == side))
            for_sends, for_keeps = np.split(weights.astype(np.float32), 2)
            self._sends[side, :, effect] = self._traits @ for_sends
            self._keeps[side, :, effect] = self._traits @ for_keeps


def _centred(scores: np.ndarray) -> np.ndarray:
    return scores - scores.mean(axis=1, keepdims=True)


def _degrees(links: AdjacencyLists) -> np.ndarray:
    """One row; with directions, a row of out-degrees and one of in-degrees."""
    degrees = np.diff(links.starts)
    if not links.directed:
        return degrees[None]
    incoming = np.diff(np.concatenate([[0], np.cumsum(links.entries & 1)])[links.starts])
    return np.stack([degrees - incoming, incoming])


def _ridge(inputs: np.ndarray, outputs: np.ndarray, trust: np.ndarray) -> np.ndarray:
    weighted = inputs.T * trust
    gram = weighted @ inputs
    penalty = 1e-3 * gram.diagonal() + 1e-9
    return np.linalg.solve(gram + np.diag(penalty), weighted @ outputs)


@compiled
def examples_of(
    graph: AdjacencyLists,
    forecast: Forecast,
    nodes: np.ndarray,
    entries: np.ndarray,
    moved: np.ndarray,
    owners: np.ndarray,
) -> Examples:
    """`moved` is each node's change of scores in a pass, and `owners` the move that caused it."""
    classes = moved.shape[1]
    changes = np.zeros((len(nodes), 2, classes), np.float32)
    trust = np.ones((len(nodes), 2), np.float32)
    for example, node in enumerate(nodes):
        total = 0.0
        for at in range(graph.starts[node], graph.starts[node + 1]):
            other = graph.entries[at] >> 1
            if owners[other] == owners[node]:
                factor = forecast.reach[-1, other] * forecast.voice[0, node]
                total += factor * factor
                for k in range(classes):
                    changes[example, SPILL, k] += factor * moved[other, k]
        trust[example, SPILL] = total / (total + 0.05)
        own_mean = spill_mean = 0.0
        for k in range(classes):
            own_mean += moved[node, k] / classes
            spill_mean += changes[example, SPILL, k] / classes
        for k in range(classes):
            changes[example, OWN, k] = moved[node, k] - own_mean
            changes[example, SPILL, k] = (changes[example, SPILL, k] - spill_mean) / (total + 1e-9)
    return Examples(nodes, entries, changes, trust)


@inner
def _correct(forecast: Forecast, examples: Examples, rate: float) -> None:
    """Moves the two nodes' own terms a share of the way to what was seen."""
    sends, keeps, reach, voice, inverse = forecast
    for example in range(len(examples.nodes)):
        node, entry = examples.nodes[example], examples.entries[example]
        side, other = entry & 1, entry >> 1
        heard = reach[side, node] * voice[len(sends) - 1 - side, other]
        kept = inverse[side, node]
        for effect in range(2):
            step = rate * examples.trust[example, effect] / (heard * heard + kept * kept)
            sent, left = sends[side, other, effect], keeps[side, node, effect]
            for k in range(len(sent)):
                error = examples.changes[example, effect, k] - heard * sent[k] - kept * left[k]
                sent[k] += step * heard * error
                left[k] += step * kept * error
