"""A target's exact margin on the linear surrogate Â²XW after each flip, in O(classes) a flip.

In the terms of `Neighbourhoods`, the target u has the logits s_u Σ_k c_k sums_k, where c_k is 1/d_k
on its closed neighbourhood and else 0. A flip of (i, j) changes c only at i and j, and the sums
only by what those two nodes send. Node v's message counts q_v times: the sum of c around v.
"""

import numpy as np

from graphrobust.attacks.local.neighbourhoods import Neighbourhoods
from graphrobust.compute.jit import jit


class Margins:
    """Of one target, on the graph as it is now. A margin is `label`'s logit less the best other."""

    def __init__(self, graph: Neighbourhoods, target: int, label: int) -> None:
        self._graph = graph
        self._target = target
        self._label = label
        middles = graph.closed(target)
        weights = graph.scales[middles] ** 2
        self._near = np.zeros(len(graph))
        self._near[middles] = weights
        places, ends = graph.walks(target)
        self._reach = np.bincount(ends, weights[places], minlength=len(graph))
        self._total = weights @ graph.sums[middles]

    @property
    def logits(self) -> np.ndarray:
        return self._graph.scales[self._target] * self._total

    @property
    def now(self) -> float:
        return float(self._margin(self.logits))

    def after_flips(self, anchor: int) -> np.ndarray:
        """For each node, the margin if its pair with `anchor` is flipped. The anchor has inf."""
        graph = self._graph
        state = (graph.rows, graph.sums, graph.degrees, self._near, self._reach, self._total)
        return _after_flips(*state, graph.linked(anchor), anchor, self._target, self._label)

    def influence(self, nodes: int | slice) -> np.ndarray:
        """The target's entries of Â² for these nodes."""
        scales = self._graph.scales
        return scales[self._target] * self._reach[nodes] * scales[nodes]

    def after_shifts(self, node: int, changes: np.ndarray) -> np.ndarray:
        """For each of the `changes`, the margin if it is added to the node's row of XW."""
        return self._margin(self.logits + self.influence(node) * changes)

    def _margin(self, logits: np.ndarray) -> np.ndarray:
        return logits[..., self._label] - np.delete(logits, self._label, axis=-1).max(axis=-1)


@jit(nogil=True, error_model="numpy")
def _after_flips(
    rows: np.ndarray,
    sums: np.ndarray,
    degrees: np.ndarray,
    near: np.ndarray,
    reach: np.ndarray,
    total: np.ndarray,
    linked: np.ndarray,
    i: int,
    target: int,
    label: int,
) -> np.ndarray:
    margins = np.full(len(rows), np.inf)
    for j in range(len(rows)):
        if j == i:
            continue
        was_edge = 1.0 if linked[j] else 0.0
        sign = 1 - 2 * was_edge
        scale_i = 1 / np.sqrt(degrees[i] + 1 + sign)
        scale_j = 1 / np.sqrt(degrees[j] + 1 + sign)
        rescaled_i = scale_i - 1 / np.sqrt(degrees[i] + 1.0)
        rescaled_j = scale_j - 1 / np.sqrt(degrees[j] + 1.0)

        # The changes of c. An end joins or leaves the neighbourhood if the other is the target.
        is_near_i = not linked[j] if j == target else near[i] > 0
        is_near_j = not linked[j] if i == target else near[j] > 0
        shift_i = is_near_i * scale_i**2 - near[i]
        shift_j = is_near_j * scale_j**2 - near[j]

        # How much more each end's row counts: by its new scale, and over the flipped pair.
        more_i = rescaled_i * (reach[i] + shift_i + was_edge * shift_j)
        more_i += sign * scale_i * (near[j] + shift_j)
        more_j = rescaled_j * (reach[j] + shift_j + was_edge * shift_i)
        more_j += sign * scale_j * (near[i] + shift_i)

        own, rival = 0.0, -np.inf
        for k in range(rows.shape[1]):
            logit = total[k] + more_i * rows[i, k] + more_j * rows[j, k]
            logit += shift_i * sums[i, k] + shift_j * sums[j, k]
            if k == label:
                own = logit
            else:
                rival = max(rival, logit)
        new_degree = degrees[target] + (sign if target in (i, j) else 0.0)
        margins[j] = (own - rival) / np.sqrt(new_degree + 1)
    return margins
