"""The moves in one graph of a collection, and which sets of them the threat model allows.

A move is a number that stands for a pair of nodes and, if it adds an edge, for what that carries.
Sets of moves are the rows of an array, filled up with `NO_MOVE`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, islice

import numpy as np

from graphrobust.attacks.constraints import ADDITIONS, FLIPS, REMOVALS
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.attacks.whole_graph_rules import are_joined, edges_only, spare_valence
from graphrobust.graphs.batches import batch_of, with_flips
from graphrobust.graphs.edges import contains
from graphrobust.graphs.views import View

NO_MOVE = -1

_MOST_EDGE_KINDS = 8
_MOST_LISTED = 2**18  # pairs of one graph. Those of a larger one are only sampled
_SETS_AT_A_TIME = 1024


@dataclass(frozen=True, eq=False)
class GraphMoves:
    """Of the graph at `place` in the view `seen`, whose nodes are numbered from 0 here.

    A new edge carries one of `kinds` rows of values. The arrays are by node, and None where they
    limit nothing: `quotas` has a row for each of ADDITIONS, REMOVALS and FLIPS, and `spare` the
    neighbours that may be gained.
    """

    seen: View
    place: int
    budget: int
    kinds: int
    controlled: np.ndarray | None
    quotas: np.ndarray | None
    spare: np.ndarray | None
    stays_connected: bool

    @cached_property
    def span(self) -> range:
        """Its nodes in the view."""
        assert self.seen.items
        return range(*self.seen.items.starts[self.place : self.place + 2])

    @property
    def size(self) -> int:
        return len(self.span)

    @cached_property
    def edges(self) -> np.ndarray:
        """The ascending moves that remove an edge."""
        adjacency, first = self.seen.adjacency, self.span.start
        bounds = adjacency.indptr[first : self.span.stop + 1]
        rows = np.repeat(np.arange(self.size), np.diff(bounds))
        columns = adjacency.indices[bounds[0] : bounds[-1]] - first
        return ((rows * self.size + columns) * self.kinds)[rows < columns]

    def ends(self, moves: np.ndarray) -> np.ndarray:
        """With a last axis of the two nodes."""
        return np.stack(np.divmod(moves // self.kinds, self.size), axis=-1)

    def removes(self, moves: np.ndarray) -> np.ndarray:
        return contains(self.edges, moves.ravel()).reshape(moves.shape)

    def between(
        self, first: np.ndarray, second: np.ndarray, kind: np.ndarray | int = 0
    ) -> np.ndarray:
        """The move for each pair of different nodes. A removal has no kind."""
        plain = (np.minimum(first, second) * self.size + np.maximum(first, second)) * self.kinds
        return np.where(self.removes(plain), plain, plain + kind)

    def drawn(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """About so many distinct additions that are `usable`, or all if there are no more."""
        if self.is_listed and (count * 4 >= self.size**2 or self.is_limited):
            return rng.permutation(self.every[~self.removes(self.every)])[:count]
        first, second = rng.integers(self.size, size=(2, count))
        if self.controlled is not None and self.controlled.any():
            first = rng.choice(np.flatnonzero(self.controlled), count)
        moves = self.between(first, second, rng.integers(self.kinds, size=count))[first != second]
        return self.usable(np.setdiff1d(moves, self.edges))

    @property
    def is_listed(self) -> bool:
        return math.comb(self.size, 2) <= _MOST_LISTED

    @property
    def is_limited(self) -> bool:
        limits = (self.controlled, self.quotas, self.spare)
        return self.stays_connected or any(each is not None for each in limits)

    @cached_property
    def every(self) -> np.ndarray:
        """All `usable` moves, ascending, of a graph that `is_listed`."""
        first, second = np.triu_indices(self.size, 1)
        kinds = np.arange(self.kinds)[:, None]
        return self.usable(np.unique(self.between(first, second, kinds)))

    def usable(self, moves: np.ndarray) -> np.ndarray:
        """Those that may be in some allowed set."""
        if not self.is_limited:
            return moves
        if self.budget == 1:
            return moves[self.allowed(moves[:, None])]
        return moves[self._within_quotas(moves[:, None])]

    def count_sets(self, most: int) -> float:
        """At least as many as there are allowed sets of up to `most` moves."""
        if most <= 0:
            return 0
        if not self.is_listed:
            return math.inf
        counts = (math.comb(len(self.every), size) for size in range(1, min(most, 30) + 1))
        return min(sum(counts), 10**18)

    def sets_of(self, moves: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """Every allowed set of that size, a part at a time. Those of the first moves come first."""
        for_last = (
            (*others, last)
            for last in range(len(moves))
            for others in combinations(range(last), size - 1)
        )
        while len(
            places := np.fromiter(chain.from_iterable(islice(for_last, _SETS_AT_A_TIME)), int)
        ):
            sets = moves[places.reshape(-1, size)]
            yield sets[self.allowed(sets)]

    def allowed(self, sets: np.ndarray) -> np.ndarray:
        """For each set, whether the threat model allows it."""
        is_move = sets != NO_MOVE
        pairs = np.sort(sets // self.kinds, axis=1)
        allowed = ~((pairs[:, 1:] == pairs[:, :-1]) & (pairs[:, 1:] != NO_MOVE)).any(axis=1)
        allowed &= is_move.sum(axis=1) <= self.budget
        if not self.is_limited:
            return allowed
        allowed &= self._within_quotas(sets)
        is_removal = self.removes(sets)
        if self.spare is not None:
            allowed &= self._keep_to(self.spare, sets, is_move * np.where(is_removal, -1, 1))
        doubtful = np.flatnonzero(allowed & is_removal.any(axis=1))
        if self.stays_connected and len(doubtful):
            allowed[doubtful] = self._stay_connected(sets[doubtful])
        return allowed

    def taken(self, moves: np.ndarray, count: int, base: np.ndarray | None = None) -> np.ndarray:
        """`base` with up to `count` of these moves: in their order, each that is then allowed."""
        chosen = moves[:0] if base is None else base
        wanted = min(len(chosen) + count, self.budget)
        if self.allowed(whole := np.append(chosen, moves)[None, :wanted])[0]:
            return whole[0]
        while len(chosen) < wanted and len(moves):
            fitting = np.flatnonzero(self.allowed(extended(chosen, moves[:64])))
            if len(fitting):
                chosen = np.append(chosen, moves[fitting[0]])
            moves = moves[fitting[0] + 1 if len(fitting) else 64 :]
        return chosen

    def _within_quotas(self, sets: np.ndarray) -> np.ndarray:
        is_move, allowed = sets != NO_MOVE, np.ones(len(sets), bool)
        if self.controlled is not None:
            allowed &= (self.controlled[self.ends(sets)].any(axis=-1) | ~is_move).all(axis=1)
        if self.quotas is None:
            return allowed
        is_removal = self.removes(sets)
        for kind, counted in (
            (ADDITIONS, is_move & ~is_removal),
            (REMOVALS, is_removal),
            (FLIPS, is_move),
        ):
            allowed &= self._keep_to(self.quotas[kind], sets, counted)
        return allowed

    def _keep_to(self, most: np.ndarray, sets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each set, whether its moves' weights sum to at `most` so much at each node."""
        ends = self.ends(sets.clip(min=0))
        _, places = np.unique(
            ends + self.size * np.arange(len(sets))[:, None, None], return_inverse=True
        )
        sums = np.bincount(places.ravel(), np.repeat(weights.ravel(), 2))
        return (sums[places.reshape(ends.shape)] <= most[ends]).all(axis=(1, 2))

    def _stay_connected(self, sets: np.ndarray) -> np.ndarray:
        bare = edges_only(self.seen.adjacency, self.seen.items)
        copies = batch_of(bare, np.full(len(sets), self.place))
        rows, columns = np.nonzero(sets != NO_MOVE)
        pairs = self.ends(sets[rows, columns]) + self.size * rows[:, None]
        is_cut = ~are_joined(with_flips(copies, pairs).adjacency, pairs)
        return np.bincount(rows, is_cut, len(sets)) == 0


