"""The user's own torch module, as a model for the one trainer."""

import inspect
import logging
from typing import Any

import torch
from torch import Tensor, nn

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import Model, NodeFeatures, as_dense
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)


class UserModel(Model):
    """Calls `module(x, edge_index)` with dense features, adding `edge_weight` where it is needed and taken."""

    linear_in_edges = False

    def __init__(self, name: str, module: Any, out_channels: int) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{name} is not a torch.nn.Module. Name a class with forward(x, edge_index)."
            )
        self.name, self.module, self.out_channels = name, module, out_channels
        signature = inspect.signature(module.forward)
        try:
            signature.bind_partial("x", "edge_index")
        except TypeError:
            raise InputError(
                f"{name} has forward{signature}. It needs forward(x, edge_index)."
            ) from None
        weight = signature.parameters.get("edge_weight")
        self._takes_weights = weight is not None and getattr(module, "supports_edge_weight", True)
        self._needs_weights = weight is not None and weight.default is weight.empty

    def prepare(
        self, x: NodeFeatures, adjacency: SparseMatrix
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        edge_index = torch.stack([adjacency.pattern.indices, adjacency.pattern.rows]).long()
        weights, weighted = adjacency.values, self._takes_weights and not adjacency.constant
        if not weighted:
            edge_index, weights = edge_index[:, weights > 0], weights[weights > 0]
        return (
            as_dense(x),
            edge_index,
            {"edge_weight": weights} if weighted or self._needs_weights else {},
        )

    def forward(self, prepared: tuple[Tensor, Tensor, dict[str, Tensor]]) -> Tensor:
        x, edge_index, weights = prepared
        scores = self.module(x, edge_index, **weights)
        if not isinstance(scores, Tensor) or scores.shape != (len(x), self.out_channels):
            found = (
                tuple(scores.shape) if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
            )
            raise InputError(
                f"{self.name} returns {found}. Return a score for each node and class: {(len(x), self.out_channels)}."
            )
        return scores

    @torch.no_grad()
    def warn_if_unsound(self, prepared: tuple[Tensor, Tensor, dict[str, Tensor]]) -> None:
        x, edge_index, weights = prepared
        first, again = self.eval()(prepared), self(prepared)
        if not torch.allclose(first, again, atol=1e-4):
            log.warning(
                "%s gives another output each time, even after eval(). Its figures will not repeat.",
                self.name,
            )
        elif edge_index.numel():
            moved = torch.stack([edge_index[0].roll(len(edge_index[0]) // 2), edge_index[1]])
            if torch.equal(first, self((x, moved, weights))):
                log.warning(
                    "%s gives the same output when the edges change, so it may look immune to attacks. "
                    "If it uses the graph, turn off its caching, such as cached=True.",
                    self.name,
                )
