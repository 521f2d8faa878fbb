"""Measure how graph neural networks hold up when a graph's edges are attacked or its homophily shifts.

The public API is `__all__`. Its names are imported on first use, so that start-up does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphrobust.errors import GraphrobustError, InputError, NotApplicableError, WorkError
from graphrobust.version import __version__

if TYPE_CHECKING:
    from graphrobust.analysis.evaluation import Evaluation, evaluate
    from graphrobust.attacks.adopt import adopt
    from graphrobust.attacks.run import attack
    from graphrobust.attacks.task import AttackTask
    from graphrobust.checkpoint import TrainedModel
    from graphrobust.data.export import export
    from graphrobust.data.generation import generate
    from graphrobust.graph import Graph
    from graphrobust.loading import load
    from graphrobust.training import train

__all__ = [
    "AttackTask",
    "Evaluation",
    "Graph",
    "GraphrobustError",
    "InputError",
    "NotApplicableError",
    "TrainedModel",
    "WorkError",
    "__version__",
    "adopt",
    "attack",
    "evaluate",
    "export",
    "generate",
    "load",
    "train",
]

_HOMES = {
    "AttackTask": "attacks.task",
    "Evaluation": "analysis.evaluation",
    "Graph": "graph",
    "TrainedModel": "checkpoint",
    "adopt": "attacks.adopt",
    "export": "data.export",
    "attack": "attacks.run",
    "evaluate": "analysis.evaluation",
    "generate": "data.generation",
    "load": "loading",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
