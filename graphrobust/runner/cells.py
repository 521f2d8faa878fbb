"""A cell: one model on one graph under one attack, at one budget and seed, and its last step."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

from graphrobust.compute.runtime import Runtime
from graphrobust.runner.fingerprints import as_tested
from graphrobust.runner.model_cost import cost_fields, default_params, peak_memory
from graphrobust.runner.model_steps import Fit, stored_training
from graphrobust.runner.steps import Behaviour, Step, StepOutput, open_graph
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import InputError
from graphrobust.support.files import write_atomically
from graphrobust.support.options import HOPS
from graphrobust.verdicts import soundness
from graphrobust.verdicts.certification import Certification
from graphrobust.verdicts.measurement import Scoring, measured
from graphrobust.verdicts.records import Record

_CLEAN = Record(attack_name=None, method=None, threat=None, aim=None, ratio=None)


@dataclass(frozen=True)
class Measures:
    """What a cell measures beside its scores."""

    hops: Sequence[int] = HOPS.default
    scoring: Scoring = field(default_factory=Scoring)
    spectrum: bool = False
    peak_memory: bool = False
    damage: bool = False
    examines: bool = True
    draws: bool = False

    @cached_property
    def digest(self) -> str:
        """Every metric is measured, so the choice of one recomputes nothing."""
        return cache_key(settings_of(self, but=["scoring.metric"]))


@dataclass(frozen=True, eq=False)
class CellStep(Step):
    """The last step of a cell: test the model, and write the record."""

    graph: StepOutput
    fit: Fit
    measures: Measures
    certification: Certification | None = None

    @property
    def quick(self) -> bool:
        return not (self.measures.peak_memory or self.certification)

    @property
    def key(self) -> str:
        """The `cell` of its record."""
        return self.digest[:20]

    def also_in_key(self) -> str | None:
        return self.measures.scoring.metric if self.certification else None

    @property
    def outputs(self) -> Sequence[str]:
        return [f"cells/{self.key}.json"]

    def needs(self, folder: Path) -> list[StepOutput]:
        return [self.graph, *self.fit.needs(folder)]

    def run(self, folder: Path, runtime: Runtime) -> None:
        record = self.record(folder, runtime)
        write_atomically(folder / self.outputs[0], json.dumps(record.to_dict(), allow_nan=False))

    @property
    def users_code(self) -> str | None:
        return self.fit.recipe.users_code

    def behaviour(self, folder: Path, runtime: Runtime) -> Behaviour:
        return as_tested(self.fit.load(folder), open_graph(folder, self.graph), runtime)

    def record(self, folder: Path, runtime: Runtime) -> Record:
        from graphrobust.analysis.damage import damage
        from graphrobust.analysis.filter_spectra import spectral_view
        from graphrobust.analysis.turned_graphs import graph_outcomes

        graph = open_graph(folder, self.graph)
        trained = self.fit.load(folder)
        checkpoints = self.fit.needs(folder)
        tuned = stored_training(folder, checkpoints[0])
        scoring, hops = self.measures.scoring, self.measures.hops
        record = Record(graph=self.graph.path, checkpoint=checkpoints[-1].path)
        further = {"examines": self.measures.examines, "draws": self.measures.draws}
        record |= measured(trained, graph, scoring, runtime, hops=hops, margins=None, **further)
        record |= Record(
            tuning=tuned["tuning"],
            tuning_seed=tuned["seed"] if tuned["tuning"] else None,
            device=trained.info.device,
            threads=trained.info.threads,
        )
        record |= cost_fields(trained, graph, runtime)
        if defaults := default_params(self.fit.recipe.entry(), trained.info.params):
            record |= Record(default_params=defaults)
        if self.certification:
            # Settings that another seed chose were tuned on all the edges too.
            as_tuned = replace(trained, info=replace(trained.info, tuning=tuned["tuning"]))
            certified = self.certification.of(as_tuned, graph, scoring, runtime)
            record |= Record(certificate=certified.summary)
            doubts = soundness.against_the_figure(certified.records[0])
            record |= Record(warnings=soundness.distinct([*record.warnings, *doubts]))
        if self.measures.spectrum:
            record |= Record(spectrum=spectral_view(trained, graph))
        if self.measures.damage and graph.threat == "evasion" and graph.task == "graph":
            record |= Record.from_dict(graph_outcomes(trained, graph, scoring.on(graph), *runtime))
        elif self.measures.damage and graph.threat == "evasion":
            metric = trained.info.deciding(scoring.on(graph))
            record |= Record(damage=damage(trained, graph, metric, *runtime))
        if self.measures.peak_memory:
            recipe = self.fit.recipe
            record |= Record(
                peak_memory=peak_memory(folder / self.graph.path, recipe, trained.info)
            )
        return record


@dataclass(frozen=True)
class Cell:
    """One planned result, and the step that measures it.

    `identity` is its place in the grid. `skipped` says why it cannot apply, if that is known.
    """

    identity: Record
    step: CellStep
    skipped: str | None = None

    @staticmethod
    def at(place: Record, step: CellStep, skipped: str | None = None) -> "Cell":
        return Cell(Record(cell=step.key, record_kind="evaluation") | _CLEAN | place, step, skipped)


class _HasIdentity(Protocol):
    """A cell, or an audit's summary of many."""

    @property
    def identity(self) -> Record: ...


Placed = TypeVar("Placed", bound=_HasIdentity)


def shard(cells: Sequence[Placed], text: str) -> list[Placed]:
    """Part i of n. Cells that share work stay together, as far as there are enough such groups."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"Cannot use --shard {text}. Write i/n with i from 1 to n, as in 1/4.")
    number, count = int(match[1]), int(match[2])
    for keys in (("dataset_name", "seed"), ("dataset_name", "seed", "model_name"), ("cell",)):
        shared = [tuple(map(cell.identity.value, keys)) for cell in cells]
        groups = {group: position for position, group in enumerate(dict.fromkeys(shared))}
        if len(groups) >= count:
            break
    owners = (groups[group] % count + 1 for group in shared)
    return [cell for cell, owner in zip(cells, owners, strict=True) if owner == number]
