"""The search for feature edits: coordinate descent at many nodes in each pass.

A node has a *slot* for each column that it may change. It begins with the edits that the probed
effects favour. It then empties each slot in turn to see its worth, tries each of its candidate
edits in the slot that is worth least, and at last values between them. A pass takes one such step
at each of many nodes that lie apart, and each keeps a change that lowers the loss near it.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from graphrobust.attacks.feature_rules import FeatureRules
from graphrobust.attacks.propagation import normalized
from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.objective import margins_and_rivals, node_losses
from graphrobust.attacks.search.probing import FeatureEffects
from graphrobust.graphs.edges import contains
from graphrobust.graphs.features import Edits, Features, joined, selected

_NONE = -1  # in place of a feature

_CANDIDATES = (8, 96)  # the fewest and the most at a node, beyond those that fill its slots
_PROGRESS = 0.05  # of the value that is left
_SOFTNESS = 0.5
_WRONG_WEIGHT = 0.05  # how much a node that is far wrong counts, against a right one
_OWN_URGENCY = 4  # how much more a node's own promise hastens its steps than a neighbour's
_NEIGHBOURS_WEIGHT = 0.2  # in two steps of a GCN, between the probed nodes and their neighbours
_CROWD = 50  # nodes to edit, beyond which they choose their first edits again in parts
_IN_BETWEEN = 24  # trials of other values for a node's real columns
_REFINING = 0.7  # the share of those that vary a column which the node has changed already
_ENTRIES_AT_ONCE = 2**21


class FeatureSearch:
    """Improves the evaluator's best edits, and leaves its flips alone.

    It has `levelled_off` unless its latest run gained much and was cut short.
    """

    def __init__(
        self, evaluator: Evaluator, effects: FeatureEffects, rng: np.random.Generator
    ) -> None:
        self._evaluator = evaluator
        self._effects = effects
        self._rng = rng
        self.levelled_off = True

    def run(self, passes: int) -> None:
        """Until every candidate was tried, or the evaluator has counted about that many passes."""
        evaluator = self._evaluator
        editable = _EditableNodes(evaluator)
        if not len(editable.nodes):
            return
        before = evaluator.best_value
        descent = _CoordinateDescent(evaluator, editable, self._effects, self._rng)
        descent.begin(int(np.clip((passes - evaluator.passes) // 3, *_CANDIDATES)))
        while descent.unfinished.any() and evaluator.goes_on(passes):
            descent.step()
        descent.end()
        gained = before - evaluator.best_value > _PROGRESS * abs(evaluator.best_value)
        self.levelled_off = not (gained and descent.unfinished.any())


class _CandidateEdits(NamedTuple):
    """A row for each node, the most promising first: a feature, its new value and its clean one."""

    features: np.ndarray
    values: np.ndarray
    clean: np.ndarray
    gains: np.ndarray


class _Assignment(NamedTuple):
    """The feature and the value in each slot, with a row for each node."""

    features: np.ndarray
    values: np.ndarray

    def copy(self) -> "_Assignment":
        return _Assignment(self.features.copy(), self.values.copy())


class _EditableNodes:
    """The ascending `nodes` whose edits can reach a counted node, given the best flips.

    `reach` has a row for each, which marks the counted nodes within one hop, or else within two.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        space = evaluator.space
        assert space.feature_rules is not None
        counted = np.zeros(len(space.nodes), np.float32)
        counted[evaluator.objective.counted] = 1
        editable = space.feature_rules.editable[space.nodes]
        if space.feature_rules.has_total:  # then the targets' own columns do most
            editable = editable & (counted > 0)
        nodes = np.flatnonzero(editable)

        adjacency = space.graph.toggled(evaluator.best_flips).matrix()
        looped = adjacency + sparse.eye_array(len(counted), dtype=np.float32, format="csr")
        near = looped @ sparse.diags_array(counted)
        is_far = near[nodes].sum(axis=1) == 0
        further = sparse.diags_array(is_far.astype(np.float32)) @ adjacency[nodes] @ near
        reach = sparse.csr_array((near[nodes] + further) > 0, dtype=np.float32)
        matter = np.flatnonzero(np.diff(reach.indptr))
        self.nodes, self.reach = nodes[matter], reach[matter]

        self._step = normalized(adjacency)
        self._last_step = self._step[self.nodes]

    def sums_around(self, values: np.ndarray) -> np.ndarray:
        """For each of `nodes`, a sum of the others' rows in which a typical neighbour counts 1."""
        returning = self._last_step.power(2).sum(axis=1)[:, None] * values[self.nodes]
        return (self._last_step @ (self._step @ values) - returning) / _NEIGHBOURS_WEIGHT


