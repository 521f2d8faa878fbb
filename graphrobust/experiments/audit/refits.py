"""Scoring a poisoned graph: the real model is trained on it afresh, from several new seeds."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphrobust.experiments import soundness
from graphrobust.experiments.cells import Cell
from graphrobust.experiments.execution.cell import CellStep, Measures
from graphrobust.experiments.execution.code import Code
from graphrobust.experiments.execution.model_steps import Fit, Recipe, TrainStep
from graphrobust.experiments.execution.steps import Product
from graphrobust.experiments.records import Row
from graphrobust.experiments.results import grouped
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.metrics.metric import METRICS
from graphrobust.models.entry import Procedure
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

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
