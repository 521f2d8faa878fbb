"""The search for one target, where each candidate flip can have a forward pass of its own."""

import logging
from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.search.adjacency_lists import AdjacencyLists
from graphrobust.attacks.search.effect_model import OWN, SPILL, Forecast
from graphrobust.attacks.search.evaluator import Evaluator, SearchSpace, starts_of
from graphrobust.attacks.search.feature_edits import FeatureSearch
from graphrobust.attacks.search.objective import MarginObjective
from graphrobust.attacks.search.probing import NO_FLIPS, ProbedVictim
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.views import subgraph

log = logging.getLogger(__name__)

# MERGED: The flips that the forecast expects to do most against one target.
_INFLUENCERS = 12  # the neighbours at which flips are considered too
_RIVALS = 3  # classes to push towards. Each gets half as many places as the one before
_EVERY = 6  # at least one in so many places is for each kind of flip
_FILTERED = 0.01  # what is left of a partner's voice if the model seems to drop its edge


class CandidateFlips(NamedTuple):
    """Flips, and what each does to the target's scores."""

    keys: np.ndarray
    effects: np.ndarray

    def at(self, places: np.ndarray) -> "CandidateFlips":
        return CandidateFlips(self.keys[places], self.effects[places])


def by_promise(scores: np.ndarray, label: int, effects: np.ndarray, count: int) -> np.ndarray:
    """What each flip gains for the classes that `count` of them would bring nearest to the lead.

    A row is a class, and the most promising comes first.
    """
    gains = np.delete(effects - effects[:, [label]], label, axis=1).T
    best = -np.sort(-gains, axis=1)[:, :count].clip(max=0).sum(axis=1)
    return gains[np.argsort(-np.delete(scores, label) - best, kind="stable")[:_RIVALS]]


