"""What a trained model costs to keep and to run, and the settings that its own code chose."""

import math
import re
import time
from typing import TYPE_CHECKING, Any

from graphrobust.compute.runtime import running_on
from graphrobust.experiments.execution.steps import Runtime
from graphrobust.experiments.records import Record
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import view
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.models.signatures import keywords_of, size_arguments

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

_MOST_PASSES = 5
_ENOUGH_SECONDS = 0.1


def cost_fields(trained: "TrainedModel", graph: Graph, runtime: Runtime) -> Record:
    """Of a model that has just been evaluated, so that nothing is compiled while it is timed.

    They are measured once for a model: on the clean graph, unless its weights need another.
    """
    import torch
    from torch.nn.parameter import is_lazy

    from graphrobust.training.restoring import restore_model

    if graph.perturbation and not trained.info.trained_on_poisoned:
        return {}
    seen = view(graph, "test")
    seconds: list[float] = []
    with running_on(*runtime, trained.info.seed) as device, torch.no_grad():
        model = restore_model(trained, device)
        while len(seconds) < _MOST_PASSES and sum(seconds) < _ENOUGH_SECONDS:
            started = time.perf_counter()
            model(model.prepare_view(seen, device)).cpu()  # the copy waits for a GPU
            seconds.append(time.perf_counter() - started)
    return {
        "parameters": sum(each.numel() for each in model.parameters() if not is_lazy(each)),
        "inference_seconds": min(seconds),
    }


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
