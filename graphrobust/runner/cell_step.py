"""The last step of a cell: test the model, measure what it costs, and write the record."""

import json
import math
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from graphrobust.analysis.homophily import DEFAULT_HOPS
from graphrobust.compute.runtime import Runtime, running_on
from graphrobust.data.graph import Graph, load_graph
from graphrobust.graphs.views import view
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.models.signatures import keywords_of, size_arguments
from graphrobust.runner.behaviour import as_tested
from graphrobust.runner.model_steps import Fit, Recipe, stored_training
from graphrobust.runner.steps import Behaviour, Product, Step, open_graph
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import WorkError
from graphrobust.support.files import write_atomically
from graphrobust.verdicts import soundness
from graphrobust.verdicts.certification import Certification
from graphrobust.verdicts.measurement import Scoring, measured
from graphrobust.verdicts.records import Record

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel, TrainingInfo


@dataclass(frozen=True)
class Measures:
    """What a cell measures beside its scores."""

    hops: Sequence[int] = DEFAULT_HOPS
    scoring: Scoring = field(default_factory=Scoring)
    spectrum: bool = False
    peak_memory: bool = False
    damage: bool = False
    examines: bool = True

    @cached_property
    def digest(self) -> str:
        """Every metric is measured, so the choice of one recomputes nothing."""
        return cache_key(settings_of(self, but=["scoring.metric"]))


@dataclass(frozen=True, eq=False)
class CellStep(Step):
    """The last step of a cell: test the model, and write the record."""

    graph: Product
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

    def needs(self, folder: Path) -> list[Product]:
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
        from graphrobust.analysis.spectrum import spectral_view

        graph = open_graph(folder, self.graph)
        trained = self.fit.load(folder)
        checkpoints = self.fit.needs(folder)
        tuned = stored_training(folder, checkpoints[0])
        scoring, hops = self.measures.scoring, self.measures.hops
        record = Record(graph=self.graph.path, checkpoint=checkpoints[-1].path)
        record |= measured(
            trained, graph, scoring, runtime, hops=hops, examines=self.measures.examines
        )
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
        if self.measures.damage and graph.threat == "evasion":
            record |= Record(damage=damage(trained, graph, scoring.on(graph), *runtime))
        if self.measures.peak_memory:
            recipe = self.fit.recipe
            record |= Record(
                peak_memory=peak_memory(folder / self.graph.path, recipe, trained.info)
            )
        return record


# MERGED: What a trained model costs to keep and to run, and the settings that its own code chose.
_MOST_PASSES = 5
_ENOUGH_SECONDS = 0.1


def cost_fields(trained: "TrainedModel", graph: Graph, runtime: Runtime) -> Record:
    """Of a model that has just been evaluated, so that nothing is compiled while it is timed.

    They are measured once for a model: on the clean graph, unless its weights need another.
    """
    import torch
    from torch.nn.parameter import is_lazy

    from graphrobust.training.model_under_test import ModelUnderTest

    if graph.perturbation and not trained.info.trained_on_poisoned:
        return Record()
    seen = view(graph, "test")
    seconds: list[float] = []
    with running_on(*runtime, trained.info.seed) as device, torch.no_grad():
        model = ModelUnderTest(trained, device).instance()
        while len(seconds) < _MOST_PASSES and sum(seconds) < _ENOUGH_SECONDS:
            started = time.perf_counter()
            model(model.prepare_view(seen, device)).cpu()  # the copy waits for a GPU
            seconds.append(time.perf_counter() - started)
    return Record(
        parameters=sum(each.numel() for each in model.parameters() if not is_lazy(each)),
        inference_seconds=min(seconds),
    )


def default_params(entry: ModelEntry, params: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a user's constructor and procedure that were left at their defaults."""
    defaults: dict[str, Any] = {}
    if entry.procedure:
        own = entry.procedure.keywords().defaults
        defaults |= {name: value for name, value in own.items() if name not in params}
    if isinstance(entry, UserEntry) and not entry.is_built():
        takes = keywords_of(entry.load())
        given = entry.model_arguments(params)
        passed = {*given, *size_arguments(takes, given)}
        defaults |= {name: value for name, value in takes.defaults.items() if name not in passed}
    return {name: _plain(value) for name, value in defaults.items()}


def _plain(value: Any) -> Any:
    """As JSON can hold it, and the same in every process, which an address would not be."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    return getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))[:200]


# MERGED: The memory of one training, in a process of its own: here, what was freed would hide it.
def peak_memory(graph: Path, recipe: Recipe, info: "TrainingInfo") -> int:
    """In resident bytes, of the training that `info` describes."""
    import cloudpickle

    peak = 0
    with tempfile.TemporaryFile() as job:
        pickle.dump(sys.path, job)
        cloudpickle.dump((graph, recipe, info), job)
        job.seek(0)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with psutil.Popen([sys.executable, "-m", __name__], stdin=job, **quiet) as process:
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, process.memory_info().rss)
                time.sleep(0.005)
    if process.returncode:
        raise WorkError(f"The training that measures memory ended with {process.returncode}.")
    return peak


def _train() -> None:
    from graphrobust.training.train import train

    sys.path[:] = pickle.load(sys.stdin.buffer)
    graph, recipe, info = pickle.load(sys.stdin.buffer)
    options = {"seed": info.seed, "device": info.device, "threads": info.threads}
    train(load_graph(graph), recipe.entry(), params=info.params, clean_twin=False, **options)


if __name__ == "__main__":
    _train()
