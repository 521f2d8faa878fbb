"""Measure how graph neural networks hold up under attacks on their edges and shifts of homophily.

The public API is `__all__`. Its names are imported on first use, so that start-up does not wait
for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphrobust.support.errors import GraphrobustError, InputError, NotApplicableError, WorkError
from graphrobust.support.version import __version__

if TYPE_CHECKING:
    from graphrobust.analysis.evaluation import Evaluation
    from graphrobust.analysis.noticeability import noticeability
    from graphrobust.api import attack, audit, certify, evaluate, load, measure, remedy, report, run
    from graphrobust.attacks.adopt import adopt
    from graphrobust.attacks.task import AttackTask, Found
    from graphrobust.data.export import export
    from graphrobust.data.graph import Graph, generate
    from graphrobust.graphs.features import Edits
    from graphrobust.graphs.trigger import Trigger
    from graphrobust.reports.api_results import AuditResult, CertifyResult, RemedyResult, RunResult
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
    "RemedyResult",
    "RunResult",
    "TrainedModel",
    "Trigger",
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
    "noticeability",
    "remedy",
    "report",
    "run",
    "train",
]

_HOMES = {
    "AttackTask": "attacks.task",
    "AuditResult": "reports.api_results",
    "CertifyResult": "reports.api_results",
    "Edits": "graphs.features",
    "Evaluation": "analysis.evaluation",
    "Found": "attacks.task",
    "Graph": "data.graph",
    "RemedyResult": "reports.api_results",
    "RunResult": "reports.api_results",
    "TrainedModel": "training.checkpoint",
    "Trigger": "graphs.trigger",
    "adopt": "attacks.adopt",
    "attack": "api",
    "audit": "api",
    "certify": "api",
    "evaluate": "api",
    "export": "data.export",
    "generate": "data.graph",
    "load": "api",
    "measure": "api",
    "noticeability": "analysis.noticeability",
    "remedy": "api",
    "report": "api",
    "run": "api",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    found = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    globals()[name] = found if isinstance(found, type) else _for_python(found)
    return globals()[name]


def _for_python(function: Any) -> Any:
    """With its options in its docstring, and named as arguments in its messages.

    The library and the commands call the function itself, so they keep their own caller's spelling.
    """
    from graphrobust.graphs.threat_model import WORDS
    from graphrobust.support.option_names import for_python
    from graphrobust.support.options import EVERY_OPTION, OF_FUNCTIONS

    own = OF_FUNCTIONS.get(function.__name__, ())
    return for_python(function, [*own, *WORDS.values(), *EVERY_OPTION])


def __dir__() -> list[str]:
    return __all__
