"""Drawing many moves that lie far enough apart for one forward pass to test them all.

A move belongs to one node, its centre. It undoes some of that node's flips, makes new ones, or
both.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from graphrobust.attacks.search.forecast import Forecast
from graphrobust.attacks.search.goal import Costs, cost_at
from graphrobust.attacks.search.links import Links, has, key_of

_LONGEST = 24  # flips that one move can undo, and as many that it can make
FREE, BESIDE, END = 0, 1, 2  # how a node is claimed


class State(NamedTuple):
    """The graph as it stands, its flips alone, and each node's scores and cost on it."""

    graph: Links
    flipped: Links
    scores: np.ndarray
    cost: np.ndarray


class Draw(NamedTuple):
    """Where moves come from. A centre either has a flip `undone`, or that is −1."""

    centres: np.ndarray
    undone: np.ndarray
    partners: np.ndarray
    elite: np.ndarray
    rivals: np.ndarray
    tries: int
    room: int
    price: float
    drop: float
    share: float
    many: float
    screen: float
    remove: float
    elite_share: float


class Moves(NamedTuple):
    """A row for each flip that a move makes or undoes.

    `signs` is 1 where an edge appears and else −1. `spent` is 1 for a new flip and else −1.
    """

    move: np.ndarray
    centres: np.ndarray
    entries: np.ndarray
    keys: np.ndarray
    signs: np.ndarray
    spent: np.ndarray


