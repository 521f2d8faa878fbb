"""The audit of a model that is already trained, in a results folder of its own."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphrobust.attacks.allowed_changes import edge_count, total_budget
from graphrobust.attacks.run import require_clean
from graphrobust.attacks.target_nodes import threat_model_for
from graphrobust.attacks.whole_graph_rules import require_threat_of
from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph
from graphrobust.graphs.threat_model import Words
from graphrobust.runner.audit_plan import AuditPlan, Target
from graphrobust.runner.audit_steps import recipe_to_repeat
from graphrobust.runner.cells import Measures
from graphrobust.runner.execution import Resources, execute_audit
from graphrobust.runner.fingerprints import of_checkpoint
from graphrobust.runner.model_steps import Fit, Recipe
from graphrobust.runner.portable_code import Code
from graphrobust.runner.steps import Behaviour, Step, StepOutput, all_versions, open_graph
from graphrobust.runner.store import Manifest, Store
from graphrobust.support.cache_keys import settings_of
from graphrobust.support.errors import InputError
from graphrobust.support.files import readable_name, require_writable
from graphrobust.support.options import SEED, TIME_LIMIT
from graphrobust.support.overwriting import reserve_derived
from graphrobust.verdicts.audit_budgets import AuditLevel, pinned, require_scorable
from graphrobust.verdicts.audit_findings import Findings, size_of
from graphrobust.verdicts.audit_suite import SUITE_NUMBER, Reach, Suite, poisoning_reach
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.grid import Budget
from graphrobust.verdicts.measurement import Scoring, edge_gradient, evasion_task, warn_if_lopsided
from graphrobust.verdicts.records import Record
from graphrobust.verdicts.soundness import FLOOR_MODEL

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

log = logging.getLogger(__name__)

_MANY_EDGES = 500_000

PLOT, TARGETS = "audit.png", "targets.csv"  # what an audit leaves beside its results
PAGE, SUMMARY = "report.html", "report.md"  # and one that has a gate


@dataclass(frozen=True, eq=False)
class _SaveGraphStep(Step):
    """Put the audited graph into the folder, where a worker can get it."""

    reads_user_files = True

    graph: Graph

    def also_in_key(self) -> dict[str, Any]:
        """The graph's own digest leaves out its names and its origin."""
        return settings_of(self.graph)

    @cached_property
    def outputs(self) -> Sequence[str]:
        return [self.stored_name("graphs", ".npz", [self.graph.origin.dataset])]

    def run(self, folder: Path, runtime: Runtime) -> None:
        self.graph.save(folder / self.outputs[0])


@dataclass(frozen=True, eq=False)
class _SaveModelStep(Step):
    """Put the audited model into the folder."""

    reads_user_files = True

    trained: "TrainedModel"
    graph: StepOutput
    recipe: Recipe

    @cached_property
    def outputs(self) -> Sequence[str]:
        return [self.stored_name("checkpoints", ".safetensors", [self.recipe.code.name])]

    def run(self, folder: Path, runtime: Runtime) -> None:
        self.trained.save(folder / self.outputs[0])

    @property
    def users_code(self) -> str | None:
        return self.recipe.users_code

    def needs(self, folder: Path) -> list[StepOutput]:
        return [self.graph]

    def behaviour(self, folder: Path, runtime: Runtime) -> Behaviour:
        trained, graph = Fit(self, self.recipe).load(folder), open_graph(folder, self.graph)
        return of_checkpoint(trained, graph, runtime, in_training=False)


