"""A built-in or hardened model as a module that is called as PyG's are."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.data.edge_attributes import EDGE_FEATURES, WEIGHTS, EdgeList, Keep, kept_arcs
from graphrobust.graphs.features import as_features
from graphrobust.graphs.views import View
from graphrobust.models.base import Model
from graphrobust.models.user.lazy_features import stored_features


class Standalone(nn.Module):
    """A model with `forward(x, edge_index, edge_weight=None)`, and its own state dict."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.train(model.training)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        sources, targets = edge_index
        pattern, order = Pattern.from_entries(targets, sources, (len(x), len(x)))
        weights = x.new_ones(len(order)) if edge_weight is None else edge_weight[order]
        return self.model(self.model.prepare(stored_features(x), SparseMatrix(pattern, weights)))

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        return self.model.state_dict(*arguments, **options)

    def load_state_dict(self, *arguments: Any, **options: Any) -> Any:
        return self.model.load_state_dict(*arguments, **options)


class OnArcs(Standalone):
    """A voting or smoothed model that reads kept arcs.

    It is shown what testing shows, or it would not be the model that was certified.
    """

    def __init__(self, model: Model, kept: Keep) -> None:
        super().__init__(model)
        self.kept = kept

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        weights = _array(edge_weight) if WEIGHTS in self.kept else None
        edges = EdgeList(_array(edge_index), weights, _array(edge_attr))
        kept = tuple(name for name in self.kept if name != EDGE_FEATURES or edge_attr is not None)
        arcs, _ = kept_arcs("The module's input", edges, kept)
        no_nodes = np.arange(0)
        seen = View(arcs.simple(len(x)), as_features(_array(x)), no_nodes, no_nodes, arcs)
        return self.model(self.model.prepare_view(seen, x.device))


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.detach().cpu().numpy()
