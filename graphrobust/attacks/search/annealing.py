"""Simulated annealing over sets of flips, with many moves tested in each forward pass.

A round takes five passes. One runs the graph as it stands. Three *trial* passes each test a batch
of moves. The last confirms those that did well, now with few others to confuse them, and the best
are accepted. The budget acts as a *price* on each flip, in units of loss, which a move must earn.
"""

import copy
import math

import numpy as np

from graphrobust.attacks.search.effect_model import DIRECT, EffectModel, Observations, observe
from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.moves import (
    Moves,
    Reservations,
    attribute,
    reserve_all,
    sum_by_cause,
)
from graphrobust.attacks.search.objective import margins_and_rivals, node_losses
from graphrobust.attacks.search.probing import FILTERED_SHARE, WITHOUT_EFFECT, EdgeProbe
from graphrobust.attacks.search.proposals import (
    FOR_FEW_COUNTED,
    AnnealingState,
    ProposalSettings,
    Proposer,
    similar_nodes,
)
from graphrobust.attacks.search.sampling import geometric
from graphrobust.attacks.search.suggestions import suggested_partners

# Tuned on Cora and Chameleon. A pair is the value at the first pass and that at the last.
_TRIALS = 3  # passes that test moves, for each pass that confirms the best of them
_SOFTNESS = (1.0, 0.1)  # of a node's loss, in units of margin
_TEMPERATURE = (0.1, 0.02)  # in prices
_RAMP = 0.2  # the share of the passes after which the whole budget may be used
_LENIENCY = 0.15  # a trial's move goes on to be confirmed if it loses less, in prices
_LEARNING_RATE = 0.3  # of a node's own terms in the effect model
_SUGGESTIONS_LAST = 4  # rounds

_NO_ROWS = np.empty((0, 1), np.int64)
_FEW_COUNTED = 0.2  # of the graph's nodes
_ROUNDS_WITHOUT_EFFECT = 20  # after which a victim is taken to ignore the edges


