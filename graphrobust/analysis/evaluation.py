"""`evaluate`: test a trained model under the threat model that the graph carries."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from graphrobust.analysis.homophily import DEFAULT_HOPS, HopHomophily, homophily_gaps
from graphrobust.compute.runtime import running_on
from graphrobust.data.pyg import as_graph
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import View, view
from graphrobust.metrics import scores as metrics
from graphrobust.models.entry import UserEntry
from graphrobust.support.errors import InputError, WorkError
from graphrobust.training.checkpoint import TrainedModel, as_trained
from graphrobust.training.trainer import restore_model

if TYPE_CHECKING:
    from torch_geometric.data import Data


@dataclass(frozen=True)
class Evaluation:
    """Fractions over the test nodes. What was not measured is None."""

    accuracy: float
    clean_accuracy: float | None
    accuracy_drop: float | None
    balanced_accuracy: float
    majority_rate: float
    roc_auc: float | None
    homophily: tuple[HopHomophily, ...]
    clean_balanced_accuracy: float | None
    clean_roc_auc: float | None


def evaluate(
    trained: TrainedModel,
    graph: "Graph | Data",
    *,
    hops: Iterable[int] | int = DEFAULT_HOPS,
    device: str = "auto",
    threads: int | None = None,
) -> Evaluation:
    """Test on `graph`: the one that the model was trained on, or an evasion attack on it."""
    graph, info = as_graph(graph), as_trained(trained).info
    trained.require_match(graph)
    homophily = homophily_gaps(graph, [hops] if isinstance(hops, int) else hops)
    tested = view(graph, "test")
    clean_weights = (
        trained.weights if info.graph_digest == info.clean_digest else trained.twin_weights
    )
    with running_on(device, threads, info.seed) as chosen:
        if isinstance(trained.model_entry(), UserEntry):
            _require_same_model(trained, view(graph.for_training, "val"), chosen)
        scores = _scores(predict(trained, tested, chosen), tested)
        clean: dict[str, Any] = dict.fromkeys(scores) if graph.perturbation else scores
        if graph.perturbation and clean_weights is not None:
            before = view(graph.clean, "test")
            clean = _scores(
                predict(replace(trained, weights=clean_weights), before, chosen), before
            )
    has_drop = graph.perturbation and clean["accuracy"] is not None
    return Evaluation(
        **scores,
        **{f"clean_{name}": score for name, score in clean.items()},
        accuracy_drop=clean["accuracy"] - scores["accuracy"] if has_drop else None,
        majority_rate=metrics.majority_rate(tested.labels),
        homophily=homophily,
    )


def _require_same_model(trained: TrainedModel, validation: View, device: torch.device) -> None:
    """Weights also fit a class whose code or constructor's arguments have changed, and then mean something else."""
    info, logits = trained.info, predict(trained, validation, device)
    accuracy = _scores(logits, validation)["accuracy"]
    differs = abs(accuracy - info.val_accuracy) > 0.01
    # A model that never repeats its output was warned of in training.
    if differs and np.allclose(logits, predict(trained, validation, device), atol=1e-4):
        raise InputError(
            f"{info.model} is not the model that was trained: its validation accuracy was {info.val_accuracy:.3f} and "
            f"is now {accuracy:.3f}. Give the same code, or a module built with the same arguments, or train again."
        )


def _scores(logits: np.ndarray, tested: View) -> dict[str, Any]:
    return {
        name: score(logits[tested.targets], tested.labels)
        for name, score in metrics.METRICS.items()
    }


def predict(trained: TrainedModel, seen: View, device: torch.device) -> np.ndarray:
    """The logits of every node of the view."""
    model = restore_model(trained, device)
    with torch.no_grad():
        logits = model(model.prepare_view(seen, device)).cpu().numpy()
    if not np.isfinite(logits).all():
        raise WorkError(
            f"{trained.info.model} gives values that are not finite on this graph, so it has no accuracy."
        )
    return logits
