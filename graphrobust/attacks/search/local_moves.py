"""The moves of annealing by local updates: how each is drawn, tried and booked, in compiled loops.

A move is a few *toggles* around one node, its *centre*. It undoes some flips, makes new ones, or
trades partners with another flip. It must pass three trials, each of which looks further.
"""

from typing import Any, NamedTuple

import numpy as np

from graphrobust.attacks.adjacency_lists import ends_of, has_entry
from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.quotas import Quotas, has_room, is_open, spend_flip
from graphrobust.attacks.search.local_updates import (
    EXACT,
    NEXT,
    SIGN,
    SOURCE,
    TARGET,
    LocalState,
    int64,
    link_flip,
    next_flip,
    settle,
    trial,
    unlink_flip,
)
from graphrobust.attacks.search.objective import NodeLoss
from graphrobust.attacks.search.sampling import uniform
from graphrobust.compute.jit import jit_inline, jit_inner

_FIRST_PRICE = 0.5
_LEAST_PRICE = 0.004  # where the budget does not bind, this still clears away useless flips
_LONGEST_MOVE = 12
_ROW = NEXT  # of a toggle: the row of the flip that it undoes, or −1
_COUNT, _PRICE = range(2)
_NO: Any = np.False_  # for Python's literals Numba would compile each function again
_YES: Any = np.True_


class MoveSettings(NamedTuple):
    """How moves are drawn and sifted. A share is of the moves, and a slack is in prices."""

    undo_share: float = 0.7  # begin by undoing a flip
    drop_share: float = 0.05  # of those, make no new one
    trade_share: float = 0.6  # take the new partner from another flip, which gets the old one
    many_share: float = 0.04  # undo all of a node's flips, or make several
    removal_share: float = 0.05
    rival_share: float = 0.3  # aim at the node's rival class, and else at any
    influential_share: float = 0.1  # take a partner that is sure of that class
    used_share: float = 0.03  # take a partner that another flip has
    any_share: float = 0.03
    memory_share: float = 0.4  # take a partner with which the node has done well
    candidates: int = 8  # partners whose `Responses` are compared for one new flip
    ends_slack: float = 0.5  # on average, for the trial that looks only at the ends
    near_slack: float = 0.05  # for the one that leaves out the neighbours of hubs
    memory_slack: float = 0.2  # a move that loses less in that one is remembered
    hub: int = 12  # the degree above which a node is one


FOR_FEW_COUNTED = MoveSettings(
    undo_share=0.3,
    drop_share=0.1,
    trade_share=0.1,
    many_share=0.1,
    rival_share=0.6,
    influential_share=0.3,
    used_share=0.3,
    any_share=0.3,
    memory_share=0.2,
    candidates=1,
)


class Responses(NamedTuple):
    """A guess at a new edge's effect. Node v acts on node u by `changes[u, prototypes[v]]`."""

    prototypes: np.ndarray
    changes: np.ndarray


class MovePools(NamedTuple):
    """Nodes to draw from evenly. `partners` and `influential` have a row for each class.

    `memory` has a row for each node, of partners plus 1.
    """

    centres: np.ndarray
    partners: np.ndarray
    influential: np.ndarray
    memory: np.ndarray
    rivals: np.ndarray
    responses: Responses


class Ledger(NamedTuple):
    """What the flips have spent, and who may make one.

    `order` has the rows of the flips, with those in use first, and `places` is its inverse.
    `totals` has their count and the price of one more. `toggles` is room for a move.
    """

    quotas: Quotas
    as_source: np.ndarray
    as_target: np.ndarray
    order: np.ndarray
    places: np.ndarray
    totals: np.ndarray
    toggles: np.ndarray

    @staticmethod
    def of(rules: AllowedChanges, budget: int) -> "Ledger":
        rows, totals = np.arange(budget), np.array([0.0, _FIRST_PRICE])
        toggles = np.zeros((_LONGEST_MOVE, _ROW + 1), np.int64)
        masks = rules.as_source, rules.as_target
        return Ledger(rules.quotas(), *masks, rows, rows.copy(), totals, toggles)

    def rows_in_use(self) -> np.ndarray:
        return self.order[: int(self.totals[_COUNT])]


