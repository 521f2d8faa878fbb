"""Proposing many moves that lie far enough apart for one forward pass to test them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.search.adjacency_lists import AdjacencyLists, has, key_of, reverse
from graphrobust.attacks.search.compiled import compiled, inner
from graphrobust.attacks.search.effect_model import OWN, SPILL, Forecast
from graphrobust.attacks.search.objective import NodeLoss, cost_at
from graphrobust.graphs.features import Features


# MERGED: The search's constants, tuned on Cora and Chameleon.
class AnnealingSettings(NamedTuple):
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


SETTINGS = AnnealingSettings()
# Where few nodes count, a flip seldom serves both its ends, so the partner's voice decides.
FOR_FEW_NODES = AnnealingSettings(drop_share=0.1, bystanders=2.0, focused=True, loud_share=0.6)
FEW_NODES = 0.2  # as a share of the graph's


def between(first: float, last: float, progress: float) -> float:
    """Geometrically, for a progress from 0 to 1."""
    return first * (last / first) ** progress


# MERGED: Keeping the moves of one pass apart, so that each one's effect can be told from the others'.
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
def is_free(claims: Claims, graph: AdjacencyLists, node: int) -> bool:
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
def claim(claims: Claims, graph: AdjacencyLists, node: int) -> None:
    starts = graph.starts
    limit = claims.closeness / (starts[node + 1] - starts[node] + 1)
    claims.marks[node] = END
    for at in range(starts[node], starts[node + 1]):
        other = graph.entries[at] >> 1
        is_close = starts[other + 1] - starts[other] + 1 <= limit
        if is_close and claims.marks[other] == FREE and not claims.shared[other]:
            claims.marks[other] = BESIDE


@inner
def claim_partner(claims: Claims, graph: AdjacencyLists, node: int) -> None:
    if claims.shared[node]:
        claims.marks[node] = FREE
    else:
        claim(claims, graph, node)


@inner
def claim_all(
    claims: Claims, graph: AdjacencyLists, centres: np.ndarray, partners: np.ndarray
) -> None:
    for node in centres:
        claim(claims, graph, node)
    for node in partners:
        if not claims.shared[node]:
            claim(claims, graph, node)


# MERGED: What the forecast expects one flip to do to the cost. An entry is one of `AdjacencyLists`.
_MOST_NEIGHBOURS = 16  # beyond that, a flip's effect on each of them is too small to look at


class FlipLimits(NamedTuple):
    """What `AllowedChanges` leave after the present flips. `shared` is as in `Claims`."""

    additions: bool
    removals: bool
    controlled: np.ndarray
    flips_left: np.ndarray
    removals_left: np.ndarray
    shared: np.ndarray


class AnnealingState(NamedTuple):
    """The graph as it stands, its flips alone, and what the model makes of each node on it."""

    graph: AdjacencyLists
    flipped: AdjacencyLists
    scores: np.ndarray
    leads: np.ndarray
    rivals: np.ndarray
    costs: NodeLoss
    cost: np.ndarray
    forecast: Forecast
    limits: FlipLimits


@inner
def hear(forecast: Forecast, scores: np.ndarray, node: int, entry: int, sign: int) -> None:
    """Changes the node's `scores` as if that edge appeared (sign 1) or went (sign −1)."""
    side, other = entry & 1, entry >> 1
    heard = sign * forecast.reach[side, node] * forecast.voice[-1 - side, other]
    kept = sign * forecast.inverse[side, node]
    for k in range(len(scores)):
        scores[k] += heard * forecast.sends[side, other, OWN, k]
        scores[k] += kept * forecast.keeps[side, node, OWN, k]


@inner
def lead_after(
    forecast: Forecast, scores: np.ndarray, label: int, node: int, entry: int, sign: int
) -> float:
    """The margin of the node's `scores` after `hear`, which is not carried out."""
    side, other = entry & 1, entry >> 1
    heard = np.float32(sign) * forecast.reach[side, node] * forecast.voice[-1 - side, other]
    kept = np.float32(sign) * forecast.inverse[side, node]
    sent, left = forecast.sends[side, other, OWN], forecast.keeps[side, node, OWN]
    lowest = np.float32(-1e30)
    rival = lowest
    for k in range(len(scores)):
        score = scores[k] + heard * sent[k] + kept * left[k]
        rival = max(rival, lowest if k == label else score)
    return scores[label] + heard * sent[label] + kept * left[label] - rival


@inner
def change_at(state: AnnealingState, scores: np.ndarray, node: int, entry: int, sign: int) -> float:
    """In the cost of the node itself, whose scores before this flip are `scores`."""
    costs = state.costs
    if costs.weights[node] == 0:
        return 0.0
    label = costs.labels[node]
    lead = lead_after(state.forecast, scores, label, node, entry, sign)
    return costs.weights[node] * cost_at(costs.curves, label, lead) - state.cost[node]


