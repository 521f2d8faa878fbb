"""Exact local updates: what a few flips do to the loss, computed only where they reach.

Every node keeps three rows for each traced layer: its *own* term, the *sum* of the messages that it
hears, and the *message* that it sends. A trial follows the changes of those rows outwards from the
flips' ends, in rows of their own. `settle` then adds them, or forgets them.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.attacks.adjacency_lists import AdjacencyLists, partner_of, side_of
from graphrobust.attacks.aggregations import NormalisedSum
from graphrobust.attacks.search.objective import NodeLoss, curve_at
from graphrobust.attacks.search.tracing import GRID, Affine, TracedLayer
from graphrobust.compute.jit import jit_inline, jit_inner_part
from graphrobust.compute.simd import load, maximum, store, zeros

# The columns of a table of toggles, and of that of the flips. An edge appears if its sign is 1, and
# goes if it is −1. A flip also has the next one at each of its ends, as twice a row plus an end.
SOURCE, TARGET, SIGN, NEXT = range(4)
EXACT = 2**31  # as the `reach` of a trial

# Numba compiles a function anew for each literal and each width of integer that it is given.
int64: Any = np.int64

_LANES = 8  # every width is a multiple of it
_OWN, _SUM, _MESSAGE = range(3)
_NOW, _TRIAL = range(2)
_GRID_START, _GRID_DENSITY = float(GRID[0]), float(1 / (GRID[1] - GRID[0]))

_LAYER = np.dtype(
    [
        *((name, np.int64) for name in ("width", "stride", "start", "first_link", "last_link")),
        *((name, np.float32) for name in (*NormalisedSum._fields, "slope", "leak")),
        *((name, np.int64) for name in ("heads", "channels")),  # 0 unless it attends
        # `relays`: its messages depend on earlier layers. `is_late`: no later one aggregates.
        *((name, np.bool_) for name in ("aggregates", "relays", "is_late", "is_tabulated")),
    ],
    align=True,
)


class LocalState(NamedTuple):
    """The layers' rows on the clean `graph` with the `flips`, and the changes of one trial.

    A node's rows are in `rows` at the layer's start plus its stride times the node. Its changes are
    in `changes` likewise, by its slot. A link has a later layer, the part of that one's rows which
    it adds to, and the start of its matrix in `matrices`. Late layers skip nodes that do not count.
    """

    graph: AdjacencyLists
    layers: np.ndarray
    links: np.ndarray
    matrices: np.ndarray
    tables: np.ndarray
    classes: int
    rows: np.ndarray
    degrees: np.ndarray
    losses: np.ndarray
    has_moved: np.ndarray
    flips: np.ndarray
    first_flip: np.ndarray
    changes: np.ndarray
    slots: np.ndarray
    touched: np.ndarray
    counts: np.ndarray
    scratch: np.ndarray
    attended: np.ndarray

    @staticmethod
    def of(
        layers: list[TracedLayer], graph: AdjacencyLists, logits: np.ndarray, most: int
    ) -> "LocalState":
        """With room for `most` flips. Its scores are put on the scale of the clean `logits`."""
        heard, nodes = _senders_by_receiver(graph), graph.nodes
        degrees = np.diff(heard.indptr)
        widths = [_padded(each.width) for each in layers[:-1]] + [_padded(logits.shape[1])]
        table = np.zeros(len(layers), _LAYER)
        table["aggregates"] = [each.aggregation is not None for each in layers]
        table["is_late"] = np.arange(len(layers)) >= np.flatnonzero(table["aggregates"]).max()
        table["width"], table["stride"] = widths, widths * np.where(table["aggregates"], 3, 1)
        table["start"] = nodes * (np.cumsum(table["stride"]) - table["stride"])
        rows = np.zeros(nodes * table["stride"].sum(), np.float32)

        results: list[np.ndarray] = []
        for layer, entry in zip(layers, table, strict=True):
            parts = [layer.own.of(results)]
            given = parts[_OWN]
            if layer.aggregation and layer.message:
                sent = np.broadcast_to(layer.message.of(results), (nodes, layer.width))
                parts += [layer.aggregation.sums(heard, sent), sent]
                kind = layer.aggregation
                norms = kind.norms(degrees)[0] if isinstance(kind, NormalisedSum) else 1
                given = given + norms * parts[_SUM]
                for name, value in kind._asdict().items():
                    entry[name] = value
                entry["relays"] = bool(layer.message.weights)
            results.append(_activated(given, layer.activation, entry))
            if layer is layers[-1]:
                scaling, shift = _scaling(given, logits)
                parts = [part @ scaling for part in parts]
                parts[_OWN] += shift
            for number, part in enumerate(parts):
                _rows_of(rows, entry, nodes)[:, number, : part.shape[1]] = part

        links, matrices = _linked(layers, table, scaling)
        return LocalState(
            graph,
            table,
            links,
            matrices,
            np.stack([GRID if each.activation is None else each.activation for each in layers]),
            logits.shape[1],
            rows,
            np.tile(degrees.astype(np.float32), (2, 1)),
            np.zeros((2, nodes), np.float32),
            np.ones(nodes, np.bool_),
            np.zeros((most, NEXT + 2), np.int64),
            np.full(nodes, -1, np.int32),
            np.zeros(len(rows), np.float32),  # memory that is never touched is never taken
            np.full((len(layers), nodes), -1, np.int32),
            np.zeros((len(layers), nodes), np.int32),
            np.zeros(len(layers), np.int64),
            np.zeros(2 * max(widths), np.float32),
            np.zeros(max(widths)),
        )

    def renew(self, logits: np.ndarray) -> None:
        """Writes the logits of all nodes at the first call, and then of those that have changed."""
        last, nodes = self.layers[-1], np.flatnonzero(self.has_moved)
        parts = _rows_of(self.rows, last, self.graph.nodes)[nodes, :, : self.classes]
        logits[nodes], self.has_moved[nodes] = parts[:, _OWN], False
        if last["aggregates"]:
            aggregation = NormalisedSum(*(float(last[name]) for name in NormalisedSum._fields))
            logits[nodes] += aggregation.norms(self.degrees[_NOW, nodes])[0] * parts[:, _SUM]

    def set_losses(self, losses: np.ndarray) -> None:
        self.losses[_NOW] = losses


def _padded(width: int) -> int:
    return -(-width // _LANES) * _LANES


def _rows_of(rows: np.ndarray, layer: np.void, nodes: int) -> np.ndarray:
    """Nodes × parts × width."""
    own = rows[layer["start"] : layer["start"] + nodes * layer["stride"]]
    return own.reshape(nodes, -1, layer["width"])


def _senders_by_receiver(graph: AdjacencyLists) -> sparse.csr_array:
    if not graph.directed:
        return graph.matrix()
    senders, sides = graph.sides.split(graph.entries)
    is_incoming = graph.sides.is_incoming[sides]
    starts = np.append(0, np.cumsum(is_incoming))[graph.starts]
    ones = np.ones(starts[-1], np.float32)
    return sparse.csr_array((ones, senders[is_incoming], starts), (graph.nodes,) * 2)


def _activated(given: np.ndarray, values: np.ndarray | None, layer: np.void) -> np.ndarray:
    """Also notes in `layer` how the compiled loops are to do it."""
    slope = layer["slope"] = np.float32(1 if values is None else values[0] / GRID[0])
    if values is None or np.allclose(values, np.maximum(GRID, slope * GRID)):
        return np.maximum(given, slope * given)
    layer["is_tabulated"] = True
    position = (given - _GRID_START) * _GRID_DENSITY
    below = position.clip(0, len(GRID) - 2).astype(np.int32)
    return values[below] + (position - below).astype(np.float32) * np.diff(values)[below]


def _scaling(scores: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the shift that take scores to logits, up to a number for each node."""
    step = len(scores) // 4096 + 1
    scores, logits = scores[::step], logits[::step] - logits[::step, :1]
    spreads = np.ptp(logits, axis=1)
    usable = spreads <= np.quantile(spreads, 0.75)  # probabilities lose their digits near 0 and 1
    inputs = np.column_stack([scores, np.ones(len(scores))])
    fitted = np.linalg.lstsq(inputs[usable], logits[usable], rcond=1e-12)[0].astype(np.float32)
    return fitted[:-1], fitted[-1]


