"""The search for feature edits."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from graphrobust.attacks.feature_rules import FeatureRules
from graphrobust.attacks.search.evaluator import SearchSpace
from graphrobust.attacks.search.objective import NodeLoss, margins, node_losses
from graphrobust.attacks.search.probing import FeatureEffects
from graphrobust.graphs.edges import contains
from graphrobust.graphs.features import Edits, Features, joined, selected

# MERGED: The nodes whose features are worth editing, and the counted nodes that their edits reach.
_NEIGHBOURS_WEIGHT = 0.2  # in two steps of a GCN, between the surveyed nodes and their neighbours


class Influence:
    """On the graph with the ledger's best flips. `nodes` ascend.

    `reach` has a row for each, which marks the counted nodes within one hop, or else within two.
    """

    def __init__(self, stage: SearchSpace) -> None:
        assert stage.feature_rules is not None
        ledger = stage.ledger
        counts = np.zeros(len(stage.nodes), np.float32)
        counts[ledger.goal.counted] = 1
        editable = stage.feature_rules.editable[stage.nodes]
        if stage.feature_rules.has_total:  # then the targets' own columns do most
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


# MERGED: The feature edits that are worth a trial at each node, and the ones that it holds.
NONE = -1  # in place of a feature

_ENTRIES_AT_ONCE = 2**21


class Options(NamedTuple):
    """A row for each node, the most promising first: a feature, its new value and its clean one."""

    features: np.ndarray
    values: np.ndarray
    clean: np.ndarray
    gains: np.ndarray


def options_for(
    rules: FeatureRules, nodes: np.ndarray, wishes: np.ndarray, slopes: FeatureEffects, count: int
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


# MERGED: One turn of the search for feature edits. A pass tries an edit at many nodes that lie apart.
_SOFTNESS = 0.5
_FALLEN = 0.05  # how much a node that is far wrong counts, against a right one
_ITSELF = 4  # how much more a node's own standing hastens its trials than a neighbour's
_CROWD = 50  # nodes to edit, beyond which they plan again in parts
_IN_BETWEEN = 24  # trials of other values for a node's real columns
_REFINING = 0.7  # the share of those that vary a column which the node has changed already


class Turn:
    """Each node begins with the options that the survey favours, and then takes its own steps.

    It empties each slot in turn, to see its worth. It tries each option in the slot that is worth
    least, and at last values between the options. It keeps a change that lowers the cost near it.
    """

    def __init__(self, stage: SearchSpace, influence: Influence, rng: np.random.Generator) -> None:
        assert stage.feature_rules is not None
        self._stage = stage
        self._rules = stage.feature_rules
        self._ledger = stage.ledger
        self._flips = stage.ledger.best
        self._influence = influence
        self._nodes = nodes = influence.nodes
        self._reach = influence.reach
        self._rng = rng
        self._slots = Slots(self._rules, self._ledger.victim.view.x, nodes)
        self._plan = self._slots.plan_of(self._ledger.edits)
        self._worth = np.zeros(self._plan.features.shape)
        self._steps = np.zeros(len(nodes), np.int64)
        self._scores = self._scores_of(self._plan)
        self._costs: NodeLoss = self._ledger.goal.costs(self._scores, _SOFTNESS)

    def begin(self, slopes: FeatureEffects, count: int) -> None:
        """Fills the slots, and chooses `count` further options for each node."""
        slots, everyone = self._slots.count, np.arange(len(self._nodes))
        self._options = self._options_at(everyone, slopes, slots + count)
        self._take_if_better(_filled(self._plan, self._options, self._slots))
        # Many nodes that plan at once work against each other, so parts of them plan again.
        if len(everyone) > _CROWD:
            for _ in range(count // 4):
                self._plan_again(np.flatnonzero(self._rng.random(len(everyone)) < 0.25), slopes)
            self._options = self._options_at(everyone, slopes, slots + count)

        offered = self._options.features != NONE
        has_real = (offered & ~self._rules.binary[self._options.features]).any(axis=1)
        self._offered = offered.sum(axis=1)
        self._last_step = slots + self._offered + has_real * _IN_BETWEEN
        self._last_step[self._offered == 0] = 0

    def _options_at(self, rows: np.ndarray, slopes: FeatureEffects, count: int) -> Options:
        nodes = self._stage.nodes[self._nodes[rows]]
        return options_for(self._rules, nodes, self._wishes()[rows], slopes, count)

    def _plan_again(self, rows: np.ndarray, slopes: FeatureEffects) -> None:
        plan = self._plan.copy()
        emptied = Plan(np.full_like(plan.features[rows], NONE), plan.values[rows])
        options = self._options_at(rows, slopes, 3 * self._slots.count)
        plan.features[rows], plan.values[rows] = _filled(emptied, options, self._slots)
        self._take_if_better(plan)

    def _take_if_better(self, plan: Plan) -> None:
        scores = self._scores_of(plan)
        if self._change(scores).sum() <= 0:
            self._plan, self._scores = plan, scores

    @property
    def unfinished(self) -> np.ndarray:
        return self._steps < self._last_step

    def round(self) -> None:
        rows = self._apart()
        slots, features, values = self._trials(rows)
        self._steps[rows] += 1
        held = self._plan.features[rows, slots], self._plan.values[rows, slots]
        differs = (features != held[0]) | ((values != held[1]) & (features != NONE))
        if not differs.any():
            return
        rows, slots, features, values = (each[differs] for each in (rows, slots, features, values))
        tried = self._plan.copy()
        tried.features[rows, slots], tried.values[rows, slots] = features, values
        scores = self._scores_of(tried)

        gains = -(self._reach[rows] @ self._change(scores))
        keep, emptied = gains > 0, features == NONE
        self._worth[rows[emptied], slots[emptied]] = -gains[emptied]
        places = rows[keep], slots[keep]
        self._worth[places] += gains[keep]
        self._plan.features[places], self._plan.values[places] = features[keep], values[keep]
        if keep.any():
            self._scores = scores if keep.all() else self._scores_of(self._plan)

    def end(self) -> None:
        """Among equals the ledger keeps the latest, which should be this plan and not a trial."""
        self._scores_of(self._plan)

    def _apart(self) -> np.ndarray:
        """Unfinished nodes of which no two reach the same counted node."""
        standing = self._standing()
        urgency = self._reach @ standing + _ITSELF * standing[self._nodes]
        turns = np.where(self.unfinished, urgency / self._rng.exponential(size=len(urgency)), 0)
        rows, reached = self._reach.nonzero()
        first = np.zeros(self._reach.shape[1])
        np.maximum.at(first, reached, turns[rows])
        goes = self.unfinished
        goes[rows[first[reached] > turns[rows]]] = False
        return np.flatnonzero(goes)

    def _trials(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next step of these nodes: a slot, and a feature and a value for it."""
        options, plan, rng = self._options, self._plan, self._rng
        steps = self._steps[rows]
        held = plan.features[rows]
        empties = steps < self._slots.count
        is_between = steps >= self._slots.count + self._offered[rows]

        features_on_offer = options.features[rows]
        is_real = (features_on_offer != NONE) & ~self._rules.binary[features_on_offer]
        is_held = (features_on_offer[:, :, None] == held[:, None]).any(axis=2)
        refines = rng.random((len(rows), 1)) < _REFINING
        drawn = (is_real * (rng.random(is_real.shape) + refines * is_held)).argmax(axis=1)
        chosen = np.where(is_between, drawn, np.maximum(steps - self._slots.count, 0))
        features, values, clean = (part[rows, chosen] for part in options[:3])

        same_column = self._slots.in_column_of(held, features)
        weakest = np.where(held == NONE, -np.inf, self._worth[rows]).argmin(axis=1)
        slots = np.where(same_column.any(axis=1), same_column.argmax(axis=1), weakest)
        present = np.where(same_column.any(axis=1), plan.values[rows, slots], clean)
        towards = np.where(values == present, clean, values)
        between = present + rng.uniform(0.05, 0.7, len(rows)) * (towards - present)
        values = np.where(is_between, between, values).astype(np.float32)
        return np.where(empties, steps, slots), np.where(empties, NONE, features), values

    def _wishes(self) -> np.ndarray:
        """For each node to edit: which of its scores should rise, and which of its neighbours'."""
        is_label = np.eye(self._scores.shape[1], dtype=bool)[self._costs.labels]
        rivals = softmax(np.where(is_label, -np.inf, 2 * self._scores), axis=1)
        wishes = self._standing()[:, None] * (rivals - is_label)
        return np.hstack([wishes[self._nodes], self._influence.around(wishes)])

    def _standing(self) -> np.ndarray:
        leads, _ = margins(self._scores, self._costs.labels)
        return (_FALLEN + expit(2 * leads + 2)) * self._costs.weights

    def _change(self, scores: np.ndarray) -> np.ndarray:
        return node_losses(self._costs, scores) - node_losses(self._costs, self._scores)

    def _scores_of(self, plan: Plan) -> np.ndarray:
        return self._ledger.scores(self._flips, self._slots.edits_of(plan))


