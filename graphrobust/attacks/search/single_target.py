"""The search against one target with a budget of its own, where each candidate gets its own pass.

`CandidateRanker` picks the flips that the effect model favours. `GreedySwaps` measures them, adds
the best, and then swaps out the weakest. `SingleTargetSearch` takes that in turn with any feature
edits. On a large graph it runs on a subgraph around the target, and the whole confirms the result.
"""

import numpy as np

from graphrobust.attacks.adjacency_lists import AdjacencyLists
from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.search.effect_model import DIRECT, INDIRECT, EdgeEffects
from graphrobust.attacks.search.evaluator import Evaluator, warm_starts
from graphrobust.attacks.search.feature_edits import FeatureSearch
from graphrobust.attacks.search.neighbourhoods import LARGE, SAME, neighbourhood
from graphrobust.attacks.search.objective import MarginObjective
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.search.search_space import NO_FLIPS, SearchSpace
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.schema import NO_RELATION

_STEP_SHARE = 0.025  # of the passes: the candidates that one greedy step measures
_FEWEST_CANDIDATES = 10
_EDITS_SHARE = 0.125  # of the passes, for one turn of feature edits

_STEPS_IN_A_SUBGRAPH = 3  # it holds the candidates of about so many

_PATIENCE = 2  # steps in a row without progress, after which the search has levelled off
_PROGRESS = 0.05  # of the margin that is left
_RUNNERS_UP = 2  # of one step, which are measured again in the next

_INFLUENCERS = 12  # the neighbours at which flips are considered too
_RIVALS = 3  # classes to push towards. Each gets half as many candidates as the one before
_EVERY = 6  # at least one in so many candidates is of each kind of flip
_FILTERED = 0.01  # what is left of a partner's message if the victim seems to drop its edge


class SingleTargetSearch:
    """Lowers the margin of the target at the position `node` of the task's view."""

    def __init__(self, task: AttackTask, probed: ProbedVictim, node: int, passes: int) -> None:
        self._task = task
        self._probed = probed
        self._passes = passes
        self._width = max(int(_STEP_SHARE * passes), _FEWEST_CANDIDATES)
        self._rng = task.rng(4 + int(task.nodes[node]))
        target = probed.objective(task, np.array([node]))
        assert isinstance(target, MarginObjective)
        self._target = target

    def run(self) -> Found:
        task, probed = self._task, self._probed
        victim, outputs = probed.victim, probed.clean_outputs
        if task.earlier:
            victim = probed.victim_on(task, task.nodes)
            outputs = victim.outputs(NO_FLIPS)
        whole = Evaluator(SearchSpace(task, task.nodes, victim), self._target, outputs)
        is_exhausted = None
        if probed.runs_on_subgraphs and len(task.nodes) >= LARGE:
            is_exhausted = self._search_a_subgraph(whole)
        if is_exhausted is None:
            is_exhausted = self._search(whole)
        flips, edits = whole.result()
        return Found(flips, edits=edits, exhausted=is_exhausted)

    def _search(self, evaluator: Evaluator) -> bool:
        """Gives whether it ran out of gains before it ran out of passes."""
        space, target = evaluator.space, evaluator.objective
        assert isinstance(target, MarginObjective)
        for start in warm_starts(self._task):
            evaluator.warm_start(*start)
        flips = edits = None
        if space.budget:
            flips = GreedySwaps(evaluator, target, self._ranker(space, target), self._width)
        if space.feature_rules:
            edits = FeatureSearch(evaluator, self._probed.feature_effects(self._target), self._rng)
        levelled_off = True
        for _ in range(2 if edits else 1):
            if flips:
                levelled_off = flips.run(self._passes)
            if edits:
                edits.run(evaluator.passes + int(_EDITS_SHARE * self._passes))
            if evaluator.best_value <= 0:
                return True
            if not flips and edits and edits.levelled_off:
                break
        return levelled_off and (edits is None or edits.levelled_off)

    def _search_a_subgraph(self, whole: Evaluator) -> bool | None:
        """As `_search`, or None if the victim's answers there are not those on the whole graph."""
        ends = self._likely_ends(whole.space, whole.clean_logits[self._target.node])
        part = neighbourhood(self._task, self._probed, whole, self._target.nodes, ends)
        if part is None:
            return None
        is_exhausted = self._search(part)
        whole.warm_start(*part.result())
        real, hoped = whole.best_value, part.best_value
        if real > 0 and (hoped <= 0 or real - hoped > 2 * SAME or real < SAME):
            return None
        return is_exhausted

    def _likely_ends(self, space: SearchSpace, logits: np.ndarray) -> np.ndarray:
        """The target, its neighbours, the first steps' candidates and the warm starts' nodes."""
        node = self._target.node
        ends = [space.graph.sides.split(space.graph.entries_of(node))[0], np.array([node])]
        if space.budget:
            count = _STEPS_IN_A_SUBGRAPH * self._width + 2 * space.budget
            keys, _ = self._ranker(space, self._target).best(NO_FLIPS, logits, count, NO_FLIPS)
            ends.append(space.graph.pairs(keys)[:, :2].ravel())
        for flips, edits, _ in warm_starts(self._task):
            ends.append(np.searchsorted(space.nodes, np.append(flips[:, :2], edits.nodes)))
        return np.unique(np.concatenate(ends))

    def _ranker(self, space: SearchSpace, target: MarginObjective) -> "CandidateRanker":
        probe = self._probed.edge_probe(self._target)
        effects, passes_filter = probe.effects, probe.passes_filter(self._target.node)
        if len(space.nodes) < len(passes_filter):
            places = np.searchsorted(self._task.nodes, space.nodes)
            effects, passes_filter = effects.among(places), passes_filter[places]
        return CandidateRanker(space, target, effects, passes_filter)


