"""Graph classification: each graph of a collection is an item, and has a row of the output."""

from functools import cached_property

import numpy as np

from graphrobust.tasks.base import StatedItems


class GraphClassification(StatedItems):
    """The graph is the disjoint union of the collection's."""

    trainer = "graphrobust.training.mini_batches:BatchTrainer"
    head = "graphrobust.models.pooling:pooled"

    @cached_property
    def degrees(self) -> np.ndarray:
        """Each graph's number of edges."""
        return self.nodes_by_item @ np.diff(self.graph.adjacency.indptr) // 2