class Annealer:
    """Improves the evaluator's best flips, and leaves its edits alone.

    Without a `probe` it learns about the victim from its own moves alone.
    """

    def __init__(
        self, evaluator: Evaluator, rng: np.random.Generator, probe: EdgeProbe | None = None
    ) -> None:
        self._evaluator = evaluator
        self._space = space = evaluator.space
        self._rng = rng
        self._flips = evaluator.best_flips
        self._price = 0.0
        self._settings = ProposalSettings()
        self._shareable = np.zeros(space.graph.nodes, dtype=bool)
        self._similar = self._suggested = _NO_ROWS
        self._takes_suggestions = False
        self._is_probed = probe is not None
        self._edges_added = self._edges_without_effect = 0
        if probe is None:
            edgeless = evaluator.logits_without_edges()
            self._effect_model = EffectModel(space.graph, evaluator.clean_logits, edgeless)
            self._uses_edges = not np.array_equal(edgeless, evaluator.clean_logits)
            return
        self._effect_model = copy.deepcopy(probe.effect_model)
        self._uses_edges = probe.uses_edges
        if probe.least_cosine is not None:
            self._find_similar()
        counted = evaluator.objective.counted
        if len(counted) < _FEW_COUNTED * space.graph.nodes:
            self._settings, self._takes_suggestions = FOR_FEW_COUNTED, True
        self._shareable[space.rules.unlimited] = True  # moves that meet there break no rule
        self._shareable[counted] = False

    def run(self, passes: int) -> None:
        """Cool down once, until the evaluator has counted about that many passes."""
        evaluator, first, rounds = self._evaluator, self._evaluator.passes, 0
        self._flips = evaluator.best_flips
        while evaluator.goes_on() and (self._uses_edges or rounds < _ROUNDS_WITHOUT_EFFECT):
            progress = (evaluator.passes - first) / max(passes - first, 1)
            self._round(rounds, progress, passes - evaluator.passes)
            rounds += 1
            if evaluator.passes >= passes - 3:
                break
        if rounds:
            evaluator.outputs(self._flips)

    def _round(self, number: int, progress: float, passes_left: int) -> None:
        state = self._state(geometric(*_SOFTNESS, progress))
        if self._takes_suggestions and number % _SUGGESTIONS_LAST == 0:
            found = suggested_partners(self._evaluator, self._flips, state.logits, self._rng)
            self._takes_suggestions = found is not None
            self._suggested = _NO_ROWS if found is None else found
        temperature = self._price * geometric(*_TEMPERATURE, progress)
        # The budget opens gradually, so that the first flips are chosen at a high price.
        opened = math.sqrt(min(1, (progress + 5 / max(passes_left, 5)) / _RAMP))
        flips_free = max(math.ceil(opened * self._space.budget) - len(self._flips), 0)

        moves, noise = self._trials(state, temperature, flips_free)
        allowed = self._allowed(moves, np.ones(len(noise), dtype=bool))
        if not allowed.all():
            moves, noise = moves.only(allowed), noise[allowed]
        if not len(noise):
            self._price *= 0.9
            return
        logits = self._evaluator.logits(self._flips_after(moves))
        causes = attribute(state.graph, moves, 3)
        changes = sum_by_cause(causes, node_losses(state.loss, logits) - state.losses)
        accepted, price = select_moves(changes - noise, moves.net_flips, flips_free)
        self._price += 0.1 * (price - self._price)
        self._flips = self._flips_after(moves.only(self._allowed(moves, accepted)))

    def _state(self, softness: float) -> AnnealingState:
        self._evaluator.redraw()
        logits = self._evaluator.logits(self._flips)
        graph = self._space.graph.toggled(self._flips)
        flipped = graph.without_edges().toggled(self._flips)
        loss = self._evaluator.objective.loss(logits, softness)
        margins, rivals = margins_and_rivals(logits, loss.labels)
        if (labelled := self._space.labelled) is not None:
            # A node of another type serves the rival of a counted neighbour that is still right.
            nodes, near = graph.rows, graph.partners
            serves = ~labelled[nodes] & (loss.weights[near] > 0) & (margins[near] > 0)
            rivals[nodes[serves]] = rivals[near[serves]]
        losses, effects = node_losses(loss, logits), self._effect_model.on(graph)
        return AnnealingState(graph, flipped, logits, margins, rivals, loss, losses, effects)

    def _trials(
        self, state: AnnealingState, temperature: float, flips_free: int
    ) -> tuple[Moves, np.ndarray]:
        """The moves that did well on trial, and the noise that is taken off each one's loss.

        Exponential noise is the Metropolis rule: a move that loses d passes with exp(−d / T).
        """
        settings, price, space = self._settings, self._price, self._space
        rules = space.rules_after(self._flips)
        proposer = Proposer(
            state,
            space,
            rules,
            self._shareable,
            self._similar,
            self._suggested,
            settings,
            self._rng,
        )
        marks = np.zeros(state.graph.nodes, np.int8)
        reserved = Reservations(marks, state.loss.weights > 0, self._shareable, settings.closeness)
        passed, noises, observed = [], [], []
        for _ in range(_TRIALS):
            moves = proposer.propose(reserved, price, self._space.budget)
            allowed = self._allowed(moves, np.ones(len(moves.net_flips), dtype=bool))
            if not allowed.all():
                moves = moves.only(allowed)
            if not len(moves.keys):
                passed.append(moves)
                noises.append(np.empty(0))
                continue
            few = len(moves.keys) < 10  # a large batch is seldom the best, and scoring takes time
            logits = self._evaluator.logits(self._flips_after(moves), keep_best=few)
            causes = attribute(state.graph, moves, 2)
            changes = sum_by_cause(causes, node_losses(state.loss, logits) - state.losses)
            noise = temperature * self._rng.exponential(size=len(changes))
            net_flips = moves.net_flips
            good = changes - noise + price * (net_flips - _LENIENCY) < 0
            good |= select_moves(changes - noise, net_flips, flips_free)[0]
            passed.append(moves.only(good))
            noises.append(noise[good])
            reserve_all(reserved, state.graph, passed[-1].centres, passed[-1].partners)
            observed.append(_observe(state, moves, logits - state.logits, causes))
            self._uses_edges = self._uses_edges or bool(changes.any())
        if observed:
            observations = Observations(*map(np.concatenate, zip(*observed, strict=True)))
            self._effect_model.learn(state.effects, observations, _LEARNING_RATE)
            self._watch_for_a_filter(observations)
        return Moves.joined(passed), np.concatenate(noises)

    def _allowed(self, moves: Moves, chosen: np.ndarray) -> np.ndarray:
        """The mask `chosen` without the moves that break a rule which the proposer cannot see."""
        while not self._space.rules.fits_quotas and chosen.any():
            keys, is_new = moves.keys, chosen[moves.move] & (moves.spent > 0)
            staying = np.setdiff1d(self._flips, keys[chosen[moves.move]])
            refused = is_new & ~np.isin(keys, self._space.take(keys[is_new], staying, len(keys)))
            if not refused.any():
                break
            # A refused move no longer undoes its flips, so the others are checked again.
            chosen = chosen & (np.bincount(moves.move, refused) == 0)
        return chosen

    def _watch_for_a_filter(self, observations: Observations) -> None:
        """If many new edges have no effect, the victim is taken to drop those of unlike nodes."""
        if self._is_probed or len(self._similar) or self._edges_added > 2000:
            return
        sizes = abs(observations.changes[:, DIRECT]).max(axis=1)
        if not len(sizes):
            return
        self._edges_added += len(sizes)
        self._edges_without_effect += int(np.sum(sizes <= WITHOUT_EFFECT * sizes.mean()))
        suspicious = FILTERED_SHARE * self._edges_added
        if self._uses_edges and self._edges_without_effect > suspicious > 50:
            self._find_similar()

    def _find_similar(self) -> None:
        classes = self._evaluator.clean_logits.argmax(axis=1)
        self._similar = similar_nodes(self._space.victim.view.x, classes, self._rng)

    def _flips_after(self, moves: Moves) -> np.ndarray:
        return np.setxor1d(self._flips, moves.keys, assume_unique=True)


