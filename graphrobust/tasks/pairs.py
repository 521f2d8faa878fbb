"""Link prediction and edge classification: each item is a pair of nodes."""

from collections import Counter
from functools import cached_property

import numpy as np

from graphrobust.data.readers.pair_list import JOINER
from graphrobust.tasks.base import StatedItems


class PairPrediction(StatedItems):
    """What the two tasks on pairs share."""

    @cached_property
    def ids(self) -> list[str]:
        """The table's own, or else `a-b`. A second edge from a to b is `a-b#2`."""
        if self.graph.names.items:
            return self.graph.names.items
        nodes = self.graph.node_ids
        seen: Counter[str] = Counter()
        ids = []
        for source, target in self.stated.pairs.tolist():
            seen[name := f"{nodes[source]}{JOINER}{nodes[target]}"] += 1
            ids.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
        return ids

    @property
    def protected_pairs(self) -> np.ndarray:
        return self.stated.pairs[np.append(self.split.val, self.split.test)]


class LinkPrediction(PairPrediction):
    """Whether two nodes have an edge. The graph has only the training set's links."""


class EdgeClassification(PairPrediction):
    """The class of an edge that is in the graph."""
