"""The search on a collection: a beam for each graph, and then every set of flips if that fits."""

import numpy as np

from graphrobust.attacks.graph_moves import NO_MOVE, GraphMoves, extended, prefixes
from graphrobust.attacks.graph_victim import Contest, GraphVictim, Questions
from graphrobust.attacks.task import AttackTask, Found

# The nodes in all copies that trying every set may take, whatever the passes.
_ROOM = 10**6
_ROOM_PER_GRAPH = 15_000
_ROOM_IF_SMALL, _SMALL = 15 * 10**6, 32  # enough for two flips in molecules of so many atoms

_BEAM = 3
_WAVE = 24  # the fewest sets that are tried before their results choose the next
_LEAST_STEP = 72  # sets for one step of the beam. With too few for each flip, a step makes several
_MOST_FOCUSED = 12  # nodes among which every pair is a candidate
_WITHIN_REACH = 0.4  # of the lead. A graph that has lost less gets only a part of its passes
_PART = 6
_FADING = 0.5  # the weight that an earlier step's results keep

_Tried = tuple[float, np.ndarray]  # the lead that a set of moves leaves, and that set


def search(task: AttackTask, *, passes: int, targets: str) -> Found:
    """A graph gets up to `passes` copies, as many passes over the collection would give it."""
    with task.running() as device:
        victim = GraphVictim(task, device, chooses_values=True)
        for start in victim.moves.starts():
            made = zip(victim.contests, start, strict=True)
            victim.tried(
                [(each, _allowed(each.moves, prefixes(own))) for each, own in made if len(own)]
            )
        beams = [_Beam(each, task.rng(8 + each.moves.place)) for each in victim.contests]
        for share in [passes] if task.starts else [passes // 4, passes - passes // 4]:
            work = [
                (each.contest, each.run(share)) for each in beams if each.contest.most_useful > 0
            ]
            victim.answer(work, f"search, {len(work):,} graphs")
        left = [each for each in victim.contests if each.most_useful > 0]
        if not victim.is_steady or not _fits(left, len(victim.contests), passes):
            return victim.found()
        work = [(each, _every_set(each)) for each in left]
        is_done = victim.answer(work, f"every set of flips, {len(left):,} graphs")
        # With more classes, which wrong one a graph gets decides the other metrics.
        settles = task.graph.num_classes == 2 or task.metric.name in (
            "accuracy",
            "balanced_accuracy",
            "recall",
        )
        return victim.found(exact=is_done and settles and victim.moves.has_all_values)


def _fits(left: list[Contest], graphs: int, passes: int) -> bool:
    """Whether to try every set. For only some of the graphs that would leave the figure inexact."""
    sizes = [each.moves.size for each in left]
    fixed = _ROOM_IF_SMALL if max(sizes, default=0) <= _SMALL else _ROOM
    cost = sum(each.moves.size * each.moves.count_sets(each.most_useful) for each in left)
    return cost <= max(fixed, _ROOM_PER_GRAPH * graphs, passes * sum(sizes))


def _allowed(moves: GraphMoves, sets: np.ndarray) -> np.ndarray:
    return sets[moves.allowed(sets)]


def _every_set(contest: Contest) -> Questions:
    """The smaller first, until one turns the graph. Sets of the most harmful moves come early."""
    moves, ranked = contest.moves, contest.moves.every
    leads = np.full(len(ranked), contest.clean_lead)
    size = 1
    while size <= min(contest.most_useful, len(ranked)):
        for sets in moves.sets_of(ranked, size):
            reply = yield sets
            if size == 1:
                leads[np.searchsorted(ranked, sets[:, 0])] = reply
            if size > contest.most_useful:
                return
        ranked, size = ranked[np.argsort(leads, kind="stable")] if size == 1 else ranked, size + 1


class _Beam:
    """Grows a few sets of moves step by step, and learns meanwhile which moves do harm.

    An addition is expected to gain the sum of an effect at each end, until it has been tried.
    """

    def __init__(self, contest: Contest, rng: np.random.Generator) -> None:
        self.contest = contest
        self._moves = contest.moves
        self._rng = rng
        self._gains: dict[int, float] = {}  # of each move, when it was last tried
        self._sums = np.zeros(self._moves.size)
        self._weights = np.zeros(self._moves.size)

    def run(self, passes: int) -> Questions:
        contest = self.contest
        is_far = contest.ends_by_turning and contest.lead > (1 - _WITHIN_REACH) * contest.clean_lead
        if len(contest.best) and (is_far or contest.is_turned):
            passes //= _PART
        swaps = passes // 2 if len(contest.best) > 1 and not contest.is_turned else 0
        yield from self._grow(max(passes - swaps, 1))
        yield from self._swap(swaps)
        yield from self._prune()

    def _grow(self, passes: int) -> Questions:
        """From no moves at all."""
        contest, depth = self.contest, self.contest.most_useful
        steps = min(depth, max(passes // _LEAST_STEP, 1))
        share = passes // steps
        beam = [(contest.clean_lead, np.empty(0, np.int64))]
        for left in range(steps, 0, -1):
            found: list[_Tried] = []
            for rank, (lead, base) in enumerate(beam):
                own = share if len(beam) == 1 else share // (2 if rank == 0 else 2 * (_BEAM - 1))
                yield from self._extend(base, lead, own, found)
            leading = beam[0][1]
            if (stride := -(-(contest.most_useful - len(leading)) // left)) > 1:
                ranked = np.array(sorted(self._gains, key=self._gains.__getitem__)[::-1], int)
                grown = self._moves.taken(_without(ranked, leading), stride, leading)
                sets = _allowed(self._moves, prefixes(grown)[len(leading) :])
                reply = yield sets
                found += zip(reply, (each[each != NO_MOVE] for each in sets), strict=True)
            if not found:
                return
            found.sort(key=lambda each: each[0])
            distinct = {frozenset(each.tolist()): (lead, each) for lead, each in found[: 4 * _BEAM]}
            beam = [*distinct.values()][: _BEAM if share >= 2 * _LEAST_STEP else 1]

    def _swap(self, passes: int) -> Questions:
        """Put another move in the place of one of the best, the least harmful first."""
        contest, spared = self.contest, np.empty(0, np.int64)
        while passes > len(contest.best) > 1 and not contest.is_turned:
            best = contest.best
            places = np.flatnonzero(~np.isin(best, spared))
            fewer = np.array([np.delete(best, place) for place in places]).reshape(
                -1, len(best) - 1
            )
            is_allowed = self._moves.allowed(fewer)
            if not is_allowed.any():
                return
            places, fewer = places[is_allowed], fewer[is_allowed]
            reply = yield fewer
            least, count = reply.argmin(), min(passes, max(_LEAST_STEP, passes // len(places)))
            yield from self._extend(fewer[least], reply[least], count, [])
            spared, passes = np.append(spared, best[places[least]]), passes - count - len(places)

    def _extend(self, base: np.ndarray, lead: float, count: int, found: list[_Tried]) -> Questions:
        """Try about `count` moves after `base`, in waves. The best sets go into `found`."""
        contest, moves, tried = self.contest, self._moves, base
        self._sums *= _FADING
        self._weights *= _FADING
        wave = max(_WAVE, count // 6)
        while count > 0 and len(base) < contest.most_useful:
            candidates = self._candidates(min(wave, count), tried)
            if not len(candidates):
                return
            tried, count = np.append(tried, candidates), count - len(candidates)
            sets = _allowed(moves, extended(base, candidates))
            reply = yield sets
            self._learn(sets[:, -1], (lead - reply).clip(-1e3, 1e3))
            found += [(reply[k], sets[k]) for k in np.argsort(reply)[:_BEAM]]

    def _candidates(self, count: int, tried: np.ndarray) -> np.ndarray:
        """Mostly those that are expected to gain most. The rest are new, or at the first all."""
        moves, rng = self._moves, self._rng
        known = np.fromiter(self._gains, np.int64, len(self._gains))
        gains = np.fromiter(self._gains.values(), float, len(known))
        unknown = [moves.usable(moves.edges), moves.drawn(2 * count + len(tried), rng)]
        removals, additions = (rng.permutation(_without(each, known, tried)) for each in unknown)
        exploring = count // 3 if len(known) else count
        removals = removals[: max(exploring // 2, exploring - len(additions))]
        fresh = np.append(removals, additions[: exploring - len(removals)])
        effects = self._sums / np.maximum(self._weights, 1e-9) / 2
        best = np.argsort(-effects)[:_MOST_FOCUSED]
        first, second = np.meshgrid(best, np.argsort(-effects)[: max(count, _MOST_FOCUSED)])
        kinds = rng.integers(moves.kinds, size=first.shape)
        focused = moves.between(first, second, kinds)[first != second]
        pool = moves.usable(_without(np.union1d(focused, additions), known, moves.edges))
        ranked = np.append(known, pool)[
            np.argsort(-np.append(gains, 2 * effects[moves.ends(pool)].mean(axis=1) * 1.5))
        ]
        return np.append(fresh, _without(ranked, tried, fresh)[: count - len(fresh)])

    def _learn(self, tried: np.ndarray, gains: np.ndarray) -> None:
        self._gains.update(zip(tried.tolist(), gains.tolist(), strict=True))
        adds = ~self._moves.removes(tried)
        ends = self._moves.ends(tried[adds]).ravel()
        self._sums += np.bincount(ends, np.repeat(gains[adds], 2), self._moves.size)
        self._weights += np.bincount(ends, minlength=self._moves.size)

    def _prune(self) -> Questions:
        """Drop each move that a turned graph does not need."""
        contest, size = self.contest, None
        while contest.is_turned and 1 < len(contest.best) != size:
            size = len(contest.best)
            yield _allowed(self._moves, np.where(np.eye(size, dtype=bool), NO_MOVE, contest.best))


def _without(moves: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """In their order."""
    excluded = np.sort(np.concatenate([[NO_MOVE], *others]))
    return moves[excluded.take(np.searchsorted(excluded, moves), mode="clip") != moves]
