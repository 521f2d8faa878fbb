"""The search's constants, tuned on Cora and Chameleon."""

from typing import NamedTuple


class Settings(NamedTuple):
    """A pair is a value at the first pass and at the last. A share is of the moves drawn."""

    trials: int = 3  # passes that try moves, for each pass that confirms the best of them
    softness: tuple[float, float] = (1.0, 0.1)  # of a node's cost, in units of margin
    temperature: tuple[float, float] = (0.1, 0.02)  # in prices of a flip
    ramp: float = 0.2  # the share of the passes after which the whole budget may be used
    leniency: float = 0.15  # a trial's move is confirmed if it loses less, in prices
    screen: float = 0.3  # a new flip is tried if its forecast loses less, in prices
    attempts: float = 0.5  # moves drawn for a pass, for each node
    closeness: float = 40.0  # neighbours share a move's claim up to this product of degrees
    ease: float = 1.0  # nodes are drawn by their degree to minus this power
    fallen: float = 0.1  # how often a node that is wrong already is drawn, against a right one
    candidates: int = 32  # partners whose forecasts are compared for one new flip
    undo_share: float = 0.6  # begin by undoing a flip
    drop_share: float = 0.3  # of those, make no new one
    many_share: float = 0.1  # undo all of a node's flips, or make as many as it takes
    removal_share: float = 0.3  # consider the node's own edges too
    bystanders: float = 0.1  # how often any node is a partner, against the mean node that counts
    focused: bool = False  # often draw from the very loudest partners, in either direction
    loud_share: float = 0.2  # take partners from the nodes that push hardest to the rival class
    alike_share: float = 0.5  # take them from nodes with like features, if the model filters
    blind_share: float = 0.03  # ignore the forecast, so that its errors hide nothing
    learning_rate: float = 0.3  # of a node's own terms in the forecast


SETTINGS = Settings()
# Where few nodes count, a flip seldom serves both its ends, so the partner's voice decides.
FOR_FEW_NODES = Settings(drop_share=0.1, bystanders=2.0, focused=True, loud_share=0.6)
FEW_NODES = 0.2  # as a share of the graph's


def between(first: float, last: float, progress: float) -> float:
    """Geometrically, for a progress from 0 to 1."""
    return first * (last / first) ** progress