class GreedySwaps:
    """Improves the flips against one target by greedy steps.

    A step keeps some flips, measures `width` candidates on top of them, and adds the best. The
    first keeps none. While the target is still right, later ones replace its weakest flips.
    """

    def __init__(
        self, evaluator: Evaluator, target: MarginObjective, ranker: "CandidateRanker", width: int
    ) -> None:
        self._evaluator = evaluator
        self._space = evaluator.space
        self._target = target
        self._ranker = ranker
        self._width = width
        self._cache: dict[bytes, np.ndarray] = {}
        self._measured = self._to_measure_again = NO_FLIPS

    def run(self, passes: int) -> bool:
        """Until the evaluator has counted about that many. Gives whether it levelled off before."""
        evaluator = self._evaluator
        self._cache.clear()  # the edits may have changed
        levelled_off = self._descend_from(NO_FLIPS, passes)
        # Removals may pay only together, which no single candidate shows.
        removals = self._isolating_removals()
        if evaluator.best_value > 0 and len(removals):
            before = evaluator.best_value
            if len(removals) < self._space.budget:
                levelled_again = self._descend_from(removals, passes, patience=1)
                return levelled_again if evaluator.best_value < before else levelled_off
            self._logits(removals)
        return levelled_off

    def _isolating_removals(self) -> np.ndarray:
        """The allowed removals of the edges into the target, if the budget covers them all."""
        graph, node = self._space.graph, self._target.node
        entries = graph.entries_of(node)
        sides, arcs = graph.sides, self._space.victim.view.arcs
        is_heard = sides.is_incoming | (not graph.directed)
        if arcs and arcs.schema:
            is_heard |= arcs.schema.reverses[graph.relations[sides.places]] != NO_RELATION
        entries = entries[is_heard[sides.split(entries)[1]]]
        keys = graph.entry_keys(np.full(len(entries), node), entries)
        return NO_FLIPS if len(keys) > self._space.budget else np.sort(self._space.take(keys))

    def _descend_from(self, kept: np.ndarray, passes: int, patience: int = _PATIENCE) -> bool:
        evaluator = self._evaluator
        self._measured, self._to_measure_again = NO_FLIPS, evaluator.best_flips
        idle = 0
        while True:
            value_before, count_before = evaluator.best_value, len(evaluator.best_flips)
            self._step(kept, passes)
            value, count = evaluator.best_value, len(evaluator.best_flips)
            is_full = count == self._space.budget
            gained = value_before - value > _PROGRESS * abs(value)
            idle = 0 if gained or count > count_before else idle + 1
            if (is_full and value <= 0) or idle >= patience:
                return True
            if evaluator.passes >= passes or self._space.out_of_time():
                return value <= 0
            kept = self._without_weakest((count + 1) // 2 if idle else int(is_full), passes)

    def _step(self, kept: np.ndarray, passes: int) -> None:
        space = self._space
        logits = self._logits(kept)
        missing = space.budget - len(kept)
        again = np.setdiff1d(self._to_measure_again, kept)
        again = again[space.each_allowed(again, after=kept)]
        known = np.union1d(self._measured, again)
        new, predicted = self._ranker.best(kept, logits, self._width + 2 * missing, known)

        keys = np.concatenate([again, new])
        changes = np.concatenate([np.zeros((len(again), len(logits))), predicted])
        measured = keys[: max(passes - self._evaluator.passes, 0)]  # the rest keep their prediction
        for place, key in enumerate(measured):
            changes[place] = self._logits(np.append(kept, key)) - logits
        self._measured = np.union1d(self._measured, measured)

        gains = _gains_by_rival(logits, self._target.label, changes, missing)
        for gain in gains:
            order = np.argsort(-gain, kind="stable")
            chosen = space.take(keys[order[gain[order] >= 0]], after=kept)
            self._logits(np.concatenate([kept, chosen]))
        self._to_measure_again = keys[np.argsort(-gains[0], kind="stable")[: missing + _RUNNERS_UP]]

    def _without_weakest(self, count: int, passes: int) -> np.ndarray:
        """The best flips but those that are missed least. These get another chance."""
        flips = self._evaluator.best_flips
        self._to_measure_again = np.union1d(self._to_measure_again, flips)
        if not count or len(flips) > passes - self._evaluator.passes:
            return flips[count:]
        without_each = (self._logits(np.delete(flips, place)) for place in range(len(flips)))
        margins = [self._target.margin(logits) for logits in without_each]
        return np.sort(flips[np.argsort(margins, kind="stable")[count:]])

    def _logits(self, flips: np.ndarray) -> np.ndarray:
        """The target's, from a pass unless these flips have had one."""
        flips = np.sort(flips)
        if (name := flips.tobytes()) not in self._cache:
            self._cache[name] = self._target.target_logits(self._evaluator.outputs(flips))
        return self._cache[name]


class CandidateRanker:
    """Finds the flips, at the target or its neighbours, that are predicted to harm it most.

    `passes_filter` says of each node whether the victim would keep its edge to the target.
    """

    def __init__(
        self,
        space: SearchSpace,
        target: MarginObjective,
        effects: EdgeEffects,
        passes_filter: np.ndarray,
    ) -> None:
        self._space = space
        self._target = target
        self._effects = effects
        self._filter_factors = np.where(passes_filter, 1, _FILTERED).astype(np.float32)

    def best(
        self, made: np.ndarray, logits: np.ndarray, count: int, without: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` flips that may follow `made`, and each one's change of the `logits`."""
        space = self._space
        graph = space.graph.toggled(made)
        centres, entries = self._candidates(graph, space.rules_after(made), count + len(without))
        keys = graph.entry_keys(centres, entries)
        usable = space.each_allowed(keys, made) & ~np.isin(keys, np.concatenate([made, without]))
        places = np.flatnonzero(usable & (centres != graph.sides.split(entries)[0]))
        places = places[np.unique(keys[places], return_index=True)[1]]
        centres, entries, keys = centres[places], entries[places], keys[places]

        is_removal = space.is_removal(keys)
        changes = self._predicted_changes(centres, entries, is_removal)
        gains = _gains_by_rival(logits, self._target.label, changes, space.budget - len(made))
        kinds = np.where(centres == self._target.node, is_removal, 2)
        best = _interleaved(gains, kinds)[:count]
        return keys[best], changes[best]

    def _candidates(
        self, graph: AdjacencyLists, rules: AllowedChanges, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Centres and entries: the edges and best partners of the target and of its influencers."""
        node, can_be_end, controlled = self._target.node, rules.open, rules.controlled

        sides, opposites = self._space.sides, graph.sides.opposites

        def partners(centre: int) -> np.ndarray:
            """A mask for each side of the centre."""
            is_owned = sides.own[:, [centre]] | sides.own[opposites]
            return can_be_end & sides.ends[:, [centre]] & sides.ends[opposites] & is_owned

        own = graph.entries_of(node)
        new = self._most_influential(DIRECT, partners(node), count + len(own))
        entries = {node: np.concatenate([own, new])}
        neighbours = np.unique(graph.sides.split(own)[0])
        neighbours = neighbours[can_be_end[neighbours]]
        degrees = graph.starts[neighbours + 1] - graph.starts[neighbours]
        by_kind: dict[bytes, np.ndarray] = {}
        for each in neighbours[np.lexsort((degrees, ~controlled[neighbours]))][:_INFLUENCERS]:
            if (
                kind := sides.ends[:, each].tobytes() + sides.own[:, each].tobytes()
            ) not in by_kind:
                by_kind[kind] = self._most_influential(INDIRECT, partners(each), count // 3 + 1)
            entries[each] = np.concatenate([graph.entries_of(each), by_kind[kind]])
        centres = np.repeat(list(entries), [len(each) for each in entries.values()])
        return centres, np.concatenate(list(entries.values()))

    def _most_influential(self, hop: int, allowed: np.ndarray, count: int) -> np.ndarray:
        """For each class and side, the entries that push hardest from the label to it."""
        effects, label = self._effects, self._target.label
        found = []
        for side, opposite in enumerate(effects.sides.opposites):
            nodes = np.flatnonzero(allowed[side])
            messages = effects.messages[side, nodes, hop]
            norms = (effects.sender_norm[opposite] * self._filter_factors)[nodes]
            pushes = np.delete(messages.T - messages[:, label], label, axis=0) * norms
            strongest = nodes
            if len(nodes) > count:
                strongest = nodes[np.argpartition(-pushes, count, axis=1)[:, :count]]
            found.append(effects.sides.entries(np.unique(strongest), side))
        return np.concatenate(found)

    def _predicted_changes(
        self, centres: np.ndarray, entries: np.ndarray, is_removal: np.ndarray
    ) -> np.ndarray:
        effects, node = self._effects, self._target.node
        messages, self_terms, receiver_norm, sender_norm, self_norm = effects[:5]
        others, sides = effects.sides.split(entries)
        at_target = centres == node
        hops = np.where(at_target, DIRECT, INDIRECT)
        edge_norm = (
            receiver_norm[sides, centres] * sender_norm[effects.sides.opposites[sides], others]
        )
        at_centre = edge_norm[:, None] * messages[sides, others, hops]
        at_centre += self_norm[sides, centres, None] * self_terms[sides, centres, hops]
        passed_on = np.where(at_target, 1, effects.hearing[node] * effects.passing[centres])
        signs = np.where(is_removal, -1, self._filter_factors[others])
        return (passed_on * signs)[:, None] * at_centre


def _gains_by_rival(logits: np.ndarray, label: int, changes: np.ndarray, count: int) -> np.ndarray:
    """What each flip gains for the classes that `count` of them would bring nearest to the lead.

    A row is a class, and the most promising comes first.
    """
    gains = np.delete(changes - changes[:, [label]], label, axis=1).T
    best = -np.sort(-gains, axis=1)[:, :count].clip(max=0).sum(axis=1)
    return gains[np.argsort(-np.delete(logits, label) - best, kind="stable")[:_RIVALS]]


def _interleaved(gains: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """An order of the flips in which each row of `gains`, and each kind, has its turns."""
    ranks = np.argsort(np.argsort(-gains, axis=1, kind="stable"), axis=1) + 1
    turns = (ranks * 2 ** np.arange(len(gains))[:, None]).min(axis=0)
    for kind in np.unique(kinds):
        own = np.flatnonzero(kinds == kind)
        own = own[np.argsort(turns[own], kind="stable")]
        turns[own] = np.minimum(turns[own], _EVERY * np.arange(1, len(own) + 1))
    return np.argsort(turns, kind="stable")
