"""The search for a metric of many nodes: annealing of the flips, in turn with feature edits."""

from functools import partial

import numpy as np

from graphrobust.attacks.search import few
from graphrobust.attacks.search.anneal import Annealer
from graphrobust.attacks.search.editor import Editor
from graphrobust.attacks.search.fill import among_bystanders, fill, within_rules
from graphrobust.attacks.search.goal import Goal, Targets
from graphrobust.attacks.search.ledger import Ledger
from graphrobust.attacks.search.scene import Scene
from graphrobust.attacks.search.stage import Stage, starts_of
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.support.progress import track

# The shares of the passes after which the features' turn ends, and then that of the flips. Edits
# come first because they use up no flip.
_TURNS = ((0.15, 0.5), (0.75, 1.0))


def search_for_many(task: AttackTask, scene: Scene, nodes: np.ndarray, passes: int) -> Found:
    """`nodes` are positions in the task's view."""
    rng = task.rng()
    goal: Goal | Targets
    if task.goal is None:
        goal = Goal(task.metric, nodes, scene.truth, scene.clean)
    else:
        goal = Targets(scene.scale_for_targets, scene.scale_for_targets.labels, nodes)
    with track(f"search, {task.budget:,} flips", passes) as advance:
        ledger = Ledger(scene.victim, goal, scene.clean, task.budget, advance)
        stage = Stage(task, task.nodes, ledger)
        for start in starts_of(task):
            stage.go_on_from(*start)
        if stage.rules.unrestricted and few.suits(ledger, passes):
            few.try_small_sets(ledger, passes * 3 // 4)
        if task.threat_model.words:
            _under_a_threat_model(stage, scene, passes, rng)
        else:
            Annealer(stage, rng).run(passes)
        levelled_off = ledger.levelled_off()
        if stage.rules.unrestricted:
            fill(ledger, partial(among_bystanders, ledger, rng))
        else:
            fill(ledger, partial(within_rules, task, stage, rng))
    # Under rules, every flip that is left may be one that helps the model.
    exhausted = levelled_off and not stage.rules.unrestricted
    return Found(stage.flips, levelled_off, stage.edits, exhausted)


def _under_a_threat_model(
    stage: Stage, scene: Scene, passes: int, rng: np.random.Generator
) -> None:
    goal = stage.ledger.goal
    editor = stage.feature_rules and Editor(stage, scene.slopes(goal), rng)
    if editor and not stage.ledger.budget:
        for share in (0.5, 1.0):
            editor.run(int(share * passes))
        return
    annealer = Annealer(stage, rng, scene.edge_survey(goal))
    if not editor:
        annealer.run(passes)
        return
    for for_edits, for_flips in _TURNS:
        editor.run(int(for_edits * passes))
        annealer.run(int(for_flips * passes))
