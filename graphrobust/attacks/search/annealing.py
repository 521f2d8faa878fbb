"""Simulated annealing over sets of flips, with many moves tested in each forward pass."""

import copy
import math

import numpy as np

from graphrobust.attacks.search.adjacency_lists import AdjacencyLists
from graphrobust.attacks.search.effect_model import OWN, Examples, Forecaster, examples_of
from graphrobust.attacks.search.evaluator import SearchSpace
from graphrobust.attacks.search.objective import margins, node_losses
from graphrobust.attacks.search.probing import FILTERED_SHARE, WITHOUT_EFFECT, EdgeProbe
from graphrobust.attacks.search.proposals import (
    FEW_NODES,
    FOR_FEW_NODES,
    SETTINGS,
    AnnealingState,
    Claims,
    FlipLimits,
    Moves,
    Sampler,
    alike_nodes,
    auction,
    between,
    claim_all,
    credits,
    draw_moves,
    owners_of,
)

_ROUNDS_WITHOUT_EFFECT = 20  # after which a model is taken to ignore the edges


class Annealer:
    """Goes on from the ledger's best flips.

    A round runs the model on the graph as it stands, then a few times with moves on trial, and
    once more with only the best of those. That last pass has few moves to confuse each other.
    """

    def __init__(
        self, stage: SearchSpace, rng: np.random.Generator, survey: EdgeProbe | None = None
    ) -> None:
        """Without a `survey` it learns about the model from its own moves alone."""
        self._stage = stage
        self._ledger = ledger = stage.ledger
        self._rng = rng
        self._settings = SETTINGS
        self._clean = ledger.victim.links
        self._flips = ledger.best
        self._price = 0.0  # of one flip, in cost
        self._shared = np.zeros(self._clean.nodes, dtype=bool)
        self._alike = np.empty((0, 1), np.int64)
        self._added = self._filtered = 0
        self._surveyed = survey is not None
        if survey is None:
            alone = ledger.scores_without_edges()
            self._forecaster = Forecaster(self._clean, ledger.clean_scores, alone)
            self._uses_edges = not np.array_equal(alone, ledger.clean_scores)
        else:
            self._begin_from(survey)

    def _begin_from(self, survey: EdgeProbe) -> None:
        counted, rules = self._ledger.goal.counted, self._stage.rules
        self._forecaster = copy.deepcopy(survey.forecaster)
        self._uses_edges = survey.uses_edges
        if survey.least_cosine is not None:
            self._find_alike()
        if len(counted) < FEW_NODES * self._clean.nodes:
            self._settings = FOR_FEW_NODES
        # Moves that meet at such a node cannot break a rule together.
        self._shared = rules.unlimited
        self._shared[counted] = False

    def run(self, passes: int) -> None:
        """Until the ledger has counted about that many."""
        ledger, first, rounds = self._ledger, self._ledger.passes, 0
        self._flips = ledger.best
        while ledger.lowest > 0 and (self._uses_edges or rounds < _ROUNDS_WITHOUT_EFFECT):
            self._round((ledger.passes - first) / max(passes - first, 1), passes - ledger.passes)
            rounds += 1
            if ledger.passes >= passes - 3:
                break
        ledger.outputs(self._flips)

    def _round(self, progress: float, passes_left: int) -> None:
        settings, budget = self._settings, self._ledger.budget
        state = self._state(between(*settings.softness, progress))
        temperature = self._price * between(*settings.temperature, progress)
        # The budget opens gradually, so that the first flips are chosen at a high price.
        opened = math.sqrt(min(1, (progress + 5 / max(passes_left, 5)) / settings.ramp))
        room = max(math.ceil(opened * budget) - len(self._flips), 0)

        moves, luck = self._shortlist(state, temperature, room)
        if not len(luck):
            self._price *= 0.9
            return
        tried = self._ledger.scores(self._with(moves))
        owners = owners_of(state.graph, moves, 3)
        credit = credits(owners, node_losses(state.costs, tried) - state.cost)
        keep, price = auction(credit - luck, moves.spending, room)
        self._price += 0.1 * (price - self._price)
        self._flips = self._with(moves.only(keep))

    def _state(self, softness: float) -> AnnealingState:
        scores = self._ledger.scores(self._flips)
        graph = self._clean.toggled(self._flips)
        flipped = AdjacencyLists.none(graph.nodes, graph.directed).toggled(self._flips)
        costs = self._ledger.goal.costs(scores, softness)
        leads, rivals = margins(scores, costs.labels)
        cost = node_losses(costs, scores)
        forecast = self._forecaster.on(graph)
        return AnnealingState(
            graph, flipped, scores, leads, rivals, costs, cost, forecast, self._limits()
        )

    def _limits(self) -> FlipLimits:
        rules = self._stage.rules_after(self._flips)
        by_node = (rules.controlled, *rules.quotas().left[:0:-1], self._shared)
        return FlipLimits(rules.additions, rules.removals, *by_node)

    def _shortlist(
        self, state: AnnealingState, temperature: float, room: int
    ) -> tuple[Moves, np.ndarray]:
        """The moves that did well on trial, and the luck that annealing grants to each."""
        settings, price = self._settings, self._price
        sampler = Sampler(state, settings, self._rng)
        pools = sampler.pools(self._alike)
        marks = np.zeros(state.graph.nodes, np.int8)
        taken = Claims(marks, state.costs.weights > 0, self._shared, settings.closeness)
        listed, lucks, examples = [], [], []
        for _ in range(settings.trials):
            attempts = sampler.attempts(price, self._ledger.budget)
            moves = draw_moves(state, pools, attempts, taken._replace(marks=marks.copy()), settings)
            if not len(moves.keys):
                listed.append(moves)
                lucks.append(np.empty(0))
                continue
            tried = self._ledger.scores(self._with(moves), judge=len(moves.keys) < 10)
            owners = owners_of(state.graph, moves, 2)
            credit = credits(owners, node_losses(state.costs, tried) - state.cost)
            luck = temperature * self._rng.exponential(size=len(credit))
            spending = moves.spending
            good = credit - luck + price * (spending - settings.leniency) < 0
            good |= auction(credit - luck, spending, room)[0]
            listed.append(moves.only(good))
            lucks.append(luck[good])
            claim_all(taken, state.graph, listed[-1].centres, listed[-1].partners)
            examples.append(_examples(state, moves, tried - state.scores, owners))
            self._uses_edges = self._uses_edges or bool(credit.any())
        if examples:
            self._learn(state, Examples(*map(np.concatenate, zip(*examples, strict=True))))
        return Moves.joined(listed), np.concatenate(lucks)

    def _learn(self, state: AnnealingState, examples: Examples) -> None:
        self._forecaster.learn(state.forecast, examples, self._settings.learning_rate)
        if self._surveyed or len(self._alike) or self._added > 2000:
            return
        moved = abs(examples.changes[:, OWN]).max(axis=1)
        if not len(moved):
            return
        self._added += len(moved)
        self._filtered += int(np.sum(moved <= WITHOUT_EFFECT * moved.mean()))
        if self._uses_edges and self._filtered > FILTERED_SHARE * self._added > 50:
            self._find_alike()

    def _find_alike(self) -> None:
        classes = self._ledger.clean_scores.argmax(axis=1)
        self._alike = alike_nodes(self._ledger.victim.view.x, classes, self._rng)

    def _with(self, moves: Moves) -> np.ndarray:
        return np.setxor1d(self._flips, moves.keys, assume_unique=True)


def _examples(
    state: AnnealingState, moves: Moves, moved: np.ndarray, owners: np.ndarray
) -> Examples:
    """From both ends of each new edge, except from centres that had other flips too."""
    added = moves.signs > 0
    lone = added & (np.bincount(moves.move)[moves.move] == 1)
    backwards = 2 * moves.centres + ((moves.entries & 1) ^ state.graph.directed)
    nodes = np.concatenate([moves.centres[lone], moves.entries[added] >> 1])
    entries = np.concatenate([moves.entries[lone], backwards[added]])
    return examples_of(state.graph, state.forecast, nodes, entries, moved, owners)
