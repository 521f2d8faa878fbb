"""A cheap guess at what a flip does to the scores of its ends, learned from the passes so far.

It only chooses which moves to try. The model's own outputs decide which are kept.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import sparse

from graphrobust.attacks.search.links import Links
from graphrobust.attacks.search.tune import P

_MOST_EXAMPLES = 6000


class Forecast(NamedTuple):
    """A new edge from v moves u's scores by `reach[u] · voice[v] · sends[v] + keeps[u] / d_u`.

    `reach`, `voice` and `inverse` fall with the degree. With directions, each array has a row
    for the arc's source and one for its target.
    """

    sends: np.ndarray
    keeps: np.ndarray
    reach: np.ndarray
    voice: np.ndarray
    inverse: np.ndarray


class Examples(NamedTuple):
    """Nodes that a pass gave exactly one flip, which is `entries`, and how their scores moved."""

    nodes: np.ndarray
    entries: np.ndarray
    signs: np.ndarray
    changes: np.ndarray


class Forecaster:
    """First a regression shared by all nodes, then a correction for each node."""

    def __init__(self, links: Links, clean: np.ndarray, alone: np.ndarray) -> None:
        """`clean` has the scores on the clean graph, and `alone` those without any edge."""
        clean, alone = _centred(clean), _centred(alone)
        degrees = np.diff(links.starts)
        shares = np.repeat(1 / np.maximum(degrees, 1), degrees)
        mean = sparse.csr_array((shares, links.entries >> 1, links.starts), (links.nodes,) * 2)
        self._traits = np.hstack([alone, clean, mean @ alone], dtype=np.float32)
        self._sides = 2 if links.directed else 1
        self._sends = np.stack([(alone + clean) / 2] * self._sides)
        self._keeps = np.stack([-clean] * self._sides)
        self._powers = (0.5, 0.5)
        self._examples: list[tuple[np.ndarray, ...]] = []
        self._seen = self._fitted = 0

    def on(self, links: Links) -> Forecast:
        inverse = 1 / (_degrees(links).astype(np.float32) + 2)
        reach, voice = (inverse**power for power in self._powers)
        return Forecast(self._sends, self._keeps, reach, voice, inverse)

    def learn(self, forecast: Forecast, examples: Examples) -> None:
        if self._fitted >= _MOST_EXAMPLES:
            _correct(forecast, examples, P["lr"])
            return
        added = examples.signs > 0
        nodes, entries = examples.nodes[added], examples.entries[added]
        sides, others = entries & 1, entries >> 1
        degrees = forecast.inverse[sides, nodes], forecast.inverse[self._sides - 1 - sides, others]
        self._examples.append((nodes, others, sides, *degrees, examples.changes[added]))
        self._seen += len(nodes)
        enough = min(_MOST_EXAMPLES, max(3 * self._fitted, 10 * self._traits.shape[1]))
        if self._seen >= enough:
            self._fit()
        else:
            _correct(forecast, examples, P["lr"])

    def _fit(self) -> None:
        columns = [np.concatenate(part) for part in zip(*self._examples, strict=True)]
        nodes, others, sides, own, other, changes = (
            column[-2 * _MOST_EXAMPLES :] for column in columns
        )
        changes = _centred(changes)
        fits = []
        for powers in product((0.5, 1.0), (0.0, 0.5)):
            heard = (own ** powers[0] * other ** powers[1])[:, None] * self._traits[others]
            inputs = np.hstack([heard, own[:, None] * self._traits[nodes]], dtype=np.float64)
            by_side = [_ridge(inputs[sides == s], changes[sides == s]) for s in range(self._sides)]
            fits.append((sum(error for error, _ in by_side), powers, by_side))
        _, self._powers, by_side = min(fits, key=lambda fit: fit[0])
        for side, (_, weights) in enumerate(by_side):
            for_sends, for_keeps = np.split(weights.astype(np.float32), 2)
            self._sends[side] = self._traits @ for_sends
            self._keeps[side] = self._traits @ for_keeps
        self._fitted = self._seen


def _centred(scores: np.ndarray) -> np.ndarray:
    return scores - scores.mean(axis=1, keepdims=True)


def _degrees(links: Links) -> np.ndarray:
    """One row; with directions, a row of out-degrees and one of in-degrees."""
    degrees = np.diff(links.starts)
    if not links.directed:
        return degrees[None]
    incoming = np.diff(np.concatenate([[0], np.cumsum(links.entries & 1)])[links.starts])
    return np.stack([degrees - incoming, incoming])


def _ridge(inputs: np.ndarray, outputs: np.ndarray) -> tuple[float, np.ndarray]:
    """The squared error and the weights."""
    gram = inputs.T @ inputs
    penalty = 1e-3 * gram.diagonal() + 1e-9
    weights = np.linalg.solve(gram + np.diag(penalty), inputs.T @ outputs)
    return float(np.square(inputs @ weights - outputs).sum()), weights


@njit(cache=True, nogil=True, error_model="numpy")
def _correct(forecast: Forecast, examples: Examples, rate: float) -> None:
    """Moves the two nodes' own terms a share of the way to what was seen."""
    sends, keeps, reach, voice, inverse = forecast
    classes = sends.shape[2]
    for example in range(len(examples.nodes)):
        if examples.signs[example] < 0:
            continue
        node, entry = examples.nodes[example], examples.entries[example]
        side, other = entry & 1, entry >> 1
        heard = reach[side, node] * voice[len(sends) - 1 - side, other]
        kept = inverse[side, node]
        mean = examples.changes[example].sum() / classes
        step = rate / (heard * heard + kept * kept)
        for k in range(classes):
            guess = heard * sends[side, other, k] + kept * keeps[side, node, k]
            error = examples.changes[example, k] - mean - guess
            sends[side, other, k] += step * heard * error
            keeps[side, node, k] += step * kept * error
