"""The steps that only an audit has: its MLP floor, retraining after poisoning, fewest flips."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphrobust.attacks.allowed_changes import target_budgets
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.metrics.metric import METRICS, TRADED_FOR
from graphrobust.models import MODELS
from graphrobust.models.entry import Procedure
from graphrobust.models.hardening import CERTIFIABLE
from graphrobust.runner.cell_step import CellStep, Measures
from graphrobust.runner.cells import Cell
from graphrobust.runner.model_steps import Fit, Recipe, TrainStep
from graphrobust.runner.results import grouped
from graphrobust.runner.steps import Product, Runtime, Step, open_graph, stored_name
from graphrobust.runner.user_code import Code
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.progress import track
from graphrobust.verdicts import soundness
from graphrobust.verdicts.certification import Certification
from graphrobust.verdicts.measurement import Scoring
from graphrobust.verdicts.records import Record, Row, without
from graphrobust.verdicts.soundness import FLOOR_MODEL

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel


# MERGED: The steps that fit an audit's MLP floor, and score it beside the audited model.
def floor_step(
    clean: Product, targeted: Product | None, model: Fit, seed: int, measures: Measures
) -> "_FloorCellStep":
    """On the `clean` graph, or on the targets that a `targeted` one names."""
    scoring = replace(measures.scoring, threshold=None)
    if targeted and scoring.positive is not None:  # they may all be of that class
        scoring = replace(scoring, metric="recall")
    fit = Fit(_FitStep(clean, scoring, seed), Recipe(Code.of(MODELS.builtin[FLOOR_MODEL])))
    rival = model if scoring.metric in TRADED_FOR else None
    return _FloorCellStep(targeted or clean, fit, measures, clean=clean, aim=scoring, rival=rival)


@dataclass(frozen=True, eq=False)
class _FitStep(Step):
    graph: Product
    scoring: Scoring
    seed: int

    @cached_property
    def outputs(self) -> Sequence[str]:
        content = self.graph.path, asdict(self.scoring), self.seed
        return [stored_name("checkpoints", ".safetensors", [self.graph.label, "floor"], *content)]

    def needs(self, folder: Path) -> list[Product]:
        return [self.graph]

    def run(self, folder: Path, runtime: Runtime) -> None:
        from graphrobust.analysis.mlp_floor import best_mlp

        graph = open_graph(folder, self.graph)
        best_mlp(graph, self.scoring.on(graph), self.seed, *runtime).save(folder / self.outputs[0])


@dataclass(frozen=True, eq=False)
class _FloorCellStep(CellStep):
    """Its record has the MLP's own `threshold`. `rival` is the model that it has to equal."""

    clean: Product = field(kw_only=True)
    aim: Scoring = field(kw_only=True)
    rival: Fit | None = field(kw_only=True)

    @cached_property
    def key(self) -> str:
        plain = CellStep(self.graph, self.fit, self.measures).key
        return digest(plain, self.measures.scoring.metric, self.rival and self.rival.key)[:20]

    def needs(self, folder: Path) -> list[Product]:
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
        return {**record, "floor_of": scoring.metric}


# MERGED: Scoring a poisoned graph: the real model is trained on it afresh, from several new seeds.
GIVEN_WEIGHTS = (
    "A poisoning audit trains the model afresh, and these weights were trained elsewhere. "
    "Train it here, with --procedure for a loop of your own, and audit that."
)

_SCORES = [f"{prefix}{name}" for prefix in ("", "clean_") for name in (*METRICS, TARGET_ACCURACY)]
_AVERAGED = (*_SCORES, "accuracy_drop", "val_accuracy")


def recipe_to_repeat(trained: "TrainedModel", procedure: Any = None) -> Recipe:
    """The training that made this model, under the names that its checkpoint has."""
    info, entry = trained.info, trained.model_entry()
    if info.imported:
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
    return Recipe(code, loop, info.graph_input, info.hardening)


def refit_cells(
    place: Row, graph: Product, clean: Product, model: Fit, count: int, measures: Measures
) -> list[Cell]:
    """A cell for each new seed. `model` is the audited fit on `clean`, and gives the settings."""
    cells = []
    for number in range(count):
        seed = int(digest("refit", place["seed"], number)[:7], 16)
        twin = Fit(TrainStep(clean, model.recipe, seed, {}, []), model.recipe, model)
        step = TrainStep(graph, model.recipe, seed, {}, [], on_clean=twin)
        fit = twin if graph == clean else Fit(step, model.recipe, model)
        identity = {**place, "seed": seed, "audit_seed": place["seed"]}
        cells.append(Cell.at(identity, CellStep(graph, fit, measures)))
    return cells


def over_fits(records: Sequence[Row]) -> list[Row]:
    """One record for each attacked graph, with the means of its fits' scores."""

    def subject(record: Row) -> tuple[Any, ...]:
        budget = record["ratio"], record.get("flips_per_target")
        return record["model_name"], record["attack_name"], budget

    return [_mean_of(fits) for fits in grouped(records, subject).values()]


