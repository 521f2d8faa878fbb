"""R-GCN: graph convolutions with weights of their own for each relation."""

import torch
from torch import Tensor, nn

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.arcs import Arcs
from graphrobust.models.base import NodeFeatures
from graphrobust.models.layers import Dropout, Linear
from graphrobust.models.signatures import Sizes
from graphrobust.models.typed import (
    RelationalModel,
    Relations,
    depths,
    for_all_nodes,
    ignorable_name,
    layers_needed,
    require_same_nodes,
    row_means,
)


class RelationalConvolution(nn.Module):
    """h·W₀ + b + Σᵣ (the mean of h over the neighbours in r)·Wᵣ, for the nodes of the `types`."""

    def __init__(
        self, inputs: int, outputs: int, ends: list[tuple[int, int]], types: set[int]
    ) -> None:
        super().__init__()
        self.types = sorted(types)
        self.ends = {number: each for number, each in enumerate(ends) if each[1] in types}
        self.own = Linear(inputs, outputs, glorot=True)
        self.linears = nn.ModuleDict(
            {str(number): Linear(inputs, outputs, bias=False, glorot=True) for number in self.ends}
        )

    def forward(
        self, hidden: dict[int, Tensor], matrices: dict[int, SparseMatrix]
    ) -> dict[int, Tensor]:
        sums = {each: self.own(hidden[each]) for each in self.types}
        for number, (source, target) in self.ends.items():
            messages = self.linears[str(number)](hidden[source])
            sums[target] = sums[target] + row_means(matrices[number], messages)
        return sums


class RGCN(RelationalModel):
    """Schlichtkrull et al. (ESWC 2018), after a linear map of each type's features.

    A layer computes only the types from which the later ones can still reach the labelled type.
    """

    def __init__(
        self, sizes: Sizes, *, hidden: int, dropout: float, layers: int, embeddings: bool
    ) -> None:
        schema = sizes.schema
        super().__init__(schema)
        needed = layers_needed(schema) if schema else [1]
        self.used = [number for number, depth in enumerate(needed) if depth <= layers]
        self.first = Linear(sizes.features, hidden, bias=False, glorot=True)
        for kind in schema.node_types if schema else ():
            # As its own layer would start, or a type with few features would be drowned out.
            nn.init.xavier_uniform_(self.first.weight[kind.columns])
        self.dropout = Dropout(dropout)
        self.layers = nn.ModuleList()
        for left in reversed(range(layers)):
            sources = {ends[0] for ends, n in zip(self.ends, needed, strict=True) if n <= left}
            outputs = hidden if left else sizes.classes
            types = {self.labelled, *sources}
            self.layers.append(RelationalConvolution(hidden, outputs, self.ends, types))
        # Each type has a bias, or if it lacks features one for each of its nodes.
        self._embedded: dict[int, int] = {}
        rows = dict.fromkeys(sorted({self.labelled, *(self.ends[k][0] for k in self.used)}), 1)
        if schema:
            far = [relation for relation, depth in depths(schema).items() if depth > layers]
            self.ignores += tuple(ignorable_name(schema, relation) for relation in far)
            for number, (name, count) in enumerate(sizes.nodes_by_type.items()):
                lacks = sizes.features_by_type and name not in sizes.features_by_type
                if embeddings and lacks and number in rows and number != self.labelled:
                    rows[number] = self._embedded[number] = count
        self.biases = nn.ParameterDict(
            {str(each): 0.01 * torch.randn(count, hidden) for each, count in rows.items()}
        )

    def prepare_typed(
        self, x: NodeFeatures, arcs: Arcs, factors: Tensor | None = None
    ) -> Relations:
        require_same_nodes("rgcn", self._embedded, arcs, "Train it with --set embeddings=false.")
        return super().prepare_typed(x, arcs, factors)

    def forward(self, graph: Relations) -> Tensor:
        mapped = self.first(self.dropout.unscaled(graph.x), self.dropout.scale)
        hidden = {
            int(each): mapped.index_select(0, graph.nodes[int(each)]) + bias
            for each, bias in self.biases.items()
        }
        *inner, last = self.layers
        for layer in inner:
            sums = layer(hidden, graph.matrices)
            hidden = {each: self.dropout(values.relu()) for each, values in sums.items()}
        scores = last(hidden, graph.matrices)[self.labelled]
        return for_all_nodes(scores, graph.nodes[self.labelled], len(mapped))