class Shortlist:
    """`kept` says of each node whether the model would keep an edge between it and the target."""

    def __init__(
        self, stage: SearchSpace, target: MarginObjective, forecast: Forecast, kept: np.ndarray
    ) -> None:
        self._stage = stage
        self._target = target
        self._forecast = forecast
        self._heard = np.where(kept, 1, _FILTERED).astype(np.float32)

    def best(
        self, made: np.ndarray, scores: np.ndarray, count: int, without: np.ndarray
    ) -> CandidateFlips:
        """Up to `count` flips that may follow `made`, after which the target has these scores."""
        stage = self._stage
        graph = stage.ledger.victim.links.toggled(made)
        rules = stage.rules_after(made)
        centres, entries = self._near_the_target(graph, rules, count + len(without))
        keys = graph.entry_keys(centres, entries)
        pairs, present = stage.described(keys)
        is_open = rules.allowed(pairs, present) & ~np.isin(keys, np.concatenate([made, without]))
        places = np.flatnonzero(is_open & (centres != entries >> 1))
        places = places[np.unique(keys[places], return_index=True)[1]]
        centres, entries, present = centres[places], entries[places], present[places]

        candidates = CandidateFlips(keys[places], self._effects(centres, entries, present))
        missing = stage.ledger.budget - len(made)
        gains = by_promise(scores, self._target.label, candidates.effects, missing)
        kinds = np.where(centres == self._target.node, present, 2)
        return candidates.at(_in_turns(gains, kinds)[:count])

    def _near_the_target(
        self, graph: AdjacencyLists, rules: AllowedChanges, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Nodes and entries: the target's and its influencers' edges, and loud partners."""
        node = self._target.node
        is_open = rules.open

        def partners(centre: int) -> np.ndarray:
            return is_open if rules.controlled[centre] else is_open & rules.controlled

        own = graph.entries_of(node)
        loud = self._loudest(OWN, partners(node), count + len(own))
        entries = {node: np.concatenate([own, loud])}
        neighbours = np.unique(own >> 1)
        neighbours = neighbours[is_open[neighbours]]
        degrees = graph.starts[neighbours + 1] - graph.starts[neighbours]
        loud_for: dict[bool, np.ndarray] = {}
        for each in neighbours[np.lexsort((degrees, ~rules.controlled[neighbours]))][:_INFLUENCERS]:
            is_controlled = bool(rules.controlled[each])
            if is_controlled not in loud_for:
                loud_for[is_controlled] = self._loudest(SPILL, partners(each), count // 3 + 1)
            entries[each] = np.concatenate([graph.entries_of(each), loud_for[is_controlled]])
        centres = np.repeat(list(entries), [len(each) for each in entries.values()])
        return centres, np.concatenate(list(entries.values()))

    def _loudest(self, effect: int, allowed: np.ndarray, count: int) -> np.ndarray:
        """For each class and direction, the entries that push hardest from the label to it."""
        forecast, label = self._forecast, self._target.label
        nodes = np.flatnonzero(allowed)
        found = []
        for side, sends in enumerate(forecast.sends[:, nodes, effect]):
            voice = (forecast.voice[-1 - side] * self._heard)[nodes]
            pushes = np.delete(sends.T - sends[:, label], label, axis=0) * voice
            loudest = nodes
            if len(nodes) > count:
                loudest = nodes[np.argpartition(-pushes, count, axis=1)[:, :count]]
            found.append(2 * np.unique(loudest) + side)
        return np.concatenate(found)

    def _effects(self, centres: np.ndarray, entries: np.ndarray, present: np.ndarray) -> np.ndarray:
        sends, keeps, reach, voice, inverse = self._forecast
        node = self._target.node
        sides, others = entries & 1, entries >> 1
        direct = centres == node
        effect = np.where(direct, OWN, SPILL)
        heard = reach[sides, centres] * voice[-1 - sides, others]
        at_centre = heard[:, None] * sends[sides, others, effect]
        at_centre += inverse[sides, centres, None] * keeps[sides, centres, effect]
        passed_on = np.where(direct, 1, reach[-1, node] * voice[0, centres])
        return (passed_on * np.where(present, -1, self._heard[others]))[:, None] * at_centre


def _in_turns(gains: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """An order of the flips in which each row of `gains`, and each kind, has its turns."""
    ranks = np.argsort(np.argsort(-gains, axis=1, kind="stable"), axis=1) + 1
    turns = (ranks * 2 ** np.arange(len(gains))[:, None]).min(axis=0)
    for kind in np.unique(kinds):
        own = np.flatnonzero(kinds == kind)
        own = own[np.argsort(turns[own], kind="stable")]
        turns[own] = np.minimum(turns[own], _EVERY * np.arange(1, len(own) + 1))
    return np.argsort(turns, kind="stable")


# MERGED: The flips against one target, where each candidate can have a forward pass of its own.
_PATIENCE = 2  # waves in a row without progress, after which the search has levelled off
_PROGRESS = 0.05  # of the margin that is left
_RUNNERS_UP = 2  # of one wave, which are measured again in the next


class Waves:
    """A wave keeps some flips, measures `width` candidates on top of them, and adds the best.

    The first keeps none. While the target is still right, later ones replace its weakest flips.
    """

    def __init__(
        self, stage: SearchSpace, target: MarginObjective, shortlist: Shortlist, width: int
    ) -> None:
        self._stage = stage
        self._ledger = stage.ledger
        self._target = target
        self._shortlist = shortlist
        self._width = width
        self._known: dict[bytes, np.ndarray] = {}
        self._seen = self._again = np.empty(0, np.int64)

    def run(self, passes: int) -> bool:
        """Until the ledger has counted about that many. Gives whether it levelled off before."""
        ledger = self._ledger
        self._known.clear()  # the edits may have changed
        levelled_off = self._from(ledger.best[:0], passes)
        # Removals may pay only together, which no single candidate shows.
        cut = self._cutting_off()
        if ledger.lowest > 0 and len(cut):
            before = ledger.lowest
            if len(cut) < ledger.budget:
                levelled_again = self._from(cut, passes, patience=1)
                return levelled_again if ledger.lowest < before else levelled_off
            self._scores(cut)
        return levelled_off

    def _cutting_off(self) -> np.ndarray:
        """The allowed removals of the edges into the target, if the budget covers them all."""
        links, node = self._ledger.victim.links, self._target.node
        entries = links.entries_of(node)
        entries = entries[entries & 1 == links.directed]
        keys = links.entry_keys(np.full(len(entries), node), entries)
        if len(keys) > self._ledger.budget:
            return keys[:0]
        return np.sort(self._stage.allowed_of(keys, keys[:0]))

    def _from(self, kept: np.ndarray, passes: int, patience: int = _PATIENCE) -> bool:
        ledger = self._ledger
        self._seen, self._again = kept[:0], ledger.best
        idle = 0
        while True:
            before, made = ledger.lowest, len(ledger.best)
            self._wave(kept, passes)
            is_full = len(ledger.best) == ledger.budget
            gained = before - ledger.lowest > _PROGRESS * abs(ledger.lowest)
            idle = 0 if gained or len(ledger.best) > made else idle + 1
            if (is_full and ledger.lowest <= 0) or idle >= patience:
                return True
            if ledger.passes >= passes:
                return ledger.lowest <= 0
            dropped = (len(ledger.best) + 1) // 2 if idle else int(is_full)
            kept = self._without_weakest(dropped, passes)

    def _wave(self, kept: np.ndarray, passes: int) -> None:
        stage, ledger = self._stage, self._ledger
        scores = self._scores(kept)
        missing = ledger.budget - len(kept)
        again = np.setdiff1d(self._again, kept)
        again = again[stage.rules_after(kept).allowed(*stage.described(again))]
        known = np.union1d(self._seen, again)
        new = self._shortlist.best(kept, scores, self._width + 2 * missing, known)

        keys = np.concatenate([again, new.keys])
        effects = np.concatenate([np.zeros((len(again), len(scores))), new.effects])
        measured = keys[: max(passes - ledger.passes, 0)]  # the forecast stands in for the rest
        for place, key in enumerate(measured):
            effects[place] = self._scores(np.append(kept, key)) - scores
        self._seen = np.union1d(self._seen, measured)

        gains = by_promise(scores, self._target.label, effects, missing)
        for gain in gains:
            order = np.argsort(-gain, kind="stable")
            chosen = stage.allowed_of(keys[order[gain[order] >= 0]], kept)
            self._scores(np.concatenate([kept, chosen]))
        self._again = keys[np.argsort(-gains[0], kind="stable")[: missing + _RUNNERS_UP]]

    def _without_weakest(self, count: int, passes: int) -> np.ndarray:
        """The best flips but those that are missed least. These get another chance."""
        flips = self._ledger.best
        self._again = np.union1d(self._again, flips)
        if not count or len(flips) > passes - self._ledger.passes:
            return flips[count:]
        label, margins = self._target.label, []
        for place in range(len(flips)):
            scores = self._scores(np.delete(flips, place))
            margins.append(scores[label] - np.delete(scores, label).max())
        return np.sort(flips[np.argsort(margins, kind="stable")[count:]])

    def _scores(self, flips: np.ndarray) -> np.ndarray:
        flips = np.sort(flips)
        if (name := flips.tobytes()) not in self._known:
            self._known[name] = self._target.own_scores(self._ledger.outputs(flips))
        return self._known[name]


# MERGED: The part of a large graph that one target's scores depend on.
def around(adjacency: sparse.csr_array, node: int, ends: np.ndarray, hops: int) -> np.ndarray:
    """The ascending nodes within `hops` of `node`, once the `ends` are its neighbours."""
    inside = np.union1d(ends, [node])
    for _ in range(hops - 1):
        inside = np.union1d(inside, adjacency[inside].indices)
    return inside


# MERGED: The search for one target: waves of flips, in turn with feature edits.
# MERGED:
# MERGED: On a large graph it runs on the target's surroundings, and the whole graph confirms the result.
CROPPED_FROM = 8000  # nodes

_WAVE_SHARE = 0.025  # of the passes
_NARROWEST_WAVE = 10
_EDITS_SHARE = 0.125  # of the passes, for one turn
_WAVES_IN_A_CROP = 3
_HOPS = (2, 3)
_SAME = 0.05  # the most that a crop may change a score by, where a typical margin is 2.5


class SingleTargetSearch:
    """`node` is the target's position in the task's view."""

    def __init__(self, task: AttackTask, scene: ProbedVictim, node: int, passes: int) -> None:
        self._task = task
        self._scene = scene
        self._passes = passes
        self._width = max(int(_WAVE_SHARE * passes), _NARROWEST_WAVE)
        self._rng = task.rng(4 + int(task.nodes[node]))
        self._scale = scene.scale_for_targets
        self._target = MarginObjective(self._scale, self._scale.labels, node)

    def search(self) -> Found:
        task, scene = self._task, self._scene
        victim, clean = scene.victim, scene.clean
        if task.earlier:
            victim = self._victim_on(task.nodes)
            clean = victim.outputs(NO_FLIPS)
        whole = self._stage(task.nodes, victim, self._target, clean)
        levelled_off = None
        if scene.crops and len(task.nodes) >= CROPPED_FROM:
            levelled_off = self._in_a_crop(whole)
        if levelled_off is None:
            levelled_off = self._on(whole, self._target)
        return Found(whole.flips, levelled_off, whole.edits, exhausted=levelled_off)

    def _on(self, stage: SearchSpace, target: MarginObjective) -> bool:
        """Gives whether the search levelled off."""
        ledger = stage.ledger
        for start in starts_of(self._task):
            stage.go_on_from(*start)
        waves = editor = None
        if ledger.budget:
            waves = Waves(stage, target, self._shortlist(stage, target), self._width)
        if stage.feature_rules:
            editor = FeatureSearch(stage, self._scene.slopes(self._target), self._rng)
        levelled_off = True
        for _ in range(2 if editor else 1):
            if waves:
                levelled_off = waves.run(self._passes)
            if editor:
                editor.run(ledger.passes + int(_EDITS_SHARE * self._passes))
            if ledger.lowest <= 0:
                return True
            if not waves and editor and editor.levelled_off:
                break
        return levelled_off and (editor is None or editor.levelled_off)

    def _in_a_crop(self, whole: SearchSpace) -> bool | None:
        """As `_on`, or None if the model's answers there are not those on the whole graph."""
        cropped = self._crop(whole)
        if cropped is None:
            return None
        stage, target = cropped
        levelled_off = self._on(stage, target)
        whole.go_on_from(stage.flips, stage.edits)
        real, hoped = whole.ledger.lowest, stage.ledger.lowest
        if real > 0 and (hoped <= 0 or real - hoped > 2 * _SAME or real < _SAME):
            return None
        return levelled_off

    def _crop(self, whole: SearchSpace) -> tuple[SearchSpace, MarginObjective] | None:
        """The fewest hops around the target and its likely partners that leave its scores alone."""
        node = self._target.node
        expected = whole.ledger.clean_scores[node]
        ends = self._likely_ends(whole, expected)
        for hops in _HOPS:
            places = around(whole.ledger.victim.view.adjacency, node, ends, hops)
            if len(places) > len(whole.nodes) // 2:
                return None
            labels = self._scale.labels[places]
            target = MarginObjective(self._scale, labels, int(np.searchsorted(places, node)))
            try:
                victim = self._victim_on(whole.nodes[places])
                clean = victim.outputs(NO_FLIPS)
            except Exception:
                log.debug("The model cannot run on a part of the graph.", exc_info=True)
                self._scene.crops = False
                return None
            if abs(target.own_scores(clean) - expected).max() <= _SAME:
                stage = self._stage(whole.nodes[places], victim, target, clean)
                # Other nodes lack some of their own surroundings, so they make no partners.
                stage.rules = stage.rules.confined_to(np.isin(places, ends))
                return stage, target
        return None

    def _likely_ends(self, whole: SearchSpace, scores: np.ndarray) -> np.ndarray:
        """Of the flips that the first waves would try, and of the starts' changes."""
        task, node = self._task, self._target.node
        ends = [whole.ledger.victim.links.entries_of(node) >> 1, [node]]
        if task.budget:
            count = _WAVES_IN_A_CROP * self._width + 2 * task.budget
            keys, _ = self._shortlist(whole, self._target).best(NO_FLIPS, scores, count, NO_FLIPS)
            ends.append(whole.described(keys)[0].ravel())
        for flips, edits in starts_of(task):
            ends.append(np.searchsorted(whole.nodes, np.append(flips, edits.nodes)))
        return np.unique(np.concatenate(ends))

    def _shortlist(self, stage: SearchSpace, target: MarginObjective) -> Shortlist:
        survey = self._scene.edge_survey(self._target)
        forecast = survey.forecast
        kept = survey.passes_filter(self._target.node)
        if len(stage.nodes) < len(kept):
            places = np.searchsorted(self._task.nodes, stage.nodes)
            forecast, kept = Forecast(*(part[:, places] for part in forecast)), kept[places]
        return Shortlist(stage, target, forecast, kept)

    def _victim_on(self, nodes: np.ndarray) -> Victim:
        task = self._task
        device = self._scene.victim.device
        return Victim.of(task, device, task.graph.directed, subgraph(task.graph, nodes))

    def _stage(
        self, nodes: np.ndarray, victim: Victim, target: MarginObjective, clean: np.ndarray
    ) -> SearchSpace:
        ledger = Evaluator(victim, target, clean, self._task.budget, lambda passes: None)
        return SearchSpace(self._task, nodes, ledger)
