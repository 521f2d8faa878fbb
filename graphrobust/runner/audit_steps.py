"""The steps that only an audit has: its MLP floor, retraining after poisoning, fewest flips."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphrobust.attacks.allowed_changes import target_budgets
from graphrobust.attacks.unspent_budget import FEWEST
from graphrobust.compute.runtime import Runtime
from graphrobust.metrics.metric import TRADED_FOR
from graphrobust.models import MODELS
from graphrobust.models.entry import Procedure
from graphrobust.models.hardening import CERTIFIABLE, START
from graphrobust.runner.cells import Cell, CellStep, Measures
from graphrobust.runner.graph_steps import is_transferred, made_of
from graphrobust.runner.model_steps import Fit, Recipe, TrainStep
from graphrobust.runner.portable_code import Code
from graphrobust.runner.steps import Step, StepOutput, open_graph
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.progress import track
from graphrobust.verdicts.certification import Certification
from graphrobust.verdicts.measurement import Scoring
from graphrobust.verdicts.records import Record
from graphrobust.verdicts.soundness import FLOOR_MODEL

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel


GIVEN_WEIGHTS = (
    "A poisoning audit trains the model afresh, and these weights were trained elsewhere. "
    "Train it here, with --procedure for a loop of your own, and audit that."
)


def floor_step(
    clean: StepOutput, targeted: StepOutput | None, model: Fit, seed: int, measures: Measures
) -> "_FloorCellStep":
    """Fit and score the MLP floor: on `clean`, or on the targets that a `targeted` graph names."""
    scoring = replace(measures.scoring, threshold=None)
    if targeted and scoring.positive is not None:  # they may all be of that class
        scoring = replace(scoring, metric="recall")
    fit = Fit(_FloorFitStep(clean, scoring, seed), Recipe(Code.of(MODELS.builtin[FLOOR_MODEL])))
    rival = model if scoring.metric in TRADED_FOR else None
    return _FloorCellStep(targeted or clean, fit, measures, clean=clean, aim=scoring, rival=rival)


@dataclass(frozen=True, eq=False)
class _FloorFitStep(Step):
    """Train the MLP that has the best chance in this metric."""

    graph: StepOutput
    scoring: Scoring
    seed: int

    @cached_property
    def outputs(self) -> Sequence[str]:
        return [self.stored_name("checkpoints", ".safetensors", [self.graph.label, "floor"])]

    def needs(self, folder: Path) -> list[StepOutput]:
        return [self.graph]

    def run(self, folder: Path, runtime: Runtime) -> None:
        from graphrobust.analysis.mlp_floor import best_mlp

        graph = open_graph(folder, self.graph)
        best_mlp(graph, self.scoring.on(graph), self.seed, *runtime).save(folder / self.outputs[0])


@dataclass(frozen=True, eq=False)
class _FloorCellStep(CellStep):
    """Score the MLP at a threshold of its own. `rival` is the model that it has to equal."""

    clean: StepOutput = field(kw_only=True)
    aim: Scoring = field(kw_only=True)
    rival: Fit | None = field(kw_only=True)

    def also_in_key(self) -> str:
        return self.measures.scoring.metric

    def needs(self, folder: Path) -> list[StepOutput]:
        return [
            *super().needs(folder),
            self.clean,
            *(self.rival.needs(folder) if self.rival else []),
        ]

    def record(self, folder: Path, runtime: Runtime) -> Record:
        from graphrobust.analysis.evaluation import evaluate
        from graphrobust.analysis.mlp_floor import own_threshold

        graph, scoring = open_graph(folder, self.clean), self.measures.scoring
        scores = {}
        if self.rival:
            model = self.rival.load(folder)
            scores = vars(evaluate(model, graph, **scoring.options, **runtime._asdict()))
        cut = own_threshold(self.fit.load(folder), graph, self.aim.on(graph), scores, *runtime)
        measures = replace(self.measures, scoring=replace(scoring, threshold=cut))
        record = CellStep(self.graph, self.fit, measures).record(folder, runtime)
        return record | Record(floor_of=scoring.metric)


def recipe_to_repeat(trained: "TrainedModel", procedure: Any = None) -> Recipe:
    """The training that made this model, under the names that its checkpoint has."""
    info, entry = trained.info, trained.model_entry()
    if info.imported or START in (info.trained_against or ()):
        raise InputError(GIVEN_WEIGHTS)
    given = entry.procedure if procedure is None else Procedure.of(procedure)
    if info.procedure and not given:
        raise InputError(
            f"This model was trained by {info.procedure}, which a poisoning audit has to repeat. "
            "If you trust that code, name it again with --procedure."
        )
    if given and not info.procedure:
        raise InputError("This model was not trained by a procedure. Leave --procedure out.")
    code = replace(Code.of(entry), name=info.model)
    loop = None
    if given and info.procedure:
        loop = replace(Code.of(given), name=info.procedure)  # type: ignore[arg-type]
    rule = info.threshold.rule if info.threshold else None
    return Recipe(code, loop, info.graph_input, info.hardening, rule)


def refit_cells(
    place: Record, graph: StepOutput, clean: StepOutput, model: Fit, count: int, measures: Measures
) -> list[Cell]:
    """Score a poisoned graph by training on it afresh, in a cell for each new seed.

    `model` is the audited fit on `clean`, and gives the settings.
    """
    cells = []
    for number in range(count):
        seed = int(digest("refit", place.seed, number)[:7], 16)
        twin = Fit(TrainStep(clean, model.recipe, seed, {}, []), model.recipe, model)
        step = TrainStep(graph, model.recipe, seed, {}, [], on_clean=twin)
        fit = twin if graph == clean else Fit(step, model.recipe, model)
        identity = place | Record(seed=seed, audit_seed=place.seed)
        cells.append(Cell.at(identity, CellStep(graph, fit, measures)))
    return cells


@dataclass(frozen=True, eq=False)
class FewestStep(Step):
    """Put each target's worst attack into one graph, at the budget of each graph in `like`."""

    not_in_key = ("like",)  # each output has its own

    graph: StepOutput
    victim: Fit
    attacked: Sequence[StepOutput]
    like: Sequence[StepOutput]
    scoring: Scoring

    @cached_property
    def outputs(self) -> Sequence[str]:
        words = [self.graph.label, FEWEST]
        return [self.stored_name("graphs", ".npz", words, each) for each in self.like]

    def needs(self, folder: Path) -> list[StepOutput]:
        return [self.graph, *self.victim.needs(folder), *self.attacked]

    def can_do_without(self, need: StepOutput) -> bool:
        return need in self.attacked and need not in self.like and is_transferred(need)

    def run(self, folder: Path, runtime: Runtime) -> None:
        from graphrobust.compute.runtime import running_on
        from graphrobust.verdicts.fewest_flips import Fewest

        trained, clean = self.victim.load(folder), open_graph(folder, self.graph)
        made = made_of(folder, self.attacked)
        opened = ((each.path, open_graph(folder, each).perturbation) for each in made)
        attacks = {path: done for path, done in opened if done}
        likes = [attacks[each.path] for each in self.like]
        targets = likes[0].attack.threat_model.targets
        metric = trained.info.deciding(self.scoring.on(clean))
        with (
            running_on(*runtime, trained.info.seed) as device,
            track(f"{FEWEST}, {len(targets):,} targets", len(targets)) as advance,
        ):
            fewest = Fewest(trained, clean, [*attacks.values()], metric, device)
            for target in targets:
                fewest.try_on(target)
                advance(1)
        for like, path in zip(likes, self.outputs, strict=True):
            fewest.within(like, FEWEST).save(folder / path)


