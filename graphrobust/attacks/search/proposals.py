"""Proposing the annealing's moves: many at once, far enough apart for one pass to test them all.

`Proposer` draws centres and pools of partners. A compiled loop then builds a move at each centre
that is still free. For each new flip it compares a few partners by the effect model's prediction.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.adjacency_lists import (
    AdjacencyLists,
    ends_of,
    has_entry,
    key_of,
    opposite,
    partner_of,
    reverse,
    side_of,
)
from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.quotas import Quotas, has_room, is_open, spend_flip
from graphrobust.attacks.search.effect_model import (
    DIRECT,
    INDIRECT,
    EdgeEffects,
    add_effect,
    margin_after,
    sender_norm_of,
)
from graphrobust.attacks.search.moves import END, FREE, Moves, Reservations, is_free, reserve
from graphrobust.attacks.search.objective import NodeLoss, curve_at
from graphrobust.attacks.search.sampling import geometric, stratified_sample, uniform
from graphrobust.attacks.search.search_space import SearchSpace, SideRules
from graphrobust.compute.jit import jit_inner
from graphrobust.graphs.features import Features

_LONGEST_MOVE = 24  # flips that one move can undo, and as many that it can make
_WORTH_A_LOOK = 0.5  # a candidate this far behind at its ends can still win by its neighbours
_MOST_NEIGHBOURS = 16  # beyond that, a flip's effect on each of them is too small to look at
_FEWEST_INFLUENTIAL = 16
_SIMILAR = 48  # partners with like features, for each node
_COMPARED = 4096  # the nodes that those are chosen from
_MOVE, _CENTRE, _ENTRY, _SIGN, _SPENT, _KEY, _PARTNER = range(7)  # the fields of `Moves`


class ProposalSettings(NamedTuple):
    """How moves are drawn, as tuned on Cora and Chameleon. A share is of the moves."""

    centres: float = 0.5  # drawn for a pass, for each node of the graph
    degree_power: float = 1.0  # nodes are drawn by their degree to minus this power
    wrong_weight: float = 0.1  # how often a node that is wrong already is drawn, against others
    uncounted_weight: float = 0.1  # how often any node is a partner, against the mean counted one
    closeness: float = 40.0  # as in `Reservations`
    candidates: int = 32  # partners whose predicted effects are compared for one new flip
    tolerance: float = 0.3  # a new flip is tried if it is predicted to lose less, in prices
    undo_share: float = 0.6  # begin by undoing a flip
    drop_share: float = 0.3  # of those, make no new one
    many_share: float = 0.1  # undo all of a node's flips, or make as many as it takes
    removal_share: float = 0.3  # consider the node's own edges too
    influential_share: float = 0.2  # take partners from those that push hardest to the rival class
    focused: bool = False  # often narrow those to the very strongest, in either direction
    similar_share: float = 0.5  # take them from nodes with like features, if the victim filters
    suggested_share: float = 0.5  # take one that the gradient suggests, if there are any
    blind_share: float = 0.03  # ignore the effect model, so that its errors hide nothing


# Where few nodes count, a flip seldom serves both its ends, so the partner's influence decides.
FOR_FEW_COUNTED = ProposalSettings(
    drop_share=0.1, uncounted_weight=2.0, focused=True, influential_share=0.6
)


class AnnealingState(NamedTuple):
    """The `graph` with the present flips, those alone as `flipped`, and each node's standing."""

    graph: AdjacencyLists
    flipped: AdjacencyLists
    logits: np.ndarray
    margins: np.ndarray
    rivals: np.ndarray
    loss: NodeLoss
    losses: np.ndarray
    effects: EdgeEffects


class _Pools(NamedTuple):
    """The nodes that partners are taken from.

    Each has a row for each side of the centre, or one for all sides. `influential` has such rows
    for each class, and `similar` and `suggested` have one for each node or none at all. A centre
    that does not own the flip needs one of the `controlled` partners.
    """

    anyone: np.ndarray
    influential: np.ndarray
    similar: np.ndarray
    suggested: np.ndarray
    controlled: np.ndarray
    sides: SideRules


class _Centres(NamedTuple):
    """The `nodes` to try in one pass. Each first undoes its entry in `undone`, unless it is −1."""

    nodes: np.ndarray
    undone: np.ndarray


