"""The features and edges of one graph, in the forms that a user's module may ask for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrobust.compute.sparse import SparseMatrix, degree_power
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.batches import INTEGER_X
from graphrobust.graphs.items import OWN_VALUES, ItemNodes
from graphrobust.models.base import NodeFeatures, as_dense
from graphrobust.models.user.lazy_features import Formation, LazyFeatures
from graphrobust.support.memory import require_memory

WIDE = 256  # from this many dense features on, multiplying before passing messages pays
# The arguments that say what to score, each with the tasks that have it.
OF_ITEMS = {"batch": ("graph",), "edge_label_index": ("link", "edge"), "edge_label_attr": ("edge",)}


class _Reused:
    """A tensor that is made once, and again whenever a module has changed it in place."""

    def __init__(self, make: Callable[[], Tensor]) -> None:
        self._make = make
        self._tensor: Tensor | None = None
        self._version = 0

    def get(self) -> Tensor:
        tensor = self._tensor
        if tensor is None or tensor._version != self._version or tensor.requires_grad:
            with torch.inference_mode(False):  # or the tensor would not count its changes
                tensor = self._tensor = self._make()
            self._version = tensor._version
        return tensor


class Features:
    """The features, and a dense copy that a module may change, unlike the `stored` ones."""

    def __init__(self, stored: NodeFeatures) -> None:
        self.stored = stored
        self.values = stored if isinstance(stored, Tensor) else stored.values
        self._dense = _Reused(self._copy)

    @property
    def can_stay_unformed(self) -> bool:
        if isinstance(self.stored, Tensor):
            return self.stored.shape[1] >= WIDE and not self.stored.requires_grad
        return self.stored.constant

    def dense(self) -> Any:
        return self._dense.get()

    def lazy(self, formation: Formation) -> Any:
        """Unformed, if they can stay so."""
        return LazyFeatures.of(self.stored, formation) if self.can_stay_unformed else self.dense()

    def afresh(self) -> "Features":
        """With a dense copy of their own."""
        return Features(self.stored)

    def beside(self, array: Any) -> Tensor:
        """A copy on the features' device, and in their precision unless it holds whole numbers."""
        tensor = torch.as_tensor(array)
        dtype = self.values.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.to(self.values.device, dtype, copy=True)

    def _copy(self) -> Tensor:
        if isinstance(self.stored, Tensor):
            return self.stored.clone()
        nodes, width = self.stored.shape
        require_memory(
            4 * nodes * width,
            f"A dense matrix of {nodes:,} × {width:,} features",
            "Begin the model with a linear layer, which keeps them sparse.",
            self.values.device,
        )
        return as_dense(self.stored)


