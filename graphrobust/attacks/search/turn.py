"""One turn of the search for feature edits. A pass tries an edit at many nodes that lie apart."""

import numpy as np
from scipy.special import expit, softmax

from graphrobust.attacks.search.costs import Costs, margins, node_costs
from graphrobust.attacks.search.influence import Influence
from graphrobust.attacks.search.options import NONE, Options, Plan, Slots, options_for
from graphrobust.attacks.search.stage import Stage
from graphrobust.attacks.search.survey import Slopes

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

    def __init__(self, stage: Stage, influence: Influence, rng: np.random.Generator) -> None:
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
        self._costs: Costs = self._ledger.goal.costs(self._scores, _SOFTNESS)

    def begin(self, slopes: Slopes, count: int) -> None:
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

    def _options_at(self, rows: np.ndarray, slopes: Slopes, count: int) -> Options:
        nodes = self._stage.nodes[self._nodes[rows]]
        return options_for(self._rules, nodes, self._wishes()[rows], slopes, count)

    def _plan_again(self, rows: np.ndarray, slopes: Slopes) -> None:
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
