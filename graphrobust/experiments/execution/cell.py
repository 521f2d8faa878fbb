"""The last step of a cell: test the model, and write the record."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import psutil

from graphrobust.experiments.execution.steps import (
    Fit,
    Product,
    Runtime,
    Step,
    component_versions,
    open_graph,
    stored_training,
)
from graphrobust.experiments.records import Record, graph_fields, training_fields
from graphrobust.support.digest import digest
from graphrobust.support.errors import WorkError
from graphrobust.support.files import write_atomically


@dataclass(frozen=True)
class Measures:
    hops: Sequence[int]
    spectrum: bool = False
    peak_memory: bool = False


@dataclass(frozen=True, eq=False)
class CellStep(Step):
    """`twin` is the same model trained without the poisoning."""

    graph: Product
    fit: Fit
    twin: Fit | None
    measures: Measures

    @property
    def quick(self) -> bool:
        return not self.measures.peak_memory

    @cached_property
    def key(self) -> str:
        return digest([component_versions(), self.graph.path, self.fit.key, vars(self.measures)])[
            :20
        ]

    @property
    def outputs(self) -> Sequence[str]:
        return [f"cells/{self.key}.json"]

    def needs(self, folder: Path) -> list[Product]:
        return [
            self.graph,
            *self.fit.needs(folder),
            *(self.twin.needs(folder) if self.twin else []),
        ]

    def run(self, folder: Path, runtime: Runtime) -> None:
        from graphrobust.analysis.evaluation import evaluate
        from graphrobust.analysis.filters import spectral_view

        graph, trained = open_graph(folder / self.graph.path), self.fit.load(folder)
        if self.twin:
            trained = replace(trained, twin_weights=self.twin.load(folder).weights)
        checkpoints = [product.path for product in self.fit.needs(folder)]
        tuned = stored_training(folder / checkpoints[0])
        record: Record = {
            "graph": self.graph.path,
            **graph_fields(graph, trained),
            "checkpoint": checkpoints[-1],
            **training_fields(trained.info),
            "tuning": tuned["tuning"],
            "tuning_seed": tuned["seed"] if tuned["tuning"] else None,
            **asdict(evaluate(trained, graph, hops=self.measures.hops, **runtime._asdict())),
            "device": trained.info.device,
            "threads": trained.info.threads,
        }
        if self.measures.spectrum:
            record["spectrum"] = spectral_view(trained, graph)
        if self.measures.peak_memory:
            record["peak_memory"] = self._peak_memory(folder, record, runtime)
        write_atomically(folder / self.outputs[0], json.dumps(record, allow_nan=False))

    def _peak_memory(self, folder: Path, record: Record, runtime: Runtime) -> int:
        """Resident bytes of `graphrobust train`. In this process, what earlier work freed would hide them."""
        code, peak = self.fit.code, 0
        with tempfile.TemporaryDirectory() as scratch:
            command = [
                sys.executable, "-m", "graphrobust", "train", str(folder / self.graph.path), "--no-clean-twin",
                f"--model={code.local_target() if code.files else code.name}", f"--out={scratch}",
                f"--device={runtime.device}", f"--threads={record['threads']}", f"--seed={record['train_seed']}",
                *(f"--set={key}={value}" for key, value in record["params"].items()),
            ]  # fmt: skip
            with psutil.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as process:
                while process.poll() is None:
                    with suppress(psutil.NoSuchProcess):
                        peak = max(peak, process.memory_info().rss)
                    time.sleep(0.005)
        if process.returncode:
            raise WorkError(
                f"The training that measures memory ended with status {process.returncode}."
            )
        return peak
