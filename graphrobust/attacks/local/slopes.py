"""The gradient of one target's loss by the weight of each pair, for a two-layer surrogate.

The target u has the logits Σ_k Â_uk V_k, with V_k = act((Â · rows)_k + b₁) W₂ + b₂. So the
gradient G by Â has rows only for u's closed neighbourhood, and the gradient by the pair (i, j) is
(G_ij + G_ji) s_i s_j + r_i + r_j, where the degrees give r_i = −Σ_k (G_ik + G_ki) Â_ik / 2d_i.
"""

from dataclasses import dataclass

import numpy as np

from graphrobust.attacks.local.neighbourhoods import Neighbourhoods


@dataclass(frozen=True, eq=False)
class Head:
    """What a GCN does after its first propagation. Without `rectifies` it is linear."""

    first_bias: np.ndarray
    weights: np.ndarray
    second_bias: np.ndarray
    rectifies: bool

    @staticmethod
    def identity(classes: int) -> "Head":
        return Head(np.zeros(classes), np.eye(classes), np.zeros(classes), rectifies=False)

    def hidden(self, graph: Neighbourhoods, nodes: np.ndarray | slice) -> np.ndarray:
        hidden = graph.scales[nodes, None] * graph.sums[nodes]
        hidden += self.first_bias
        return np.maximum(hidden, 0, out=hidden) if self.rectifies else hidden

    def logits(self, graph: Neighbourhoods, target: int) -> np.ndarray:
        middles = graph.closed(target)
        gathered = graph.scales[target] * graph.scales[middles] @ self.hidden(graph, middles)
        return gathered @ self.weights + self.second_bias


class Slopes:
    """Of the target's logits times `direction`, on the graph as it is now."""

    def __init__(
        self, graph: Neighbourhoods, head: Head, target: int, direction: np.ndarray
    ) -> None:
        self._graph = graph
        self._target = target
        scales = graph.scales
        by_hidden = head.weights @ direction
        self._values = head.hidden(graph, slice(None)) @ by_hidden

        self._middles = middles = graph.closed(target)
        weights = scales[target] * scales[middles]
        self._pulls = weights[:, None] * by_hidden  # the gradient by the middles' first layer
        if head.rectifies:
            self._pulls *= head.hidden(graph, middles) > 0

        # Each entry of G times Â counts once in its row's node and once in its column's.
        places, ends = graph.walks(target)
        first_layer = np.einsum("wk,wk->w", self._pulls[places], graph.rows[ends])
        first_layer *= scales[middles[places]] * scales[ends]
        second_layer = weights * self._values[middles]
        touching = np.bincount(ends, first_layer, minlength=len(graph))
        touching[middles] += np.bincount(places, first_layer) + second_layer
        touching[target] += second_layer.sum()
        self._by_degree = -0.5 * scales**2 * touching

    def of_pairs(self, anchor: int) -> np.ndarray:
        """For each node, the gradient by the weight of its pair with `anchor`."""
        graph = self._graph
        entries = np.zeros(len(graph))
        entries[self._middles] = self._pulls @ graph.rows[anchor]
        for place in np.flatnonzero(self._middles == anchor):
            entries += graph.rows @ self._pulls[place]
        entries[self._target] += self._values[anchor]
        if anchor == self._target:
            entries += self._values
        entries *= graph.scales[anchor] * graph.scales
        return entries + self._by_degree + self._by_degree[anchor]

    def of_flips(self, anchor: int) -> np.ndarray:
        """The same, with the sign that a flip has: negative for the removal of an edge."""
        return np.where(self._graph.linked(anchor), -1, 1) * self.of_pairs(anchor)
