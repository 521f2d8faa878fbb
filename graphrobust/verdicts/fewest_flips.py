"""The fewest flips that turn each target. Each has its own copy, so each gets its worst attack."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.allowed_changes import target_budgets
from graphrobust.attacks.warm_starts import knowledge
from graphrobust.data.graph import Graph
from graphrobust.graphs.features import NO_EDITS, joined
from graphrobust.graphs.perturbation import Perturbation
from graphrobust.metrics.metric import Metric
from graphrobust.tasks.base import Predictions
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.model_under_test import ModelUnderTest


class _Trial(NamedTuple):
    """One target's part of an attack, and what the model then says of that target."""

    part: Perturbation
    turned: bool
    margin: float


class Fewest:
    """Finds the fewest flips for each target among several attacks on them.

    Every count comes from a pass of the real model over a graph with just those flips.
    """

    def __init__(
        self,
        trained: TrainedModel,
        clean: Graph,
        attacks: Sequence[Perturbation],
        metric: Metric,
        device: torch.device,
    ) -> None:
        """The `attacks` have the same targets, and flips for each."""
        trained, self._calls = trained.counted()
        self._model_calls = sum(each.attack.model_calls or 0 for each in attacks)
        self._trained = trained
        self._clean = clean
        self._metric = metric
        self._tested = ModelUnderTest(trained, device)
        # Where a flip is one arc, the search has already gone on from the attacks on pairs.
        self._attacks = [each for each in attacks if each.single_arcs == clean.directed]
        self._knows_test_labels = knowledge(False, attacks)
        self._before = self._predictions(clean)
        self._trials: dict[int, list[_Trial]] = {}

    def try_on(self, target: int) -> None:
        """The smallest attacks first, until one turns the target. Then it is cut down."""
        blank = replace(self._attacks[0].part_for(target), edits=NO_EDITS)
        blank = blank.only(slice(0))
        trials = self._trials[target] = [self._judged(blank, self._before)]
        parts = {_content(part): part for part in self._parts_for(target)}
        for part in sorted(parts.values(), key=lambda part: len(part.flips)):
            if trials[-1].turned:
                break
            trials.append(self._tried(part))
        if trials[-1].turned:
            trials.append(self._pruned(trials[-1]))

    def within(self, like: Perturbation, method: str) -> Graph:
        """On the budget of `like`: the fewest flips that turn, or else the most harmful."""
        threat_model = like.attack.threat_model
        parts = []
        budgets = target_budgets(threat_model, self._clean)
        for target, budget in zip(threat_model.targets, budgets, strict=True):
            fitting = [each for each in self._trials[target] if len(each.part.flips) <= budget]
            parts.append(min(fitting, key=_order).part)
        self._model_calls += self._calls.take()
        flips = np.concatenate([part.rows for part in parts])
        values = [part.values for part in parts if part.values is not None]
        info = replace(
            like.attack,
            method=method,
            params={},
            aim="adaptive",
            knows_test_labels=self._knows_test_labels,
            seconds=None,
            model_calls=self._model_calls,  # with those of the attacks that it draws on
            victim=self._trained.digest,
            aimed_at=self._trained.digest,
            possible=len(flips),
            levelled_off=None,
            simple_view=any(part.attack.simple_view for part in parts),
        )
        done = Perturbation(
            flips,
            info,
            single_arcs=self._clean.directed,
            values=np.concatenate(values) if values else None,
            edits=joined(*(part.edits for part in parts)),
            owners=np.repeat(threat_model.targets, [len(part.flips) for part in parts]),
            edit_owners=np.repeat(threat_model.targets, [part.edits.count for part in parts]),
        )
        return self._clean.perturbed(done)

    def _parts_for(self, target: int) -> Iterator[Perturbation]:
        """A greedy attack's first flips are what it does on a smaller budget."""
        for attack in self._attacks:
            part = attack.part_for(target)
            yield part
            entry = ATTACKS.builtin.get(attack.attack.method)
            if entry and entry.one_target:
                yield from (part.only(slice(k)) for k in range(len(part.flips)))

    def _pruned(self, trial: _Trial) -> _Trial:
        """Without the flips that it does not need. Any part of allowed flips is allowed."""
        for place in reversed(range(len(trial.part.flips))):
            fewer = trial.part.only(np.arange(len(trial.part.flips)) != place)
            if (shorter := self._tried(fewer)).turned:
                trial = shorter
        return trial

    def _tried(self, part: Perturbation) -> _Trial:
        return self._judged(part, self._predictions(self._clean.perturbed(part)))

    def _predictions(self, graph: Graph) -> Predictions:
        return self._tested.predict(graph, not_finite_is_wrong=True)

    def _judged(self, part: Perturbation, predictions: Predictions) -> _Trial:
        own = predictions.among(np.array(part.attack.threat_model.targets))
        turned = self._metric.decisions(own.scores) != own.labels
        return _Trial(part, bool(turned[0]), float(self._metric.margins(own.scores, own.labels)[0]))


def _content(part: Perturbation) -> bytes:
    arrays = (part.rows, *part.edits, part.values)
    return b"|".join(array.tobytes() for array in arrays if array is not None)


def _order(trial: _Trial) -> tuple[bool, float]:
    return not trial.turned, len(trial.part.flips) if trial.turned else trial.margin
