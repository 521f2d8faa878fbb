"""`evaluate`: test a trained model under the threat model that the graph carries."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from graphrobust.analysis import metrics
from graphrobust.analysis.homophily import DEFAULT_HOPS, HopHomophily, homophily_gaps
from graphrobust.checkpoint import TrainedModel, TrainingInfo
from graphrobust.data.pyg import as_graph
from graphrobust.errors import InputError, WorkError
from graphrobust.graph import Graph
from graphrobust.runtime import running_on
from graphrobust.trainer import restore_model
from graphrobust.views import View, training_digest, view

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


def evaluate(
    trained: TrainedModel,
    graph: "Graph | Data",
    *,
    hops: Iterable[int] = DEFAULT_HOPS,
    device: str = "auto",
    threads: int | None = None,
) -> Evaluation:
    """Test on `graph`: the one that the model was trained on, or an evasion attack on it."""
    graph, info = as_graph(graph), trained.info
    trained.model_entry().require_applicable(graph, graph.threat)
    require_match(info, graph)
    homophily = homophily_gaps(graph, hops)
    tested = view(graph, "test")
    clean_weights = trained.weights if info.graph_digest == info.clean_digest else trained.twin_weights
    with running_on(device, threads, info.seed) as chosen:
        logits = predict(trained, tested, chosen)[tested.targets]
        accuracy = metrics.accuracy(logits, tested.labels)
        clean_accuracy = None if graph.perturbation else accuracy
        if graph.perturbation and clean_weights is not None:
            clean = view(graph.clean, "test")
            clean_logits = predict(replace(trained, weights=clean_weights), clean, chosen)[clean.targets]
            clean_accuracy = metrics.accuracy(clean_logits, clean.labels)
    return Evaluation(
        accuracy=accuracy,
        clean_accuracy=clean_accuracy,
        accuracy_drop=clean_accuracy - accuracy if graph.perturbation and clean_accuracy is not None else None,
        balanced_accuracy=metrics.balanced_accuracy(logits, tested.labels),
        majority_rate=metrics.majority_rate(tested.labels),
        roc_auc=metrics.roc_auc(logits, tested.labels),
        homophily=homophily,
    )


def predict(trained: TrainedModel, seen: View, device: torch.device) -> np.ndarray:
    """The logits of every node of the view."""
    model = restore_model(trained, device)
    with torch.no_grad():
        logits = model(model.prepare_view(seen, device)).cpu().numpy()
    if not np.isfinite(logits).all():
        raise WorkError(f"{trained.info.model} gives values that are not finite on this graph, so it has no accuracy.")
    return logits


def require_match(info: TrainingInfo, graph: Graph) -> None:
    if info.graph_digest == training_digest(graph.for_training):
        return
    if info.clean_digest != training_digest(graph.clean):
        raise InputError(
            f"The model was trained on another graph or split ({info.dataset}, split seed {info.split_seed}) than "
            f"this one ({graph.origin.dataset}, split seed {graph.origin.seed}). Train it on this graph."
        )
    if graph.threat == "poisoning":
        raise InputError(
            "This graph is poisoned, and the model was not trained on it. Train after the attack, "
            "or attack with --threat evasion."
        )
    raise InputError("The model was trained on a poisoned version of this graph. Evaluate it on that version.")
