"""The search for feature edits. One pass tries an edit at each of many nodes that lie apart."""

import numpy as np
from scipy import sparse

from graphrobust.attacks.rules import UNLIMITED
from graphrobust.attacks.search.costs import Costs, margins, node_costs
from graphrobust.attacks.search.options import NONE, Options, Plan, Slots, options_for
from graphrobust.attacks.search.stage import Stage
from graphrobust.attacks.search.survey import Slopes

_SOFTNESS = 0.5
_FALLEN = 0.05  # how much a node that is wrong already counts, against a right one
_OPTIONS = (8, 96)  # the fewest and the most at a node, beyond those that fill its slots
_IN_BETWEEN = 24  # trials of other values for a node's real columns


class Editor:
    """Goes on from the ledger's best edits, and leaves its flips alone."""

    def __init__(self, stage: Stage, slopes: Slopes, rng: np.random.Generator) -> None:
        self._stage = stage
        self._slopes = slopes
        self._rng = rng
        self.levelled_off = True

    def run(self, passes: int) -> None:
        """Until every option was tried, or the ledger has counted about that many."""
        ledger = self._stage.ledger
        nodes, reach = self._editors()
        if not len(nodes):
            return
        before = ledger.lowest
        turn = _Turn(self._stage, nodes, reach, self._rng)
        turn.begin(self._slopes, int(np.clip((passes - ledger.passes) // 3, *_OPTIONS)))
        while turn.unfinished.any() and ledger.lowest > 0 and ledger.passes < passes:
            turn.round()
        turn.end()
        gained = before - ledger.lowest > 0.05 * abs(ledger.lowest)
        self.levelled_off = not (gained and turn.unfinished.any())

    def _editors(self) -> tuple[np.ndarray, sparse.csr_array]:
        """The nodes to edit, and for each a row that marks the counted nodes nearest to it."""
        stage, ledger = self._stage, self._stage.ledger
        assert stage.feature_rules is not None
        counts = np.zeros(len(stage.nodes), np.float32)
        counts[ledger.goal.counted] = 1
        editable = stage.feature_rules.editable[stage.nodes]
        if stage.feature_rules.total != UNLIMITED:  # then the targets' own columns do most
            editable = editable & (counts > 0)
        nodes = np.flatnonzero(editable)
        adjacency = ledger.victim.links.toggled(ledger.best).matrix()
        closed = adjacency + sparse.eye_array(len(counts), format="csr")
        near = closed @ sparse.diags_array(counts)
        is_far = near[nodes].sum(axis=1) == 0
        further = sparse.diags_array(is_far.astype(np.float32)) @ adjacency[nodes] @ near
        reach = sparse.csr_array((near[nodes] + further) > 0, dtype=np.float32)
        matter = np.flatnonzero(np.diff(reach.indptr))
        return nodes[matter], reach[matter]


class _Turn:
    """Each node begins with the options that the survey favours, and then takes its own steps.

    It empties each slot in turn, to see its worth. It tries each option in the slot that is worth
    least, and at last values between the options. It keeps a change that lowers the cost near it.
    """

    def __init__(
        self, stage: Stage, nodes: np.ndarray, reach: sparse.csr_array, rng: np.random.Generator
    ) -> None:
        assert stage.feature_rules is not None
        self._stage = stage
        self._rules = stage.feature_rules
        self._ledger = stage.ledger
        self._flips = stage.ledger.best
        self._nodes = nodes
        self._reach = reach
        self._rng = rng
        self._slots = Slots(self._rules, self._ledger.victim.view.x, nodes)
        self._plan = self._slots.plan_of(self._ledger.edits)
        self._worth = np.zeros(self._plan.features.shape)
        self._steps = np.zeros(len(nodes), np.int64)
        self._scores = self._scores_of(self._plan)
        self._costs: Costs = self._ledger.goal.costs(self._scores, _SOFTNESS)

    def begin(self, slopes: Slopes, count: int) -> None:
        """Chooses `count` options for each node, and fills the empty slots."""
        graph_nodes, slots = self._stage.nodes[self._nodes], self._slots.count
        self._options = options_for(self._rules, graph_nodes, self._wishes(), slopes, slots + count)
        offered = self._options.features != NONE
        has_real = (offered & ~self._rules.binary[self._options.features]).any(axis=1)
        self._offered = offered.sum(axis=1)
        self._last_step = slots + self._offered + has_real * _IN_BETWEEN
        self._last_step[self._offered == 0] = 0

        filled = _filled(self._plan, self._options, self._slots)
        scores = self._scores_of(filled)
        if self._change(scores).sum() <= 0:
            self._plan, self._scores = filled, scores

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
        urgency = self._reach @ self._standing() + self._standing()[self._nodes] * 4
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
        refines = rng.random((len(rows), 1)) < 0.7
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
        labels = self._costs.labels
        _, rivals = margins(self._scores, labels)
        unit = np.eye(self._scores.shape[1])
        wishes = self._standing()[:, None] * (unit[rivals] - unit[labels])
        own = wishes[self._nodes]
        return np.hstack([own, self._reach @ wishes - own])

    def _standing(self) -> np.ndarray:
        leads, _ = margins(self._scores, self._costs.labels)
        return np.where(leads > 0, 1, _FALLEN) * self._costs.weights

    def _change(self, scores: np.ndarray) -> np.ndarray:
        return node_costs(self._costs, scores) - node_costs(self._costs, self._scores)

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
