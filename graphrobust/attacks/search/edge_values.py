"""The search for the weights and features of new edges, in turn with the search for the flips.

The flips are first searched with the usual values, so choosing values never makes an attack weaker.
`ValueSearch` then improves the values of those edges. The best flips depend on the values, so the
flips are searched twice more, each time followed by their values: afresh with the values that move
the model most, and then from the best so far.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit

from graphrobust.attacks.edge_value_rules import Setting
from graphrobust.attacks.search.objective import SearchObjective, margins_and_rivals, node_losses
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.search.search_space import SearchSpace
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.edges import in_part
from graphrobust.graphs.features import edited

FlipSearch = Callable[[AttackTask, ProbedVictim, int], Found]  # the last argument is its passes

_FLIPS_SHARE = 0.4  # of the passes, for each further turn of the flips
_VALUES_SHARE = 0.2  # and for each turn of the values
_FEWEST_PASSES = 90  # for a turn of the values

_SOFTNESS = 0.5
_WRONG_WEIGHT = 0.05  # how much a node that is far wrong counts in a gradient, against a right one
_REAL_ROWS = 3  # tried whole, since some columns act only together
_STEP_SIZES = (1.0, 0.3, 0.1, 0.03)  # along a gradient, as shares of a column's range
_REFINING = 6  # trials of values in between, for each edge and column


def search_with_values(
    task: AttackTask, probed: ProbedVictim, nodes: np.ndarray, passes: int, flips_for: FlipSearch
) -> Found:
    """What `flips_for` finds, with the values of its new edges. `nodes` are the objective's."""
    rules = task.value_rules
    assert rules
    objective = probed.objective(task, nodes)

    def flips_turn(starts: AttackTask, usual: np.ndarray | None, share: float) -> Found:
        """The starts' edges keep their values, and any other gets the `usual` ones."""
        known = [
            pair
            for pair in zip(starts.starts, starts.start_values, strict=False)
            if pair[1] is not None
        ]
        flips, values = map(np.concatenate, zip(*known, strict=True)) if known else ((), None)
        own = starts.carrying(flips, values, usual)
        found = flips_for(own, probed.carrying(own, usual), max(int(share * passes), 1))
        assert own.graph.arcs
        return found._replace(edge_values=own.graph.arcs.values_for(found.flips))

    found = flips_turn(task, None, 1)
    if not (task.budget and rules.has_choice and probed.is_given_values):
        return found
    rng, for_values = task.rng(5), max(int(_VALUES_SHARE * passes), _FEWEST_PASSES)

    def values_turn(made: Found) -> ValueSearch:
        search = ValueSearch(task, probed, objective, made, rng)
        search.run(for_values)
        return search

    leader = probe = values_turn(found)
    if leader.can_gain and not leader.responds:  # with the usual values, no edge may have paid
        probe = values_turn(_with_random_edges(task, found, objective))
        leader = min(leader, probe, key=_order)
    if not probe.responds:
        return leader.best.found
    # Edges that suit the usual values may be the wrong ones altogether, so this starts afresh.
    if leader.can_gain and (probe.loudest != rules.defaults).any():
        later = values_turn(flips_turn(_starting_from(task, []), probe.loudest, _FLIPS_SHARE))
        leader = min(later, leader, key=_order)
    if leader.can_gain:
        again = _starting_from(task, [leader.best.found])
        later = values_turn(flips_turn(again, leader.commonest, _FLIPS_SHARE))
        leader = min(later, leader, key=_order)
    return leader.best.found


class _Scored(NamedTuple):
    """Changes, the objective's `value` for them, and the smooth `loss` that breaks ties."""

    found: Found
    value: float
    loss: float


def _order(search: "ValueSearch") -> tuple[float, int]:
    return search.best.value, -len(search.best.found.flips)


def _starting_from(task: AttackTask, starts: list[Found]) -> AttackTask:
    return replace(
        task,
        starts=tuple(each.flips for each in starts),
        start_edits=tuple(each.edits for each in starts),
        start_rows=tuple(each.new_nodes for each in starts),
        start_values=tuple(each.edge_values for each in starts),
    )


