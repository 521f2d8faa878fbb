"""A graph that changes by a flip at a time, with the first propagation kept up to date."""

import copy

import numpy as np
from scipy import sparse


class Neighbourhoods:
    """With d the degrees of A + I and s = d^-½, `sums[k]` is Σ s_v · `rows[v]` over k's closed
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