class Epoch(NamedTuple):
    """So many `moves`, over which the price steers the count of flips from `first` to `last`."""

    moves: int
    temperature: float
    first: float
    last: float
    steering: float


@jit_inner
def try_moves(
    state: LocalState,
    loss: NodeLoss,
    ledger: Ledger,
    pools: MovePools,
    settings: MoveSettings,
    epoch: Epoch,
    rng: np.ndarray,
) -> None:
    """Runs one epoch, and keeps the moves that pay."""
    totals, toggles, budget = ledger.totals, ledger.toggles, len(state.flips)
    for number in range(epoch.moves):
        wanted = epoch.first + (epoch.last - epoch.first) * number / epoch.moves
        excess = min(max((totals[_COUNT] - wanted) / (0.005 * budget + 0.5), -1.0), 1.0)
        totals[_PRICE] = max(totals[_PRICE] * (1 + epoch.steering * excess), _LEAST_PRICE)
        price = totals[_PRICE] * (1 + 0.1 * excess)

        size = _propose(state, loss, ledger, pools, settings, rng, toggles)
        net = 0
        for row in range(size):
            net += 1 if toggles[row, _ROW] < 0 else -1
        is_kept = size > 0 and totals[_COUNT] + net <= budget
        # Exponential noise is the Metropolis rule: a move that loses d passes with exp(−d / T).
        most = price * (-net - epoch.temperature * np.log(1 - uniform(rng)))
        for stage in range(3 if is_kept else 0):
            reach, slack = int64(EXACT), 0.0
            if stage == 0:
                reach, slack = int64(-1), -settings.ends_slack * np.log(1 - uniform(rng))
            elif stage == 1:
                reach, slack = settings.hub, settings.near_slack
            change = trial(state, loss, toggles, size, reach)
            is_kept = change < most + price * slack
            if stage == 1 and change + price * net < price * settings.memory_slack:
                _remember(pools.memory, toggles, size, rng)
            settle(state, toggles, size, is_kept and stage == 2)
            if not is_kept:
                break
        _book(state, ledger, toggles, size, is_kept)


@jit_inner
def try_flips(
    state: LocalState,
    loss: NodeLoss,
    ledger: Ledger,
    pairs: np.ndarray,
    tolerance: float,
    reach: int,
    rises: np.ndarray,
) -> None:
    """Notes for each pair in turn how much the loss `rises`, and flips it if that is tolerable."""
    toggles = ledger.toggles
    for row in range(len(pairs)):
        if ledger.totals[_COUNT] == len(state.flips):
            return
        size = _with_new(state, ledger, toggles, int64(0), pairs[row, 0], pairs[row, 1])
        rises[row] = trial(state, loss, toggles, size, reach)
        is_kept = size > 0 and rises[row] < tolerance
        settle(state, toggles, size, is_kept)
        _book(state, ledger, toggles, size, is_kept)