@inner
def change_around(state: AnnealingState, node: int, entry: int, sign: int) -> float:
    """In the cost of the node's neighbours."""
    forecast, costs = state.forecast, state.costs
    start, stop = state.graph.starts[node], state.graph.starts[node + 1]
    if stop - start > _MOST_NEIGHBOURS:
        return 0.0
    side, other = entry & 1, entry >> 1
    passed = sign * forecast.voice[0, node]
    heard = passed * forecast.reach[side, node] * forecast.voice[-1 - side, other]
    kept = passed * forecast.inverse[side, node]
    sent, left = forecast.sends[side, other, SPILL], forecast.keeps[side, node, SPILL]
    total = 0.0
    for at in range(start, stop):
        near = state.graph.entries[at] >> 1
        if costs.weights[near] > 0 and near != other:
            label, rival = costs.labels[near], state.rivals[near]
            push = heard * (sent[label] - sent[rival]) + kept * (left[label] - left[rival])
            lead = state.leads[near] + forecast.reach[-1, near] * push
            total += costs.weights[near] * cost_at(costs.curves, label, lead) - state.cost[near]
    return total


# MERGED: Which nodes a round's moves are drawn from.
_ALIKE = 48  # partners with like features, for each node
_COMPARED = 4096  # the nodes that they are chosen from
_FEWEST_LOUD = 16


class Pools(NamedTuple):
    """Partners for anyone, a row of `loud` ones for each class, and of `alike` ones for each node.

    `alike` has no rows unless the model seems to filter its edges. A node that the attacker does
    not control needs one of the `controlled` partners.
    """

    partners: np.ndarray
    loud: np.ndarray
    alike: np.ndarray
    controlled: np.ndarray


class Attempts(NamedTuple):
    """The centres to try in one pass. Each begins by undoing the entry `undone`, unless it is −1.

    `dice` is the state of `random_share`.
    """

    centres: np.ndarray
    undone: np.ndarray
    dice: np.ndarray
    price: float
    budget: int


