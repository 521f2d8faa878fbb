"""The search for one target: waves of flips, in turn with feature edits.

On a large graph it runs on the target's surroundings, and the whole graph confirms the result.
"""

import logging

import numpy as np

from graphrobust.attacks.search.crop import around
from graphrobust.attacks.search.editor import Editor
from graphrobust.attacks.search.forecast import Forecast
from graphrobust.attacks.search.goal import Target
from graphrobust.attacks.search.ledger import Ledger
from graphrobust.attacks.search.scene import NO_FLIPS, Scene
from graphrobust.attacks.search.shortlist import Shortlist
from graphrobust.attacks.search.stage import Stage, starts_of
from graphrobust.attacks.search.waves import Waves
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.views import subgraph

log = logging.getLogger(__name__)

CROPPED_FROM = 8000  # nodes

_WAVE_SHARE = 0.025  # of the passes
_NARROWEST_WAVE = 10
_EDITS_SHARE = 0.125  # of the passes, for one turn
_WAVES_IN_A_CROP = 3
_HOPS = (2, 3)
_SAME = 0.05  # the most that a crop may change a score by, where a typical margin is 2.5


class OneTarget:
    """`node` is the target's position in the task's view."""

    def __init__(self, task: AttackTask, scene: Scene, node: int, passes: int) -> None:
        self._task = task
        self._scene = scene
        self._passes = passes
        self._width = max(int(_WAVE_SHARE * passes), _NARROWEST_WAVE)
        self._rng = task.rng(4 + int(task.nodes[node]))
        self._scale = scene.scale_for_targets
        self._target = Target(self._scale, self._scale.labels, node)

    def search(self) -> Found:
        task, scene = self._task, self._scene
        victim, clean = scene.victim, scene.clean
        if task.earlier:
            victim = self._victim_on(task.nodes)
            clean = victim.outputs(NO_FLIPS)
        whole = self._stage(task.nodes, victim, self._target, clean)
        levelled_off = None
        if scene.crops and len(task.nodes) >= CROPPED_FROM:
            levelled_off = self._in_a_crop(whole)
        if levelled_off is None:
            levelled_off = self._on(whole, self._target)
        return Found(whole.flips, levelled_off, whole.edits, exhausted=levelled_off)

    def _on(self, stage: Stage, target: Target) -> bool:
        """Gives whether the search levelled off."""
        ledger = stage.ledger
        for start in starts_of(self._task):
            stage.go_on_from(*start)
        waves = editor = None
        if ledger.budget:
            waves = Waves(stage, target, self._shortlist(stage, target), self._width)
        if stage.feature_rules:
            editor = Editor(stage, self._scene.slopes(self._target), self._rng)
        levelled_off = True
        for _ in range(2 if editor else 1):
            if waves:
                levelled_off = waves.run(self._passes)
            if editor:
                editor.run(ledger.passes + int(_EDITS_SHARE * self._passes))
            if ledger.lowest <= 0:
                return True
            if not waves and editor and editor.levelled_off:
                break
        return levelled_off and (editor is None or editor.levelled_off)

    def _in_a_crop(self, whole: Stage) -> bool | None:
        """As `_on`, or None if the model's answers there are not those on the whole graph."""
        cropped = self._crop(whole)
        if cropped is None:
            return None
        stage, target = cropped
        levelled_off = self._on(stage, target)
        whole.go_on_from(stage.flips, stage.edits)
        real, hoped = whole.ledger.lowest, stage.ledger.lowest
        if real > 0 and (hoped <= 0 or real - hoped > 2 * _SAME or real < _SAME):
            return None
        return levelled_off

    def _crop(self, whole: Stage) -> tuple[Stage, Target] | None:
        """The fewest hops around the target and its likely partners that leave its scores alone."""
        node = self._target.node
        expected = whole.ledger.clean_scores[node]
        ends = self._likely_ends(whole, expected)
        for hops in _HOPS:
            places = around(whole.ledger.victim.view.adjacency, node, ends, hops)
            if len(places) > len(whole.nodes) // 2:
                return None
            labels = self._scale.labels[places]
            target = Target(self._scale, labels, int(np.searchsorted(places, node)))
            try:
                victim = self._victim_on(whole.nodes[places])
                clean = victim.outputs(NO_FLIPS)
            except Exception:
                log.debug("The model cannot run on a part of the graph.", exc_info=True)
                self._scene.crops = False
                return None
            if abs(target.own_scores(clean) - expected).max() <= _SAME:
                stage = self._stage(whole.nodes[places], victim, target, clean)
                # Other nodes lack some of their own surroundings, so they make no partners.
                stage.rules.flips_left[~np.isin(places, ends)] = 0
                return stage, target
        return None

    def _likely_ends(self, whole: Stage, scores: np.ndarray) -> np.ndarray:
        """Of the flips that the first waves would try, and of the starts' changes."""
        task, node = self._task, self._target.node
        ends = [whole.ledger.victim.links.entries_of(node) >> 1, [node]]
        if task.budget:
            count = _WAVES_IN_A_CROP * self._width + 2 * task.budget
            keys, _ = self._shortlist(whole, self._target).best(NO_FLIPS, scores, count, NO_FLIPS)
            ends.append(whole.described(keys)[0].ravel())
        for flips, edits in starts_of(task):
            ends.append(np.searchsorted(whole.nodes, np.append(flips, edits.nodes)))
        return np.unique(np.concatenate(ends))

    def _shortlist(self, stage: Stage, target: Target) -> Shortlist:
        survey = self._scene.edge_survey(self._target)
        forecast = survey.forecast
        kept = survey.passes_filter(self._target.node)
        if len(stage.nodes) < len(kept):
            places = np.searchsorted(self._task.nodes, stage.nodes)
            forecast, kept = Forecast(*(part[:, places] for part in forecast)), kept[places]
        return Shortlist(stage, target, forecast, kept)

    def _victim_on(self, nodes: np.ndarray) -> Victim:
        task = self._task
        device = self._scene.victim.device
        return Victim.of(task, device, task.graph.directed, subgraph(task.graph, nodes))

    def _stage(self, nodes: np.ndarray, victim: Victim, target: Target, clean: np.ndarray) -> Stage:
        ledger = Ledger(victim, target, clean, self._task.budget, lambda passes: None)
        return Stage(self._task, nodes, ledger)
