"""The nodes whose features are worth editing, and the counted nodes that their edits reach."""

import numpy as np
from scipy import sparse

from graphrobust.attacks.rules import UNLIMITED
from graphrobust.attacks.search.stage import Stage

_NEIGHBOURS_WEIGHT = 0.2  # in two steps of a GCN, between the surveyed nodes and their neighbours


class Influence:
    """On the graph with the ledger's best flips. `nodes` ascend.

    `reach` has a row for each, which marks the counted nodes within one hop, or else within two.
    """

    def __init__(self, stage: Stage) -> None:
        assert stage.feature_rules is not None
        ledger = stage.ledger
        counts = np.zeros(len(stage.nodes), np.float32)
        counts[ledger.goal.counted] = 1
        editable = stage.feature_rules.editable[stage.nodes]
        if stage.feature_rules.total != UNLIMITED:  # then the targets' own columns do most
            editable = editable & (counts > 0)
        nodes = np.flatnonzero(editable)

        adjacency = ledger.victim.links.toggled(ledger.best).matrix()
        closed = adjacency + sparse.eye_array(len(counts), dtype=np.float32, format="csr")
        near = closed @ sparse.diags_array(counts)
        is_far = near[nodes].sum(axis=1) == 0
        further = sparse.diags_array(is_far.astype(np.float32)) @ adjacency[nodes] @ near
        reach = sparse.csr_array((near[nodes] + further) > 0, dtype=np.float32)
        matter = np.flatnonzero(np.diff(reach.indptr))
        self.nodes, self.reach = nodes[matter], reach[matter]

        scale = sparse.diags_array(closed.sum(axis=1) ** -0.5)
        self._step = sparse.csr_array(scale @ closed @ scale)
        self._last_step = self._step[self.nodes]

    def around(self, values: np.ndarray) -> np.ndarray:
        """For each of `nodes`, a sum of the others' rows in which a typical neighbour counts 1."""
        returning = self._last_step.power(2).sum(axis=1)[:, None] * values[self.nodes]
        return (self._last_step @ (self._step @ values) - returning) / _NEIGHBOURS_WEIGHT
