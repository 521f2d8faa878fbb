"""What each flip does to one target on a two-layer surrogate: its exact margin, or its gradient."""

import copy
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from graphrobust.compute.jit import jit


class Neighbourhoods:
    """A graph that changes by a flip at a time, with the first propagation kept up to date.

    With d the degrees of A + I and s = d^-½, `sums[k]` is Σ s_v · `rows[v]` over k's closed
    neighbourhood. So Â · rows is s · sums, and a flip changes it only beside the flip's ends.
    """

    def __init__(self, adjacency: sparse.csr_array, rows: np.ndarray) -> None:
        """`rows` has what each node sends: its features times the surrogate's weights."""
        self._clean = adjacency
        self._changed: dict[int, np.ndarray] = {}
        self.rows = np.ascontiguousarray(rows, dtype=np.float64)
        self.degrees = np.diff(adjacency.indptr).astype(np.int64)
        self.scales = (self.degrees + 1.0) ** -0.5
        sent = self.scales[:, None] * self.rows
        self.sums = adjacency @ sent + sent

    def __len__(self) -> int:
        return len(self.degrees)

    def copy(self) -> "Neighbourhoods":
        other = copy.copy(self)
        for name in ("_changed", "rows", "degrees", "scales", "sums"):
            setattr(other, name, getattr(self, name).copy())
        return other

    def neighbours(self, node: int) -> np.ndarray:
        if node in self._changed:
            return self._changed[node]
        return self._clean.indices[self._clean.indptr[node] : self._clean.indptr[node + 1]]

    def closed(self, node: int) -> np.ndarray:
        """The neighbours, and last the node itself."""
        return np.append(self.neighbours(node), node)

    def linked(self, node: int) -> np.ndarray:
        """The node's row of A."""
        row = np.zeros(len(self), dtype=bool)
        row[self.neighbours(node)] = True
        return row

    def walks(self, target: int) -> tuple[np.ndarray, np.ndarray]:
        """The walks target → middle → end in A + I: each middle's place in `closed`, each end."""
        ends = [self.closed(middle) for middle in self.closed(target)]
        return np.repeat(np.arange(len(ends)), [len(each) for each in ends]), np.concatenate(ends)

    def flip(self, first: int, second: int) -> None:
        for node in (first, second):
            self._send(node, -self.rows[node])
        for node, other in ((first, second), (second, first)):
            self._changed[node] = np.setxor1d(self.neighbours(node), [other], assume_unique=True)
            self.degrees[node] = len(self._changed[node])
            self.scales[node] = (self.degrees[node] + 1.0) ** -0.5
        for node in (first, second):
            self._send(node, self.rows[node])

    def shift(self, node: int, change: np.ndarray) -> None:
        """Add to a node's row, as a change of its features does."""
        self.rows[node] += change
        self._send(node, change)

    def _send(self, node: int, row: np.ndarray) -> None:
        self.sums[self.closed(node)] += self.scales[node] * row


class TargetMargins:
    """A target's exact margin on the linear surrogate Â²XW after each flip, in O(classes) a flip.

    A margin is `label`'s logit less the best other, and the flips are made on the graph as it is
    now. In the terms of `Neighbourhoods`, the target u has the logits s_u Σ_k c_k sums_k, where c_k
    is 1/d_k on its closed neighbourhood and else 0. A flip of (i, j) changes c only at i and j, and
    the sums only by what those two nodes send. Node v's message counts q_v times: the sum of c
    around v.
    """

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


@dataclass(frozen=True, eq=False)
class GCNHead:
    """What a GCN does after its first propagation. Without `rectifies` it is linear."""

    first_bias: np.ndarray
    weights: np.ndarray
    second_bias: np.ndarray
    rectifies: bool

    @staticmethod
    def identity(classes: int) -> "GCNHead":
        return GCNHead(np.zeros(classes), np.eye(classes), np.zeros(classes), rectifies=False)

    def hidden(self, graph: Neighbourhoods, nodes: np.ndarray | slice) -> np.ndarray:
        hidden = graph.scales[nodes, None] * graph.sums[nodes]
        hidden += self.first_bias
        return np.maximum(hidden, 0, out=hidden) if self.rectifies else hidden

    def logits(self, graph: Neighbourhoods, target: int) -> np.ndarray:
        middles = graph.closed(target)
        gathered = graph.scales[target] * graph.scales[middles] @ self.hidden(graph, middles)
        return gathered @ self.weights + self.second_bias


class TargetGradient:
    """The gradient of a target's logits times `direction` by each pair's weight, as the graph is.

    The target u has the logits Σ_k Â_uk V_k, with V_k = act((Â · rows)_k + b₁) W₂ + b₂. So the
    gradient G by Â has rows only for u's closed neighbourhood, and the gradient by the pair (i, j)
    is (G_ij + G_ji) s_i s_j + r_i + r_j, where the degrees give r_i = −Σ_k (G_ik + G_ki) Â_ik /
    2d_i.
    """

    def __init__(
        self, graph: Neighbourhoods, head: GCNHead, target: int, direction: np.ndarray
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