def _filled(plan: Plan, options: Options, slots: Slots) -> Plan:
    """With the best options of other columns in its empty slots."""
    plan = plan.copy()
    for features, values, _, gains in zip(*(part.T for part in options), strict=True):
        empty = plan.features == NONE
        is_new = ~slots.in_column_of(plan.features, features).any(axis=1)
        rows = np.flatnonzero((gains > 0) & is_new & empty.any(axis=1))
        places = rows, empty[rows].argmax(axis=1)
        plan.features[places], plan.values[places] = features[rows], values[rows]
    return plan


# MERGED: The search for feature edits.
_OPTIONS = (8, 96)  # the fewest and the most at a node, beyond those that fill its slots
_PROGRESS = 0.05  # of the value that is left


class FeatureSearch:
    """Goes on from the ledger's best edits, and leaves its flips alone.

    It has `levelled_off` unless its latest turn gained much and was cut short.
    """

    def __init__(
        self, stage: SearchSpace, slopes: FeatureEffects, rng: np.random.Generator
    ) -> None:
        self._stage = stage
        self._slopes = slopes
        self._rng = rng
        self.levelled_off = True

    def run(self, passes: int) -> None:
        """Until every option was tried, or the ledger has counted about that many."""
        ledger = self._stage.ledger
        influence = Influence(self._stage)
        if not len(influence.nodes):
            return
        before = ledger.lowest
        turn = Turn(self._stage, influence, self._rng)
        turn.begin(self._slopes, int(np.clip((passes - ledger.passes) // 3, *_OPTIONS)))
        while turn.unfinished.any() and ledger.lowest > 0 and ledger.passes < passes:
            turn.round()
        turn.end()
        gained = before - ledger.lowest > _PROGRESS * abs(ledger.lowest)
        self.levelled_off = not (gained and turn.unfinished.any())