def select_moves(
    changes: np.ndarray, net_flips: np.ndarray, flips_free: int
) -> tuple[np.ndarray, float]:
    """The moves that pay, at the lowest price of a flip at which they fit; and that price."""
    accepted = (changes < 0) | ((changes == 0) & (net_flips >= 0))
    excess = net_flips[accepted].sum() - flips_free
    if excess <= 0:
        return accepted, 0.0
    # As the price rises, moves that spend flips drop out, and moves that save some come in.
    turning = np.flatnonzero(np.where(accepted, net_flips > 0, net_flips < 0))
    prices = -changes[turning] / net_flips[turning]
    order = np.argsort(prices, kind="stable")
    count = np.searchsorted(np.cumsum(abs(net_flips[turning[order]])), excess) + 1
    accepted[turning[order[:count]]] ^= True
    return accepted, float(prices[order[:count]].max())


def _observe(
    state: AnnealingState, moves: Moves, moved: np.ndarray, causes: np.ndarray
) -> Observations:
    """From both ends of each new edge, except from centres that had other flips too."""
    added = moves.signs > 0
    lone = added & (np.bincount(moves.move)[moves.move] == 1)
    backwards = state.graph.sides.reversed(moves.centres, moves.entries)
    nodes = np.concatenate([moves.centres[lone], moves.partners[added]])
    entries = np.concatenate([moves.entries[lone], backwards[added]])
    return observe(state.graph, state.effects, nodes, entries, moved, causes)
