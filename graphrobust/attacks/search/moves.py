"""Drawing many moves that lie far enough apart for one forward pass to test them all.

A move belongs to one node, its centre. It undoes some of that node's flips, makes new ones, or
both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphrobust.attacks.search.claims import END, FREE, Claims, claim, claim_partner, is_free
from graphrobust.attacks.search.compiled import inner
from graphrobust.attacks.search.links import has, key_of, reverse
from graphrobust.attacks.search.outlook import State, change_around, change_at, hear, lead_after
from graphrobust.attacks.search.pools import Attempts, Pools, random_share
from graphrobust.attacks.search.settings import Settings

_LONGEST = 24  # flips that one move can undo, and as many that it can make
_WORTH_A_LOOK = 0.5  # a candidate this far behind at its ends can still win by its neighbours
_MOVE, _CENTRE, _ENTRY, _SIGN, _SPENT, _KEY = range(6)  # the fields of `Moves`


class Moves(NamedTuple):
    """An element for each flip that a move makes or undoes. Moves are numbered from 0.

    `signs` is 1 where an edge appears and else −1. `spent` is 1 for a new flip and else −1.
    """

    move: np.ndarray
    centres: np.ndarray
    entries: np.ndarray
    signs: np.ndarray
    spent: np.ndarray
    keys: np.ndarray

    @property
    def partners(self) -> np.ndarray:
        return self.entries >> 1

    @property
    def spending(self) -> np.ndarray:
        """By how many flips each move raises the count."""
        return np.bincount(self.move, self.spent)

    def only(self, chosen: np.ndarray) -> "Moves":
        """Those of a mask over the moves."""
        kept = Moves(*(column[chosen[self.move]] for column in self))
        return kept._replace(move=np.cumsum(chosen)[kept.move] - 1)

    @staticmethod
    def joined(parts: Sequence["Moves"]) -> "Moves":
        whole = Moves(*map(np.concatenate, zip(*parts, strict=True)))
        return whole._replace(move=np.cumsum(np.diff(whole.centres, prepend=-1) != 0) - 1)


def draw_moves(
    state: State, pools: Pools, attempts: Attempts, claims: Claims, settings: Settings
) -> Moves:
    """Each move adds to the `claims`, and avoids those before it."""
    columns = np.empty((len(Moves._fields), 2 * (len(state.cost) + _LONGEST)), np.int64)
    scores = np.empty(state.scores.shape[1], np.float32)
    size = _draw(state, pools, attempts, claims, settings, columns, scores)
    return Moves(*columns[:, :size].copy())


@inner
def _draw(
    state: State,
    pools: Pools,
    attempts: Attempts,
    claims: Claims,
    settings: Settings,
    columns: np.ndarray,
    scores: np.ndarray,
) -> int:
    """Fills `columns` as `Moves`, and gives their length. `scores` is room for a centre's."""
    graph, flipped, dice = state.graph, state.flipped, attempts.dice
    size = count = 0
    for attempt in range(len(attempts.centres)):
        centre, undone = attempts.centres[attempt], attempts.undone[attempt]
        if size + 2 * _LONGEST > columns.shape[1]:
            break
        if not is_free(claims, graph, centre):
            continue
        if undone >= 0 and not is_free(claims, graph, undone >> 1):
            continue
        claims.marks[centre] = END
        for k in range(len(scores)):
            scores[k] = state.scores[centre, k]
        many = random_share(dice) < settings.many_share
        blind = random_share(dice) < settings.blind_share
        first = size

        if undone >= 0:
            size = _record(state, claims, columns, size, scores, centre, undone, -1)
            for at in range(flipped.starts[centre], flipped.starts[centre + 1] if many else 0):
                entry = np.int64(flipped.entries[at])
                if size - first < _LONGEST and claims.marks[entry >> 1] == FREE:
                    size = _record(state, claims, columns, size, scores, centre, entry, -1)

        wanted = min(_LONGEST, attempts.budget) if many else 1
        if undone >= 0 and random_share(dice) < settings.drop_share:
            wanted = 0
        elsewhere = at_centre = 0.0
        for _ in range(wanted):
            flips_left, removals_left = _left_at(state, columns[:, first:size], centre)
            if flips_left <= 0:
                break
            entry, change = _best_flip(
                state, pools, dice, claims, settings, scores, centre, blind, removals_left > 0
            )
            if entry < 0:
                break
            sign = -1 if has(graph, centre, entry) else 1
            at_centre = change_at(state, scores, centre, entry, sign)
            elsewhere += change - at_centre + attempts.price
            label = state.costs.labels[centre]
            falls = lead_after(state.forecast, scores, label, centre, entry, sign) < 0
            size = _record(state, claims, columns, size, scores, centre, entry, 1)
            if falls or state.costs.weights[centre] == 0:
                break

        promising = at_centre + elsewhere <= settings.screen * attempts.price
        if size > first and (promising or blind or undone >= 0 or count == 0):
            claim(claims, graph, centre)
            for row in range(first, size):
                columns[_MOVE, row] = count
                claim_partner(claims, graph, columns[_ENTRY, row] >> 1)
            count += 1
        else:
            claims.marks[centre] = FREE
            for row in range(first, size):
                claims.marks[columns[_ENTRY, row] >> 1] = FREE
            size = first
    return size


