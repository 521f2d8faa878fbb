"""Where a search takes place: a model on some of the graph's nodes, under the task's rules."""

import numpy as np

from graphrobust.attacks.rules import Rules
from graphrobust.attacks.search.ledger import Ledger
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.edges import contains, key_pairs
from graphrobust.graphs.edits import NO_EDITS, Edits


class Stage:
    """Its node i is the graph's `nodes[i]`. The `ledger` and the `rules` use its own numbers."""

    def __init__(self, task: AttackTask, nodes: np.ndarray, ledger: Ledger) -> None:
        self.nodes = nodes
        self.ledger = ledger
        self.rules = task.fresh_rules().among(nodes)
        self.feature_rules = task.feature_rules

    @property
    def flips(self) -> np.ndarray:
        """The best so far, as pairs of the graph's nodes."""
        return self.nodes[key_pairs(self.ledger.best, len(self.nodes))]

    @property
    def edits(self) -> Edits:
        """The best so far, at the graph's nodes."""
        return self.ledger.edits._replace(nodes=self.nodes[self.ledger.edits.nodes])

    def keys(self, pairs: np.ndarray) -> np.ndarray:
        """Of pairs of the graph's nodes."""
        return self.ledger.victim.links.keys(np.searchsorted(self.nodes, pairs))

    def described(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Rules` take flips: the pairs, and which of them are edges before any flip."""
        return key_pairs(keys, len(self.nodes)), contains(self.ledger.victim.edges, keys)

    def rules_after(self, keys: np.ndarray) -> Rules:
        rules = self.rules.copy()
        rules.spend(*self.described(keys))
        return rules

    def allowed_of(self, keys: np.ndarray, made: np.ndarray) -> np.ndarray:
        """Those of `keys`, taken in order, that the budget and the rules allow after `made`."""
        count = self.ledger.budget - len(made)
        if self.rules.unrestricted:
            return keys[:count]
        return keys[self.rules_after(made).take(*self.described(keys), count)]

    def go_on_from(self, flips: np.ndarray, edits: Edits) -> None:
        """Try another attack's changes to the graph, as far as this threat model allows them."""
        keys = self.keys(flips)
        self.ledger.outputs(np.sort(self.allowed_of(keys, keys[:0])), self._allowed_edits(edits))

    def _allowed_edits(self, edits: Edits) -> Edits:
        if self.feature_rules is None or not edits.count:
            return NO_EDITS
        edits = self.feature_rules.clipped(edits)
        if self.feature_rules.fault(edits):
            return NO_EDITS
        return edits._replace(nodes=np.searchsorted(self.nodes, edits.nodes))


def starts_of(task: AttackTask) -> list[tuple[np.ndarray, Edits]]:
    edits = task.start_edits or (NO_EDITS,) * len(task.starts)
    return list(zip(task.starts, edits, strict=True))
