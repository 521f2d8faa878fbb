"""The search's rounds: try many moves in one pass, credit each, and keep the flips worth most."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.pairs.costs import PairCosts, Standing
from graphrobust.attacks.pairs.proposals import PairProposer
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.edges import contains, in_part
from graphrobust.graphs.items import OWN_VALUES, ItemNodes
from graphrobust.support.progress import track

_BLUR = (0.1, 0.04)  # of the costs, at the start and at the end
_REACH = 0.15  # how far a flip may lower a margin, for choosing where to try one
_NODES_A_MOVE = 8
_MOST_MOVES = 2000
_FEW_MOVES = 4  # so few in a round must gain. More may lose a little, which lets the search move on
_RETESTED = 0.2  # the share of the moves that take a flip back, to learn what it is worth now
_SECOND_HOP = 0.3
_TRIALS = 3  # passes that try moves in a round
_PROFILE_EVERY = 12  # rounds
_FILLING_DRAWS = 20
_NONE = np.empty(0, np.int64)


class _State(NamedTuple):
    """Sorted keys of flips, what each was last found `worth`, and what the model then gives."""

    flips: np.ndarray
    worth: np.ndarray
    standing: Standing
    value: float


class _PairMoves(NamedTuple):
    """Each adds a flip by its key, or drops one by its place, or both. −1 stands for none."""

    added: np.ndarray
    dropped: np.ndarray
    kinds: np.ndarray
    ends: np.ndarray


class PairSearch:
    """Lowers the metric of the `victim`'s pairs, which have these `labels`.

    The result is the best graph that the model was really run on, by the metric itself.
    """

    def __init__(self, task: AttackTask, victim: Victim, labels: np.ndarray, seed: int = 0) -> None:
        assert victim.view.items
        self._task = task
        self._victim = victim
        self._items = victim.view.items
        self._links = victim.links
        self._rules = task.allowed_changes()
        self._rng = task.rng(7 + 16 * seed + 64 * (0 if task.goal is None else 1 + task.goal[0]))
        self._costs = PairCosts(task.metric, labels, self._scores(_NONE, self._shown(task)))
        is_symmetric = self._items.task == "link" and not task.graph.directed
        self._proposer = PairProposer(self._items.pairs, is_symmetric, self._rng)
        self._at_nodes = self._items.matrix(self._links.nodes).T.tocsr().astype(np.float32)
        self.passes = 0

    def run(self, passes: int, starts: tuple[np.ndarray, ...]) -> np.ndarray:
        """The flips, k × 2, those worth most first."""
        task = self._task
        begun = [np.sort(self._links.keys(in_part(each, task.nodes))) for each in starts]
        states = [self._state(each, np.full(len(each), np.inf)) for each in [_NONE, *begun]]
        state = best = min(states, key=self._rank)
        first, last = _BLUR
        first = first if state is states[0] else (first * last) ** 0.5
        with track(f"search, {task.budget:,} flips", passes) as advance:
            for number in range(passes):
                is_won = best.value == 0 and bool((best.standing.margin < 0).all())
                is_won &= len(best.flips) == task.budget
                if self.passes >= passes or is_won or task.out_of_time():
                    break
                before = self.passes
                if number % _PROFILE_EVERY == 0:
                    self._proposer.ask(partial(self._asked, state.flips), self._links.nodes)
                trials = int(np.clip(passes - self.passes - 1, 1, _TRIALS))
                state = self._round(state, first * (last / first) ** (before / passes), trials)
                best = min(best, state, key=self._rank)
                advance(self.passes - before)
        best = self._filled(best)
        return self._links.pairs(best.flips[np.argsort(-best.worth, kind="stable")])

    def improved_values(self, flips: np.ndarray, values: np.ndarray, passes: int) -> np.ndarray:
        """A row for each of k flips. Each pass tries one setting of a column on all new edges."""
        rules, victim = self._task.value_rules, self._victim
        assert rules
        keys = self._links.keys(flips)
        settings = [setting for column in rules.settings(0) for setting in column]
        if not (len(flips) and settings):
            return values
        shares = self._shares(flips, _normalised(self._links.toggled(keys).matrix()))

        def state_with(values: np.ndarray) -> _State:
            self._victim = victim.carrying(flips, values)
            return self._state(np.sort(keys), keys)

        best = state_with(values)
        for place in np.tile(self._rng.permutation(len(settings)), 2)[: max(passes // 2, 1)]:
            rows = values.copy()
            rows[:, settings[place].places] = settings[place].values
            rows = rules.nearest(flips, rows)
            curve, tried = self._costs.curve(best.standing, _BLUR[1]), state_with(rows)
            has_paid = shares @ (curve(best.standing.margin) - curve(tried.standing.margin)) > 0
            mixed = np.where(has_paid[:, None], rows, values)
            outcomes = [(best, values), (tried, rows), (state_with(mixed), mixed)]
            best, values = min(outcomes, key=lambda outcome: self._rank(outcome[0]))
        self._victim = victim
        return values

    def _rank(self, state: _State) -> tuple[float, float]:
        return state.value, float(np.tanh(state.standing.margin).mean())

    def _round(self, state: _State, blur: float, trials: int) -> _State:
        """Some passes that each try moves on this state, and one for those that are kept."""
        curve = self._costs.curve(state.standing, blur)
        costs = curve(state.standing.margin)
        adjacency = self._links.toggled(state.flips).matrix()
        gains = np.maximum(costs - curve(state.standing.margin - _REACH), 0)
        self._proposer.aim(state.standing, gains, adjacency)
        step, known = _normalised(adjacency), state.worth.copy()
        tried, credited = [], []
        for _ in range(trials):
            moves = self._moves(state.flips, known)
            adds, drops = moves.added >= 0, moves.dropped >= 0
            changed = np.append(moves.added[adds], state.flips[moves.dropped[drops]])
            scores = self._pass(np.setxor1d(state.flips, changed, assume_unique=True))
            saved = costs - curve(self._costs.standing(scores).margin)
            credited.append(self._shares(moves.ends, step) @ saved)
            known[moves.dropped[~adds]] = -credited[-1][~adds]
            tried.append(moves)
        moves, credits = (
            _PairMoves(*map(np.concatenate, zip(*tried, strict=True))),
            np.concatenate(credited),
        )
        state, adds = state._replace(worth=known), moves.added >= 0

        paid = np.flatnonzero(adds & (credits > 0))
        least = known.min() if len(known) >= self._task.budget else 0
        net = credits[paid] - np.where(moves.dropped[paid] < 0, least, 0)
        paid = paid[np.argsort(-net)]
        paid = paid[self._apart(moves.ends[paid])]
        flips = np.append(state.flips, moves.added[paid])
        worth = np.append(known, (credits + np.append(known, 0)[moves.dropped])[paid])
        worth[moves.dropped[paid][moves.dropped[paid] >= 0]] = 0
        kept = self._worth_most(flips, worth)
        after = state
        if not np.array_equal(flips[kept], state.flips):
            after = self._state(flips[kept], worth[kept])
        # Flips that were worth much apart may be worth little together.
        slack = np.median(abs(credits)) if len(credits) > _FEW_MOVES * trials else 0
        after = after if curve(after.standing.margin).sum() < costs.sum() + slack else state
        self._proposer.learn(moves.kinds[adds], contains(after.flips, moves.added[adds]))
        return after

    def _moves(self, flips: np.ndarray, worth: np.ndarray) -> _PairMoves:
        """Allowed ones that lie apart."""
        rng, links = self._rng, self._links
        count = int(np.clip(links.nodes // _NODES_A_MOVE, 16, _MOST_MOVES))
        count = min(count, 8 + 2 * self._items.count)
        made = links.pairs(flips)
        pairs, kinds, dropped = self._proposer.draw(count, self._rules, made)
        if links.directed:
            pairs = rng.permuted(pairs, axis=1)
            pairs = np.where(self._rules.owns(pairs)[:, None], pairs, pairs[:, ::-1])
        added = links.keys(pairs)
        usable = (pairs[:, 0] != pairs[:, 1]) & ~contains(flips, added)
        usable &= self._rules.allowed(pairs, contains(self._victim.edges, added))
        usable &= np.isfinite(np.append(worth, 0)[dropped])
        share = _RETESTED * min(count / max(len(made), 1), 1)
        retested = np.flatnonzero(np.isinf(worth) | (rng.random(len(made)) < share))
        pairs = np.concatenate([pairs[usable], made[retested]])
        added, kinds = (np.append(each[usable], 0 * retested - 1) for each in (added, kinds))
        dropped = np.append(dropped[usable], retested)
        ends = np.hstack([pairs, pairs])
        ends[dropped >= 0, 2:] = made[dropped[dropped >= 0]]
        order = rng.permutation(len(ends))
        order = order[self._apart(ends[order])]
        return _PairMoves(added[order], dropped[order], kinds[order], ends[order])

    def _apart(self, ends: np.ndarray) -> np.ndarray:
        """A mask of the moves none of whose ends is an earlier one's, or is scored with one."""
        count, scored = len(ends), self._items.pairs
        first = np.full(self._links.nodes, count)
        np.minimum.at(first, ends.ravel(), np.repeat(np.arange(count), ends.shape[1]))
        np.minimum.at(first, scored.ravel(), first[scored[:, ::-1].ravel()])
        return np.asarray((first[ends] == np.arange(count)[:, None]).all(axis=1))

    def _shares(self, ends: np.ndarray, step: sparse.csr_array) -> sparse.csr_array:
        """Moves × scored pairs: each pair's change is shared among the moves near its ends."""
        if len(ends) == 1:
            return sparse.csr_array(np.ones((1, self._items.count)))
        starts = np.arange(0, ends.size + 1, ends.shape[1])
        ones, shape = np.ones(ends.size, np.float32), (len(ends), self._links.nodes)
        reached = sparse.csr_array((ones, ends.flatten(), starts), shape)
        reached.sum_duplicates()
        reached.data[:] = 1
        beside = reached @ step
        reach = (reached + beside + _SECOND_HOP * (beside @ step)) @ self._at_nodes
        reach.data **= 2
        totals = np.bincount(reach.indices, reach.data, self._items.count)
        reach.data /= totals[reach.indices] + 1e-30
        return reach

    def _worth_most(self, flips: np.ndarray, worth: np.ndarray) -> np.ndarray:
        """The places of those that do harm and fit the budget and the rules, by ascending key."""
        order = np.argsort(-worth, kind="stable")
        order = order[worth[order] > 0]
        present = contains(self._victim.edges, flips[order])
        taken = self._rules.copy().take(self._links.pairs(flips[order]), present, self._task.budget)
        return order[taken][np.argsort(flips[order[taken]])]

    def _filled(self, best: _State) -> _State:
        """With the rest of the budget spent on flips that do not help the model.

        Those far from the scored pairs are tried first, and fewer at a time after each failure.
        """
        task, links = self._task, self._links
        is_free = np.ones(links.nodes, bool)
        is_free[self._items.nodes] = False
        is_far = is_free & (links.toggled(best.flips).neighbour_sums(~is_free) == 0)
        at_once = task.budget
        for mask in (is_far, is_free, *[np.ones(links.nodes, bool)] * _FILLING_DRAWS):
            if not (missing := min(task.budget - len(best.flips), at_once)):
                break
            rules = self._rules.confined_to(mask)
            more = rules.sample(missing, self._rng, links.pairs(best.flips), links.directed)
            if not len(more):
                continue
            flips = np.append(best.flips, links.keys(more))
            order = np.argsort(flips)
            full = self._state(flips[order], np.pad(best.worth, (0, len(more)))[order])
            if full.value <= best.value:
                best = full
            elif mask.all():
                at_once = -(-missing // 2)
        return best

    def _state(self, flips: np.ndarray, worth: np.ndarray) -> _State:
        scores = self._pass(flips)
        return _State(flips, worth, self._costs.standing(scores), self._costs.value(scores))

    def _pass(self, flips: np.ndarray) -> np.ndarray:
        self.passes += 1
        return self._scores(flips, self._items)

    def _asked(self, flips: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """The model's scores of any pairs. As edges, they have the first scored one's values."""
        extra = self._items.extra
        if OWN_VALUES in extra:
            extra = {OWN_VALUES: np.repeat(extra[OWN_VALUES][:1], len(pairs), axis=0)}
        self.passes += 1
        return self._scores(flips, ItemNodes.of_pairs(self._items.task, pairs, **extra))

    def _scores(self, flips: np.ndarray, items: ItemNodes) -> np.ndarray:
        self._victim.model.scoring(items)
        return self._victim.outputs(flips)

    @staticmethod
    def _shown(task: AttackTask) -> ItemNodes:
        assert task.view.items
        return task.view.items.only(task.positions("test"))


def _normalised(adjacency: sparse.csr_array) -> sparse.csr_array:
    """How much of a change at one node reaches each neighbour, as in a GCN."""
    degrees = np.diff(adjacency.indptr)
    scale = (degrees + 1).astype(np.float32) ** -0.5
    values = np.repeat(scale, degrees) * scale[adjacency.indices]
    return sparse.csr_array((values, adjacency.indices, adjacency.indptr), adjacency.shape)
