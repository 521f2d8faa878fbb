"""Measure how graph neural networks hold up under attacks on their edges and shifts of homophily.

The public API is `__all__`. Its names are imported on first use, so that start-up does not wait
for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphrobust.support.errors import GraphrobustError, InputError, NotApplicableError, WorkError
from graphrobust.support.version import __version__

if TYPE_CHECKING:
    from graphrobust.analysis.evaluation import Evaluation, evaluate
    from graphrobust.api import audit, load, measure, report, run
    from graphrobust.attacks.adopt import adopt
    from graphrobust.attacks.run import attack
    from graphrobust.attacks.task import AttackTask, Found
    from graphrobust.data.export import export
    from graphrobust.data.generation import generate
    from graphrobust.graphs.edits import Edits
    from graphrobust.graphs.graph import Graph
    from graphrobust.reports.api_results import AuditResult, CertifyResult, RunResult, certify
    from graphrobust.training.checkpoint import TrainedModel
    from graphrobust.training.train import train

__all__ = [
    "AttackTask",
    "AuditResult",
    "CertifyResult",
    "Edits",
    "Evaluation",
    "Found",
    "Graph",
    "GraphrobustError",
    "InputError",
    "NotApplicableError",
    "RunResult",
    "TrainedModel",
    "WorkError",
    "__version__",
    "adopt",
    "attack",
    "audit",
    "certify",
    "evaluate",
    "export",
    "generate",
    "load",
    "measure",
    "report",
    "run",
    "train",
]

_HOMES = {
    "AttackTask": "attacks.task",
    "AuditResult": "reports.outcomes",
    "CertifyResult": "reports.certified",
    "Edits": "graphs.edits",
    "Evaluation": "analysis.evaluation",
    "Found": "attacks.task",
    "Graph": "graphs.graph",
    "RunResult": "reports.outcomes",
    "TrainedModel": "training.checkpoint",
    "adopt": "attacks.adopt",
    "attack": "attacks.run",
    "audit": "api",
    "certify": "reports.certified",
    "evaluate": "analysis.evaluation",
    "export": "data.export",
    "generate": "data.generation",
    "load": "api",
    "measure": "api",
    "report": "api",
    "run": "api",
    "train": "training.fitting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
