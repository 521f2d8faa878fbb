"""Which nodes a round's moves are drawn from."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.search.compiled import inner
from graphrobust.attacks.search.forecast import OWN
from graphrobust.attacks.search.outlook import State
from graphrobust.attacks.search.settings import Settings, between
from graphrobust.graphs.graph import Features

_ALIKE = 48  # partners with like features, for each node
_COMPARED = 4096  # the nodes that they are chosen from
_FEWEST_LOUD = 16


class Pools(NamedTuple):
    """Partners for anyone, a row of `loud` ones for each class, and of `alike` ones for each node.

    `alike` has no rows unless the model seems to filter its edges. A node that the attacker does
    not control needs one of the `controlled` partners.
    """

    partners: np.ndarray
    loud: np.ndarray
    alike: np.ndarray
    controlled: np.ndarray


class Attempts(NamedTuple):
    """The centres to try in one pass. Each begins by undoing the entry `undone`, unless it is −1.

    `dice` is the state of `random_share`.
    """

    centres: np.ndarray
    undone: np.ndarray
    dice: np.ndarray
    price: float
    budget: int


class Sampler:
    """Favours nodes that count, are still right and have few edges, since those fall cheaply."""

    def __init__(self, state: State, settings: Settings, rng: np.random.Generator) -> None:
        self._state = state
        self._rng = rng
        self._focused = settings.focused
        graph, weights, limits = state.graph, state.costs.weights, state.limits
        nodes = graph.nodes
        self._open = limits.flips_left > 0
        standing = np.where(state.leads > 0, 1, settings.fallen) * weights
        ease = (np.diff(graph.starts) + 1.0) ** -settings.ease
        beside = graph.summed(standing * ease)
        ease *= self._open
        self._as_partner = (standing + settings.bystanders * standing.mean()) * ease
        self._as_centre = np.cumsum((standing + 0.2 * beside + 0.01 * standing.mean()) * ease)

        # A flip is undone from the end that has a use for another.
        ends, entries = state.flipped.rows, state.flipped.entries
        useful = ~limits.shared[ends] | limits.shared[entries >> 1]
        self._flipped, self._flipped_entries = ends[useful], entries[useful]

        count = max(int(settings.attempts * nodes), 8)
        self._undoing = min(int(count * settings.undo_share), 2 * len(self._flipped))
        self._adding = min(count - self._undoing, 8 * int(np.count_nonzero(weights)))

    def pools(self, alike: np.ndarray) -> Pools:
        loud = self._loudest()
        partners = self._drawn(np.cumsum(self._as_partner), max(len(self._open), 256))
        loud = np.ascontiguousarray(self._rng.permuted(loud, axis=1))
        controlled = np.flatnonzero(self._state.limits.controlled & self._open)
        if not len(controlled):  # a pool cannot be empty, and the limits still refuse the flip
            controlled = partners[:1].copy()
        return Pools(self._rng.permutation(partners), loud, alike, controlled)

    def _loudest(self) -> np.ndarray:
        """For each class, the nodes that push a new neighbour towards it hardest."""
        forecast, nodes = self._state.forecast, len(self._open)
        loudness = forecast.sends[-1, :, OWN].T * forecast.voice[0]
        count = min(max(64, nodes // 40), nodes // 3 + 1)
        if self._focused:
            loudness = np.maximum(loudness, forecast.sends[0, :, OWN].T * forecast.voice[-1])
            count = round(between(min(_FEWEST_LOUD, count), count, self._rng.random()))
        loudness = np.where(self._open, loudness, -np.inf)
        return np.argpartition(-loudness, count - 1, axis=1)[:, :count]

    def attempts(self, price: float, budget: int) -> Attempts:
        rng = self._rng
        undoing = rng.integers(max(len(self._flipped), 1), size=self._undoing)
        adding = self._drawn(self._as_centre, self._adding)
        centres = np.concatenate([self._flipped[undoing], adding])
        undone = np.concatenate([self._flipped_entries[undoing], np.full(len(adding), -1)])
        order = rng.permutation(len(centres))
        dice = rng.integers(2**63, size=1, dtype=np.uint64)
        return Attempts(centres[order], undone[order], dice, price, budget)

    def _drawn(self, cumulative: np.ndarray, count: int) -> np.ndarray:
        """Ascending nodes, each about as often as its weight says."""
        points = (np.arange(count) + self._rng.random(count)) * (cumulative[-1] / count)
        return np.searchsorted(cumulative, points).clip(max=len(cumulative) - 1)


@inner
def random_share(dice: np.ndarray) -> float:
    """Uniform in [0, 1), from Knuth's linear congruential generator."""
    dice[0] = dice[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (dice[0] >> np.uint64(11)) / 2.0**53


def alike_nodes(x: Features, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each node, those of other classes whose features have the highest cosine with its own."""
    from sklearn.preprocessing import normalize

    unit, nodes = normalize(x), len(classes)
    count = min(_ALIKE, nodes // 4 + 1)
    alike = np.empty((nodes, count), np.int64)
    for block in np.array_split(np.arange(nodes), nodes // 512 + 1):
        others = rng.choice(nodes, min(nodes, _COMPARED), replace=False)
        cosines = unit[block] @ unit[others].T
        cosines = cosines.toarray() if sparse.issparse(cosines) else cosines
        cosines[classes[block, None] == classes[others]] = -2
        alike[block] = others[np.argpartition(-cosines, count - 1, axis=1)[:, :count]]
    return alike
