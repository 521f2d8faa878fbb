"""Nettack's test for switching a feature on: it must go with those that the node already has."""

import numpy as np
from scipy import sparse

from graphrobust.graphs.graph import Features


class Cooccurrence:
    """Two features are linked if some node has both. A walk starts at one of a node's features and
    takes one step. It must reach the new feature with over half of the most probability that any
    feature could have (Zügner et al., KDD 2018).
    """

    def __init__(self, x: Features, binary: np.ndarray) -> None:
        """Only the columns that `binary` marks take part."""
        self._binary = np.flatnonzero(binary)
        self._columns = len(binary)
        self._has = sparse.csr_array(x[:, self._binary] != 0, dtype=np.float32)
        together = sparse.csr_array(self._has.T @ self._has)
        together -= sparse.diags_array(together.diagonal())
        self._links = sparse.csr_array(together > 0)
        self._steps = 1 / (np.diff(self._links.indptr) + 1e-8)

    def passes(self, node: int) -> np.ndarray:
        """For each column, whether the node may switch it on. Any other than a binary one may."""
        own = self._has.indices[self._has.indptr[node] : self._has.indptr[node + 1]]
        reached = self._steps[own] @ self._links[own]
        passes = np.ones(self._columns, dtype=bool)
        passes[self._binary] = reached > 0.5 * self._steps[own].sum()
        return passes
