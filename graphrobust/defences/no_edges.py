"""A model that is shown no edges when it predicts: a floor that can be shipped."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.views import View
from graphrobust.models.base import EDGE_VALUES, EDGES, Model, NodeFeatures
from graphrobust.training.defence import Defence


class NoEdges(Defence):
    """It trains as usual, or takes trained weights."""

    def wrapped(self, members: Sequence[Model]) -> Model:
        return WithoutEdges(members[0])


class WithoutEdges(Model):
    """Runs a model on the nodes alone. Kept loops stay, since no flip touches them."""

    linear_in_edges = False
    wraps = True

    def __init__(self, inside: Model) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList([inside])
        self.uses_arcs, self.reads_types = inside.uses_arcs, inside.reads_types
        self.ignores = tuple(dict.fromkeys([EDGES, EDGE_VALUES, *inside.ignores]))

    @property
    def owner(self) -> nn.Module:
        return self.members[0].owner

    @property
    def path(self) -> str:
        return self.members[0].path

    def member(self, number: int) -> Model:
        """Attacks and the examination get no model that reads edges."""
        return self

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix, arcs: Arcs | None = None) -> Any:
        none = SparseMatrix.from_pairs(
            torch.empty(0, 2).numpy(), adjacency.values[:0].detach(), x.shape[0]
        )
        loops = [arcs.select(arcs.loops)] if arcs is not None and self.uses_arcs else []
        return self.members[0].scoring(self.items).prepare(x, none, *loops)

    def prepare_view(
        self, view: View, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> Any:
        return self.members[0].prepare_view(view.without_edges(), device, dtype)

    def scaled_output(self, x: NodeFeatures, arcs: Arcs, factors: Tensor) -> Tensor:
        return self(self.members[0].prepare_typed(x, arcs.select(arcs.loops)))

    def forward(self, prepared: Any) -> Tensor:
        return self.members[0](prepared)