class Proposer:
    """Draws the moves for one state's passes, within the `rules` that its flips have left.

    It favours counted nodes that are still right and have few edges, since those turn cheaply.
    `shareable` is as in `Reservations`, and `similar` and `suggested` are as in `_Pools`.
    """

    def __init__(
        self,
        state: AnnealingState,
        space: SearchSpace,
        rules: AllowedChanges,
        shareable: np.ndarray,
        similar: np.ndarray,
        suggested: np.ndarray,
        settings: ProposalSettings,
        rng: np.random.Generator,
    ) -> None:
        self._state = state
        self._quotas = rules.quotas()
        self._settings = settings
        self._rng = rng
        graph, weights, can_be_end = state.graph, state.loss.weights, rules.open
        promise = np.where(state.margins > 0, 1, settings.wrong_weight) * weights
        ease = (np.diff(graph.starts) + 1.0) ** -settings.degree_power
        beside = graph.neighbour_sums(promise * ease)
        ease *= can_be_end
        self._as_centre = np.cumsum((promise + 0.2 * beside + 0.01 * promise.mean()) * ease)
        as_partner = (promise + settings.uncounted_weight * promise.mean()) * ease

        # A flip is undone from the end that has a use for another.
        ends, entries = state.flipped.rows, state.flipped.entries
        useful = ~shareable[ends] | shareable[state.flipped.partners]
        self._flipped, self._flipped_entries = ends[useful], entries[useful]

        count = max(int(settings.centres * graph.nodes), 8)
        self._undoing = min(int(count * settings.undo_share), 2 * len(self._flipped))
        self._adding = min(count - self._undoing, 8 * int(np.count_nonzero(weights)))

        sides, opposites = space.sides, graph.sides.opposites
        if graph.is_typed:
            partners = sides.ends[opposites] & can_be_end
            influential = self._most_influential_by_side(partners, space)
        else:
            partners, influential = can_be_end[None], self._most_influential(can_be_end)[:, None]
        size = max(graph.nodes, 256)
        anyone = _stacked(
            [stratified_sample(np.cumsum(as_partner * each), size, rng) for each in partners]
        )
        influential = np.ascontiguousarray(rng.permuted(influential, axis=-1))
        # A pool cannot be empty, and the rules still refuse the flip.
        controlled = [np.flatnonzero(each) for each in sides.own[opposites] & can_be_end]
        owners = _stacked([each if len(each) else anyone[0, :1] for each in controlled])
        anyone = _stacked([rng.permutation(each) for each in anyone])
        self._pools = _Pools(anyone, influential, similar, suggested, owners, sides)

    def propose(self, reserved: Reservations, price: float, budget: int) -> Moves:
        """Moves that avoid each other and the `reserved` nodes. `price` is that of a flip."""
        state, centres = self._state, self._centres()
        rng_state = self._rng.integers(2**63, size=1, dtype=np.uint64)
        columns = np.empty((len(Moves._fields), 2 * (state.graph.nodes + _LONGEST_MOVE)), np.int64)
        size = _build_moves(
            state,
            self._quotas,
            self._pools,
            self._settings,
            reserved._replace(marks=reserved.marks.copy()),
            rng_state,
            centres,
            price,
            budget,
            columns,
            np.empty(state.logits.shape[1], np.float32),
        )
        return Moves(*columns[:, :size].copy())

    def _centres(self) -> _Centres:
        undoing = self._rng.integers(max(len(self._flipped), 1), size=self._undoing)
        adding = stratified_sample(self._as_centre, self._adding, self._rng)
        nodes = np.concatenate([self._flipped[undoing], adding])
        undone = np.concatenate([self._flipped_entries[undoing], np.full(len(adding), -1)])
        order = self._rng.permutation(len(nodes))
        return _Centres(nodes[order], undone[order])

    def _most_influential(self, can_be_end: np.ndarray) -> np.ndarray:
        """For each class, the nodes that push a new neighbour towards it hardest."""
        effects, nodes = self._state.effects, len(can_be_end)
        push = effects.messages[-1, :, DIRECT].T * effects.sender_norm[0]
        count = min(max(64, nodes // 40), nodes // 3 + 1)
        if self._settings.focused:
            push = np.maximum(push, effects.messages[0, :, DIRECT].T * effects.sender_norm[-1])
            count = round(geometric(min(_FEWEST_INFLUENTIAL, count), count, self._rng.random()))
        push = np.where(can_be_end, push, -np.inf)
        return np.argpartition(-push, count - 1, axis=1)[:, :count]

    def _most_influential_by_side(self, partners: np.ndarray, space: SearchSpace) -> np.ndarray:
        """The same for each side. They act on the centre, or if it has no logits, through it."""
        effects, found = self._state.effects, []
        assert space.labelled is not None
        share = self._rng.random() if self._settings.focused else 1.0
        for side, other_side in enumerate(effects.sides.opposites):
            nodes = np.flatnonzero(partners[side]) if partners[side].any() else np.arange(1)
            hop = DIRECT if space.labelled[space.sides.ends[side]].any() else INDIRECT
            push = effects.messages[side, nodes, hop].T * effects.sender_norm[other_side, nodes]
            most = min(max(64, len(nodes) // 40), len(nodes) // 3 + 1)
            count = round(geometric(min(_FEWEST_INFLUENTIAL, most), most, share))
            found.append(nodes[np.argpartition(-push, count - 1, axis=1)[:, :count]])
        return _stacked(found)


def _stacked(pools: list[np.ndarray]) -> np.ndarray:
    """As the rows of their last two axes. The shorter ones repeat."""
    places = np.arange(max(pool.shape[-1] for pool in pools))
    return np.stack([pool.take(places, axis=-1, mode="wrap") for pool in pools], axis=-2)


def similar_nodes(x: Features, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each node, those of other classes whose features have the highest cosine with its own.

    They are the partners that pass a victim's filter on edges between unlike nodes.
    """
    from sklearn.preprocessing import normalize

    unit, nodes = normalize(x), len(classes)
    count = min(_SIMILAR, nodes // 4 + 1)
    similar = np.empty((nodes, count), np.int64)
    for block in np.array_split(np.arange(nodes), nodes // 512 + 1):
        others = rng.choice(nodes, min(nodes, _COMPARED), replace=False)
        cosines = unit[block] @ unit[others].T
        cosines = cosines.toarray() if sparse.issparse(cosines) else cosines
        cosines[classes[block, None] == classes[others]] = -2
        similar[block] = others[np.argpartition(-cosines, count - 1, axis=1)[:, :count]]
    return similar


@jit_inner
def _build_moves(
    state: AnnealingState,
    quotas: Quotas,
    pools: _Pools,
    settings: ProposalSettings,
    reserved: Reservations,
    rng_state: np.ndarray,
    centres: _Centres,
    price: float,
    budget: int,
    columns: np.ndarray,
    logits: np.ndarray,
) -> int:
    """Fills `columns` as `Moves`, and gives their length. `logits` is room for a centre's."""
    graph, flipped = state.graph, state.flipped
    size = count = 0
    for attempt in range(len(centres.nodes)):
        centre, undone = centres.nodes[attempt], centres.undone[attempt]
        if size + 2 * _LONGEST_MOVE > columns.shape[1]:
            break
        if not is_free(reserved, graph, centre):
            continue
        if undone >= 0 and not is_free(reserved, graph, partner_of(graph.sides, undone)):
            continue
        reserved.marks[centre] = END
        for k in range(len(logits)):
            logits[k] = state.logits[centre, k]
        many = uniform(rng_state) < settings.many_share
        blind = uniform(rng_state) < settings.blind_share
        guided = len(pools.suggested) > 0 and pools.suggested[centre, 0] >= 0
        guided = guided and uniform(rng_state) < settings.suggested_share
        first = size

        # Undo flips.
        if undone >= 0:
            size = _append(state, quotas, reserved, columns, size, logits, centre, undone, -1)
            for at in range(flipped.starts[centre], flipped.starts[centre + 1] if many else 0):
                own = np.int64(flipped.entries[at])
                is_apart = reserved.marks[partner_of(graph.sides, own)] == FREE
                if size - first < _LONGEST_MOVE and is_apart:
                    size = _append(state, quotas, reserved, columns, size, logits, centre, own, -1)

        # Make new ones, until the centre is predicted to be wrong.
        wanted = min(_LONGEST_MOVE, budget) if many else 1
        if undone >= 0 and uniform(rng_state) < settings.drop_share:
            wanted = 0
        elsewhere = at_centre = 0.0
        for _ in range(wanted):
            if not is_open(quotas, centre):
                break
            entry, change = _best_flip(
                state, quotas, pools, settings, reserved, rng_state, logits, centre, blind, guided
            )
            if entry < 0:
                break
            sign = -1 if has_entry(graph, centre, entry) else 1
            at_centre = _loss_change_at(state, logits, centre, entry, sign)
            elsewhere += change - at_centre + price
            label = state.loss.labels[centre]
            turns = margin_after(state.effects, logits, label, centre, entry, sign) < 0
            size = _append(state, quotas, reserved, columns, size, logits, centre, entry, 1)
            if turns or state.loss.weights[centre] == 0:
                break

        # Any move may be rejected later, so none can rely on what another takes or gives back.
        for row in range(first, size):
            _spend(quotas, graph, columns, row, -columns[_SPENT, row])

        # Keep the move and reserve its nodes, or release them.
        promising = at_centre + elsewhere <= settings.tolerance * price
        if size > first and (promising or blind or guided or undone >= 0 or count == 0):
            reserve(reserved, graph, centre)
            for row in range(first, size):
                columns[_MOVE, row] = count
                partner = columns[_PARTNER, row]
                if reserved.shareable[partner]:
                    reserved.marks[partner] = FREE
                else:
                    reserve(reserved, graph, partner)
            count += 1
        else:
            reserved.marks[centre] = FREE
            for row in range(first, size):
                reserved.marks[columns[_PARTNER, row]] = FREE
            size = first
    return size


@jit_inner
def _append(
    state: AnnealingState,
    quotas: Quotas,
    reserved: Reservations,
    columns: np.ndarray,
    size: int,
    logits: np.ndarray,
    centre: int,
    entry: int,
    spent: int,
) -> int:
    """Adds one flip to the move that is being built, and gives the new size."""
    graph = state.graph
    sign = -1 if has_entry(graph, centre, entry) else 1
    add_effect(state.effects, logits, centre, entry, sign)
    partner = partner_of(graph.sides, entry)
    reserved.marks[partner] = END
    columns[_CENTRE, size] = centre
    columns[_ENTRY, size] = entry
    columns[_SIGN, size] = sign
    columns[_SPENT, size] = spent
    columns[_KEY, size] = key_of(graph, centre, entry)
    columns[_PARTNER, size] = partner
    _spend(quotas, graph, columns, size, spent)
    return size + 1


@jit_inner
def _spend(
    quotas: Quotas, graph: AdjacencyLists, columns: np.ndarray, row: int, amount: int
) -> None:
    source, target = ends_of(graph.sides, columns[_CENTRE, row], columns[_ENTRY, row])
    is_removal = columns[_SPENT, row] != columns[_SIGN, row]  # one that is made, or one undone
    spend_flip(quotas, source, target, is_removal, amount)


@jit_inner
def _best_flip(
    state: AnnealingState,
    quotas: Quotas,
    pools: _Pools,
    settings: ProposalSettings,
    reserved: Reservations,
    rng_state: np.ndarray,
    logits: np.ndarray,
    centre: int,
    blind: bool,
    guided: bool,
) -> tuple[int, float]:
    """The most promising entry of a few at the centre, or −1, and its predicted change of loss."""
    graph = state.graph
    start = graph.starts[centre]
    degree = graph.starts[centre + 1] - start
    may_add, may_remove = has_room(quotas, centre, False), has_room(quotas, centre, True)
    ends, own, able = pools.sides
    choices = 0
    for side in range(len(able)):
        choices += able[side, centre]
    additions = 1 if blind else settings.candidates
    removes = uniform(rng_state) < settings.removal_share or not may_add
    removals = min(degree, additions) if removes and may_remove else 0
    if blind:
        additions -= removals
    if not (may_add and choices):
        additions = 0

    pool = pools.anyone
    if uniform(rng_state) < settings.influential_share:
        pool = pools.influential[state.rivals[centre]]
    if len(pools.similar) and uniform(rng_state) < settings.similar_share:
        pool = pools.similar[centre : centre + 1]
    offset = int(uniform(rng_state) * 2**40)

    if guided and additions:  # the first that is allowed, from a place near the top
        pool, removals = pools.suggested[centre : centre + 1], 0
        offset, additions = int(uniform(rng_state) ** 2 * pool.shape[1]) - 1, pool.shape[1]

    best, best_change, best_at_ends = -1, 1e30, 1e30
    for candidate in range(removals + additions):
        if candidate < removals:
            entry, sign = np.int64(graph.entries[start + (offset + candidate) % degree]), -1
        else:
            side = _drawn_side(able, centre, choices, rng_state)
            rows = pool if own[side, centre] else pools.controlled
            at = (offset + candidate - removals + 1) % rows.shape[1]
            entry, sign = (rows[min(side, len(rows) - 1), at] << graph.sides.bits) | side, 1
        other, back = partner_of(graph.sides, entry), reverse(graph.sides, centre, entry)
        if reserved.marks[other] != FREE:
            continue
        side = side_of(graph.sides, entry)
        is_owned = own[side, centre] or own[opposite(graph.sides, side), other]
        if not (is_owned and ends[side, centre] and has_room(quotas, other, sign < 0)):
            continue
        at_ends = _loss_change_at(state, logits, centre, entry, sign)
        at_ends += _loss_change_at(state, state.logits[other], other, back, sign)
        if at_ends > best_at_ends + _WORTH_A_LOOK:
            continue
        change = at_ends + _loss_change_around(state, centre, entry, sign)
        change += _loss_change_around(state, other, back, sign)
        if change >= best_change or has_entry(state.flipped, centre, entry):
            continue
        if has_entry(graph, centre, entry) == (sign < 0) and is_free(reserved, graph, other):
            best, best_change, best_at_ends = int(entry), change, at_ends
            if guided:
                break
    return best, best_change


@jit_inner
def _drawn_side(able: np.ndarray, centre: int, choices: int, rng_state: np.ndarray) -> int:
    """One of the `choices` sides that the centre is `able` to have a flip on."""
    skipped = int(uniform(rng_state) * choices) if choices > 1 else 0
    for side in range(len(able) - 1, 0, -1):
        skipped -= able[side, centre]
        if skipped < 0:
            return side
    return 0


@jit_inner
def _loss_change_at(
    state: AnnealingState, logits: np.ndarray, node: int, entry: int, sign: int
) -> float:
    """As predicted for the node itself, whose logits before this flip are `logits`."""
    loss = state.loss
    if loss.weights[node] == 0:
        return 0.0
    label = loss.labels[node]
    margin = margin_after(state.effects, logits, label, node, entry, sign)
    return loss.weights[node] * curve_at(loss.curves, label, margin) - state.losses[node]


@jit_inner
def _loss_change_around(state: AnnealingState, node: int, entry: int, sign: int) -> float:
    """As predicted for the node's neighbours."""
    effects, loss = state.effects, state.loss
    start, stop = state.graph.starts[node], state.graph.starts[node + 1]
    if stop - start > _MOST_NEIGHBOURS:
        return 0.0
    side, other = side_of(effects.sides, entry), partner_of(effects.sides, entry)
    passed = sign * effects.passing[node]
    edge_norm = passed * effects.receiver_norm[side, node] * sender_norm_of(effects, entry)
    self_norm = passed * effects.self_norm[side, node]
    message, own = effects.messages[side, other, INDIRECT], effects.self_terms[side, node, INDIRECT]
    total = 0.0
    for at in range(start, stop):
        near = partner_of(effects.sides, state.graph.entries[at])
        if loss.weights[near] > 0 and near != other:
            label, rival = loss.labels[near], state.rivals[near]
            by_message, by_own = message[label] - message[rival], own[label] - own[rival]
            push = edge_norm * by_message + self_norm * by_own
            margin = state.margins[near] + effects.hearing[near] * push
            total += loss.weights[near] * curve_at(loss.curves, label, margin) - state.losses[near]
    return total