def extended(base: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """A set for each move, which has those of `base` too."""
    return np.column_stack([np.broadcast_to(base, (len(moves), len(base))), moves])


def prefixes(moves: np.ndarray) -> np.ndarray:
    """The sets of the first one, the first two, and so on."""
    return np.where(np.tri(len(moves), dtype=bool), moves, NO_MOVE)


class CollectionMoves:
    """The `GraphMoves` of each graph under attack, and the way from moves back to a `Found`.

    A new edge carries a row of `values`. If the attack `chooses` those, they are the commonest
    rows of the data, such as the kinds of bond, and `has_all_values` says that there are no others.
    """

    def __init__(self, task: AttackTask, chooses: bool = False) -> None:
        self._task = task
        self.values, self.has_all_values = _edge_kinds(task, chooses)
        stated, rules, seen = task.threat_model, task.allowed_in_view(), task.view
        assert seen.items
        places = task.goal_positions()
        budgets = np.ones(len(places), int) if task.budgets is None else task.budgets
        by_node = (
            None if rules.controlled.all() else rules.controlled,
            rules.left,
            spare_valence(task.graph)[task.nodes] if stated.keep_valence else None,
        )
        kinds = 1 if self.values is None else len(self.values)
        self.graphs = []
        for place, budget in zip(places.tolist(), budgets.tolist(), strict=True):
            nodes = slice(*seen.items.starts[place : place + 2])
            controlled, quotas, spare = (
                each if each is None else each[..., nodes] for each in by_node
            )
            self.graphs.append(
                GraphMoves(
                    seen, place, budget, kinds, controlled, quotas, spare, stated.keep_connected
                )
            )

    def starts(self) -> Iterator[list[np.ndarray]]:
        """For each of the task's starts, the moves that it made in each graph."""
        task = self._task
        for flips, values in zip(task.starts, task.start_values, strict=True):
            pairs, kinds = np.searchsorted(task.nodes, flips), np.zeros(len(flips), np.int64)
            if values is not None and self.values is not None:
                kinds = abs(values[:, None] - self.values).sum(axis=2).argmin(axis=1)
            moves = []
            for graph in self.graphs:
                own = (graph.span.start <= pairs[:, 0]) & (pairs[:, 0] < graph.span.stop)
                first, second = (pairs[own] - graph.span.start).T
                moves.append(graph.between(first, second, kinds[own]))
            yield moves

    def found(self, chosen: list[np.ndarray], exact: bool = False) -> Found:
        """From each graph's moves. A graph that has turned needs no more of its budget."""
        sets = list(zip(self.graphs, chosen, strict=True))
        pairs = np.concatenate([graph.ends(moves) + graph.span.start for graph, moves in sets])
        kinds = np.concatenate([moves % graph.kinds for graph, moves in sets])
        values = None if self.values is None else self.values[kinds]
        return Found(self._task.nodes[pairs], exhausted=True, edge_values=values, exact=exact)


def _edge_kinds(task: AttackTask, chooses: bool) -> tuple[np.ndarray | None, bool]:
    rules, arcs = task.value_rules, task.graph.arcs
    if rules is None or arcs is None:
        return None, True
    if not (chooses and rules.has_choice):
        return rules.defaults, True
    real = arcs.values[:: len(arcs.values) // 2**20 + 1]
    real = rules.nearest(np.zeros((len(real), 2), np.int64), real)
    whole = np.ascontiguousarray(real).view(f"V{real.itemsize * real.shape[1]}").ravel()
    _, firsts, counts = np.unique(whole, return_index=True, return_counts=True)
    rows = real[firsts[np.argsort(-counts, kind="stable")]]
    others = rows[(rows != rules.defaults).any(axis=1)]
    if len(others) < _MOST_EDGE_KINDS:
        return np.vstack([rules.defaults, others]), True
    extremes = others[np.unique([others.argmin(axis=0), others.argmax(axis=0)])]
    return np.vstack([rules.defaults, extremes, others])[:_MOST_EDGE_KINDS], False