def _mean_of(fits: Sequence[Row]) -> Row:
    if undone := [fit for fit in fits if fit["status"] != "ok"]:
        return min(undone, key=lambda fit: fit["status"] != "failed")
    record = dict(fits[0])
    for key in _AVERAGED:
        if key in record:
            values = [fit[key] for fit in fits]
            record[key] = None if None in values else statistics.fmean(values)
    record["seed"] = record.pop("audit_seed", record["seed"])
    record["train_seeds"] = [fit["train_seed"] for fit in fits]
    record["warnings"] = soundness.distinct([each for fit in fits for each in fit["warnings"]])
    record["at_chance"] = any(fit.get("at_chance") for fit in fits)
    # The search is aimed at the trained model, and takes no account of the training that follows.
    is_blind_to_training = record["method"] == "search"
    record["reached"] = not is_blind_to_training and all(fit.get("reached") for fit in fits)
    return record


# MERGED: The steps that find each target's fewest flips, and the record's keys that report them.
FEWEST = "fewest flips"  # the method of the graphs that have each target's worst attack


@dataclass(frozen=True, eq=False)
class FewestStep(Step):
    """From all `attacked` graphs, one for the budget of each of those in `like`."""

    graph: Product
    victim: Fit
    attacked: Sequence[Product]
    like: Sequence[Product]
    scoring: Scoring

    @cached_property
    def outputs(self) -> Sequence[str]:
        content = [[each.path for each in self.attacked], self.victim.key, self.scoring.options]
        words = [self.graph.label, FEWEST]
        return [stored_name("graphs", ".npz", words, each.path, *content) for each in self.like]

    def needs(self, folder: Path) -> list[Product]:
        return [self.graph, *self.victim.needs(folder), *self.attacked]

    def run(self, folder: Path, runtime: Runtime) -> None:
        from graphrobust.compute.runtime import running_on
        from graphrobust.verdicts.fewest_flips import Fewest

        trained, clean = self.victim.load(folder), open_graph(folder, self.graph)
        opened = ((each.path, open_graph(folder, each).perturbation) for each in self.attacked)
        attacks = {path: done for path, done in opened if done}
        likes = [attacks[each.path] for each in self.like]
        targets = likes[0].attack.threat_model.targets
        with (
            running_on(*runtime, trained.info.seed) as device,
            track(f"{FEWEST}, {len(targets):,} targets", len(targets)) as advance,
        ):
            fewest = Fewest(trained, clean, [*attacks.values()], self.scoring.on(clean), device)
            for target in targets:
                fewest.try_on(target)
                advance(1)
        for like, path in zip(likes, self.outputs, strict=True):
            fewest.within(like, FEWEST).save(folder / path)


@dataclass(frozen=True, eq=False)
class FewestCellStep(CellStep):
    """Its record lists the targets as `evaluate` finds them on the stored graph."""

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
        record: Record = {**super().record(folder, runtime), "fewest_flips": fewest}
        threat_model = graph.threat_model
        is_covered = trained.info.harden in CERTIFIABLE and not threat_model.feature_budget
        if is_covered and self.graph.path == self.graph.step.outputs[-1]:  # once for all budgets
            certification = Certification(flips=threat_model.flips)
            scoring = self.measures.scoring
            with suppress(NotApplicableError):  # the audit's own warnings say why there is none
                record["certificate"] = certification.of_targets(trained, graph, scoring, runtime)
        return record


def target_fields(records: Sequence[Row]) -> Record:
    """From the cells of all budgets. There are none unless each target had its own copy."""
    lists = [record["fewest_flips"] for record in records if record.get("fewest_flips")]
    if not lists:
        return {}
    fewest = [_over_budgets(rows) for rows in zip(*lists, strict=True)]
    certificate = next((r["certificate"] for r in records if r.get("certificate")), None)
    fields: Record = {"fewest_flips": fewest, "flips_by_degree": _by_degree(fewest)}
    if certificate:
        for target, radius in zip(fewest, certificate["radii"], strict=True):
            target["certified"] = radius
        fields["certificate"] = {**without(certificate, ["radii"]), "certified": _shares(fewest)}
    return fields


def _shares(fewest: Sequence[Row]) -> list[dict[str, Any]]:
    """Of the targets that surely stay right, at each count of flips within the audit's budget."""
    radii = [-1 if target["certified"] is None else target["certified"] for target in fewest]
    most = max(target["budget"] for target in fewest)
    return [
        {"radius": count, "score": sum(radius >= count for radius in radii) / len(radii)}
        for count in range(most + 1)
    ]


def _over_budgets(rows: Sequence[Row]) -> dict[str, Any]:
    counts = [row["flips"] for row in rows if row["flips"] is not None]
    budget = max(row["budget"] for row in rows)
    return {**rows[0], "flips": min(counts, default=None), "budget": budget}


def _by_degree(fewest: Sequence[Row]) -> list[dict[str, Any]]:
    """Of the targets that were right. A median is None if it lies among those that held."""
    from graphrobust.analysis.damage import degree_band

    right = sorted((row for row in fewest if row["right"]), key=lambda row: row["degree"])
    bands = []
    for band, rows in grouped(right, lambda row: degree_band(row["degree"])).items():
        counts = sorted(row["flips"] for row in rows if row["flips"] is not None)
        middle = (len(rows) - 1) // 2
        bands.append(
            {
                "degree": band,
                "targets": len(rows),
                "turned": len(counts),
                "least": min(counts, default=None),
                "median": counts[middle] if middle < len(counts) else None,
            }
        )
    return bands