class Sampler:
    """Favours nodes that count, are still right and have few edges, since those fall cheaply."""

    def __init__(
        self, state: AnnealingState, settings: AnnealingSettings, rng: np.random.Generator
    ) -> None:
        self._state = state
        self._rng = rng
        self._focused = settings.focused
        graph, weights, limits = state.graph, state.costs.weights, state.limits
        nodes = graph.nodes
        self._open = limits.flips_left > 0
        standing = np.where(state.leads > 0, 1, settings.fallen) * weights
        ease = (np.diff(graph.starts) + 1.0) ** -settings.ease
        beside = graph.summed(standing * ease)
        ease *= self._open
        self._as_partner = (standing + settings.bystanders * standing.mean()) * ease
        self._as_centre = np.cumsum((standing + 0.2 * beside + 0.01 * standing.mean()) * ease)

        # A flip is undone from the end that has a use for another.
        ends, entries = state.flipped.rows, state.flipped.entries
        useful = ~limits.shared[ends] | limits.shared[entries >> 1]
        self._flipped, self._flipped_entries = ends[useful], entries[useful]

        count = max(int(settings.attempts * nodes), 8)
        self._undoing = min(int(count * settings.undo_share), 2 * len(self._flipped))
        self._adding = min(count - self._undoing, 8 * int(np.count_nonzero(weights)))

    def pools(self, alike: np.ndarray) -> Pools:
        loud = self._loudest()
        partners = self._drawn(np.cumsum(self._as_partner), max(len(self._open), 256))
        loud = np.ascontiguousarray(self._rng.permuted(loud, axis=1))
        controlled = np.flatnonzero(self._state.limits.controlled & self._open)
        if not len(controlled):  # a pool cannot be empty, and the limits still refuse the flip
            controlled = partners[:1].copy()
        return Pools(self._rng.permutation(partners), loud, alike, controlled)

    def _loudest(self) -> np.ndarray:
        """For each class, the nodes that push a new neighbour towards it hardest."""
        forecast, nodes = self._state.forecast, len(self._open)
        loudness = forecast.sends[-1, :, OWN].T * forecast.voice[0]
        count = min(max(64, nodes // 40), nodes // 3 + 1)
        if self._focused:
            loudness = np.maximum(loudness, forecast.sends[0, :, OWN].T * forecast.voice[-1])
            count = round(between(min(_FEWEST_LOUD, count), count, self._rng.random()))
        loudness = np.where(self._open, loudness, -np.inf)
        return np.argpartition(-loudness, count - 1, axis=1)[:, :count]

    def attempts(self, price: float, budget: int) -> Attempts:
        rng = self._rng
        undoing = rng.integers(max(len(self._flipped), 1), size=self._undoing)
        adding = self._drawn(self._as_centre, self._adding)
        centres = np.concatenate([self._flipped[undoing], adding])
        undone = np.concatenate([self._flipped_entries[undoing], np.full(len(adding), -1)])
        order = rng.permutation(len(centres))
        dice = rng.integers(2**63, size=1, dtype=np.uint64)
        return Attempts(centres[order], undone[order], dice, price, budget)

    def _drawn(self, cumulative: np.ndarray, count: int) -> np.ndarray:
        """Ascending nodes, each about as often as its weight says."""
        points = (np.arange(count) + self._rng.random(count)) * (cumulative[-1] / count)
        return np.searchsorted(cumulative, points).clip(max=len(cumulative) - 1)


@inner
def random_share(dice: np.ndarray) -> float:
    """Uniform in [0, 1), from Knuth's linear congruential generator."""
    dice[0] = dice[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (dice[0] >> np.uint64(11)) / 2.0**53


def alike_nodes(x: Features, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each node, those of other classes whose features have the highest cosine with its own."""
    from sklearn.preprocessing import normalize

    unit, nodes = normalize(x), len(classes)
    count = min(_ALIKE, nodes // 4 + 1)
    alike = np.empty((nodes, count), np.int64)
    for block in np.array_split(np.arange(nodes), nodes // 512 + 1):
        others = rng.choice(nodes, min(nodes, _COMPARED), replace=False)
        cosines = unit[block] @ unit[others].T
        cosines = cosines.toarray() if sparse.issparse(cosines) else cosines
        cosines[classes[block, None] == classes[others]] = -2
        alike[block] = others[np.argpartition(-cosines, count - 1, axis=1)[:, :count]]
    return alike


# MERGED: Drawing many moves that lie far enough apart for one forward pass to test them all.
# MERGED:
# MERGED: A move belongs to one node, its centre. It undoes some of that node's flips, makes new ones, or
# MERGED: both.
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
    state: AnnealingState,
    pools: Pools,
    attempts: Attempts,
    claims: Claims,
    settings: AnnealingSettings,
) -> Moves:
    """Each move adds to the `claims`, and avoids those before it."""
    columns = np.empty((len(Moves._fields), 2 * (len(state.cost) + _LONGEST)), np.int64)
    scores = np.empty(state.scores.shape[1], np.float32)
    size = _draw(state, pools, attempts, claims, settings, columns, scores)
    return Moves(*columns[:, :size].copy())


@inner
def _draw(
    state: AnnealingState,
    pools: Pools,
    attempts: Attempts,
    claims: Claims,
    settings: AnnealingSettings,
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
def _left_at(state: AnnealingState, made: np.ndarray, centre: int) -> tuple[int, int]:
    """The flips and the removals that the centre may still have after a move's columns `made`."""
    flips, removals = state.limits.flips_left[centre], state.limits.removals_left[centre]
    for row in range(made.shape[1]):
        flips -= made[_SPENT, row]
        if made[_SPENT, row] != made[_SIGN, row]:  # a removal is made or undone
            removals -= made[_SPENT, row]
    return flips, removals


@inner
def _record(
    state: AnnealingState,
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
    state: AnnealingState,
    pools: Pools,
    dice: np.ndarray,
    claims: Claims,
    settings: AnnealingSettings,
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


# MERGED: Which of a pass's moves caused what, and which of them to keep.
@compiled
def owners_of(graph: AdjacencyLists, moves: Moves, hops: int) -> np.ndarray:
    """For each node the move with the strongest path to it, or −1. Degrees weaken a path."""
    starts, entries = graph.starts, graph.entries
    nodes = len(starts) - 1
    owners, former_owners = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    strength, spread = np.zeros(nodes, np.float32), np.zeros(nodes, np.float32)
    damping = np.empty(nodes, np.float32)
    for node in range(nodes):
        owners[node] = -1
        damping[node] = 1 / np.sqrt(np.float32(starts[node + 1] - starts[node] + 1))
    for row in range(len(moves.move)):
        for end in (moves.centres[row], moves.entries[row] >> 1):
            owners[end] = moves.move[row]
            strength[end] = 1
    frontier = np.empty(nodes, np.int64)
    for _ in range(hops):
        size = 0
        for node in range(nodes):
            if strength[node] > spread[node]:
                spread[node], former_owners[node] = strength[node], owners[node]
                frontier[size] = node
                size += 1
        for node in frontier[:size]:
            passed = spread[node] * damping[node]
            for at in range(starts[node], starts[node + 1]):
                other = entries[at] >> 1
                if passed * damping[other] > strength[other]:
                    strength[other] = passed * damping[other]
                    owners[other] = former_owners[node]
    return owners


def credits(owners: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """For each move, the sum of its nodes' changes of cost."""
    return np.bincount(owners + 1, changes)[1:]


def auction(credit: np.ndarray, spending: np.ndarray, room: int) -> tuple[np.ndarray, float]:
    """The moves that pay, at the lowest price of a flip at which they fit the room; that price."""
    keep = (credit < 0) | ((credit == 0) & (spending >= 0))
    excess = spending[keep].sum() - room
    if excess <= 0:
        return keep, 0.0
    # As the price rises, moves that spend drop out, and moves that save come in.
    turning = np.flatnonzero(np.where(keep, spending > 0, spending < 0))
    prices = -credit[turning] / spending[turning]
    order = np.argsort(prices, kind="stable")
    count = np.searchsorted(np.cumsum(abs(spending[turning[order]])), excess) + 1
    keep[turning[order[:count]]] ^= True
    return keep, float(prices[order[:count]].max())
