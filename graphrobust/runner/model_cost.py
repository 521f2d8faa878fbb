"""What a trained model costs in weights, time and memory, and the defaults that it ran with."""

import math
import pickle
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from graphrobust.compute.runtime import Runtime, running_on
from graphrobust.data.graph import Graph, load_graph
from graphrobust.graphs.views import view
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.models.signatures import keywords_of, size_arguments
from graphrobust.runner.model_steps import Recipe
from graphrobust.support.errors import WorkError
from graphrobust.verdicts.records import Record

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel, TrainingInfo


_MOST_PASSES = 5
_ENOUGH_SECONDS = 0.1


def cost_fields(trained: "TrainedModel", graph: Graph, runtime: Runtime) -> Record:
    """The size and speed of a model that has just been evaluated, so no compiling is timed.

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
    parameters = sum(each.numel() for each in model.parameters() if not is_lazy(each))
    return Record(
        parameters=None if trained.info.answers else parameters,
        inference_seconds=min(seconds),
    )


def default_params(entry: ModelEntry, params: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a user's constructor and procedure that were left at their defaults."""
    defaults: dict[str, Any] = {}
    if entry.procedure:
        own = entry.procedure.keywords().defaults
        defaults |= {name: value for name, value in own.items() if name not in params}
    if isinstance(entry, UserEntry) and not (entry.is_built() or entry.comes_trained(params)):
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


def peak_memory(graph: Path, recipe: Recipe, info: "TrainingInfo") -> int:
    """The resident bytes of the training that `info` describes.

    It runs in a process of its own: in this one, memory that was freed would hide it.
    """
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
