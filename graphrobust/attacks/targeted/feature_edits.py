"""Nettack's feature edits: one column of one node at a time, each scored exactly."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.feature_rules import FeatureRules
from graphrobust.attacks.targeted.flip_scores import TargetMargins
from graphrobust.attacks.targeted.greedy_flips import GreedyFlips
from graphrobust.graphs.features import Edits, Features, joined

_MOST_HELPERS = 8  # controlled nodes near the target that edit their features, beside the anchors


class ScoredEdit(NamedTuple):
    """One of a node's options, and the target's margin after it."""

    cost: float
    node: int
    option: int


class _NodeEdits(NamedTuple):
    """What one node can do. Each gives a feature a value, which adds a row of `changes` to XW."""

    features: np.ndarray
    values: np.ndarray
    changes: np.ndarray
    clean: np.ndarray


class GreedyEdits:
    """The edits against one target so far, and the choice of the next.

    The margin is concave in a feature, so a number does most harm at one of its bounds.
    """

    def __init__(
        self, attempt: GreedyFlips, rules: FeatureRules, weights: np.ndarray, cooccurrence: bool
    ) -> None:
        task = attempt.task
        self._attempt = attempt
        self._rules = rules
        self._weights = weights
        self._test = None
        if cooccurrence:
            self._test = task.shared(Cooccurrence, lambda: Cooccurrence(task.clean.x, rules.binary))
        self._editable = rules.editable[task.nodes]
        self._editable[attempt.target] &= attempt.target in attempt.anchors
        self._options: dict[int, _NodeEdits] = {}
        self._changed: dict[int, list[int]] = {}  # each node's edited columns
        self._made: list[Edits] = []

    @property
    def edits(self) -> Edits:
        return joined(*self._made)

    def cheapest(self, margins: TargetMargins) -> ScoredEdit | None:
        """Of the allowed edits that lower the margin."""
        found = (self._cheapest_at(node, margins) for node in self._nodes(margins))
        best = min(filter(None, found), default=None)
        return best if best and best.cost < margins.now else None

    def make(self, edit: ScoredEdit) -> None:
        options = self._options[edit.node]
        feature = options.features[edit.option]
        column = self._rules.column[feature]
        wanted = np.where(self._rules.column == column, 0, options.clean)  # its old category goes
        wanted[feature] = options.values[edit.option]
        features = np.flatnonzero(wanted != options.clean)
        nodes = np.full(len(features), self._attempt.task.nodes[edit.node])
        self._made.append(Edits(nodes, features, wanted[features]))
        self._changed.setdefault(edit.node, []).append(column)
        self._attempt.graph.shift(edit.node, options.changes[edit.option])

    def _nodes(self, margins: TargetMargins) -> list[int]:
        nodes = [anchor for anchor in self._attempt.anchors if self._editable[anchor]]
        if self._attempt.task.threat_model.controlled is None:
            return nodes
        influence = margins.influence(slice(None)) * self._editable
        near = np.flatnonzero(influence)
        helpers = near[np.argsort(-influence[near], kind="stable")[:_MOST_HELPERS]]
        return list(dict.fromkeys([*nodes, *helpers.tolist()]))

    def _cheapest_at(self, node: int, margins: TargetMargins) -> ScoredEdit | None:
        changed = self._changed.get(node, [])
        if not self._rules.has_room(len(changed), len(self._made)):
            return None
        if node not in self._options:
            self._options[node] = self._options_of(self._attempt.task.nodes[node])
        options = self._options[node]
        still_open = np.flatnonzero(~np.isin(self._rules.column[options.features], changed))
        if not len(still_open):
            return None
        costs = margins.after_shifts(node, options.changes[still_open])
        return ScoredEdit(float(costs.min()), node, int(still_open[costs.argmin()]))

    def _options_of(self, node: int) -> _NodeEdits:
        """`node` is the graph's own number."""
        rules = self._rules
        (clean,), (low,), (high,) = rules.bounds(np.array([node]))
        can_rise = high > clean
        if self._test:
            can_rise &= rules.one_hot | self._test.passes(node)
        rising, falling = np.flatnonzero(can_rise), np.flatnonzero((low < clean) & ~rules.one_hot)
        features = np.concatenate([rising, falling])
        values = np.concatenate([high[rising], low[falling]])
        by_column = np.zeros((rules.column[-1] + 1, self._weights.shape[1]))
        held = np.flatnonzero(clean)
        np.add.at(by_column, rules.column[held], clean[held, None] * self._weights[held])
        changes = values[:, None] * self._weights[features] - by_column[rules.column[features]]
        return _NodeEdits(features, values, changes, clean)


class Cooccurrence:
    """Nettack's test for switching a feature on: it must go with those that the node has.

    Two features are linked if some node has both. A walk starts at one of a node's features and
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
