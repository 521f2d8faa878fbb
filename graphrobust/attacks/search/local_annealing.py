"""Simulated annealing by exact local updates, for a model whose layers can be traced.

One move is tried at a time, in a few microseconds, and no pass of the model has to judge it.
Most fail on a rough trial, which looks only at the move's ends. The model itself confirms the
result, and if it disagrees with its traced layers the search goes on without them.
"""

from collections.abc import Iterator

import numpy as np

from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.local_moves import (
    FOR_FEW_COUNTED,
    Epoch,
    Ledger,
    MovePools,
    MoveSettings,
    Responses,
    try_flips,
    try_moves,
)
from graphrobust.attacks.search.local_updates import EXACT, SIGN, LocalState
from graphrobust.attacks.search.objective import NodeLoss, margins_and_rivals, node_losses
from graphrobust.attacks.search.sampling import geometric, stratified_sample
from graphrobust.attacks.search.tracing import traced_layers
from graphrobust.compute.jit import is_being_compiled

# Tuned on Cora. A pair is the value in the first epoch and that in the last.
_SOFTNESS = (0.4, 0.08)  # of a node's loss, in units of margin
_SOFTNESS_FOR_FEW = (2.0, 0.1)
_TEMPERATURE = (0.08, 0.025)  # in prices
_REHEATED = 0.4  # the progress at which it goes on from a full start, so as to keep its gains
_EPOCHS = (4, 30)  # the fewest and the most. Each has its own loss, temperature and pools
_LONGEST_EPOCH = 400_000  # moves. A long search has more epochs, since it can only stop between two
_RAMP = (0.15, 5)  # until the whole budget may be used: a share of the epochs, and the most
_STEERING = (3.0, 0.5)  # the most that an epoch moves the price's logarithm: in the ramp, and after
_WRONG_WEIGHT = 0.3  # how often a node that is wrong already is drawn, against others
_FOCUS = 4  # how much more often still, if few count and each has its own budget

_MOVES_FOR_A_FLIP = 5  # in one pass
_MOVES_FOR_MANY_FLIPS = (1600, 0.5)  # so many, and so many more for each flip
_COST_OF_ATTENTION = 2  # in moves
_REMEMBERED = 24  # partners of each node
_PROTOTYPES, _REFERENCES = 32, 12
_HARMLESS = 1e-4  # a rise of the loss that filling the budget may cause
_AGREEMENT = 0.003  # the most that a counted node's mean clean loss may differ from the model's
_DEPARTURE = 0.1  # and the most that the flips' effects may, as a share of those effects
_MOST_CANDIDATES = 50_000  # partners that one epoch draws from
_POOL = 2048
_FEW_COUNTED = 0.2  # of the graph's nodes