def _linked(
    layers: list[TracedLayer], table: np.ndarray, scaling: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    links: list[tuple[int, int, int]] = []
    matrices = [np.empty(0, np.float32)]
    for source, entry in enumerate(table):
        entry["first_link"] = len(links)
        for later, layer in enumerate(layers):
            terms: dict[int, Affine | None] = {_OWN: layer.own, _MESSAGE: layer.message}
            for part, term in terms.items():
                if term is None or (matrix := term.weights.get(source)) is None:
                    continue
                matrix = matrix @ scaling if layer is layers[-1] else matrix
                padded = np.zeros((entry["width"], table[later]["width"]), np.float32)
                padded[: matrix.shape[0], : matrix.shape[1]] = matrix
                links.append((later, part, sum(map(len, matrices))))
                matrices.append(padded.ravel())
        entry["last_link"] = len(links)
    return np.array(links, np.int64).reshape(-1, 3), np.concatenate(matrices)


@jit_inner_part
def trial(state: LocalState, loss: NodeLoss, toggles: np.ndarray, size: int, reach: int) -> float:
    """The change of the loss under the first `size` toggles. `settle` must follow.

    Only the nodes with at most `reach` edges pass their changes on to their neighbours.
    """
    graph, rows, changes, scratch = state.graph, state.rows, state.changes, state.scratch
    degrees, none, ends = state.degrees, zeros(_LANES), 1 if graph.sides.oriented else 2
    for row in range(size):
        for end in range(2 - ends, 2):
            degrees[_TRIAL, toggles[row, end]] += toggles[row, SIGN]
    total = 0.0
    for number in range(len(state.layers)):
        layer = state.layers[number]
        width, start, stride, loops = layer.width, layer.start, layer.stride, layer.loops
        if layer.aggregates:
            for row in range(2 * size):
                _touch(state, number, toggles[row >> 1, row & 1])
            for slot in range(state.counts[number]):
                node = int64(state.touched[number, slot])
                before = _norm(degrees[_NOW, node] + loops, layer.sender_power)
                after = _norm(degrees[_TRIAL, node] + loops, layer.sender_power)
                if before == after and not layer.relays:
                    continue
                at, changed = start + node * stride + 2 * width, start + slot * stride + 2 * width
                for k in range(0, width, _LANES):
                    sent = load(none, rows, at + k, _LANES) * (after - before)
                    store(
                        sent + load(none, changes, changed + k, _LANES) * after, scratch, k, _LANES
                    )
                if loops:
                    _add(changes, changed - width, scratch, int64(0), width, loops)
                if max(graph.starts[node + 1] - graph.starts[node], degrees[_NOW, node]) <= reach:
                    _send(state, loss, number, node)
            for row in range(size):
                for end in range(ends):
                    sender, receiver = toggles[row, end], toggles[row, 1 - end]
                    norm = _norm(degrees[_TRIAL, sender] + loops, layer.sender_power)
                    norm *= np.float32(toggles[row, SIGN])
                    heard = start + state.slots[number, receiver] * stride + width
                    _add(changes, heard, rows, start + sender * stride + 2 * width, width, norm)
                    if layer.relays:
                        changed = start + state.slots[number, sender] * stride + 2 * width
                        _add(changes, heard, changes, changed, width, norm)

        for slot in range(state.counts[number]):
            node = int64(state.touched[number, slot])
            if layer.is_late and loss.weights[node] == 0:
                continue
            if layer.heads:
                _attend(state, number, node, toggles, size)
            _activate(state, number, node, slot)
            if number == len(state.layers) - 1:
                label, rival = loss.labels[node], np.float32(-np.inf)
                own, scratch[label] = scratch[label], rival
                for k in range(state.classes):
                    rival = max(rival, scratch[k])
                new = loss.weights[node] * curve_at(loss.curves, label, own - rival)
                state.losses[_TRIAL, node] = new
                total += new - state.losses[_NOW, node]
            for link in range(layer.first_link, layer.last_link):
                later, part = state.links[link, 0], state.links[link, 1]
                if part == _MESSAGE or loss.weights[node] > 0 or not state.layers[later].is_late:
                    columns = state.layers[later].width
                    at = _touch(state, later, node) + part * columns
                    _add_product(state, at, width, columns, state.links[link, 2])
    return total


@jit_inner_part
def settle(state: LocalState, toggles: np.ndarray, size: int, keep: bool) -> None:
    """Ends a trial. Only an exact one may be kept, and the caller then lists its flips."""
    for row in range(2 * size):
        node = toggles[row >> 1, row & 1]
        state.degrees[_NOW if keep else _TRIAL, node] = state.degrees[
            _TRIAL if keep else _NOW, node
        ]
    for number in range(len(state.layers)):
        start, stride = state.layers[number].start, state.layers[number].stride
        for slot in range(state.counts[number]):
            node = state.touched[number, slot]
            state.slots[number, node] = -1
            if keep:
                changed = start + slot * stride
                _add(
                    state.rows, start + node * stride, state.changes, changed, stride, np.float32(1)
                )
                if number == len(state.layers) - 1:
                    state.losses[_NOW, node] = state.losses[_TRIAL, node]
                    state.has_moved[node] = True
        state.counts[number] = 0


@jit_inline
def link_flip(state: LocalState, row: int, source: int, target: int, sign: int) -> None:
    """Lists a flip in a free row of `flips`."""
    state.flips[row, SOURCE], state.flips[row, TARGET], state.flips[row, SIGN] = (
        source,
        target,
        sign,
    )
    for end in range(2):
        node = state.flips[row, end]
        state.flips[row, NEXT + end], state.first_flip[node] = state.first_flip[node], 2 * row + end


@jit_inline
def unlink_flip(state: LocalState, row: int) -> None:
    for end in range(2):
        node, following = state.flips[row, end], state.flips[row, NEXT + end]
        at = int64(state.first_flip[node])
        if at >> 1 == row:
            state.first_flip[node] = following
            continue
        while next_flip(state.flips, at) >> 1 != row:
            at = next_flip(state.flips, at)
        state.flips[at >> 1, NEXT + (at & 1)] = following


@jit_inline
def next_flip(flips: np.ndarray, at: int) -> int:
    """The next at the same node, or −1."""
    return flips[at >> 1, NEXT + (at & 1)]


@jit_inline
def _touch(state: LocalState, number: int, node: int) -> int:
    """Where the node's changes in this layer are. They start at 0."""
    layer, slot = state.layers[number], state.slots[number, node]
    if slot < 0:
        slot = state.slots[number, node] = state.counts[number]
        state.touched[number, slot] = node
        state.counts[number] += 1
        # In the first layer only the sums ever change.
        first, stop = (0, layer.stride) if number else (layer.width, 2 * layer.width)
        for k in range(first, stop, _LANES):
            store(zeros(_LANES), state.changes, layer.start + slot * layer.stride + k, _LANES)
    return layer.start + slot * layer.stride


@jit_inline
def _send(state: LocalState, loss: NodeLoss, number: int, node: int) -> None:
    """Adds the scratch row to the sums of all that hear the node. A removal takes it back."""
    graph, layer = state.graph, state.layers[number]
    at, stop, flip = graph.starts[node], graph.starts[node + 1], int64(state.first_flip[node])
    while at < stop or flip >= 0:
        if at < stop:
            entry, sign = int64(graph.entries[at]), 1
            other, is_incoming = (
                int64(partner_of(graph.sides, entry)),
                side_of(graph.sides, entry),
            )
            at += 1
        else:
            other, sign = state.flips[flip >> 1, 1 - (flip & 1)], state.flips[flip >> 1, SIGN]
            is_incoming = graph.sides.oriented & flip
            flip = next_flip(state.flips, flip)
        if not is_incoming and not (layer.is_late and loss.weights[other] == 0):
            heard = _touch(state, number, other) + layer.width
            _add(state.changes, heard, state.scratch, int64(0), layer.width, np.float32(sign))


@jit_inline
def _attend(state: LocalState, number: int, node: int, toggles: np.ndarray, size: int) -> None:
    """Takes the node's mean anew, since any change of a score reweighs all that it hears.

    A removed arc is subtracted, so the sums are in double precision.
    """
    graph, layer, sums = state.graph, state.layers[number], state.attended
    heads, channels, width = layer.heads, layer.channels, layer.width
    first = heads * channels
    for k in range(first + heads):
        sums[k] = 0
    at, flip, toggle = graph.starts[node] - 1, int64(state.first_flip[node]), 0
    while at < graph.starts[node + 1] or flip >= 0 or toggle < 2 * size:
        if at < graph.starts[node]:
            sender, sign, hears = node, int64(layer.loops), True
            at += 1
        elif at < graph.starts[node + 1]:
            entry, sign = int64(graph.entries[at]), int64(1)
            sender = int64(partner_of(graph.sides, entry))
            hears = side_of(graph.sides, entry) == graph.sides.oriented
            at += 1
        elif flip >= 0:
            sender, sign = state.flips[flip >> 1, 1 - (flip & 1)], state.flips[flip >> 1, SIGN]
            hears, flip = flip & 1 >= graph.sides.oriented, next_flip(state.flips, flip)
        else:
            sender, sign = toggles[toggle >> 1, 1 - (toggle & 1)], toggles[toggle >> 1, SIGN]
            hears = toggles[toggle >> 1, toggle & 1] == node and toggle & 1 >= graph.sides.oriented
            toggle += 1
        for head in range(heads if hears else 0):
            score = _message(state, number, sender, first + head)
            score += _message(state, number, node, first + heads + head)
            weight = sign * np.exp(np.float64(max(score, layer.leak * score)))
            sums[first + head] += weight
            for k in range(head * channels, (head + 1) * channels):
                sums[k] += weight * _message(state, number, sender, k)
    before = layer.start + node * layer.stride + width
    changed = layer.start + state.slots[number, node] * layer.stride + width
    hears_any = state.degrees[_TRIAL, node] + layer.loops > 0
    for k in range(width):
        mean = sums[k] / sums[first + k // channels] if k < first and hears_any else 0.0
        state.changes[changed + k] = mean - state.rows[before + k]


@jit_inline
def _message(state: LocalState, number: int, node: int, column: int) -> float:
    """As it is in the trial."""
    layer, slot = state.layers[number], state.slots[number, node]
    first = layer.start + 2 * layer.width + column
    change = state.changes[np.uint64(first + slot * layer.stride)] if slot >= 0 else np.float32(0)
    return state.rows[np.uint64(first + node * layer.stride)] + change


@jit_inline
def _activate(state: LocalState, number: int, node: int, slot: int) -> None:
    """Puts the change of the node's result in the scratch row, or in the last layer its logits."""
    layer, scratch, none = state.layers[number], state.scratch, zeros(_LANES)
    width, is_last = layer.width, number == len(state.layers) - 1
    at, changed = layer.start + node * layer.stride, layer.start + slot * layer.stride
    norm_before = _norm(state.degrees[_NOW, node] + layer.loops, layer.receiver_power)
    norm_after = _norm(state.degrees[_TRIAL, node] + layer.loops, layer.receiver_power)
    for k in range(0, width, _LANES):
        before = load(none, state.rows, at + k, _LANES)
        after = before + load(none, state.changes, changed + k, _LANES)
        if layer.aggregates:
            heard = load(none, state.rows, at + width + k, _LANES)
            before += heard * norm_before
            after += (heard + load(none, state.changes, changed + width + k, _LANES)) * norm_after
        if layer.is_tabulated:
            store(before, scratch, width + k, _LANES)
        elif not is_last:
            before = maximum(before, before * layer.slope)
            after = maximum(after, after * layer.slope) + before * np.float32(-1)
        store(after, scratch, k, _LANES)
    for k in range(width if layer.is_tabulated else 0):
        old = _look_up(state.tables, number, scratch[width + k])
        scratch[k] = _look_up(state.tables, number, scratch[k]) - old


@jit_inline
def _look_up(tables: np.ndarray, number: int, given: float) -> float:
    position = (given - _GRID_START) * _GRID_DENSITY
    below = min(max(int(position), 0), tables.shape[1] - 2)
    low = tables[number, below]
    return low + (position - below) * (tables[number, below + 1] - low)


@jit_inline
def _add_product(state: LocalState, at: int, height: int, width: int, matrix: int) -> None:
    """Adds the scratch row times a matrix to the changes at `at`."""
    none, given, matrices = zeros(_LANES), state.scratch, state.matrices
    for column in range(0, width, _LANES):
        a, b, c, d = load(none, state.changes, at + column, _LANES), none, none, none
        for row in range(0, height, 4):
            first = matrix + row * width + column
            a += load(none, matrices, first, _LANES) * given[np.uint64(row)]
            b += load(none, matrices, first + width, _LANES) * given[np.uint64(row + 1)]
            c += load(none, matrices, first + 2 * width, _LANES) * given[np.uint64(row + 2)]
            d += load(none, matrices, first + 3 * width, _LANES) * given[np.uint64(row + 3)]
        store((a + b) + (c + d), state.changes, at + column, _LANES)


@jit_inline
def _add(to: np.ndarray, at: int, added: np.ndarray, first: int, width: int, factor: float) -> None:
    none = zeros(_LANES)
    for k in range(0, width, _LANES):
        total = load(none, to, at + k, _LANES) + load(none, added, first + k, _LANES) * factor
        store(total, to, at + k, _LANES)


@jit_inline
def _norm(count: float, power: float) -> np.float32:
    if power == 0 or count <= 0:
        return np.float32(power == 0)
    return np.float32(1) / (np.float32(count) if power == 1 else np.sqrt(np.float32(count)))
