"""Nettack's feature changes: one column of one node at a time, each scored exactly."""

from typing import NamedTuple

import numpy as np

from graphrobust.attacks.feature_rules import FeatureRules
from graphrobust.attacks.local.attempt import Attempt
from graphrobust.attacks.local.cooccurrence import Cooccurrence
from graphrobust.attacks.local.margins import Margins
from graphrobust.graphs.edits import Edits, joined

_MOST_HELPERS = 8  # controlled nodes near the target that edit their features, beside the anchors


class Edit(NamedTuple):
    cost: float
    node: int
    option: int


class _Options(NamedTuple):
    """What one node can do. Each gives a feature a value, which adds a row of `changes` to XW."""

    features: np.ndarray
    values: np.ndarray
    changes: np.ndarray
    clean: np.ndarray


class Editor:
    """The margin is concave in a feature, so a number does most harm at one of its bounds."""

    def __init__(
        self, attempt: Attempt, rules: FeatureRules, weights: np.ndarray, cooccurrence: bool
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
        self._options: dict[int, _Options] = {}
        self._changed: dict[int, list[int]] = {}  # each node's edited columns
        self._made: list[Edits] = []

    @property
    def edits(self) -> Edits:
        return joined(*self._made)

    def cheapest(self, margins: Margins) -> Edit | None:
        """Of the allowed edits that lower the margin."""
        if len(self._made) >= self._rules.total:
            return None
        found = (self._cheapest_at(node, margins) for node in self._nodes(margins))
        best = min(filter(None, found), default=None)
        return best if best and best.cost < margins.now else None

    def make(self, edit: Edit) -> None:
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

    def _nodes(self, margins: Margins) -> list[int]:
        nodes = [anchor for anchor in self._attempt.anchors if self._editable[anchor]]
        if self._attempt.task.threat_model.controlled is None:
            return nodes
        influence = margins.influence(slice(None)) * self._editable
        near = np.flatnonzero(influence)
        helpers = near[np.argsort(-influence[near], kind="stable")[:_MOST_HELPERS]]
        return list(dict.fromkeys([*nodes, *helpers.tolist()]))

    def _cheapest_at(self, node: int, margins: Margins) -> Edit | None:
        changed = self._changed.get(node, [])
        if len(changed) >= self._rules.budget:
            return None
        if node not in self._options:
            self._options[node] = self._options_of(self._attempt.task.nodes[node])
        options = self._options[node]
        still_open = np.flatnonzero(~np.isin(self._rules.column[options.features], changed))
        if not len(still_open):
            return None
        costs = margins.after_shifts(node, options.changes[still_open])
        return Edit(float(costs.min()), node, int(still_open[costs.argmin()]))

    def _options_of(self, node: int) -> _Options:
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
        return _Options(features, values, changes, clean)
