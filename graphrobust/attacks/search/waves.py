"""The flips against one target, where each candidate can have a forward pass of its own."""

import numpy as np

from graphrobust.attacks.search.goal import Target
from graphrobust.attacks.search.shortlist import Shortlist, by_promise
from graphrobust.attacks.search.stage import Stage

_PATIENCE = 2  # waves in a row without progress, after which the search has levelled off
_PROGRESS = 0.05  # of the margin that is left
_RUNNERS_UP = 2  # of one wave, which are measured again in the next


class Waves:
    """A wave keeps some flips, measures `width` candidates on top of them, and adds the best.

    The first keeps none. While the target is still right, later ones replace its weakest flips.
    """

    def __init__(self, stage: Stage, target: Target, shortlist: Shortlist, width: int) -> None:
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
