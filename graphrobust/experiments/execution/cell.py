"""The last step of a cell: test the model, and write the record."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

from graphrobust.analysis.homophily import DEFAULT_HOPS
from graphrobust.experiments import soundness
from graphrobust.experiments.certification import Certification
from graphrobust.experiments.execution.behaviour import as_tested
from graphrobust.experiments.execution.cost import cost_fields, default_params
from graphrobust.experiments.execution.model_steps import Fit, stored_training
from graphrobust.experiments.execution.peak_memory import peak_memory
from graphrobust.experiments.execution.steps import (
    Behaviour,
    Product,
    Runtime,
    Step,
    component_versions,
    open_graph,
)
from graphrobust.experiments.measurement import Scoring, measured
from graphrobust.experiments.records import Record
from graphrobust.support.digest import digest
from graphrobust.support.files import write_atomically


@dataclass(frozen=True)
class Measures:
    hops: Sequence[int] = DEFAULT_HOPS
    scoring: Scoring = field(default_factory=Scoring)
    spectrum: bool = False
    peak_memory: bool = False
    damage: bool = False
    examines: bool = True

    @cached_property
    def key(self) -> str:
        """Every metric is measured, so the choice of one recomputes nothing."""
        return digest(asdict(self) | {"scoring": self.scoring.options})


@dataclass(frozen=True, eq=False)
class CellStep(Step):
    graph: Product
    fit: Fit
    measures: Measures
    certification: Certification | None = None

    @property
    def quick(self) -> bool:
        return not (self.measures.peak_memory or self.certification)

    @cached_property
    def key(self) -> str:
        content = [component_versions(), self.graph.path, self.fit.key, self.measures.key]
        if self.certification:
            content += [vars(self.certification), self.measures.scoring.metric]
        return digest(content)[:20]

    @property
    def outputs(self) -> Sequence[str]:
        return [f"cells/{self.key}.json"]

    def needs(self, folder: Path) -> list[Product]:
        return [self.graph, *self.fit.needs(folder)]

    def run(self, folder: Path, runtime: Runtime) -> None:
        record = self.record(folder, runtime)
        write_atomically(folder / self.outputs[0], json.dumps(record, allow_nan=False))

    @property
    def users_code(self) -> str | None:
        return self.fit.recipe.users_code

    def behaviour(self, folder: Path, runtime: Runtime) -> Behaviour:
        return as_tested(self.fit.load(folder), open_graph(folder, self.graph), runtime)

    def record(self, folder: Path, runtime: Runtime) -> Record:
        from graphrobust.analysis.damage import damage
        from graphrobust.analysis.spectrum import spectral_view

        graph = open_graph(folder, self.graph)
        trained = self.fit.load(folder)
        checkpoints = self.fit.needs(folder)
        tuned = stored_training(folder, checkpoints[0])
        scoring, hops = self.measures.scoring, self.measures.hops
        record: Record = {
            "graph": self.graph.path,
            "checkpoint": checkpoints[-1].path,
            **measured(
                trained, graph, scoring, runtime, hops=hops, examines=self.measures.examines
            ),
            "tuning": tuned["tuning"],
            "tuning_seed": tuned["seed"] if tuned["tuning"] else None,
            "device": trained.info.device,
            "threads": trained.info.threads,
            **cost_fields(trained, graph, runtime),
        }
        if defaults := default_params(self.fit.recipe.entry(), trained.info.params):
            record["default_params"] = defaults
        if self.certification:
            # Settings that another seed chose were tuned on all the edges too.
            as_tuned = replace(trained, info=replace(trained.info, tuning=tuned["tuning"]))
            certified = self.certification.of(as_tuned, graph, scoring, runtime)
            record["certificate"] = certified.summary
            doubts = soundness.against_the_figure(certified.records[0])
            record["warnings"] = soundness.distinct([*record["warnings"], *doubts])
        if self.measures.spectrum:
            record["spectrum"] = spectral_view(trained, graph)
        if self.measures.damage and graph.threat == "evasion":
            record["damage"] = damage(trained, graph, scoring.on(graph), *runtime)
        if self.measures.peak_memory:
            recipe = self.fit.recipe
            record["peak_memory"] = peak_memory(folder / self.graph.path, recipe, trained.info)
        return record
