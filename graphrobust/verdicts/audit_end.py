"""When an audit is done: what its doublings of the effort say of any further ones.

A search that cools down always flattens at its end, however short it was. So the only sign of an
end is that twice the effort gained little.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

MARGIN = "margin"  # beside the scores: the least by which a target is still right

# The most that the last doubling, and the one before it, gain where a figure has levelled off.
LEVEL_GAINS = (0.01, 0.02)
_LONG_ENOUGH = 2.5  # times the quick effort
# A shorter search has five doublings to go to the thorough effort, and small gains add up.
_LEVEL_GAINS_IF_SHORT = (0.004, 0.008)
# Among few items a score falls in rare steps, and a short search may take none by chance.
_FEW_ITEMS = 1000
# Gains that shrink by a quarter at each doubling add up to three times the last one.
_STILL_TO_COME = 3
# A short search can stall by chance. So below the cap, these count as within reach in any case:
_LEAST_REACH = 0.02
_SHARE_OF_THE_DROP = 0.25  # at the quick effort, and less in step with the passes

_ROUNDING = 1e-9


class Descent(NamedTuple):
    """One figure of an audit: `clean`, after each round of the doubling, and the `lowest` of all.

    That is below the last round's if a later round was cut short, or a smaller budget did better.
    """

    clean: float
    rounds: Sequence[float]
    lowest: float

    @property
    def gains(self) -> tuple[float, float]:
        """Of the last doubling, and of the one before it. The first round is no doubling."""
        scores = [*self.rounds[:-1], min(self.rounds[-1], self.lowest)]
        gains = [0.0, 0.0, *(max(before - after, 0.0) for before, after in pairwise(scores))]
        return gains[-1], gains[-2]

    def has_levelled_off(self, times_quick: float, items: int) -> bool:
        """After so many times the quick effort, where the score rests on so many right `items`."""
        is_long = times_quick >= _LONG_ENOUGH
        pairs = zip(self.gains, LEVEL_GAINS if is_long else _LEVEL_GAINS_IF_SHORT, strict=True)
        can_tell = is_long or items >= _FEW_ITEMS
        return self.lowest <= 0 or (can_tell and all(g <= most + _ROUNDING for g, most in pairs))

    def within_reach(self, times_quick: float, at_cap: bool) -> float:
        """How much lower more effort may well go, after so many times the quick effort."""
        last, before = self.gains
        reach = _STILL_TO_COME * max(last, before / 2)
        if not at_cap:
            drop = self.clean - self.lowest
            reach += max(_LEAST_REACH, _SHARE_OF_THE_DROP * drop / times_quick)
        return min(reach, max(self.lowest, 0.0))