class LocalAnnealer:
    """Improves the evaluator's best flips, and leaves its edits alone."""

    def __init__(
        self, evaluator: Evaluator, state: LocalState, real: np.ndarray, rng: np.random.Generator
    ) -> None:
        """`real` has the model's own logits without any flip."""
        self._real = real
        self._evaluator = evaluator
        self._space = space = evaluator.space
        self._state = state
        self._rng = rng
        self._rng_state = rng.integers(2**63, size=1, dtype=np.uint64)
        self._counted = evaluator.objective.counted
        self._clean = np.empty((space.graph.nodes, state.classes), np.float32)
        state.renew(self._clean)
        self._logits = self._clean.copy()
        rules = space.rules
        self._ledger = Ledger.of(rules, len(state.flips))
        self._is_few = len(self._counted) < _FEW_COUNTED * space.graph.nodes
        self._owners = np.flatnonzero(rules.controlled & rules.open)
        self._has_own_budgets = self._is_few and rules.limits_each_node
        self._neighbours = space.victim.view.adjacency[self._owners]
        self._ease = (rules.open / (np.diff(space.graph.starts) + 1)).astype(np.float32)
        self._memory = np.zeros((space.graph.nodes, _REMEMBERED), np.int32)

    @staticmethod
    def of(evaluator: Evaluator, rng: np.random.Generator) -> "LocalAnnealer | None":
        """None unless the victim's traced layers give what it does, and the rules are quotas."""
        space, victim = evaluator.space, evaluator.victim_with()
        rules, most = space.rules, min(space.budget, space.graph.possible)
        if not (most and rules.fits_quotas and (rules.controlled & rules.open).any()):
            return None
        if (layers := traced_layers(victim)) is None:
            return None
        logits = evaluator.clean_logits
        if victim is not space.victim:
            logits = evaluator.logits(evaluator.best_flips[:0], keep_best=False)
        state = LocalState.of(layers, space.graph, logits, most)
        annealer = LocalAnnealer(evaluator, state, logits, rng)
        return annealer if annealer._agrees_when_clean() else None

    def run(self, passes: int) -> bool:
        """Cool down once, for the work of that many passes. Gives whether the model agreed."""
        evaluator, graph, budget = self._evaluator, self._space.graph, len(self._state.flips)
        base, each = _MOVES_FOR_MANY_FLIPS
        moves = int(min(_MOVES_FOR_A_FLIP * (budget + 20), base + each * budget))
        moves //= _COST_OF_ATTENTION if self._state.layers["heads"].any() else 1
        moves *= max(passes - evaluator.passes, 1)
        if is_being_compiled(try_flips):  # this process can compile the other loop meanwhile
            self._try_no_moves()
        responses = self._responses(moves)
        self._make(graph.pairs(evaluator.best_flips), self._loss(1.0), np.inf)
        count, unconfirmed = len(evaluator.best_flips), 0
        begin = _REHEATED if count > 0.9 * budget and not self._is_few else 0.0
        for progress, epoch in _schedule(moves, begin, count, budget, graph.nodes):
            if not (evaluator.goes_on() and self._anneal(epoch, progress, responses)):
                break
            unconfirmed += epoch.moves
            # A pass of the model takes less than a move for each of the graph's entries.
            if progress > 0.5 and unconfirmed > 4 * (graph.nodes + len(graph.entries)):
                unconfirmed = 0
                if not self._confirm():
                    return False
        self._fill()
        if not self._confirm():
            return False
        evaluator.count_passes(max(passes - evaluator.passes, 0))
        return True

    def _anneal(self, epoch: Epoch, progress: float, responses: Responses) -> bool:
        """Gives whether there was anything left to gain."""
        settings, softness = MoveSettings(), _SOFTNESS
        if self._is_few:
            settings, softness = FOR_FEW_COUNTED, _SOFTNESS_FOR_FEW
        loss = self._loss(geometric(*softness, progress))
        margins, rivals = margins_and_rivals(self._logits, loss.labels)
        if self._evaluator.objective.is_at_an_end(margins):
            return False
        pools = MovePools(*self._drawn(loss, margins), self._memory, rivals, responses)
        state, ledger = self._state, self._ledger
        try_moves(state, loss, ledger, pools, settings, epoch, self._rng_state)
        return True

    def _try_no_moves(self) -> None:
        """An empty epoch, which draws no random number."""
        loss, owners = self._loss(1.0), self._owners
        _, rivals = margins_and_rivals(self._logits, loss.labels)
        pools = MovePools(
            owners, owners[None], owners[None], self._memory, rivals, self._responses(0)
        )
        epoch = Epoch(0, 0.0, 0.0, 0.0, 0.0)
        try_moves(self._state, loss, self._ledger, pools, MoveSettings(), epoch, self._rng_state)

    def _loss(self, softness: float) -> NodeLoss:
        self._state.renew(self._logits)
        loss = self._evaluator.objective.loss(self._logits, softness)
        self._state.set_losses(node_losses(loss, self._logits))
        return loss

    def _drawn(
        self, loss: NodeLoss, margins: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Centres, partners and influential ones. Nodes that are right and have few edges pay."""
        rng, owners, nodes = self._rng, self._owners, len(margins)
        promise = loss.weights * np.where(margins > 0, np.float32(1), np.float32(_WRONG_WEIGHT))
        usual, beside = promise.mean(), self._neighbours @ (promise * self._ease)
        as_centre = (promise[owners] + 0.2 * beside + 0.01 * usual) * self._ease[owners]
        if self._has_own_budgets:  # they vie for nothing, so moves go where there is work left
            as_centre = np.where(margins[owners] > 0, _FOCUS, 1) * as_centre / self._ease[owners]
        centres = owners[stratified_sample(np.cumsum(as_centre), max(_POOL, 2 * len(owners)), rng)]

        others = np.arange(nodes)
        if nodes > _MOST_CANDIDATES:
            others = rng.integers(nodes, size=_MOST_CANDIDATES)
        clean, ease = self._clean[others], self._ease[others, None]
        leads = clean - np.sort(clean, axis=1)[:, -2:-1]  # above 0 only for the predicted class

        def by_class(weights: np.ndarray) -> np.ndarray:
            sums, size = np.cumsum((weights + 1e-9) * ease, 0, float), max(_POOL, len(others) // 2)
            return others[np.stack([stratified_sample(each, size, rng) for each in sums.T])]

        as_partner = (leads > 0) * (promise[others, None] + 0.1 * usual)
        return centres, by_class(as_partner), by_class(leads.clip(0) ** 3)

    def _responses(self, moves: int) -> Responses:
        """Measured on the clean graph, if most flips can turn both their ends and there is time.

        A node stands for the prototype that moves a few reference nodes most as it does.
        """
        graph, counted, enough = self._space.graph, self._counted, _PROTOTYPES + _REFERENCES
        pays = moves > 3 * enough * graph.nodes and len(counted) > 4 * enough
        if self._is_few or graph.directed or not pays or len(self._owners) < graph.nodes / 2:
            return Responses(np.zeros(graph.nodes, np.int64), np.zeros((graph.nodes, 1), "f"))
        from scipy.spatial.distance import cdist

        chances = self._ease[counted].astype(float) ** 2 + 1e-9
        drawn = self._rng.choice(counted, enough, replace=False, p=chances / chances.sum())
        prototypes, references = np.split(drawn, [_PROTOTYPES])

        def measured(partners: np.ndarray, softness: float, at_partners: bool) -> np.ndarray:
            loss, nodes = self._loss(softness), np.arange(graph.nodes)
            loss = loss._replace(weights=loss.weights * (np.isin(nodes, partners) == at_partners))
            loss = loss.linear() if at_partners else loss
            self._state.set_losses(node_losses(loss, self._logits))
            pairs = np.stack(np.meshgrid(partners, nodes), axis=-1).reshape(-1, 2)
            reach = -1 if at_partners else MoveSettings().hub
            return self._make(pairs, loss, -np.inf, reach).reshape(graph.nodes, -1)

        voices = measured(references, 1.0, at_partners=True)
        nearest = cdist(voices, voices[prototypes]).argmin(axis=1)
        return Responses(nearest, measured(prototypes, _SOFTNESS[0], at_partners=False))

    def _make(
        self, pairs: np.ndarray, loss: NodeLoss, tolerance: float, reach: int = EXACT
    ) -> np.ndarray:
        """Makes the allowed flips that raise the loss by less than this. Gives each one's rise."""
        rises = np.zeros(len(pairs), np.float32)
        try_flips(self._state, loss, self._ledger, pairs, tolerance, reach, rises)
        return rises

    def _fill(self) -> None:
        """What is left of the budget goes to random flips that cost the attack nothing."""
        if missing := len(self._state.flips) - len(self._ledger.rows_in_use()):
            rng, draws = self._rng, 8 * missing + 64
            ends = rng.choice(self._owners, draws), rng.integers(len(self._clean), size=draws)
            self._make(rng.permuted(np.stack(ends, axis=1), axis=1), self._loss(0.1), _HARMLESS)

    def _agrees_when_clean(self) -> bool:
        if not np.isfinite(self._clean).all():
            return False
        loss = self._loss(1.0)
        gaps = node_losses(loss, self._real) - node_losses(loss, self._clean)
        return bool(abs(gaps).sum() <= _AGREEMENT * loss.weights.sum())

    def _confirm(self) -> bool:
        """Runs the model on the flips. Their effects are compared, since few nodes may have any."""
        rows = self._ledger.rows_in_use()
        flips = np.sort(self._space.graph.keys(self._state.flips[rows, :SIGN]))
        after, loss = self._evaluator.logits(flips), self._loss(1.0)
        real = node_losses(loss, after) - node_losses(loss, self._real)
        traced = node_losses(loss, self._logits) - node_losses(loss, self._clean)
        return bool(abs(real - traced).sum() <= _DEPARTURE * abs(traced).sum() + _AGREEMENT)


def _schedule(
    moves: int, begin: float, count: int, budget: int, nodes: int
) -> Iterator[tuple[float, Epoch]]:
    """Each epoch with its progress from `begin` to 1, for a search that starts with `count` flips.

    The budget opens gradually, so that the first flips are chosen at a high price. A little of it
    stays free until the last epoch, or no move could add a flip.
    """
    epochs = int(np.clip(moves // (2 * budget + 200 + nodes // 4), *_EPOCHS))
    epochs = max(epochs, moves // _LONGEST_EPOCH)
    ramp, most = min(_RAMP[0] * epochs, _RAMP[1]), 0.995 * budget - 0.5
    first = min(count, most)
    for number in range(epochs):
        progress = begin + (1 - begin) * number / (epochs - 1)
        temperature, last = 0.0, budget + 1.0
        if number < epochs - 1:
            temperature = geometric(*_TEMPERATURE, progress)
            last = max(min((number + 1) / ramp, 1) * most, first)
        steering = min(_STEERING[last < first + 1] * epochs / moves, 0.01)
        yield progress, Epoch(moves // epochs, temperature, float(first), float(last), steering)
        first = last
