"""The feature edits that are worth a trial at each node, and the ones that it holds."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.feature_rules import FeatureRules
from graphrobust.attacks.search.survey import Slopes
from graphrobust.graphs.edges import contains
from graphrobust.graphs.edits import Edits, joined, selected
from graphrobust.graphs.features import Features

NONE = -1  # in place of a feature

_ENTRIES_AT_ONCE = 2**21


class Options(NamedTuple):
    """A row for each node, the most promising first: a feature, its new value and its clean one."""

    features: np.ndarray
    values: np.ndarray
    clean: np.ndarray
    gains: np.ndarray


def options_for(
    rules: FeatureRules, nodes: np.ndarray, wishes: np.ndarray, slopes: Slopes, count: int
) -> Options:
    """`wishes` has a row for each node: the worth of a rise in its scores, then its neighbours'."""
    by_feature = np.hstack([slopes.own, slopes.spill]).T
    blocks = np.array_split(
        np.arange(len(nodes)), by_feature.shape[1] * len(nodes) // _ENTRIES_AT_ONCE + 1
    )
    parts = [
        _best_options(rules, nodes[block], wishes[block] @ by_feature, slopes.usual, count)
        for block in blocks
    ]
    return Options(*map(np.concatenate, zip(*parts, strict=True)))


def _best_options(
    rules: FeatureRules, nodes: np.ndarray, slopes: np.ndarray, usual: np.ndarray, count: int
) -> Options:
    clean, low, high = rules.bounds(nodes)
    width = clean.shape[1]
    for column in np.unique(rules.column[rules.one_hot]):  # a new category also ends the old one
        own = rules.column == column
        slopes[:, own] -= (slopes[:, own] * clean[:, own]).sum(axis=1, keepdims=True)
    low = np.where(rules.one_hot, clean, low)
    # A model may flag both extremes, so a real column can also go to its usual value.
    middle = np.clip(usual, low, high)
    middle = np.where(rules.binary | (middle == low) | (middle == high), clean, middle)

    values = np.hstack([low, high, middle])
    steps = values - np.tile(clean, 3)
    gains = np.where(steps == 0, -np.inf, steps * np.tile(slopes, 3))
    ranks = -gains
    oddness = abs(middle - clean) / np.maximum(high - low, 1e-30)
    oddest = 2 * width + np.argsort(-oddness, axis=1, kind="stable")[:, : count // 4]
    rows = np.arange(len(nodes))[:, None]
    ranks[rows, oddest] = np.where(steps[rows, oddest] == 0, np.inf, -np.inf)
    count = min(count, 3 * width)
    chosen = np.argpartition(ranks, count - 1, axis=1)[:, :count]
    chosen = chosen[rows, np.argsort(-gains[rows, chosen], axis=1, kind="stable")]
    features = np.where(steps[rows, chosen] == 0, NONE, chosen % width)
    return Options(features, values[rows, chosen], clean[rows, chosen % width], gains[rows, chosen])


class Plan(NamedTuple):
    """For each node a slot for each column that it may change, with a feature and its value."""

    features: np.ndarray
    values: np.ndarray

    def copy(self) -> "Plan":
        return Plan(self.features.copy(), self.values.copy())


class Slots:
    """Between plans for the ascending `nodes` and edits. A slot names only a new category."""

    def __init__(self, rules: FeatureRules, x: Features, nodes: np.ndarray) -> None:
        self._rules = rules
        self._nodes = nodes
        self.count = min(rules.budget, int(rules.column[-1]) + 1)
        one_hot = np.flatnonzero(rules.one_hot)
        rows, places = sparse.csr_array(x[nodes][:, one_hot]).sorted_indices().nonzero()
        self._categories = one_hot[places]
        self._category_keys = self._column_keys(rows, self._categories)

    def plan_of(self, edits: Edits) -> Plan:
        """Without the edits at other nodes."""
        shape = (len(self._nodes), self.count)
        plan = Plan(np.full(shape, NONE), np.zeros(shape, np.float32))
        ends_category = self._rules.one_hot[edits.features] & (edits.values == 0)
        own = selected(edits, contains(self._nodes, edits.nodes) & ~ends_category)
        own = selected(own, np.argsort(own.nodes, kind="stable"))
        rows = np.searchsorted(self._nodes, own.nodes)
        slots = np.arange(own.count) - np.searchsorted(rows, rows)
        plan.features[rows, slots] = own.features
        plan.values[rows, slots] = own.values
        return plan

    def edits_of(self, plan: Plan) -> Edits:
        rows, slots = np.nonzero(plan.features != NONE)
        features = plan.features[rows, slots]
        keys = self._column_keys(rows, features)
        switched = contains(self._category_keys, keys)
        ended = self._categories[np.searchsorted(self._category_keys, keys[switched])]
        return joined(
            Edits(self._nodes[rows], features, plan.values[rows, slots]),
            Edits(self._nodes[rows[switched]], ended, np.zeros(len(ended), np.float32)),
        )

    def in_column_of(self, held: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Which slots of each row of `held` are in the same column as that row's feature."""
        column = self._rules.column
        return (held != NONE) & (column[held] == column[features][:, None])

    def _column_keys(self, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        return rows.astype(np.int64) * len(self._rules.column) + self._rules.column[features]
