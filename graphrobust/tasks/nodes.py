"""Node classification: each node is an item, and its scores are its own row of the output."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.graphs.split import Phase, Split
from graphrobust.graphs.views import View, visible_nodes
from graphrobust.tasks.base import Items, Output, PredictionTask


@dataclass(frozen=True, eq=False)
class NodeItems(Items):
    """Nodes of a view."""

    _index_on: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def of(seen: View) -> "NodeItems":
        """The view's own targets, for a method that serves only this task."""
        return NodeItems(seen.labels, seen.targets)

    def scores(self, output: Output) -> Output:
        if isinstance(output, np.ndarray):
            return output[self.nodes]
        if output.device not in self._index_on:  # or every epoch would copy it to the GPU
            import torch

            self._index_on[output.device] = torch.as_tensor(self.nodes, device=output.device)
        return output.index_select(0, self._index_on[output.device])


class NodeClassification(PredictionTask):
    """The graph's own labels and split, which are of its nodes."""

    @property
    def ids(self) -> list[str]:
        return self.graph.node_ids

    @property
    def labels(self) -> np.ndarray:
        return self.graph.y

    @property
    def split(self) -> Split:
        return self.graph.split

    @property
    def is_listed(self) -> np.ndarray:
        return self.graph.of_labelled_type

    @cached_property
    def nodes_by_item(self) -> sparse.csr_array:
        return sparse.eye_array(self.graph.num_nodes, dtype=np.int64, format="csr")

    def shown(self, phase: Phase) -> np.ndarray:
        return visible_nodes(self.graph, phase)

    def items(self, phase: Phase, numbers: np.ndarray | None = None) -> NodeItems:
        nodes = self.split[phase] if numbers is None else numbers
        return NodeItems(self.labels[nodes], np.searchsorted(self.shown(phase), nodes))
