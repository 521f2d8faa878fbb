"""Probing a model with random changes, to learn how it responds before the search begins."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from graphrobust.attacks.feature_scaling import feature_range
from graphrobust.attacks.search.adjacency_lists import AdjacencyLists
from graphrobust.attacks.search.effect_model import OWN, Examples, Forecaster, examples_of
from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.objective import LogitScale, MetricObjective, TargetsObjective
from graphrobust.attacks.search.proposals import Moves, owners_of
from graphrobust.attacks.surrogate import assumed_labels
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.features import Edits, Features, dense_rows, values_before
from graphrobust.metrics.metric import Metric
from graphrobust.support.errors import WorkError

# MERGED: Passes that change nodes all over the graph, to learn how the model responds.
# MERGED:
# MERGED: Where few nodes count, or the rules allow few flips, the search's own passes would teach it too
# MERGED: slowly. A survey's changes are never part of the result, so they need not be allowed.
_LEARNING_RATE = 0.2
WITHOUT_EFFECT = 0.02  # of the mean effect of a new edge
FILTERED_SHARE = 0.15  # of new edges without effect, from which a filter is suspected
_TRIALS_OF_A_FEATURE = 400  # after which further passes teach little
_MOST_COMPARED = 2000  # pairs of a pass whose features are compared


def spaced_nodes(links: AdjacencyLists, rng: np.random.Generator) -> np.ndarray:
    """Random nodes of which no two are neighbours, in random order."""
    turn = rng.permutation(links.nodes)
    rows = links.rows
    outranked = np.zeros(links.nodes, dtype=bool)
    outranked[rows[turn[rows] < turn[links.entries >> 1]]] = True
    return rng.permutation(np.flatnonzero(~outranked))


class EdgeProbe:
    """The `forecaster` after `passes` of random new edges, and its `forecast` on the clean graph.

    If the model drops edges between unlike nodes, `least_cosine` is where it begins to keep them.
    """

    def __init__(self, ledger: Evaluator, passes: int, rng: np.random.Generator) -> None:
        self._ledger = ledger
        self._links = ledger.victim.links
        alone = ledger.scores_without_edges()
        self.uses_edges = not np.array_equal(alone, ledger.clean_scores)
        self.forecaster = Forecaster(self._links, ledger.clean_scores, alone)
        tried = [self._try(self._random_edges(rng)) for _ in range(passes)]
        pairs, kept = map(np.concatenate, zip(*tried, strict=True))
        self.uses_edges = self.uses_edges or bool(kept.any())
        self.least_cosine = self._filter_in(pairs, kept)
        self.forecast = self.forecaster.on(self._links)

    def passes_filter(self, node: int) -> np.ndarray:
        """For each other node, whether an edge to this one is likely to be kept."""
        if self.least_cosine is None:
            return np.ones(self._links.nodes, dtype=bool)
        (row,) = dense_rows(self._unit_rows, np.array([node]))
        return self._unit_rows @ row >= self.least_cosine

    def _random_edges(self, rng: np.random.Generator) -> Moves:
        nodes = spaced_nodes(self._links, rng)
        sources, targets = nodes[: len(nodes) // 2 * 2].reshape(2, -1)
        keys = self._links.entry_keys(sources, 2 * targets)
        ones = np.ones(len(keys), np.int64)
        return Moves(np.arange(len(keys)), sources, 2 * targets, ones, ones, keys)

    def _try(self, moves: Moves) -> tuple[np.ndarray, np.ndarray]:
        """Learn from new edges. Gives some of them as pairs, and whether each had an effect."""
        ledger, links = self._ledger, self._links
        pairs = np.stack([moves.centres, moves.partners], axis=1)
        if not len(pairs):
            return pairs, np.empty(0, dtype=bool)
        moved = ledger.scores(np.sort(moves.keys), judge=False) - ledger.clean_scores
        entries = np.concatenate([moves.entries, 2 * moves.centres + links.directed])
        forecast, owners = self.forecaster.on(links), owners_of(links, moves, 2)
        examples = examples_of(links, forecast, pairs.T.ravel(), entries, moved, owners)
        effects = abs(examples.changes[:, OWN]).max(axis=1).reshape(2, -1).max(axis=0)
        kept = effects > WITHOUT_EFFECT * effects.mean()
        # Both ends of an edge in turn, since the forecaster's regression takes only the first.
        order = np.arange(len(entries)).reshape(2, -1).T[kept].ravel()
        if len(order):
            telling = Examples(*(part[order] for part in examples))
            self.forecaster.learn(forecast, telling, _LEARNING_RATE)
        return pairs[:_MOST_COMPARED], kept[:_MOST_COMPARED]

    def _filter_in(self, pairs: np.ndarray, kept: np.ndarray) -> float | None:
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

        unit = normalize(self._ledger.victim.view.x)
        return sparse.csr_array(unit) if sparse.issparse(unit) else unit


class FeatureEffects(NamedTuple):
    """What raising a feature by 1 does to the scores of a typical node, and of its neighbours.

    `own` and `spill` have a row for each feature. `usual` has each feature's median.
    """

    own: np.ndarray
    spill: np.ndarray
    usual: np.ndarray


def survey_features(ledger: Evaluator, passes: int, rng: np.random.Generator) -> FeatureEffects:
    """In each pass many nodes have one feature set to an end of its range."""
    links, x = ledger.victim.links, ledger.victim.view.x
    width, classes = x.shape[1], ledger.clean_scores.shape[1]
    low, high = feature_range(x)
    adjacency = links.matrix()
    degrees = np.maximum(adjacency.sum(axis=1), 1)[:, None]
    own, spill = np.zeros((2, width, classes))
    squares = np.full(width, 1e-30)
    done = 0
    for _ in range(passes):
        if done >= _TRIALS_OF_A_FEATURE * width:
            break
        nodes = spaced_nodes(links, rng)
        features = (done + np.arange(len(nodes))) % width
        done += len(nodes)
        before = values_before(x, Edits(nodes, features, low[features]))
        span = high[features] - low[features]
        rises = before - low[features] < rng.random(len(nodes)) * span
        edits = Edits(nodes, features, np.where(rises, high[features], low[features]))
        moved = ledger.scores(ledger.best, edits, judge=False) - ledger.clean_scores
        steps = (edits.values - before).astype(np.float64)
        np.add.at(own, features, steps[:, None] * moved[nodes])
        np.add.at(spill, features, steps[:, None] * (adjacency[nodes] @ moved) / degrees[nodes])
        np.add.at(squares, features, steps**2)
    sample = rng.choice(links.nodes, min(links.nodes, 255), replace=False)
    usual = np.quantile(dense_rows(x, sample), 0.5, axis=0, method="lower")
    return FeatureEffects(own / squares[:, None], spill / squares[:, None], usual)


# MERGED: What the searches for all of a run's targets and budgets have in common.
NO_FLIPS = np.empty(0, np.int64)

_SURVEY_SHARE = 0.04  # of the passes, for each survey
_SURVEY_PASSES = (4, 100)


class ProbedVictim:
    """The `victim` on the clean graph, its `clean` outputs, and the labels taken as `truth`."""

    def __init__(self, task: AttackTask, device: torch.device, passes: int) -> None:
        self._task = replace(task, graph=task.clean, earlier=None) if task.earlier else task
        self._survey_passes = int(np.clip(_SURVEY_SHARE * passes, *_SURVEY_PASSES))
        self.victim = Victim.of(self._task, device, single_arcs=task.graph.directed)
        self.clean = self.victim.outputs(NO_FLIPS)
        if not np.isfinite(self.clean).all():
            raise WorkError(
                "The model gives values that are not finite. Check its weights and the features."
            )
        self.truth = assumed_labels(self._task, self.victim.model, device)
        self.crops = True  # until the model turns out to need the whole graph

    @staticmethod
    def of(task: AttackTask, device: torch.device, passes: int) -> "ProbedVictim":
        return task.shared((ProbedVictim, passes), lambda: ProbedVictim(task, device, passes))

    @cached_property
    def scale_for_targets(self) -> LogitScale:
        """A target is right by its likeliest class, or by the threshold if there is one."""
        metric = self._task.metric
        deciding = Metric("accuracy", metric.positive, metric.threshold)
        return LogitScale(deciding, np.arange(len(self.truth)), self.truth, self.clean)

    def edge_survey(self, goal: MetricObjective | TargetsObjective) -> EdgeProbe:
        """On the scale of `goal`, which is the same for all of a run's goals."""
        return self._task.shared(
            (EdgeProbe, self),
            lambda: EdgeProbe(self._ledger(goal), self._survey_passes, self._task.rng(1)),
        )

    def slopes(self, goal: MetricObjective | TargetsObjective) -> FeatureEffects:
        return self._task.shared(
            (FeatureEffects, self),
            lambda: survey_features(self._ledger(goal), self._survey_passes, self._task.rng(2)),
        )

    def _ledger(self, goal: MetricObjective | TargetsObjective) -> Evaluator:
        return Evaluator(self.victim, goal, self.clean, 0, lambda passes: None)
