"""The flips that the forecast expects to do most against one target."""

from typing import NamedTuple

import numpy as np

from graphrobust.attacks.rules import Rules
from graphrobust.attacks.search.forecast import OWN, SPILL, Forecast
from graphrobust.attacks.search.goal import Target
from graphrobust.attacks.search.links import Links
from graphrobust.attacks.search.stage import Stage

_INFLUENCERS = 12  # the neighbours at which flips are considered too
_RIVALS = 3  # classes to push towards. Each gets half as many places as the one before
_EVERY = 6  # at least one in so many places is for each kind of flip
_FILTERED = 0.01  # what is left of a partner's voice if the model seems to drop its edge


class Candidates(NamedTuple):
    """Flips, and what each does to the target's scores."""

    keys: np.ndarray
    effects: np.ndarray

    def at(self, places: np.ndarray) -> "Candidates":
        return Candidates(self.keys[places], self.effects[places])


def by_promise(scores: np.ndarray, label: int, effects: np.ndarray, count: int) -> np.ndarray:
    """What each flip gains for the classes that `count` of them would bring nearest to the lead.

    A row is a class, and the most promising comes first.
    """
    gains = np.delete(effects - effects[:, [label]], label, axis=1).T
    best = -np.sort(-gains, axis=1)[:, :count].clip(max=0).sum(axis=1)
    return gains[np.argsort(-np.delete(scores, label) - best, kind="stable")[:_RIVALS]]


class Shortlist:
    """`kept` says of each node whether the model would keep an edge between it and the target."""

    def __init__(self, stage: Stage, target: Target, forecast: Forecast, kept: np.ndarray) -> None:
        self._stage = stage
        self._target = target
        self._forecast = forecast
        self._heard = np.where(kept, 1, _FILTERED).astype(np.float32)

    def best(
        self, made: np.ndarray, scores: np.ndarray, count: int, without: np.ndarray
    ) -> Candidates:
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

        candidates = Candidates(keys[places], self._effects(centres, entries, present))
        missing = stage.ledger.budget - len(made)
        gains = by_promise(scores, self._target.label, candidates.effects, missing)
        kinds = np.where(centres == self._target.node, present, 2)
        return candidates.at(_in_turns(gains, kinds)[:count])

    def _near_the_target(
        self, graph: Links, rules: Rules, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Nodes and entries: the target's and its influencers' edges, and loud partners."""
        node = self._target.node
        is_open = rules.flips_left > 0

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
