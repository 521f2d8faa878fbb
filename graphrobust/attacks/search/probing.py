"""Probing the victim with random changes all over the graph, once for all targets and budgets.

Where few nodes count, or the rules allow few flips, the search's own passes would teach it too
slowly. A probe's changes are never part of the result, so they need not be allowed.
"""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from graphrobust.attacks.adjacency_lists import AdjacencyLists
from graphrobust.attacks.feature_scaling import ranges_by_type
from graphrobust.attacks.search.effect_model import DIRECT, EffectModel, Observations, observe
from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.moves import Moves, attribute
from graphrobust.attacks.search.objective import (
    LogitScale,
    MarginObjective,
    MetricObjective,
    SearchObjective,
    TargetsObjective,
)
from graphrobust.attacks.search.random_models import steadied
from graphrobust.attacks.search.search_space import NO_FLIPS, SearchSpace
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.features import Edits, Features, dense_rows, values_before
from graphrobust.graphs.views import subgraph
from graphrobust.metrics.metric import Metric
from graphrobust.support.errors import WorkError

WITHOUT_EFFECT = 0.02  # of the mean effect of a new edge
FILTERED_SHARE = 0.15  # of new edges without effect, from which a filter is suspected

_BETWEEN_FITS = 0.5  # how far a margin strays from one fit of a model to another

_PROBE_SHARE = 0.04  # of the search's passes, for the edges and again for the features
_PROBE_PASSES = (4, 100)  # the fewest and the most
_LEARNING_RATE = 0.2
_MOST_COMPARED = 2000  # pairs of a pass whose features are compared
_FEWEST_PARTNERS = 16  # of a type, that are chosen from
_TRIALS_OF_A_FEATURE = 400  # after which further passes teach little


class FeatureEffects(NamedTuple):
    """What raising a feature by 1 does to the logits of a typical node, and of its neighbours.

    `direct` and `indirect` have a row for each feature. `medians` has each one's usual value.
    """

    direct: np.ndarray
    indirect: np.ndarray
    medians: np.ndarray


