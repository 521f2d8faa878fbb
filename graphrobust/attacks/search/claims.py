"""Keeping the moves of one pass apart, so that each one's effect can be told from the others'."""

from typing import NamedTuple

import numpy as np

from graphrobust.attacks.search.compiled import inner
from graphrobust.attacks.search.links import Links

FREE, BESIDE, END = 0, 1, 2


class Claims(NamedTuple):
    """`marks` says of each node whether it is an end of a flip under test, or close beside one.

    Two neighbours are close if they have so few others that a change to one reaches the other.
    A node that is not `scored` may lie beside several moves, and a `shared` one may even be the
    partner in several.
    """

    marks: np.ndarray
    scored: np.ndarray
    shared: np.ndarray
    closeness: float


@inner
def is_free(claims: Claims, graph: Links, node: int) -> bool:
    if claims.marks[node] != FREE:
        return False
    starts = graph.starts
    limit = claims.closeness / (starts[node + 1] - starts[node] + 1)
    if limit >= 2:
        for at in range(starts[node], starts[node + 1]):
            other = graph.entries[at] >> 1
            contested = claims.marks[other] == BESIDE and claims.scored[other]
            if contested and starts[other + 1] - starts[other] + 1 <= limit:
                return False
    return True


@inner
def claim(claims: Claims, graph: Links, node: int) -> None:
    starts = graph.starts
    limit = claims.closeness / (starts[node + 1] - starts[node] + 1)
    claims.marks[node] = END
    for at in range(starts[node], starts[node + 1]):
        other = graph.entries[at] >> 1
        is_close = starts[other + 1] - starts[other] + 1 <= limit
        if is_close and claims.marks[other] == FREE and not claims.shared[other]:
            claims.marks[other] = BESIDE


@inner
def claim_partner(claims: Claims, graph: Links, node: int) -> None:
    if claims.shared[node]:
        claims.marks[node] = FREE
    else:
        claim(claims, graph, node)


@inner
def claim_all(claims: Claims, graph: Links, centres: np.ndarray, partners: np.ndarray) -> None:
    for node in centres:
        claim(claims, graph, node)
    for node in partners:
        if not claims.shared[node]:
            claim(claims, graph, node)
