"""The labels that may be changed: that part of `AllowedChanges`."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from graphrobust.data.graph import Graph
from graphrobust.graphs.threat_model import ThreatModel


class LabelRules:
    """Up to `budget` of the ascending `nodes` may be given another class.

    Those are the training and validation nodes, and only the controlled ones if any are named.
    A target keeps its label, since it is scored by it.
    """

    def __init__(self, threat_model: ThreatModel, clean: Graph) -> None:
        stated = threat_model.label_budget
        assert stated is not None
        self._labelled = np.union1d(clean.split.train, clean.split.val).astype(np.int64)
        self._classes = clean.num_classes
        share = Fraction(repr(stated)) * len(self._labelled)
        self.budget = math.floor(share) if isinstance(stated, float) else stated
        self.nodes = np.setdiff1d(self._labelled, threat_model.targets).astype(np.int64)
        if threat_model.controlled is not None:
            self.nodes = self.nodes[np.isin(self.nodes, threat_model.controlled_nodes)]
        self._taken = self.nodes[:0]

    def take(self, nodes: Any) -> np.ndarray:
        """Go through nodes in order, and spend the budget on those that may be relabelled."""
        nodes = np.asarray(nodes, np.int64)
        nodes = nodes[np.sort(np.unique(nodes, return_index=True)[1])]
        free = nodes[np.isin(nodes, self.nodes) & ~np.isin(nodes, self._taken)]
        taken = free[: self.budget - len(self._taken)]
        self._taken = np.concatenate([self._taken, taken])
        return taken

    def fault(self, nodes: np.ndarray, labels: np.ndarray) -> str | None:
        """What is wrong with these changes, if anything is. It trusts nothing that was taken."""
        if not np.isin(nodes, self._labelled).all():
            return "a new label for a node outside the training and validation sets"
        if not np.isin(nodes, self.nodes).all():
            return "a new label for a target, or for a node that is not controlled"
        if not ((labels >= 0) & (labels < self._classes)).all():
            return "a label that is no class of the graph"
        if len(nodes) > self.budget:
            return f"{len(nodes):,} new labels on a label_budget of {self.budget:,}"
        return None
