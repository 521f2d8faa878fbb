"""`evaluate`: test a trained model under the threat model that the graph carries."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from graphrobust.analysis import metrics
from graphrobust.analysis.homophily import DEFAULT_HOPS, HopHomophily, homophily_gaps
from graphrobust.checkpoint import TrainedModel
from graphrobust.data.pyg import as_graph
from graphrobust.errors import WorkError
from graphrobust.graph import Graph
from graphrobust.runtime import running_on
from graphrobust.trainer import restore_model
from graphrobust.views import View, view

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
    hops: Iterable[int] = DEFAULT_HOPS,
    device: str = "auto",
    threads: int | None = None,
) -> Evaluation:
    """Test on `graph`: the one that the model was trained on, or an evasion attack on it."""
    graph, info = as_graph(graph), trained.info
    trained.require_match(graph)
    homophily = homophily_gaps(graph, hops)
    tested = view(graph, "test")
    clean_weights = trained.weights if info.graph_digest == info.clean_digest else trained.twin_weights
    with running_on(device, threads, info.seed) as chosen:
        scores = _scores(predict(trained, tested, chosen), tested)
        clean: dict[str, Any] = dict.fromkeys(scores) if graph.perturbation else scores
        if graph.perturbation and clean_weights is not None:
            before = view(graph.clean, "test")
            clean = _scores(predict(replace(trained, weights=clean_weights), before, chosen), before)
    has_drop = graph.perturbation and clean["accuracy"] is not None
    return Evaluation(
        **scores,
        **{f"clean_{name}": score for name, score in clean.items()},
        accuracy_drop=clean["accuracy"] - scores["accuracy"] if has_drop else None,
        majority_rate=metrics.majority_rate(tested.labels),
        homophily=homophily,
    )


def _scores(logits: np.ndarray, tested: View) -> dict[str, Any]:
    return {name: score(logits[tested.targets], tested.labels) for name, score in metrics.METRICS.items()}


def predict(trained: TrainedModel, seen: View, device: torch.device) -> np.ndarray:
    """The logits of every node of the view."""
    model = restore_model(trained, device)
    with torch.no_grad():
        logits = model(model.prepare_view(seen, device)).cpu().numpy()
    if not np.isfinite(logits).all():
        raise WorkError(f"{trained.info.model} gives values that are not finite on this graph, so it has no accuracy.")
    return logits
