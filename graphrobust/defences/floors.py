"""Scores that hold at every radius, because no edge is read. A certificate has to beat them."""

import logging
from dataclasses import replace
from typing import Any

import torch

from graphrobust.compute.runtime import running_on
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import view
from graphrobust.metrics.metric import Metric
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.restoring import restore_model

log = logging.getLogger(__name__)


def edgeless_score(
    trained: TrainedModel, graph: Graph, metric: Metric, device: str, threads: int | None
) -> float | None:
    """Of the model inside, which then needs no noise and no votes. Several members still vote."""
    seen = view(graph, "test").without_edges()
    with running_on(device, threads, trained.info.seed) as chosen, torch.no_grad():
        wrapped: Any = restore_model(trained, chosen)
        model = wrapped.member(0) if len(wrapped.members) == 1 else wrapped
        try:
            outputs = model(model.prepare_view(seen, chosen)).cpu().numpy()
        except Exception as error:  # a user's model need not cope with an empty graph
            log.info("The model cannot run without edges (%s), so that floor is left out.", error)
            return None
    if model is not wrapped:  # a threshold is a share of the votes, and these would all agree
        metric = replace(metric, threshold=None)
    return metric.score(outputs[seen.targets], seen.labels)