@inner
def _left_at(state: State, made: np.ndarray, centre: int) -> tuple[int, int]:
    """The flips and the removals that the centre may still have after a move's columns `made`."""
    flips, removals = state.limits.flips_left[centre], state.limits.removals_left[centre]
    for row in range(made.shape[1]):
        flips -= made[_SPENT, row]
        if made[_SPENT, row] != made[_SIGN, row]:  # a removal is made or undone
            removals -= made[_SPENT, row]
    return flips, removals


@inner
def _record(
    state: State,
    claims: Claims,
    columns: np.ndarray,
    size: int,
    scores: np.ndarray,
    centre: int,
    entry: int,
    spent: int,
) -> int:
    """Adds one flip to a move, and gives the new size."""
    sign = -1 if has(state.graph, centre, entry) else 1
    hear(state.forecast, scores, centre, entry, sign)
    claims.marks[entry >> 1] = END
    columns[_CENTRE, size] = centre
    columns[_ENTRY, size] = entry
    columns[_SIGN, size] = sign
    columns[_SPENT, size] = spent
    columns[_KEY, size] = key_of(state.graph, centre, entry)
    return size + 1


@inner
def _best_flip(
    state: State,
    pools: Pools,
    dice: np.ndarray,
    claims: Claims,
    settings: Settings,
    scores: np.ndarray,
    centre: int,
    blind: bool,
    may_remove: bool,
) -> tuple[int, float]:
    """The most promising entry of a few, or −1, and its forecast change of the cost."""
    graph, limits = state.graph, state.limits
    start = graph.starts[centre]
    degree = graph.starts[centre + 1] - start
    additions = 1 if blind else settings.candidates
    removes = random_share(dice) < settings.removal_share or not limits.additions
    removals = min(degree, additions) if removes and may_remove and limits.removals else 0
    if blind:
        additions -= removals
    if not limits.additions:
        additions = 0

    pool = pools.partners
    if random_share(dice) < settings.loud_share:
        pool = pools.loud[state.rivals[centre]]
    if len(pools.alike) and random_share(dice) < settings.alike_share:
        pool = pools.alike[centre]
    if not limits.controlled[centre]:
        pool = pools.controlled
    offset = int(random_share(dice) * 2**40)
    at = offset % len(pool)

    best, best_change, best_at_ends = -1, 1e30, 1e30
    for candidate in range(removals + additions):
        if candidate < removals:
            entry, sign = np.int64(graph.entries[start + (offset + candidate) % degree]), -1
        else:
            at = at + 1 if at + 1 < len(pool) else 0
            incoming = graph.directed and random_share(dice) < 0.5
            entry, sign = 2 * pool[at] + incoming, 1
        other, back = entry >> 1, reverse(graph, centre, entry)
        if claims.marks[other] != FREE or limits.flips_left[other] <= 0:
            continue
        if sign < 0 and limits.removals_left[other] <= 0:
            continue
        if not (limits.controlled[centre] or limits.controlled[other]):
            continue
        at_ends = change_at(state, scores, centre, entry, sign)
        at_ends += change_at(state, state.scores[other], other, back, sign)
        if at_ends > best_at_ends + _WORTH_A_LOOK:
            continue
        change = at_ends + change_around(state, centre, entry, sign)
        change += change_around(state, other, back, sign)
        if change >= best_change or has(state.flipped, centre, entry):
            continue
        if has(graph, centre, entry) == (sign < 0) and is_free(claims, graph, other):
            best, best_change, best_at_ends = int(entry), change, at_ends
    return best, best_change