@njit(cache=True, nogil=True, error_model="numpy")
def draw_moves(
    state: State,
    costs: Costs,
    forecast: Forecast,
    draw: Draw,
    claims: np.ndarray,
    rng: np.random.Generator,
) -> Moves:
    """Each move claims its ends and their close neighbours, and avoids the claims before it."""
    graph, flipped = state.graph, state.flipped
    rows = np.empty((6, len(claims) + 2 * _LONGEST), np.int64)
    size = moves = 0
    own = np.empty(state.scores.shape[1], np.float32)
    for attempt in range(len(draw.centres)):
        centre, undone = draw.centres[attempt], draw.undone[attempt]
        if not _is_free(graph, costs.weights, claims, centre, draw.share):
            continue
        if undone >= 0 and not _is_free(graph, costs.weights, claims, undone >> 1, draw.share):
            continue
        for k in range(len(own)):
            own[k] = state.scores[centre, k]
        many = rng.random() < draw.many
        first, outlook = size, 0.0
        claims[centre] = END

        for at in range(flipped.starts[centre], flipped.starts[centre + 1]):
            entry = np.int64(flipped.entries[at])
            also = many and undone >= 0 and size - first < _LONGEST - 1
            if entry == undone or (also and claims[entry >> 1] == FREE):
                sign = -1 if has(graph, centre, entry) else 1
                _hear(forecast, own, centre, entry, sign)
                _note(rows, size, moves, graph, centre, entry, sign, -1)
                claims[entry >> 1] = END
                size += 1
        dropped = size - first

        wanted = min(_LONGEST, draw.room + dropped) if many else 1
        if undone >= 0 and rng.random() < draw.drop:
            wanted = 0
        for _ in range(wanted):
            entry, gain = _best_flip(state, costs, forecast, draw, claims, centre, own, rng)
            if entry < 0:
                break
            sign = -1 if has(graph, centre, entry) else 1
            _hear(forecast, own, centre, entry, sign)
            _note(rows, size, moves, graph, centre, entry, sign, 1)
            claims[entry >> 1] = END
            size += 1
            outlook += gain + draw.price
            if _lead(own, costs.labels[centre]) < 0 or costs.weights[centre] == 0:
                break

        label = costs.labels[centre]
        outlook += costs.weights[centre] * cost_at(costs.curves, label, _lead(own, label))
        hopeless = dropped == 0 and outlook - state.cost[centre] > draw.screen * draw.price
        if size == first or (hopeless and moves > 0):
            claims[centre] = FREE
            for row in range(first, size):
                claims[rows[2, row] >> 1] = FREE
            size = first
            continue
        claim(graph, costs.weights, claims, centre, draw.share)
        for row in range(first, size):
            claim(graph, costs.weights, claims, rows[2, row] >> 1, draw.share)
        moves += 1
    kept = rows[:, :size].copy()
    return Moves(kept[0], kept[1], kept[2], kept[3], kept[4], kept[5])


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def _best_flip(
    state: State,
    costs: Costs,
    forecast: Forecast,
    draw: Draw,
    claims: np.ndarray,
    centre: int,
    own: np.ndarray,
    rng: np.random.Generator,
) -> tuple[int, float]:
    """The most promising of a few candidates, or −1, and its forecast for the partner's cost."""
    graph, scores = state.graph, state.scores
    sends, keeps, reach, voice, inverse = forecast
    labels, weights, curves = costs
    start = graph.starts[centre]
    degree = graph.starts[centre + 1] - start
    tries = 1 if rng.random() < 0.05 else draw.tries  # a wrong forecast must not hide a flip
    removals = min(degree, tries) if rng.random() < draw.remove else 0
    pool = draw.elite[draw.rivals[centre]] if rng.random() < draw.elite_share else draw.partners
    offset = int(rng.random() * 2**30)
    additions = 0 if tries == 1 and removals else tries
    at = offset % len(pool)
    best, best_total, best_gain = -1, 1e30, 0.0
    for candidate in range(removals + additions):
        if candidate < removals:
            entry, sign = np.int64(graph.entries[start + (offset + candidate) % degree]), -1
        else:
            at = at + 1 if at + 1 < len(pool) else 0
            entry, sign = 2 * pool[at] + (graph.directed and (offset // 7 + candidate) & 1), 1
        other, side = entry >> 1, entry & 1
        if claims[other] != FREE:
            continue
        back = len(sends) - 1 - side
        label = labels[centre]
        heard, kept = sign * reach[side, centre] * voice[back, other], sign * inverse[side, centre]
        rival = np.float32(-1e30)
        for k in range(len(own)):
            if k != label:
                rival = max(
                    rival, own[k] + heard * sends[side, other, k] + kept * keeps[side, centre, k]
                )
        lead = (
            own[label]
            + heard * sends[side, other, label]
            + kept * keeps[side, centre, label]
            - rival
        )
        total = weights[centre] * cost_at(curves, label, lead)
        gain = 0.0
        if weights[other] > 0:
            label = labels[other]
            heard, kept = (
                sign * reach[back, other] * voice[side, centre],
                sign * inverse[back, other],
            )
            rival = np.float32(-1e30)
            for k in range(len(own)):
                if k != label:
                    rival = max(
                        rival,
                        scores[other, k]
                        + heard * sends[back, centre, k]
                        + kept * keeps[back, other, k],
                    )
            lead = (
                scores[other, label]
                + heard * sends[back, centre, label]
                + kept * keeps[back, other, label]
                - rival
            )
            gain = weights[other] * cost_at(curves, label, lead) - state.cost[other]
        if (
            total + gain < best_total
            and (sign < 0 or not has(graph, centre, entry))
            and not has(state.flipped, centre, entry)
            and _is_free(graph, weights, claims, other, draw.share)
        ):
            best, best_total, best_gain = entry, total + gain, gain
    return best, best_gain


@njit(cache=True, nogil=True, inline="always")
def _hear(forecast: Forecast, scores: np.ndarray, node: int, entry: int, sign: int) -> None:
    """Adds the forecast for one flip to the node's scores."""
    side, other = entry & 1, entry >> 1
    heard = forecast.reach[side, node] * forecast.voice[len(forecast.sends) - 1 - side, other]
    for k in range(len(scores)):
        kept = forecast.inverse[side, node] * forecast.keeps[side, node, k]
        scores[k] += sign * (heard * forecast.sends[side, other, k] + kept)


@njit(cache=True, nogil=True)
def _lead(scores: np.ndarray, label: int) -> float:
    rival = -1e30
    for k in range(len(scores)):
        if k != label:
            rival = max(rival, scores[k])
    return scores[label] - rival


@njit(cache=True, nogil=True)
def _note(
    rows: np.ndarray,
    row: int,
    move: int,
    graph: Links,
    centre: int,
    entry: int,
    sign: int,
    spent: int,
) -> None:
    rows[0, row] = move
    rows[1, row] = centre
    rows[2, row] = entry
    rows[3, row] = key_of(graph, centre, entry)
    rows[4, row] = sign
    rows[5, row] = spent


@njit(cache=True, nogil=True, inline="always")
def _is_close(graph: Links, node: int, other: int, share: float) -> bool:
    """Whether two neighbours have so few others that a change to one reaches the other."""
    starts = graph.starts
    return (starts[node + 1] - starts[node] + 1) * (starts[other + 1] - starts[other] + 1) <= share


@njit(cache=True, nogil=True, inline="always")
def _is_free(
    graph: Links, weights: np.ndarray, claims: np.ndarray, node: int, share: float
) -> bool:
    if claims[node] != FREE:
        return False
    if graph.starts[node + 1] - graph.starts[node] < share / 2:
        for at in range(graph.starts[node], graph.starts[node + 1]):
            other = graph.entries[at] >> 1
            if (
                claims[other] == BESIDE
                and weights[other] > 0
                and _is_close(graph, node, other, share)
            ):
                return False
    return True


@njit(cache=True, nogil=True)
def claim(graph: Links, weights: np.ndarray, claims: np.ndarray, node: int, share: float) -> None:
    claims[node] = END
    for at in range(graph.starts[node], graph.starts[node + 1]):
        other = graph.entries[at] >> 1
        if claims[other] == FREE and _is_close(graph, node, other, share):
            claims[other] = BESIDE


@njit(cache=True, nogil=True)
def claim_all(
    graph: Links, weights: np.ndarray, claims: np.ndarray, nodes: np.ndarray, share: float
) -> None:
    for node in nodes:
        claim(graph, weights, claims, node, share)
