"""The model under attack, as a function from a set of flips to its outputs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.search.links import Links
from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.graphs.edges import edge_keys
from graphrobust.graphs.views import View
from graphrobust.models.base import Model, node_features
from graphrobust.models.layers import Linear
from graphrobust.models.mlp import MLP
from graphrobust.training.trainer import restore_model

if TYPE_CHECKING:
    from graphrobust.attacks.task import AttackTask


class Victim:
    """Nodes are numbered as in the view, and flips are distinct keys of `links`."""

    def __init__(self, model: Model, view: View, device: torch.device) -> None:
        self.model = model
        self.view = view
        self.device = device
        self.x = node_features(view.x, device)
        self.edges = edge_keys(view.adjacency)
        self.links = Links.none(len(view.y), directed=False).toggled(self.edges)
        for layer in model.modules():
            if isinstance(layer, Linear | MLP):
                layer.forward = _once_for(self.x, layer.forward)  # type: ignore[method-assign]

    @staticmethod
    def of(task: "AttackTask", device: torch.device) -> "Victim":
        """The task's victim, or for want of one the attacker's own GCN."""
        from graphrobust.attacks.gradient.objective import surrogate

        if task.victim is None:
            return Victim(surrogate(task, device), task.view, device)
        return Victim(restore_model(task.victim, device).requires_grad_(False), task.view, device)

    @torch.no_grad()
    def outputs(self, flips: np.ndarray) -> np.ndarray:
        links = self.links.toggled(flips)
        starts = torch.as_tensor(links.starts.astype(np.int32), device=self.device)
        neighbours = torch.as_tensor(links.entries >> 1, device=self.device)
        ones = torch.ones(len(neighbours), device=self.device)
        adjacency = SparseMatrix(Pattern(starts, neighbours, links.nodes), ones, symmetric=True)
        return self.model(self.model.prepare(self.x, adjacency)).float().cpu().numpy()


def _once_for(features: Any, forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A layer that is applied to the features themselves gives the same on every graph."""
    results: dict[tuple[Any, ...], Tensor] = {}

    def remembering(x: Any, *options: Any, **named: Any) -> Tensor:
        if x is not features or named:
            return forward(x, *options, **named)
        if options not in results:
            results[options] = forward(x, *options)
        return results[options].clone()  # the next layer may work in place

    return remembering