def _with_random_edges(task: AttackTask, found: Found, objective: SearchObjective) -> Found:
    """Its other changes, with new edges at the counted nodes in place of its flips."""
    assert task.value_rules
    flips = task.random_additions(task.mask(task.nodes[objective.counted]))
    return found._replace(flips=flips, edge_values=task.value_rules.default(flips))


class ValueSearch:
    """Improves the values of the edges that `found` adds, and leaves its other changes alone.

    It sets one column at a time on all edges alike, follows the gradient if there is one, and then
    tries other values on single edges, at many that lie apart in each pass. `loudest` has for
    each relation the row that moved the model most, for better or worse.
    """

    def __init__(
        self,
        task: AttackTask,
        probed: ProbedVictim,
        objective: SearchObjective,
        found: Found,
        rng: np.random.Generator,
    ) -> None:
        assert task.value_rules and found.edge_values is not None
        self._rules, self._objective, self._truth = task.value_rules, objective, probed.truth
        self._found, self._rng, self._out_of_time = found, rng, task.out_of_time
        victim = probed.victim
        if task.earlier:
            victim = probed.victim_on(task, task.nodes)
        if found.edits.count:
            edits = found.edits._replace(nodes=np.searchsorted(task.nodes, found.edits.nodes))
            victim = victim.with_features(edited(victim.view.x, edits))
        if found.new_nodes is not None:
            victim = victim.with_rows(found.new_nodes)
        space = SearchSpace(task, task.nodes, victim)
        keys = space.keys(found.flips)
        self._victim, self._keys = victim, np.sort(keys)
        self._is_new = ~space.is_removal(keys)
        self._edges = found.flips[self._is_new]
        self._in_view = in_part(self._edges, task.nodes)
        self._removals = np.sort(keys[~self._is_new])
        self._relations = self._rules.relations_of(self._edges)
        self._settings = {k: self._rules.settings(k) for k in np.unique(self._relations).tolist()}
        self._passes = 0

        self._values = found.edge_values[self._is_new]
        outputs = self._outputs(self._values)
        self._logits = objective.logits(outputs)
        self._loss = objective.loss(self._logits, _SOFTNESS)
        self._losses = node_losses(self._loss, self._logits)
        self.best = self._scored(self._values, outputs, self._losses)
        self.loudest = self._rules.defaults

    @property
    def edges(self) -> int:
        return len(self._edges)

    @property
    def can_gain(self) -> bool:
        return self.best.value > 0 and not self._out_of_time()

    def run(self, passes: int) -> None:
        """Until all was tried, or about so many passes are used."""
        if not (self.edges and self.can_gain):
            return
        self._reach = self._reach_of_edges()
        self._find_loudest(passes // 3)
        if not self.responds:
            return
        self._follow_gradient(self._passes + passes // 5)
        self._set_all_alike(self._passes + passes // 5)
        self._set_singly(passes)

    @property
    def responds(self) -> bool:
        """Whether the model's outputs may depend on a column that is free."""
        return any(self._settings.values())

    @property
    def commonest(self) -> np.ndarray:
        """For each relation a row like most of the best edges', and without any the loudest."""
        assert self.best.found.edge_values is not None
        rows, values = self.loudest.copy(), self.best.found.edge_values[self._is_new]
        for relation in self._settings:
            own = values[self._relations == relation]
            distances = abs(own - np.median(own, axis=0)) / (np.ptp(own, axis=0) + 1e-30)
            rows[relation] = own[distances.sum(axis=1).argmin()]
        return rows

    def _find_loudest(self, passes: int) -> None:
        """By coordinate ascent. It forgets the columns to which the model does not respond."""
        counted = self._objective.counted
        without = self._objective.logits(self._victim.outputs(self._removals))[counted]
        firsts = np.unique(self._relations, return_index=True)[1]
        relations, samples = self._relations[firsts], self._edges[firsts]
        loudest, moved = without, set()

        def attempt(rows: np.ndarray) -> bool:
            """Gives whether the outputs differ from the loudest so far."""
            nonlocal loudest
            tried = self.loudest.copy()
            tried[relations] = self._rules.nearest(samples, rows[relations])
            before, logits = loudest, self._try(tried[self._relations])[0][counted]
            if abs(logits - without).sum() > abs(loudest - without).sum():
                self.loudest, loudest = tried, logits
            return not np.array_equal(logits, before)

        attempt(self.loudest)
        rows, acts_together = self.loudest.copy(), False
        real = [self._rules.drawn(samples, self._rng) for _ in range(_REAL_ROWS)]
        for rows[relations] in (*self._rules.bounds(samples), *real):
            acts_together |= attempt(rows)
        for relation, column, setting in self._trials():
            rows = self.loudest.copy()
            rows[relation, setting.places] = setting.values
            if (rows == self.loudest).all():
                continue
            if self._passes >= passes or not self.can_gain or attempt(rows):
                moved.add((relation, column))
        if moved or not acts_together:
            for relation, columns in self._settings.items():
                columns[:] = [each for k, each in enumerate(columns) if (relation, k) in moved]

    def _set_all_alike(self, passes: int) -> None:
        for relation, _, setting in self._trials():
            if self._passes >= passes or not self.can_gain:
                return
            values = self._values.copy()
            values[np.ix_(self._relations == relation, setting.places)] = setting.values
            self._try_each(self._rules.nearest(self._edges, values))

    def _trials(self) -> Iterator[tuple[int, int, Setting]]:
        """A relation, a column and its setting. All columns' ends come before any value between."""
        columns = [
            [(relation, column, setting) for setting in settings]
            for relation, own in self._settings.items()
            for column, settings in enumerate(own)
        ]
        order = self._rng.permutation(len(columns))  # the passes may not last for all
        for rank in zip_longest(*(columns[place] for place in order)):
            yield from filter(None, rank)

    def _follow_gradient(self, passes: int) -> None:
        low, high = self._rules.bounds(self._edges)
        for size in _STEP_SIZES:
            while self._passes < passes and self.can_gain:
                if (gradient := self._gradient()) is None:
                    return
                # Its own size settles which of a category's places wins.
                steepness = abs(gradient) / (abs(gradient).max(axis=1, keepdims=True) + 1e-30)
                step = size * np.sign(gradient) * (1 + steepness) * (high - low)
                if not self._try_each(self._rules.nearest(self._edges, self._values - step)):
                    break

    def _gradient(self) -> np.ndarray | None:
        """Of the counted nodes' margins, by each value."""
        margins, _ = margins_and_rivals(self._logits, self._loss.labels)
        promise = ((_WRONG_WEIGHT + expit(2 * margins + 2)) * self._loss.weights)[
            self._objective.counted
        ]

        def loss_of(outputs: torch.Tensor) -> torch.Tensor:
            counted, truth, weights = (
                torch.as_tensor(each, device=outputs.device)
                for each in (self._objective.counted, self._truth[self._objective.counted], promise)
            )
            own = outputs[counted]
            rivals = own.scatter(1, truth[:, None], -torch.inf).amax(dim=1)
            return ((own.gather(1, truth[:, None])[:, 0] - rivals) * weights).sum()

        self._passes += 1
        victim = self._victim.carrying(self._in_view, self._values)
        return victim.value_gradients(self._keys, self._in_view, loss_of)

    def _set_singly(self, passes: int) -> None:
        """Each edge goes through every column's settings, and then through values near its own."""
        queues = {
            relation: [each for rank in zip_longest(*columns) for each in rank if each]
            for relation, columns in self._settings.items()
        }
        relations = self._relations.tolist()
        last = np.array([len(queues[k]) + _REFINING * len(self._settings[k]) for k in relations])
        steps = np.zeros(self.edges, np.int64)
        while self._passes < passes and self.can_gain and (steps < last).any():
            values = self._values.copy()
            for edge in self._edges_apart(steps < last):
                queue, share = queues[relations[edge]], 1.0
                if (place := int(steps[edge])) >= len(queue):
                    place, share = int(self._rng.integers(len(queue))), self._rng.uniform(0.05, 0.7)
                places, wanted = queue[place]
                values[edge, places] = (1 - share) * values[edge, places] + share * wanted
                steps[edge] += 1
            self._try_each(self._rules.nearest(self._edges, values))

    def _edges_apart(self, unfinished: np.ndarray) -> np.ndarray:
        """Of which no two act most on the same counted node. Those at right nodes go first."""
        margins, _ = margins_and_rivals(self._logits, self._loss.labels)
        urgency = self._reach @ ((_WRONG_WEIGHT + (margins > 0)) * self._loss.weights) + 1e-9
        priority = np.where(unfinished, urgency / self._rng.exponential(size=self.edges), 0)
        reach = self._reach.tocoo()
        strongest = np.zeros(self.edges)
        np.maximum.at(strongest, reach.row, reach.data)
        is_main = reach.data >= 0.5 * strongest[reach.row]
        edges, nodes = reach.row[is_main], reach.col[is_main]
        highest = np.zeros(reach.shape[1])
        np.maximum.at(highest, nodes, priority[edges])
        goes = unfinished.copy()
        goes[edges[highest[nodes] > priority[edges]]] = False
        return np.flatnonzero(goes)

    def _reach_of_edges(self) -> sparse.csr_array:
        """How strongly each edge acts on the counted nodes within one hop, or else within two."""
        adjacency = self._victim.links.toggled(self._keys).matrix()
        damping = sparse.diags_array((adjacency.sum(axis=1) + 1) ** -0.5)
        step = damping @ adjacency @ damping
        places = np.repeat(np.arange(self.edges), 2), self._in_view[:, :2].ravel()
        ends = sparse.csr_array((np.ones(2 * self.edges), places), (self.edges, step.shape[0]))
        counted = sparse.diags_array((self._loss.weights > 0).astype(float))
        near = ends @ counted + ends @ (step @ counted)
        is_far = sparse.diags_array((near.sum(axis=1) == 0).astype(float))
        return sparse.csr_array(near + is_far @ ends @ step @ (step @ counted))

    def _try_each(self, values: np.ndarray) -> bool:
        """Tries these values, and then only those edges' that did well. Gives whether it gained."""
        before, losses = self._values, self._losses
        differs = (values != before).any(axis=1)
        if not differs.any():
            return False
        logits, gained = self._try(values)
        pays = differs & (self._reach @ (node_losses(self._loss, logits) - losses) < 0)
        if pays.any() and (pays != differs).any():
            gained |= self._try(np.where(pays[:, None], values, before))[1]
        return gained

    def _try(self, values: np.ndarray) -> tuple[np.ndarray, bool]:
        """Goes on from these values if they lower the loss. Gives the logits, and whether so."""
        outputs = self._outputs(values)
        logits = self._objective.logits(outputs)
        losses = node_losses(self._loss, logits)
        self.best = min(self.best, self._scored(values, outputs, losses), key=lambda each: each[1:])
        gains = bool(losses.sum() < self._losses.sum())
        if gains:
            self._values, self._logits, self._losses = values, logits, losses
        return logits, gains

    def _outputs(self, values: np.ndarray) -> np.ndarray:
        self._passes += 1
        return self._victim.carrying(self._in_view, values).outputs(self._keys)

    def _scored(self, values: np.ndarray, outputs: np.ndarray, losses: np.ndarray) -> _Scored:
        """Values on which the model gives no number are worse than any."""
        every = self._rules.default(self._found.flips)
        every[self._is_new] = values
        value = self._objective.value(outputs) if np.isfinite(outputs).all() else -np.inf
        return _Scored(self._found._replace(edge_values=every), value, float(losses.sum()))
