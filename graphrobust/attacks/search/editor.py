"""The search for feature edits."""

import numpy as np

from graphrobust.attacks.search.influence import Influence
from graphrobust.attacks.search.stage import Stage
from graphrobust.attacks.search.survey import Slopes
from graphrobust.attacks.search.turn import Turn

_OPTIONS = (8, 96)  # the fewest and the most at a node, beyond those that fill its slots
_PROGRESS = 0.05  # of the value that is left


class Editor:
    """Goes on from the ledger's best edits, and leaves its flips alone.

    It has `levelled_off` unless its latest turn gained much and was cut short.
    """

    def __init__(self, stage: Stage, slopes: Slopes, rng: np.random.Generator) -> None:
        self._stage = stage
        self._slopes = slopes
        self._rng = rng
        self.levelled_off = True

    def run(self, passes: int) -> None:
        """Until every option was tried, or the ledger has counted about that many."""
        ledger = self._stage.ledger
        influence = Influence(self._stage)
        if not len(influence.nodes):
            return
        before = ledger.lowest
        turn = Turn(self._stage, influence, self._rng)
        turn.begin(self._slopes, int(np.clip((passes - ledger.passes) // 3, *_OPTIONS)))
        while turn.unfinished.any() and ledger.lowest > 0 and ledger.passes < passes:
            turn.round()
        turn.end()
        gained = before - ledger.lowest > _PROGRESS * abs(ledger.lowest)
        self.levelled_off = not (gained and turn.unfinished.any())