@dataclass(frozen=True, eq=False)
class FewestCellStep(CellStep):
    """A cell whose record lists the targets as `evaluate` finds them on the stored graph."""

    def record(self, folder: Path, runtime: Runtime) -> Record:
        from graphrobust.analysis.evaluation import evaluate

        graph, options = open_graph(folder, self.graph), self.measures.scoring.options
        trained = self.fit.load(folder)
        result = evaluate(trained, graph, **options, **runtime._asdict())
        budgets = target_budgets(graph.threat_model, graph.clean).tolist()
        fewest = [
            {
                "id": each.id,
                "degree": each.degree,
                "right": each.clean_right,
                "flips": None if each.right else each.flips,
                "budget": budget,
            }
            for each, budget in zip(result.target_outcomes, budgets, strict=True)
        ]
        record = super().record(folder, runtime) | Record(fewest_flips=fewest)
        threat_model = graph.threat_model
        is_covered = trained.info.harden in CERTIFIABLE and not threat_model.feature_budget
        if is_covered and self.graph.path == self.graph.step.outputs[-1]:  # once for all budgets
            certification = Certification(flips=threat_model.flips)
            scoring = self.measures.scoring
            with suppress(NotApplicableError):  # the audit's own warnings say why there is none
                bounds = certification.of_targets(trained, graph, scoring, runtime)
                record |= Record(certificate=bounds)
        return record
