"""Simulated annealing over sets of flips, with many moves tested in each forward pass."""

import numpy as np

from graphrobust.attacks.search.credit import accepted, credits
from graphrobust.attacks.search.forecast import Examples, Forecast, Forecaster
from graphrobust.attacks.search.goal import Costs, margins, node_costs
from graphrobust.attacks.search.ledger import Ledger
from graphrobust.attacks.search.links import Links
from graphrobust.attacks.search.moves import Draw, Moves, State, claim_all, draw_moves
from graphrobust.attacks.search.tune import P


class Annealer:
    def __init__(self, ledger: Ledger, rng: np.random.Generator) -> None:
        self.ledger = ledger
        self.rng = rng
        self.clean = ledger.victim.links
        self.flips = ledger.best
        self.price = 0.0
        scores = ledger.scores(self.flips[:0])
        alone = ledger.scores(ledger.victim.edges, judge=False)
        self.forecaster = Forecaster(self.clean, scores, alone)

    def run(self, passes: int) -> None:
        ledger, first = self.ledger, self.ledger.passes
        while ledger.passes < passes - 1 and ledger.lowest > 0:
            self._round((ledger.passes - first) / (passes - first))
        ledger.outputs(self.flips)

    def _round(self, progress: float) -> None:
        """One pass on the graph as it stands, and then a few that try moves on it."""
        ledger, rng, base = self.ledger, self.rng, self.flips
        scores = ledger.scores(base)
        costs = ledger.goal.costs(scores, P["tau0"] * (P["tau1"] / P["tau0"]) ** progress)
        temperature = P["t0"] * (P["t1"] / P["t0"]) ** progress
        flipped = Links.none(self.clean.nodes, self.clean.directed).toggled(base)
        state = State(self.clean.toggled(base), flipped, scores, node_costs(costs, scores))
        forecast = self.forecaster.on(state.graph)
        target = max(len(base), int(np.ceil(ledger.budget * min(1, (progress + 1e-3) / P["ramp"]))))
        target = min(target, ledger.budget)
        taken = np.zeros(len(scores), np.int8)
        examples = []
        for draw in self._draws(state, costs, forecast):
            moves = draw_moves(state, costs, forecast, draw, taken.copy(), rng)
            if not len(moves.keys):
                continue
            tried = ledger.scores(np.setxor1d(base, moves.keys, assume_unique=True), judge=False)
            credit = credits(state.graph, moves, node_costs(costs, tried) - state.cost, P["hops"])
            credit -= temperature * self.price * rng.exponential(size=len(credit))
            spent = np.bincount(moves.move, moves.spent)
            keep, price = accepted(credit, spent, target - len(self.flips))
            self.price += 0.05 * (price - self.price)
            kept = keep[moves.move]
            self.flips = np.setxor1d(self.flips, moves.keys[kept], assume_unique=True)
            ends = np.concatenate([moves.centres[kept], moves.entries[kept] >> 1])
            claim_all(state.graph, costs.weights, taken, ends, P["share"])
            examples.append(_examples(moves, state, tried))
        if examples:
            self.forecaster.learn(forecast, Examples(*map(np.concatenate, zip(*examples))))

    def _draws(self, state: State, costs: Costs, forecast: Forecast) -> list[Draw]:
        rng, nodes, trials = self.rng, self.clean.nodes, P["trials"]
        leads, rivals = margins(state.scores, costs.labels)
        ease = (np.diff(state.graph.starts) + 1.0) ** -P["power"]
        standing = np.where(leads > 0, 1, P["fallen"]) * costs.weights
        attempts = max(int(P["attempts"] * nodes), 8)
        undoing = min(int(attempts * (P["drop"] + P["rewire"])), 2 * len(state.flipped.entries))
        partners = _sample((standing + 0.1 * standing.mean()) * ease, nodes, rng)
        centres = _sample((standing + 0.02 * standing.mean()) * ease, trials * attempts, rng)
        loud = forecast.sends[-1] * forecast.voice[0][:, None]
        count = min(nodes, max(64, nodes // 40))
        elite = np.argpartition(-loud.T, count - 1, axis=1)[:, :count]
        elite = np.ascontiguousarray(rng.permuted(elite, axis=1))
        owners = np.repeat(np.arange(nodes), np.diff(state.flipped.starts))
        draws = []
        for own in centres.reshape(trials, attempts):
            undone = np.full(attempts, -1)
            if undoing:
                at = rng.choice(attempts, undoing, replace=False)
                which = rng.integers(len(owners), size=undoing)
                own[at], undone[at] = owners[which], state.flipped.entries[which]
            draws.append(
                Draw(
                    own,
                    undone,
                    partners,
                    elite,
                    rivals,
                    P["tries"],
                    self.ledger.budget,
                    self.price,
                    P["drop"] / (P["drop"] + P["rewire"]),
                    P["share"],
                    P["many"],
                    P["screen"],
                    P["remove"],
                    P["elite"],
                )
            )
        return draws


def _sample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Nodes in a random order, each about as often as its weight says."""
    bounds = np.cumsum(weights)
    copies = np.diff((bounds * (count / bounds[-1]) + rng.random()).astype(np.int64), prepend=0)
    return rng.permutation(np.resize(np.repeat(np.arange(len(weights)), copies), count))


def _examples(moves: Moves, state: State, tried: np.ndarray) -> Examples:
    single = np.bincount(moves.move)[moves.move] == 1
    backwards = 2 * moves.centres + ((moves.entries & 1) ^ state.graph.directed)
    nodes = np.concatenate([moves.centres[single], moves.entries >> 1])
    entries = np.concatenate([moves.entries[single], backwards])
    signs = np.concatenate([moves.signs[single], moves.signs])
    return Examples(nodes, entries, signs, tried.take(nodes, 0) - state.scores.take(nodes, 0))
