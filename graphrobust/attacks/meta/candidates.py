"""The non-edges that Meta-PGD differentiates by at a step.

The linear model's gradient for all pairs proposes half of them. The others are drawn blindly, for
what a model does that the linear one cannot know.
"""

import numpy as np

from graphrobust.attacks.gradient.pair_gradient import best_flips
from graphrobust.attacks.gradient.random_blocks import not_among
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.meta.linearised_victim import LinearVictim, strengths_of
from graphrobust.attacks.meta.replica import PoisoningLoss, Replica, training_view
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.edges import distinct, pair_keys
from graphrobust.models.base import node_features

_MOST_GUIDED = 5e7  # training nodes times all nodes: past it the guide would take most of a step


class CandidateSampler:
    """Draws the non-edges for one step of Meta-PGD."""

    def __init__(self, task: AttackTask, replica: Replica, goal: PoisoningLoss) -> None:
        self._model = replica.trained
        self._device = replica.device
        self._x = node_features(task.view.x, replica.device)
        labelled = training_view(task).targets
        self._anchors = [labelled] if goal.elsewhere else [labelled, goal.nodes]
        is_small = len(labelled) * len(task.nodes) <= _MOST_GUIDED
        self._guide = LinearVictim(task, replica, goal) if is_small else None

    def draw(self, flips: SoftFlips, count: int, rng: np.random.Generator) -> np.ndarray:
        """About `count` pairs that `flips` lacks, and that its rules and the filter pass."""
        guided = self._guided(flips, count // 2)
        keys = distinct(np.concatenate([guided, self._blind(flips, count - len(guided), rng)]))
        pairs = not_among(flips, keys)
        if flips.rules:
            pairs = pairs[flips.rules.allowed(pairs, np.zeros(len(pairs), bool))]
        strengths = strengths_of(self._model, self._x, pairs) if len(pairs) else None
        return pairs if strengths is None else pairs[strengths > 0]

    def _guided(self, flips: SoftFlips, count: int) -> np.ndarray:
        none = np.empty(0, np.int64)
        if self._guide is None or not count:
            return none
        adjacency = flips.adjacency(self._device)
        taken = adjacency.with_values(adjacency.values * 0 + 1).to_scipy().sorted_indices()
        return best_flips(
            self._guide.gradient(adjacency),
            taken,
            none,
            count,
            flips.rules,
            self._guide.strengths,
            removals=False,
        )

    def _blind(self, flips: SoftFlips, count: int, rng: np.random.Generator) -> np.ndarray:
        """One end is a training node or in the goal, and the other any controlled node."""
        everyone = partners = np.arange(flips.nodes)
        anchors = self._anchors
        if flips.rules and not flips.rules.controlled.all():
            anchors, partners = [*anchors, everyone], np.flatnonzero(flips.rules.controlled)
        if not len(partners):
            return partners
        share = -(-count // len(anchors))
        firsts = np.concatenate([rng.choice(each, share) for each in anchors])
        pairs = np.stack([firsts, rng.choice(partners, len(firsts))], axis=1)
        return pair_keys(pairs[pairs[:, 0] != pairs[:, 1]], flips.nodes)
