"""A built-in model as a module that is called as PyG's are."""

from typing import Any

from torch import Tensor, nn

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.models.base import Model
from graphrobust.models.own.lazy import stored_features


class Standalone(nn.Module):
    """`forward(x, edge_index, edge_weight=None)`, with the state dict of the model inside."""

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
