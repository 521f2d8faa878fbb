"""Handing a model to the user's own training procedure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from graphrobust.graphs.graph import PHASES, UNLABELLED, Graph
from graphrobust.graphs.views import view, visible_nodes
from graphrobust.models.base import Model, tensors_of
from graphrobust.models.entry import ModelEntry
from graphrobust.models.own.calling import as_data
from graphrobust.models.own.inputs import Features, Inputs
from graphrobust.models.own.lazy import LazyFeatures, Outcome
from graphrobust.models.standalone import Standalone
from graphrobust.models.user import UserModel
from graphrobust.training.weights import copy_weights, load_weights


def run_procedure(
    entry: ModelEntry,
    model: Model,
    graph: Graph,
    params: Mapping[str, Any],
    seed: int,
    device: torch.device,
) -> None:
    """Leaves `model` with the weights that the procedure ends on, or returns."""
    assert entry.procedure
    seen = view(graph, "train")
    inputs = model.to(device).prepare_training(seen, device)
    module: nn.Module
    if isinstance(model, UserModel):
        module = model.module
        with torch.no_grad():  # a module of the wrong shape is told so before the work begins
            model.eval()(inputs)
        model.drop_caches()
        is_lazy = model.path == "fast"
    else:
        module = Standalone(model)
        x, adjacency = tensors_of(seen, device)
        inputs = Inputs.of_adjacency(Features(x), adjacency, weighted=False)
        is_lazy = inputs.features.can_stay_unformed
    outcome = Outcome()
    features = inputs.features
    x = LazyFeatures.of(features.stored, outcome) if is_lazy else features.dense()
    data = _with_labels(as_data(x, inputs, entry.graph_input).clone(), graph, device)

    before = copy_weights(module)
    result = entry.procedure.load()(module.train(), data, seed, **entry.procedure_arguments(params))
    if isinstance(result, nn.Module) and result is not module:
        load_weights(module, result.state_dict())
    elif isinstance(result, Mapping) and before.keys() <= result.keys():
        load_weights(module, result)
    after = copy_weights(module)
    if before.keys() == after.keys() and all(torch.equal(before[k], after[k]) for k in before):
        model.warn(
            f"{entry.procedure.name} left the weights of {entry.name} as they were drawn. "
            "Train the module that it is given, or return the trained one.",
            is_fault=True,
        )
    if isinstance(model, UserModel) and outcome.formed:
        model.needs_dense[True] = True


def _with_labels(data: Any, graph: Graph, device: torch.device) -> Any:
    """Only the training and validation nodes have one."""
    nodes = visible_nodes(graph, "train")
    masks = {phase: np.isin(nodes, graph.split[phase]) for phase in PHASES}
    labels = np.where(masks["train"] | masks["val"], graph.y[nodes], UNLABELLED)
    data.y = torch.as_tensor(labels, dtype=torch.long, device=device)
    for phase, mask in masks.items():
        data[f"{phase}_mask"] = torch.as_tensor(mask, device=device)
    data.num_classes = graph.num_classes
    return data
