"""Running a trained model on any graph."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from graphrobust.compute.runtime import running_on
from graphrobust.data.graph import Graph, as_graph
from graphrobust.graphs.views import View, view, visible_nodes
from graphrobust.metrics.scores import are_probabilities
from graphrobust.models.pyg_interface import OnArcs, Standalone
from graphrobust.models.user import UserModel
from graphrobust.support.errors import WorkError
from graphrobust.support.progress import track
from graphrobust.training.graph_checks import require_inputs_of, require_same_inputs
from graphrobust.training.info import TrainingInfo
from graphrobust.training.restoring import restore_model

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

_SURE = 1e4  # a lead in logits


def module_of(trained: "TrainedModel") -> torch.nn.Module:
    with running_on("cpu", None, trained.info.seed) as device:
        model = restore_model(trained, device)
    if model.wraps and trained.info.kept:
        return OnArcs(model, tuple(trained.info.kept))
    return model.module if isinstance(model, UserModel) else Standalone(model)


def logits_of(
    trained: "TrainedModel", seen: View, device: torch.device, broken: list[int] | None = None
) -> np.ndarray:
    """For every node of the view.

    Values that are not finite are an error, unless there is a list `broken` to note their nodes in.
    Those nodes then get a surely wrong answer.
    """
    model = restore_model(trained, device)
    with torch.no_grad():
        inputs = model.prepare_view(seen, device)
        logits = model(inputs).cpu().numpy()
        if isinstance(model, UserModel) and model.class_outputs:
            model.require_no_absent_class(inputs)
    is_sound = np.isfinite(logits).all(axis=1)
    if is_sound.all():
        return logits
    if broken is None:
        raise WorkError(
            f"{trained.info.model} gives values that are not finite on this graph, "
            "so it has no accuracy."
        )
    broken += np.flatnonzero(~is_sound).tolist()
    wrong = np.eye(logits.shape[1], dtype=logits.dtype)[(seen.y + 1) % logits.shape[1]]
    if is_sound.any() and not are_probabilities(logits[is_sound]):
        wrong = (wrong - 1) * _SURE
    return np.where(is_sound[:, None], logits, wrong)


def tested_logits(
    trained: "TrainedModel", graph: Graph, device: torch.device, broken: list[int] | None = None
) -> np.ndarray:
    """For all that testing sees. Of separate copies, each target's row is from its own copy."""
    logits = logits_of(trained, view(graph, "test"), device, broken)
    if not graph.separate:
        return logits
    is_poisoned = graph.threat == "poisoning"
    if is_poisoned:
        trained.require_match(graph)
    rows = np.searchsorted(visible_nodes(graph, "test"), graph.targets)
    with track(f"{trained.info.model}, each target's copy", len(rows)) as advance:
        for index, target in enumerate(graph.targets):
            own = graph.copy_for(index)
            fit = (
                replace(trained, weights=trained.target_weights[index]) if is_poisoned else trained
            )
            row = np.searchsorted(visible_nodes(own, "test"), target)
            logits[rows[index]] = logits_of(fit, view(own, "test"), device, broken)[row]
            advance(1)
    return logits


def scores_on(trained: "TrainedModel", given: Any, device: str, threads: int | None) -> np.ndarray:
    info = trained.info
    if trained.model_entry().learns_its_graph:
        graph = as_graph(given)
        trained.require_match(graph)
    else:
        graph = _from_data(given, info)
    require_same_inputs(info, graph)
    require_inputs_of(trained, graph)
    if not info.kept:
        graph = replace(graph, arcs=None)
    with running_on(device, threads, info.seed) as chosen:
        tested = tested_logits(trained, graph, chosen)
        if len(tested) == graph.num_nodes:
            return tested
        # An inductive test leaves some components out, and its own nodes keep its scores.
        scores = logits_of(trained, _whole(graph), chosen)
    scores[visible_nodes(graph, "test")] = tested
    return scores


def _whole(graph: Graph) -> View:
    return view(replace(graph, split=replace(graph.split, inductive=False)), "test")


def _from_data(data: Any, info: TrainingInfo) -> Graph:
    """Scores depend on no label or mask, so stand-ins serve for those that a graph must have."""
    if type(data).__name__ != "Data" or getattr(data, "graphrobust", None):
        return as_graph(data)
    nodes = torch.arange(data.num_nodes)
    data = copy.copy(data)
    data.y = nodes % 2
    data.train_mask = nodes < 2
    data.val_mask = nodes < 0
    data.test_mask = nodes >= 2
    return Graph.from_pyg(data, keep=info.kept)