@dataclass(frozen=True)
class Audit:
    """An audit that is ready to run.

    The `levels` rise.
    A `seed` of None stands for the model's own, or with targets the graph's: a recipe then gives
    every model the targets that it gives `attack`. A poisoning audit trains by `procedure`.
    With `keeps_plot` the plot goes into the audit's own folder. It goes on doubling its effort
    while one of the `limits` is within reach. Its `time_limit` counts from the call of `of`.
    """

    suite: Suite
    levels: Sequence[AuditLevel]
    scoring: Scoring
    seed: int | None
    out: Path
    resources: Resources
    procedure: Any = None
    keeps_plot: bool = True
    limits: Limits = field(default_factory=Limits)
    time_limit: float | None = None

    def __post_init__(self) -> None:
        require_writable(self.out)
        if self.procedure is not None and self.suite.threat == "evasion":
            raise InputError("An evasion audit trains nothing. Leave --procedure out.")
        if self.seed is not None:
            SEED.check(self.seed)
        if self.time_limit is not None:
            object.__setattr__(self, "time_limit", TIME_LIMIT.check(self.time_limit))
        require_scorable(self.levels[0], self.scoring.metric)

    def of(self, trained: "TrainedModel", graph: Graph) -> tuple[Findings, Path]:
        """The findings, and the folder that has each attack's result."""
        started = time.time()
        self.require_possible(trained, graph)
        target = self._target(trained, graph)
        levels = self._levels_on(graph, target.attack_seed)
        self._require_room(trained, graph, levels[0], target.attack_seed)
        reach = self._reach(trained, graph, levels[0].words)
        measures = Measures(scoring=self.scoring)
        plan = AuditPlan(target, self.suite, reach, levels, measures, self.time_limit)
        for reason in plan.left_out:
            log.warning("%s, so the audit leaves it out.", reason)
        model, metric = target.place.model, self.scoring.metric
        store = Store(self.out / readable_name(["audit", graph.origin.dataset, model], plan.digest))
        about = f"Audit suite {SUITE_NUMBER}, {self.suite.effort}"
        manifest = Manifest(f"audit of {model}", about, metric, [], "", all_versions(), [])
        store.require_room(manifest)
        names = [PLOT] * self.keeps_plot + [PAGE, SUMMARY] * bool(self.limits)
        for name in names + [TARGETS] * (levels[0].separate or graph.task == "graph"):
            reserve_derived(store.folder / name, lambda _: store.is_ours)
        for name in {PAGE, SUMMARY} & {*names}:  # or an earlier verdict would outlast a failure
            (store.folder / name).unlink(missing_ok=True)
        plan.clock.spent = time.time() - started
        findings = execute_audit(plan, manifest, store, self.resources, self._undecided)
        warn_if_lopsided(findings.clean, findings.metric)
        return findings, store.folder

    def _undecided(self, findings: Findings) -> list[Budget]:
        return [size_of(case) for case in findings.worst_cases if self.limits.wants_more([case])]

    def require_possible(self, trained: "TrainedModel", graph: Graph) -> None:
        """Refuse a model, a graph and a class that do not go together."""
        require_clean(graph)
        require_threat_of(graph.task, self.suite.threat)
        trained.model_entry().require_threat(self.suite.threat)
        trained.require_match(graph)
        self.scoring.on(graph)

    def _levels_on(self, graph: Graph, seed: int) -> list[AuditLevel]:
        """What is wrong with the threat model on this graph is refused before any work."""
        ratio, words = self.levels[0]
        resolved = threat_model_for(graph, words, seed)
        has_flips = total_budget(ratio, resolved, graph) > 0
        if ratio and not has_flips and graph.task == "graph":
            raise InputError(
                f"Ratio {ratio:g} is less than one flip in every graph. Raise --ratio."
            )
        if ratio and not has_flips:
            edges = edge_count(graph, single_arcs=False)
            raise InputError(
                f"Ratio {ratio:g} of {edges} edges is less than one flip. Raise --ratio."
            )
        if not (has_flips or resolved.feature_budget):
            raise InputError("This threat model allows no flip. Raise the nodes' budgets.")
        return [pinned(level, resolved) for level in self.levels]

    def _require_room(
        self, trained: "TrainedModel", graph: Graph, level: AuditLevel, seed: int
    ) -> None:
        from graphrobust.attacks.obstacles import require_room_for_new_nodes

        if "new_nodes" in level.words and self.suite.threat == "evasion":
            stated = {"threat_model": threat_model_for(graph, level.words, seed), "victim": trained}
            require_room_for_new_nodes(evasion_task(graph, self.resources.runtime, 0, 0, **stated))

    def _target(self, trained: "TrainedModel", graph: Graph) -> Target:
        entry, dataset = trained.model_entry(), graph.origin.dataset
        recipe = Recipe(Code.of(entry))
        if self.suite.threat == "poisoning":
            recipe = recipe_to_repeat(trained, self.procedure)
        clean = _SaveGraphStep(graph).product
        fit = Fit(_SaveModelStep(trained, clean, recipe), recipe)
        usual_seed = graph.seed if "target_nodes" in self.levels[0].words else trained.info.seed
        seed = usual_seed if self.seed is None else self.seed
        place = Record(
            dataset_name=dataset,
            model_name=entry.name,
            seed=seed,
            dataset=dataset,
            model=entry.name,
        )
        return Target(clean, fit, seed, trained.info.seed, place)

    def _reach(self, trained: "TrainedModel", graph: Graph, words: Words) -> Reach:
        entry, typed = trained.model_entry(), graph.schema is not None
        if self.suite.threat == "poisoning":
            return replace(
                poisoning_reach(entry, graph.split.inductive), typed=typed, task=graph.task
            )
        is_too_large = graph.num_edges > _MANY_EDGES and "controlled" in words
        runtime = self.resources.runtime
        return Reach(
            is_too_large=is_too_large,
            typed=typed,
            task=graph.task,
            uses_edges=entry.name != FLOOR_MODEL,
            has_gradient=is_too_large or edge_gradient(trained, graph, runtime) is not None,
        )
