"""A backdoor's trigger: a few new nodes that can be attached to any node, its host."""

from typing import NamedTuple

import numpy as np

from graphrobust.graphs.features import Features, dense_rows


class Trigger(NamedTuple):
    """New nodes that are linked to their host and to each other, and stand for one class.

    The links among them bring them within reach of a model that reads only even hops.

    Attributes:
        label: The number of the class that a host is to be given.
        rows: The features of each of its nodes, size × d.
        from_host: A mask of the d features in which each node has its host's value instead.

    Example:
        >>> import numpy as np
        >>> trigger = graphrobust.Trigger(0, np.ones((2, 3)), np.array([True, False, False]))
        >>> trigger.rows_at(np.zeros((5, 3)), np.array([4])).tolist()
        [[0.0, 1.0, 1.0], [0.0, 1.0, 1.0]]
    """

    label: int
    rows: np.ndarray
    from_host: np.ndarray

    def rows_at(self, x: Features, hosts: np.ndarray) -> np.ndarray:
        """The features of a copy for each host, copy after copy."""
        rows = np.where(self.from_host, dense_rows(x, hosts)[:, None], self.rows)
        return rows.reshape(-1, len(self.from_host)).astype(np.float32)

    def edges_at(self, hosts: np.ndarray, first: int) -> np.ndarray:
        """The pairs i < j of those copies, whose nodes are numbered from `first`."""
        size = len(self.rows)
        new = first + np.arange(len(hosts) * size).reshape(-1, size)
        ends = np.column_stack(np.triu_indices(size + 1, 1))
        return np.column_stack([hosts, new])[:, ends].reshape(-1, 2)
