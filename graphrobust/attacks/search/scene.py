"""What the searches for all of a run's targets and budgets have in common."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from graphrobust.attacks.search.goal import Goal, Targets
from graphrobust.attacks.search.ledger import Ledger
from graphrobust.attacks.search.scale import Scale
from graphrobust.attacks.search.survey import EdgeSurvey, Slopes, survey_features
from graphrobust.attacks.surrogate import assumed_labels
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import Victim
from graphrobust.metrics.metric import Metric
from graphrobust.support.errors import WorkError

NO_FLIPS = np.empty(0, np.int64)

_SURVEY_SHARE = 0.04  # of the passes, for each survey
_SURVEY_PASSES = (4, 100)


class Scene:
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
    def of(task: AttackTask, device: torch.device, passes: int) -> "Scene":
        return task.shared((Scene, passes), lambda: Scene(task, device, passes))

    @cached_property
    def scale_for_targets(self) -> Scale:
        """A target is right by its likeliest class, or by the threshold if there is one."""
        metric = self._task.metric
        deciding = Metric("accuracy", metric.positive, metric.threshold)
        return Scale(deciding, np.arange(len(self.truth)), self.truth, self.clean)

    def edge_survey(self, goal: Goal | Targets) -> EdgeSurvey:
        """On the scale of `goal`, which is the same for all of a run's goals."""
        return self._task.shared(
            (EdgeSurvey, self),
            lambda: EdgeSurvey(self._ledger(goal), self._survey_passes, self._task.rng(1)),
        )

    def slopes(self, goal: Goal | Targets) -> Slopes:
        return self._task.shared(
            (Slopes, self),
            lambda: survey_features(self._ledger(goal), self._survey_passes, self._task.rng(2)),
        )

    def _ledger(self, goal: Goal | Targets) -> Ledger:
        return Ledger(self.victim, goal, self.clean, 0, lambda passes: None)