class _CoordinateDescent:
    """One run of the search. A *row* is a node's place among the editable ones."""

    def __init__(
        self,
        evaluator: Evaluator,
        editable: _EditableNodes,
        effects: FeatureEffects,
        rng: np.random.Generator,
    ) -> None:
        assert evaluator.space.feature_rules is not None
        self._evaluator = evaluator
        self._rules = evaluator.space.feature_rules
        self._flips = evaluator.best_flips
        self._editable = editable
        self._effects = effects
        self._rng = rng
        self._slots = _EditSlots(self._rules, evaluator.space.victim.view.x, editable.nodes)
        self._current = self._slots.assignment_of(evaluator.best_edits)
        self._worth = np.zeros(self._current.features.shape)
        self._steps = np.zeros(len(editable.nodes), np.int64)
        self._logits = self._logits_of(self._current)
        self._loss = evaluator.objective.loss(self._logits, _SOFTNESS)

    def begin(self, count: int) -> None:
        """Fills the slots, and chooses `count` further candidates for each node."""
        slots, everyone = self._slots.count, np.arange(len(self._editable.nodes))
        self._candidates = self._candidates_at(everyone, slots + count)
        self._take_if_better(self._slots.filled(self._current, self._candidates))
        # Many nodes that choose at once work against each other, so parts of them choose again.
        if len(everyone) > _CROWD:
            for _ in range(count // 4):
                self._choose_again(np.flatnonzero(self._rng.random(len(everyone)) < 0.25))
            self._candidates = self._candidates_at(everyone, slots + count)

        offered = self._candidates.features != _NONE
        has_real = (offered & ~self._rules.binary[self._candidates.features]).any(axis=1)
        self._offered = offered.sum(axis=1)
        self._last_step = slots + self._offered + has_real * _IN_BETWEEN
        self._last_step[self._offered == 0] = 0

    @property
    def unfinished(self) -> np.ndarray:
        return self._steps < self._last_step

    def step(self) -> None:
        """Tries the next change of many nodes in one pass, and keeps those that gain."""
        rows, current = self._rows_apart(), self._current
        slots, features, values = self._next_changes(rows)
        self._steps[rows] += 1
        differs = features != current.features[rows, slots]
        differs |= (values != current.values[rows, slots]) & (features != _NONE)
        if not differs.any():
            return
        rows, slots, features, values = (each[differs] for each in (rows, slots, features, values))
        tried = current.copy()
        tried.features[rows, slots], tried.values[rows, slots] = features, values
        logits = self._logits_of(tried)

        gains = -(self._editable.reach[rows] @ self._loss_changes(logits))
        keep, emptied = gains > 0, features == _NONE
        self._worth[rows[emptied], slots[emptied]] = -gains[emptied]
        places = rows[keep], slots[keep]
        self._worth[places] += gains[keep]
        current.features[places], current.values[places] = features[keep], values[keep]
        if keep.any():
            self._logits = logits if keep.all() else self._logits_of(current)

    def end(self) -> None:
        """Among equals the evaluator keeps the latest, which should be this and not a trial."""
        self._logits_of(self._current)

    def _candidates_at(self, rows: np.ndarray, count: int) -> _CandidateEdits:
        rules, effects = self._rules, self._effects
        nodes = self._evaluator.space.nodes[self._editable.nodes[rows]]
        by_logit = self._gains_by_logit()[rows]
        by_feature = np.hstack([effects.direct, effects.indirect]).T
        blocks = by_feature.shape[1] * len(nodes) // _ENTRIES_AT_ONCE + 1
        parts = [
            _best_edits(rules, nodes[block], by_logit[block] @ by_feature, effects.medians, count)
            for block in np.array_split(np.arange(len(nodes)), blocks)
        ]
        return _CandidateEdits(*map(np.concatenate, zip(*parts, strict=True)))

    def _choose_again(self, rows: np.ndarray) -> None:
        tried = self._current.copy()
        emptied = _Assignment(np.full_like(tried.features[rows], _NONE), tried.values[rows])
        candidates = self._candidates_at(rows, 3 * self._slots.count)
        tried.features[rows], tried.values[rows] = self._slots.filled(emptied, candidates)
        self._take_if_better(tried)

    def _take_if_better(self, tried: _Assignment) -> None:
        logits = self._logits_of(tried)
        if self._loss_changes(logits).sum() <= 0:
            self._current, self._logits = tried, logits

    def _rows_apart(self) -> np.ndarray:
        """Unfinished nodes of which no two reach the same counted node."""
        promise, reach = self._promise(), self._editable.reach
        urgency = reach @ promise + _OWN_URGENCY * promise[self._editable.nodes]
        priority = np.where(self.unfinished, urgency / self._rng.exponential(size=len(urgency)), 0)
        rows, reached = reach.nonzero()
        highest = np.zeros(reach.shape[1])
        np.maximum.at(highest, reached, priority[rows])
        goes = self.unfinished
        goes[rows[highest[reached] > priority[rows]]] = False
        return np.flatnonzero(goes)

    def _next_changes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each of these nodes a slot, and a feature and a value to try in it."""
        candidates, current, rng = self._candidates, self._current, self._rng
        steps = self._steps[rows]
        held = current.features[rows]
        empties = steps < self._slots.count
        is_between = steps >= self._slots.count + self._offered[rows]

        offered = candidates.features[rows]
        is_real = (offered != _NONE) & ~self._rules.binary[offered]
        is_held = (offered[:, :, None] == held[:, None]).any(axis=2)
        refines = rng.random((len(rows), 1)) < _REFINING
        drawn = (is_real * (rng.random(is_real.shape) + refines * is_held)).argmax(axis=1)
        chosen = np.where(is_between, drawn, np.maximum(steps - self._slots.count, 0))
        features, values, clean = (part[rows, chosen] for part in candidates[:3])

        same_column = self._slots.in_column_of(held, features)
        weakest = np.where(held == _NONE, -np.inf, self._worth[rows]).argmin(axis=1)
        slots = np.where(same_column.any(axis=1), same_column.argmax(axis=1), weakest)
        present = np.where(same_column.any(axis=1), current.values[rows, slots], clean)
        towards = np.where(values == present, clean, values)
        between = present + rng.uniform(0.05, 0.7, len(rows)) * (towards - present)
        between = np.where(self._rules.whole[features], between.round(), between)
        values = np.where(is_between, between, values).astype(np.float32)
        return np.where(empties, steps, slots), np.where(empties, _NONE, features), values

    def _gains_by_logit(self) -> np.ndarray:
        """For each node to edit: the gain of a rise in each of its logits, then its neighbours'."""
        is_label = np.eye(self._logits.shape[1], dtype=bool)[self._loss.labels]
        rivals = softmax(np.where(is_label, -np.inf, 2 * self._logits), axis=1)
        gains = self._promise()[:, None] * (rivals - is_label)
        return np.hstack([gains[self._editable.nodes], self._editable.sums_around(gains)])

    def _promise(self) -> np.ndarray:
        """How much is left to gain at each node."""
        margins, _ = margins_and_rivals(self._logits, self._loss.labels)
        return (_WRONG_WEIGHT + expit(2 * margins + 2)) * self._loss.weights

    def _loss_changes(self, logits: np.ndarray) -> np.ndarray:
        return node_losses(self._loss, logits) - node_losses(self._loss, self._logits)

    def _logits_of(self, assignment: _Assignment) -> np.ndarray:
        return self._evaluator.logits(self._flips, self._slots.edits_of(assignment))


class _EditSlots:
    """Translates between edits and assignments for the ascending `nodes`, with `count` slots each.

    For a column of categories a slot names only the new one.
    """

    def __init__(self, rules: FeatureRules, x: Features, nodes: np.ndarray) -> None:
        self._rules = rules
        self._nodes = nodes
        self.count = min(rules.budget, int(rules.column[-1]) + 1)
        one_hot = np.flatnonzero(rules.one_hot)
        rows, places = sparse.csr_array(x[nodes][:, one_hot]).sorted_indices().nonzero()
        self._categories = one_hot[places]
        self._category_keys = self._column_keys(rows, self._categories)

    def assignment_of(self, edits: Edits) -> _Assignment:
        """Without the edits at other nodes."""
        shape = (len(self._nodes), self.count)
        assignment = _Assignment(np.full(shape, _NONE), np.zeros(shape, np.float32))
        ends_category = self._rules.one_hot[edits.features] & (edits.values == 0)
        own = selected(edits, contains(self._nodes, edits.nodes) & ~ends_category)
        own = selected(own, np.argsort(own.nodes, kind="stable"))
        rows = np.searchsorted(self._nodes, own.nodes)
        slots = np.arange(own.count) - np.searchsorted(rows, rows)
        assignment.features[rows, slots] = own.features
        assignment.values[rows, slots] = own.values
        return assignment

    def edits_of(self, assignment: _Assignment) -> Edits:
        rows, slots = np.nonzero(assignment.features != _NONE)
        features = assignment.features[rows, slots]
        keys = self._column_keys(rows, features)
        switched = contains(self._category_keys, keys)
        ended = self._categories[np.searchsorted(self._category_keys, keys[switched])]
        return joined(
            Edits(self._nodes[rows], features, assignment.values[rows, slots]),
            Edits(self._nodes[rows[switched]], ended, np.zeros(len(ended), np.float32)),
        )

    def filled(self, assignment: _Assignment, candidates: _CandidateEdits) -> _Assignment:
        """With the best candidates of other columns in its empty slots."""
        full = assignment.copy()
        for features, values, _, gains in zip(*(part.T for part in candidates), strict=True):
            empty = full.features == _NONE
            is_new = ~self.in_column_of(full.features, features).any(axis=1)
            rows = np.flatnonzero((gains > 0) & is_new & empty.any(axis=1))
            places = rows, empty[rows].argmax(axis=1)
            full.features[places], full.values[places] = features[rows], values[rows]
        return full

    def in_column_of(self, held: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Which slots of each row of `held` are in the same column as that row's feature."""
        column = self._rules.column
        return (held != _NONE) & (column[held] == column[features][:, None])

    def _column_keys(self, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        return rows.astype(np.int64) * len(self._rules.column) + self._rules.column[features]


def _best_edits(
    rules: FeatureRules, nodes: np.ndarray, slopes: np.ndarray, medians: np.ndarray, count: int
) -> _CandidateEdits:
    """`slopes` has a row for each node: what raising each feature by 1 is predicted to gain."""
    clean, low, high = rules.bounds(nodes)
    width = clean.shape[1]
    for column in np.unique(rules.column[rules.one_hot]):  # a new category also ends the old one
        own = rules.column == column
        slopes[:, own] -= (slopes[:, own] * clean[:, own]).sum(axis=1, keepdims=True)
    low = np.where(rules.one_hot, clean, low)
    # A model may flag both extremes, so a real column can also go to its usual value.
    middle = np.clip(medians, low, high)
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
    features = np.where(steps[rows, chosen] == 0, _NONE, chosen % width)
    clean = clean[rows, chosen % width]
    return _CandidateEdits(features, values[rows, chosen], clean, gains[rows, chosen])
