"""Uniform sampling from huge sets of node pairs, in time that depends only on the sample."""

import numpy as np


class PairSpace:
    """Numbered pairs: for every range r, `owners[r]` with `partners[starts[r]:stops[r]]`."""

    def __init__(
        self, owners: np.ndarray, partners: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> None:
        self._owners = owners
        self._partners = partners
        self._stops = stops
        self._ends = np.cumsum(stops - starts, dtype=np.int64)
        self.size = int(self._ends[-1]) if len(owners) else 0

    @classmethod
    def within(cls, nodes: np.ndarray) -> "PairSpace":
        """All pairs of `nodes`."""
        return cls(nodes, nodes, np.arange(1, len(nodes) + 1), np.full(len(nodes), len(nodes)))

    @classmethod
    def across(cls, labels: np.ndarray, anchors: np.ndarray, others: np.ndarray) -> "PairSpace":
        """Pairs with different labels: an anchor with another anchor, or with one of `others`."""
        anchors = anchors[np.argsort(labels[anchors], kind="stable")]
        others = others[np.argsort(labels[others], kind="stable")]
        own = labels[anchors]
        count = len(anchors)
        boundary = np.full(count, count)
        end = np.full(count, count + len(others))
        later_anchors = np.searchsorted(own, own, side="right")
        class_start = count + np.searchsorted(labels[others], own, side="left")
        class_stop = count + np.searchsorted(labels[others], own, side="right")
        return cls(
            np.tile(anchors, 3),
            np.concatenate([anchors, others]),
            np.concatenate([later_anchors, boundary, class_stop]),
            np.concatenate([boundary, class_start, end]),
        )

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` distinct pairs, in no meaningful order."""
        numbers = np.sort(rng.choice(self.size, count, replace=False, shuffle=False))
        ranges = np.searchsorted(self._ends, numbers, side="right")
        positions = self._stops[ranges] - (self._ends[ranges] - numbers)
        return np.stack([self._owners[ranges], self._partners[positions]], axis=1)