@dataclass(frozen=True, eq=False)
class Inputs:
    """One graph as PyG's tensors. `edge_index` has the sources and then the targets.

    `edge_weight` is None if all are 1. `items` are those to score, if they are not the nodes.
    """

    features: Features
    edge_index: Tensor
    edge_weight: Tensor | None = None
    edge_attr: Tensor | None = None
    items: ItemNodes | None = field(default=None, kw_only=True)
    _matrices: dict[tuple[str, bool], _Reused] = field(default_factory=dict, init=False)

    @staticmethod
    def of_adjacency(features: Features, adjacency: SparseMatrix, weighted: bool) -> "Inputs":
        """Weights are passed on only where an attack wants their gradient."""
        # A row of the adjacency lists the sources of its node's messages.
        edge_index = torch.stack([adjacency.pattern.indices, adjacency.pattern.rows]).long()
        if weighted and not adjacency.constant:
            return Inputs(features, edge_index, adjacency.values)
        present = adjacency.values > 0
        return Inputs(features, edge_index if present.all() else edge_index[:, present])

    @staticmethod
    def of_arcs(features: Features, arcs: Arcs, weighted: bool, with_attr: bool) -> "Inputs":
        arrays = [arcs.weights if weighted else None, arcs.edge_attr if with_attr else None]
        weights, attr = (None if each is None else features.beside(each) for each in arrays)
        return Inputs(features, features.beside(arcs.index), weights, attr)

    def with_each_edge(self, edge_attr: Tensor) -> "Inputs":
        """With this single row of features on every edge."""
        rows = edge_attr.repeat_interleave(self.edge_index.shape[1], dim=0)
        return replace(self, edge_attr=self.features.beside(rows))

    def at(self, places: Tensor) -> "Inputs":
        """With only the edges at these places, in this order."""
        values = [
            each if each is None else each[places] for each in (self.edge_weight, self.edge_attr)
        ]
        return Inputs(self.features, self.edge_index[:, places], *values, items=self.items)

    def reordered(self) -> "Inputs":
        """The same edges in another order. They stay sorted by the same end, as layers may need."""
        sources, targets = self.edge_index.cpu()
        shuffled = torch.randperm(len(sources), generator=torch.Generator().manual_seed(0))
        ends = targets if (targets.diff() >= 0).all() else sources
        return self.at(shuffled[ends[shuffled].argsort(stable=True)].to(self.edge_index.device))

    @property
    def num_nodes(self) -> int:
        return self.features.stored.shape[0]

    @property
    def dtype(self) -> torch.dtype:
        return self.features.values.dtype

    def weights(self) -> Tensor:
        if self.edge_weight is not None:
            return self.edge_weight
        return self.features.beside(torch.ones(self.edge_index.shape[1]))

    def argument(self, name: str, *, required: bool = False) -> Any:
        """The value for an argument of `forward`, or None if the graph has none."""
        if name in OF_ITEMS:
            return self.of_items().get(name)
        return self.weights() if required and name == "edge_weight" else getattr(self, name, None)

    def of_items(self) -> dict[str, Tensor]:
        """What PyG's modules are told of the items, under its names."""
        if self.items is None:
            return {}
        if self.items.task in OF_ITEMS["batch"]:
            arrays = {"batch": self.items.batch, "ptr": self.items.starts}
            return {name: self.features.beside(array) for name, array in arrays.items()}
        own = {"edge_label_index": np.ascontiguousarray(self.items.pairs.T)}
        if OWN_VALUES in self.items.extra:
            own["edge_label_attr"] = self.items.extra[OWN_VALUES]
        return {name: self.features.beside(array) for name, array in own.items()}

    def as_given(self, x: Any) -> Any:
        """The features as integers, if they came so: an embedding takes no others."""
        return x.long() if self.items and INTEGER_X in self.items.extra else x

    def as_data(self, x: Any) -> Any:
        from torch_geometric.data import Batch, Data

        is_batch = self.items is not None and self.items.task == "graph"
        data = (Batch if is_batch else Data)(
            x=x, edge_index=self.edge_index, edge_attr=self.edge_attr
        )
        data.edge_weight = self.edge_weight
        return data.update(self.of_items())

    def matrix(self, graph_input: str, transposed: bool = False) -> Tensor:
        """The adjacency in a form of --graph-input, with a row for each source."""
        key = (graph_input, transposed)
        if key not in self._matrices:
            parts = (self.edge_index, self.weights(), self.num_nodes)
            self._matrices[key] = _Reused(lambda: _matrix(*parts, *key))
        return self._matrices[key].get()


def typical_edge(arcs: Arcs) -> Tensor:
    """The `edge_attr` that a new arc would get, as a single row."""
    assert arcs.new_features is not None
    return torch.as_tensor(replace(arcs, features=arcs.new_features[None]).edge_attr)


def _matrix(
    index: Tensor, weights: Tensor, nodes: int, graph_input: str, transposed: bool
) -> Tensor:
    if graph_input.endswith("normalized"):
        loops = torch.arange(nodes, device=index.device).expand(2, -1)
        index = torch.cat([index, loops], 1)
        weights = torch.cat([weights, weights.new_ones(nodes)])
        scale = degree_power(weights.new_zeros(nodes).index_add(0, index[1], weights), -0.5)
        weights = scale[index[0]] * weights * scale[index[1]]
    if transposed:
        index = index.flip(0)
    if graph_input.startswith("sparse"):
        shape = (nodes, nodes)
        return torch.sparse_coo_tensor(index, weights, shape, check_invariants=False).coalesce()
    require_memory(
        8 * nodes**2,
        f"A dense adjacency of {nodes:,} nodes",
        "Use --graph-input sparse.",
        index.device,
    )
    return weights.new_zeros(nodes, nodes).index_put_(tuple(index), weights, accumulate=True)