@jit_inline
def _propose(
    state: LocalState,
    loss: NodeLoss,
    ledger: Ledger,
    pools: MovePools,
    settings: MoveSettings,
    rng: np.ndarray,
    toggles: np.ndarray,
) -> int:
    """Fills `toggles` with a move at one node, and spends its quotas. Gives its size."""
    graph, flips, count = state.graph, state.flips, int(ledger.totals[_COUNT])
    size, undone, freed = int64(0), int64(-1), int64(-1)
    many = uniform(rng) < settings.many_share
    if count and uniform(rng) < settings.undo_share:
        undone = 2 * ledger.order[_below(count, rng)] + _below(int64(2), rng)
        centre = flips[undone >> 1, undone & 1]
    else:
        centre = pools.centres[_below(len(pools.centres), rng)]
        if not is_open(ledger.quotas, centre):
            undone = _flip_at(state, centre, rng)
    wanted = 2 + _below(int64(2), rng) if many else 1
    if undone >= 0:
        freed = flips[undone >> 1, 1 - (undone & 1)]
        at = int64(state.first_flip[centre]) if many else undone
        while at >= 0 and size < _LONGEST_MOVE // 2:
            size = _with_undone(state, ledger, toggles, size, at >> 1)
            at = next_flip(flips, at) if many else int64(-1)
        wanted = 0 if uniform(rng) < settings.drop_share else min(wanted, size + 1)

    rival = pools.rivals[centre]
    if loss.weights[centre] == 0 or uniform(rng) > settings.rival_share:
        other = _below(state.classes, rng)
        rival = rival if other == loss.labels[centre] and loss.weights[centre] > 0 else other
    quotas, degree = ledger.quotas, graph.starts[centre + 1] - graph.starts[centre]
    for _ in range(wanted):
        removes = uniform(rng) < settings.removal_share or not has_room(quotas, centre, _NO)
        if removes and degree and has_room(quotas, centre, _YES):
            entry = int64(graph.entries[graph.starts[centre] + _below(degree, rng)])
            source, target = ends_of(graph.sides, centre, entry)
        else:
            partner = _partner(state, loss, ledger, pools, settings, rng, centre, rival)
            source, target = partner, centre  # messages follow the arcs, so most are to the centre
            is_owned = ledger.as_source[source] or ledger.as_target[target]
            if not is_owned or (graph.sides.oriented and uniform(rng) < 0.25):
                source, target = target, source
            trades = uniform(rng) < settings.trade_share or not is_open(quotas, partner)
            if trades and size == (freed >= 0) and partner != centre:
                taken = _flip_at(state, partner, rng)
                left = centre if taken < 0 else flips[taken >> 1, 1 - (taken & 1)]
                if left != centre:
                    size = _with_undone(state, ledger, toggles, size, taken >> 1)
                    if freed >= 0:
                        ends = (left, freed) if taken & 1 else (freed, left)
                        size = _with_new(state, ledger, toggles, size, ends[0], ends[1])
        longer = _with_new(state, ledger, toggles, size, source, target)
        if longer == size:
            _book(state, ledger, toggles, size, _NO)
            return 0
        size = longer
    return size


@jit_inline
def _partner(
    state: LocalState,
    loss: NodeLoss,
    ledger: Ledger,
    pools: MovePools,
    settings: MoveSettings,
    rng: np.ndarray,
    centre: int,
    rival: int,
) -> int:
    """For a new edge that is to push the centre towards the class `rival`."""
    if not (ledger.as_source[centre] or ledger.as_target[centre]):
        return pools.centres[_below(len(pools.centres), rng)]
    remembered = pools.memory[centre, _below(pools.memory.shape[1], rng)]
    if remembered and uniform(rng) < settings.memory_share:
        return remembered - 1
    kind, count = uniform(rng), int(ledger.totals[_COUNT])
    if kind < settings.used_share and count:
        row, end = ledger.order[_below(count, rng)], _below(int64(2), rng)
        return state.flips[row, 1 - end if loss.weights[state.flips[row, end]] > 0 else end]
    if kind < settings.used_share + settings.any_share:
        return _below(len(state.first_flip), rng)
    if kind > 1 - settings.influential_share:
        return pools.influential[rival, _below(pools.influential.shape[1], rng)]
    (prototypes, changes), best, lowest = pools.responses, centre, np.inf
    for _ in range(settings.candidates):
        other = pools.partners[rival, _below(pools.partners.shape[1], rng)]
        hoped = changes[centre, prototypes[other]] + changes[other, prototypes[centre]]
        if hoped < lowest:
            best, lowest = other, hoped
    return best