class ProbedVictim:
    """What all the searches of a run know about the `victim` on the clean graph.

    `truth` has the classes that the attacker takes to be right. Each probe runs when first needed.
    """

    def __init__(
        self, task: AttackTask, device: torch.device, passes: int, single_arcs: bool = True
    ) -> None:
        """Without `single_arcs`, a flip is a pair of nodes on a directed graph too."""
        self._task = replace(task, graph=task.clean, earlier=None) if task.earlier else task
        self._passes = int(np.clip(_PROBE_SHARE * passes, *_PROBE_PASSES))
        self.victim = self._task.model_under_attack(device, single_arcs and task.graph.directed)
        self.clean_outputs = self.victim.outputs(NO_FLIPS)
        if not np.isfinite(self.clean_outputs).all():
            raise WorkError(
                "The model gives values that are not finite. Check its weights and the features."
            )
        self.victim, self._draws = steadied(self.victim, self.clean_outputs, task.seed)
        if self._draws is not None:
            self.clean_outputs = self.victim.outputs(NO_FLIPS)
        self.truth = self._task.assumed_labels(self.victim.model, device)
        self.runs_on_subgraphs = True  # until it turns out to need the whole graph
        self._probes: dict[type, Any] = {}

    @staticmethod
    def of(task: AttackTask, device: torch.device, passes: int) -> "ProbedVictim":
        return task.shared((ProbedVictim, passes), lambda: ProbedVictim(task, device, passes))

    def victim_on(self, task: AttackTask, nodes: np.ndarray) -> Victim:
        """On some nodes of this task's graph, which may have earlier targets' changes."""
        seen = subgraph(task.graph, nodes)
        victim = task.model_under_attack(self.victim.device, task.graph.directed, seen)
        return victim.called_by(self.victim.calls)

    @cached_property
    def scale_for_targets(self) -> LogitScale:
        """A target is right by its likeliest class, or by the threshold if there is one."""
        metric = self._task.metric
        deciding = Metric("accuracy", metric.positive, metric.threshold)
        return LogitScale(deciding, np.arange(len(self.truth)), self.truth, self.clean_outputs)

    @property
    def is_given_values(self) -> bool:
        """Whether the edges' weights or features reach the model."""
        task, device = self._task, self.victim.device
        return self.victim.model.uses_arcs and task.shared(
            "is given values", lambda: task.under_test(device).inner().is_given_values(task.view)
        )

    def edge_probe_with(self, evaluator: Evaluator) -> "EdgeProbe":
        """A probe of its own, for an evaluator with other features or on a part of the graph."""
        space = copy.copy(evaluator.space)
        space.victim = evaluator.victim_with()
        own = Evaluator(space, evaluator.objective, space.victim.outputs(NO_FLIPS))
        return EdgeProbe(own, max(self._passes // 2, _PROBE_PASSES[0]), self._task.rng(1))

    def carrying(self, task: AttackTask, usual: np.ndarray | None) -> "ProbedVictim":
        """For a task whose new edges carry other values. Other `usual` ones need a new probe."""
        other, arcs = copy.copy(self), self.victim.view.arcs
        assert arcs
        if task.earlier:  # the victim here is on the clean graph, and serves only the probes
            usual_now = task.value_rules.defaults if usual is None and task.value_rules else usual
            other.victim = self.victim.with_arcs(arcs.carrying(NO_FLIPS, None, True, usual_now))
        else:
            other.victim = self.victim.with_arcs(task.view.arcs)
        if usual is not None:
            other._probes = {key: own for key, own in self._probes.items() if key is not EdgeProbe}
        return other

    def objective(self, task: AttackTask, nodes: np.ndarray) -> SearchObjective:
        """What a search lowers at these positions of the view."""
        objective: SearchObjective
        if task.goal is None:
            objective = MetricObjective(task.metric, nodes, self.truth, self.clean_outputs)
        elif len(nodes) == 1 and not len(task.new_nodes):
            objective = MarginObjective(self.scale_for_targets, int(nodes[0]))
        else:
            objective = TargetsObjective(self.scale_for_targets, nodes)
        if self._draws is not None:
            objective.allow_for(self._draws)
        if task.victim is None or task.threat == "poisoning":  # another fit will be scored
            objective.noise = max(objective.noise, _BETWEEN_FITS)
        return objective

    def edge_probe(self, objective: SearchObjective) -> "EdgeProbe":
        """On the scale of `objective`, which is the same for all of a run's objectives."""
        if EdgeProbe not in self._probes:
            evaluator = self._evaluator(objective)
            self._probes[EdgeProbe] = EdgeProbe(evaluator, self._passes, self._task.rng(1))
        return self._probes[EdgeProbe]

    def feature_effects(self, objective: SearchObjective) -> FeatureEffects:
        if FeatureEffects not in self._probes:
            evaluator = self._evaluator(objective)
            self._probes[FeatureEffects] = _probe_features(
                evaluator, self._passes, self._task.rng(2)
            )
        return self._probes[FeatureEffects]

    def _evaluator(self, objective: SearchObjective) -> Evaluator:
        space = SearchSpace(self._task, self._task.nodes, self.victim)
        return Evaluator(space, objective, self.clean_outputs)


class EdgeProbe:
    """What `passes` of random new edges showed: an `effect_model`, with its clean `effects`.

    If the victim drops edges between unlike nodes, `least_cosine` is where it begins to keep them.
    """

    def __init__(self, evaluator: Evaluator, passes: int, rng: np.random.Generator) -> None:
        self._evaluator = evaluator
        self._graph = evaluator.space.graph
        edgeless = evaluator.logits_without_edges()
        labelled = evaluator.space.labelled
        self.effect_model = EffectModel(self._graph, evaluator.clean_logits, edgeless, labelled)
        if self._graph.is_typed:
            moved = [self._try_typed(self._edges_of_each_side(rng)) for _ in range(passes)]
            self.uses_edges = any(moved) or not np.array_equal(edgeless, evaluator.clean_logits)
            self.least_cosine = None
        else:
            tried = [self._try(self._random_edges(rng)) for _ in range(passes)]
            pairs, kept = map(np.concatenate, zip(*tried, strict=True))
            self.uses_edges = any(kept) or not np.array_equal(edgeless, evaluator.clean_logits)
            self.least_cosine = self._filter_threshold(pairs, kept)
        self.effects = self.effect_model.on(self._graph)

    def passes_filter(self, node: int) -> np.ndarray:
        """For each other node, whether an edge to this one is likely to be kept."""
        if self.least_cosine is None:
            return np.ones(self._graph.nodes, dtype=bool)
        (row,) = dense_rows(self._unit_rows, np.array([node]))
        return self._unit_rows @ row >= self.least_cosine

    def _random_edges(self, rng: np.random.Generator) -> Moves:
        nodes = _independent_set(self._graph, rng)
        sources, targets = nodes[: len(nodes) // 2 * 2].reshape(2, -1)
        entries = self._graph.sides.entries(targets, 0)
        keys = self._graph.entry_keys(sources, entries)
        ones = np.ones(len(keys), np.int64)
        return Moves(np.arange(len(keys)), sources, entries, ones, ones, keys, targets)

    def _edges_of_each_side(self, rng: np.random.Generator) -> Moves:
        """One new edge at each of many nodes. A type may be small, so partners can have several."""
        graph, ends = self._graph, self._evaluator.space.sides.ends
        apart = _independent_set(graph, rng)
        centres, others = apart[::2], apart[1::2]
        sides = (ends[:, centres] * (1 + rng.random((len(ends), len(centres))))).argmax(axis=0)
        partners = np.full(len(centres), -1)
        for side, opposite in enumerate(graph.sides.opposites):
            pool = others[ends[opposite, others]]
            if len(pool) < _FEWEST_PARTNERS:
                pool = np.setdiff1d(np.flatnonzero(ends[opposite]), centres)
            own = (sides == side) & ends[side, centres]
            if len(pool):
                partners[own] = rng.choice(pool, own.sum())
        entries = graph.sides.entries(partners, sides)
        keys = graph.entry_keys(centres, entries)
        is_new = (partners >= 0) & ~self._evaluator.space.is_removal(keys)
        ones = np.ones(len(keys), np.int64)
        return Moves(np.arange(len(keys)), centres, entries, ones, ones, keys, partners).only(
            is_new
        )

    def _try_typed(self, moves: Moves) -> bool:
        """Learn from new edges at their centres. Gives whether they had an effect."""
        evaluator, graph = self._evaluator, self._graph
        if not len(moves.keys):
            return False
        moved = evaluator.logits(np.sort(moves.keys), keep_best=False) - evaluator.clean_logits
        effects, causes = self.effect_model.on(graph), attribute(graph, moves, 2)
        observations = observe(graph, effects, moves.centres, moves.entries, moved, causes)
        self.effect_model.learn(effects, observations, _LEARNING_RATE)
        return bool(moved.any())

    def _try(self, moves: Moves) -> tuple[np.ndarray, np.ndarray]:
        """Learn from new edges. Gives some of them as pairs, and whether each had an effect."""
        evaluator, graph = self._evaluator, self._graph
        pairs = np.stack([moves.centres, moves.partners], axis=1)
        if not len(pairs):
            return pairs, np.empty(0, dtype=bool)
        moved = evaluator.logits(np.sort(moves.keys), keep_best=False) - evaluator.clean_logits
        entries = np.append(moves.entries, graph.sides.reversed(moves.centres, moves.entries))
        effects, causes = self.effect_model.on(graph), attribute(graph, moves, 2)
        observations = observe(graph, effects, pairs.T.ravel(), entries, moved, causes)
        sizes = abs(observations.changes[:, DIRECT]).max(axis=1).reshape(2, -1).max(axis=0)
        kept = sizes > WITHOUT_EFFECT * sizes.mean()
        # Both ends of an edge in turn, since the effect model's regression takes only the first.
        order = np.arange(len(entries)).reshape(2, -1).T[kept].ravel()
        if len(order):
            telling = Observations(*(part[order] for part in observations))
            self.effect_model.learn(effects, telling, _LEARNING_RATE)
        return pairs[:_MOST_COMPARED], kept[:_MOST_COMPARED]

    def _filter_threshold(self, pairs: np.ndarray, kept: np.ndarray) -> float | None:
        if not kept.any() or kept.mean() > 1 - FILTERED_SHARE:
            return None
        first, second = (self._unit_rows[ends] for ends in pairs.T)
        cosines = np.ravel((first * second).sum(axis=1))
        # An edge can seem to have an effect that is its neighbour's, so take the best split.
        order = np.argsort(cosines, kind="stable")
        explained = np.cumsum(np.where(kept[order], -1, 1))
        is_step = np.diff(cosines[order], append=np.inf) > 0
        best = np.where(is_step, explained, 0)[:-1].argmax()
        if explained[best] < 0.2 * np.count_nonzero(~kept):
            return None
        return float(cosines[order[best + 1]])

    @cached_property
    def _unit_rows(self) -> Features:
        from sklearn.preprocessing import normalize

        unit = normalize(self._evaluator.space.victim.view.x)
        return sparse.csr_array(unit) if sparse.issparse(unit) else unit


def _probe_features(evaluator: Evaluator, passes: int, rng: np.random.Generator) -> FeatureEffects:
    """In each pass many nodes have one feature set to an end of its range."""
    graph, x = evaluator.space.graph, evaluator.space.victim.view.x
    width, classes = x.shape[1], evaluator.clean_logits.shape[1]
    arcs = evaluator.space.victim.view.arcs
    types = arcs.node_types if arcs and arcs.schema else np.zeros(graph.nodes, np.int64)
    least, most = ranges_by_type(x, arcs)
    # A node tries the columns that vary in its type.
    varies = most > least if graph.is_typed else np.ones(least.shape, bool)
    columns, counts = np.argsort(~varies, axis=1, kind="stable"), varies.sum(axis=1)
    adjacency = graph.matrix()
    degrees = np.maximum(adjacency.sum(axis=1), 1)[:, None]
    direct, indirect = np.zeros((2, width, classes))
    squares = np.full(width, 1e-30)
    done = 0
    for _ in range(passes):
        if done >= _TRIALS_OF_A_FEATURE * width:
            break
        nodes = _independent_set(graph, rng)
        nodes = nodes[counts[types[nodes]] > 0]
        own = types[nodes]
        features = columns[own, (done + np.arange(len(nodes))) % counts[own]]
        low, high = least[own, features], most[own, features]
        done += len(nodes)
        before = values_before(x, Edits(nodes, features, low))
        rises = before - low < rng.random(len(nodes)) * (high - low)
        edits = Edits(nodes, features, np.where(rises, high, low))
        moved = evaluator.logits(NO_FLIPS, edits, keep_best=False) - evaluator.clean_logits
        steps = (edits.values - before).astype(np.float64)
        np.add.at(direct, features, steps[:, None] * moved[nodes])
        np.add.at(indirect, features, steps[:, None] * (adjacency[nodes] @ moved) / degrees[nodes])
        np.add.at(squares, features, steps**2)
    medians = np.zeros(width, np.float32)
    for kind in np.flatnonzero(counts):
        nodes = np.flatnonzero(types == kind)
        sample = dense_rows(x, rng.choice(nodes, min(len(nodes), 255), replace=False))
        medians[varies[kind]] = np.quantile(sample, 0.5, axis=0, method="lower")[varies[kind]]
    return FeatureEffects(direct / squares[:, None], indirect / squares[:, None], medians)


def _independent_set(graph: AdjacencyLists, rng: np.random.Generator) -> np.ndarray:
    """Random nodes of which no two are neighbours, in random order."""
    rank = rng.permutation(graph.nodes)
    rows = graph.rows
    outranked = np.zeros(graph.nodes, dtype=bool)
    outranked[rows[rank[rows] < rank[graph.partners]]] = True
    return rng.permutation(np.flatnonzero(~outranked))