@jit_inline
def _remember(memory: np.ndarray, toggles: np.ndarray, size: int, rng: np.ndarray) -> None:
    """The two ends of each new flip note each other, in place of any other partner if need be."""
    for row in range(size):
        for end in range(2 if toggles[row, _ROW] < 0 else 0):
            node, noted = toggles[row, end], toggles[row, 1 - end] + 1
            at = 0
            while at < memory.shape[1] and memory[node, at] != noted and memory[node, at] != 0:
                at += 1
            memory[node, at if at < memory.shape[1] else _below(at, rng)] = noted


@jit_inline
def _flip_at(state: LocalState, node: int, rng: np.ndarray) -> int:
    """One of the node's flips, as `first_flip` names them, or −1."""
    chosen, at, seen = int64(-1), int64(state.first_flip[node]), 0
    while at >= 0 and seen < _LONGEST_MOVE:
        seen += 1
        chosen = at if uniform(rng) * seen < 1 else chosen
        at = next_flip(state.flips, at)
    return chosen


@jit_inline
def _with_undone(
    state: LocalState, ledger: Ledger, toggles: np.ndarray, size: int, row: int
) -> int:
    source, target, sign = (
        state.flips[row, SOURCE],
        state.flips[row, TARGET],
        state.flips[row, SIGN],
    )
    toggles[size, SOURCE], toggles[size, TARGET] = source, target
    toggles[size, SIGN], toggles[size, _ROW] = -sign, row
    spend_flip(ledger.quotas, source, target, sign < 0, int64(-1))
    return size + 1


@jit_inline
def _with_new(
    state: LocalState, ledger: Ledger, toggles: np.ndarray, size: int, source: int, target: int
) -> int:
    """Adds a flip to the move, if the rules allow it and it is not made already."""
    graph, flips, is_directed = state.graph, state.flips, state.graph.sides.oriented > 0
    if source == target or not (ledger.as_source[source] or ledger.as_target[target]):
        return size
    if not is_directed and target < source:
        source, target = target, source
    is_removal = has_entry(graph, source, target << graph.sides.bits)
    if not (
        has_room(ledger.quotas, source, is_removal) and has_room(ledger.quotas, target, is_removal)
    ):
        return size
    for row in range(size):
        if toggles[row, SOURCE] == source and toggles[row, TARGET] == target:
            return size
    one, other = int64(state.first_flip[source]), int64(state.first_flip[target])
    while one >= 0 and other >= 0:  # it would be in both lists, so the shorter one decides
        for row in (one >> 1, other >> 1):
            if flips[row, SOURCE] == source and flips[row, TARGET] == target:
                return size
        one, other = next_flip(flips, one), next_flip(flips, other)
    toggles[size, SOURCE], toggles[size, TARGET] = source, target
    toggles[size, SIGN], toggles[size, _ROW] = -1 if is_removal else 1, -1
    spend_flip(ledger.quotas, source, target, is_removal, int64(1))
    return size + 1


@jit_inline
def _book(state: LocalState, ledger: Ledger, toggles: np.ndarray, size: int, keep: bool) -> None:
    """Lists the flips of a move that is kept, or gives back the quotas of one that is not."""
    order, places, count = ledger.order, ledger.places, int(ledger.totals[_COUNT])
    for at in range(size):
        row, sign = toggles[at, _ROW], toggles[at, SIGN]
        if not keep:
            amount = int64(-1 if row < 0 else 1)
            ends = toggles[at, SOURCE], toggles[at, TARGET]
            spend_flip(ledger.quotas, ends[0], ends[1], sign == amount, amount)
        elif row >= 0:
            unlink_flip(state, row)
            count -= 1
            last = order[count]
            order[places[row]], order[count] = last, row
            places[last], places[row] = places[row], count
    for at in range(size if keep else 0):
        if toggles[at, _ROW] < 0:
            ends = toggles[at, SOURCE], toggles[at, TARGET]
            link_flip(state, order[count], ends[0], ends[1], toggles[at, SIGN])
            count += 1
    ledger.totals[_COUNT] = count


@jit_inline
def _below(count: int, rng: np.ndarray) -> int:
    return int64(uniform(rng) * count)
