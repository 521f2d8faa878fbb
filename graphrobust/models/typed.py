"""What the models that read types share: how they get the arcs, and how far a relation reaches."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.schema import Schema
from graphrobust.graphs.views import View
from graphrobust.metrics.scores import are_probabilities
from graphrobust.models.base import IGNORABLE, Model, NodeFeatures, tensors_of
from graphrobust.support.errors import NotApplicableError, first_few


class TypedModel(Model):
    """A model that, if it `reads_types`, gets a typed graph's arcs and scores its labelled type."""

    linear_in_edges = False

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix, arcs: Arcs | None = None) -> Any:
        """`arcs` take the place of `adjacency`, which is their simple view."""
        if not self.reads_types:
            return self.prepare_untyped(x, adjacency, arcs)
        if arcs is None or arcs.schema is None:
            raise NotApplicableError(
                "This model reads the graph's types, and the method shows it a graph without them. "
                "Use --method search."
            )
        return self.prepare_typed(x, arcs)

    def prepare_untyped(self, x: NodeFeatures, adjacency: SparseMatrix, arcs: Arcs | None) -> Any:
        raise NotImplementedError

    def prepare_typed(self, x: NodeFeatures, arcs: Arcs, factors: Tensor | None = None) -> Any:
        """`factors` has one for each arc, with 0 for an absent one."""
        raise NotImplementedError

    def prepare_view(
        self, view: View, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> Any:
        return self.scoring(view.items).prepare(*tensors_of(view, device, dtype), view.arcs)

    def scaled_output(self, x: NodeFeatures, arcs: Arcs, factors: Tensor) -> Tensor:
        """The output, differentiable in a factor on each arc."""
        return self(self.prepare_typed(x, arcs, factors))


def layers_needed(schema: Schema) -> list[float]:
    """For each edge type, the layers that its messages need to reach the labelled type."""
    away = {schema.labelled: 0}
    for layers in range(len(schema.node_types)):
        for each in schema.edge_types:
            if away.get(each.target) == layers:
                away.setdefault(each.source, layers + 1)
    return [away.get(each.target, math.inf) + 1 for each in schema.edge_types]


def depths(schema: Schema) -> dict[int, float]:
    """For each relation, the layers that a model needs to be moved by it or its reverse."""
    needed = layers_needed(schema)
    reverses = {relation: schema.edge_types[relation].reverse for relation in schema.relations}
    return {
        relation: min(needed[relation], math.inf if reverse is None else needed[reverse])
        for relation, reverse in reverses.items()
    }


def ignorable_name(schema: Schema, relation: int) -> str:
    """A relation as a word of `ignores`, where one that is called "features" would mislead."""
    name = schema.relation_name(relation)
    return ":".join(schema.metadata[1][relation]) if name.lower() in IGNORABLE else name


def type_difference(
    trained: Schema, other: Schema | None, reads_values: bool = False
) -> str | None:
    """What a model of one schema would misread in the other. It may read the edges' values."""
    if other is None:
        return "this graph has none"

    def outline(schema: Schema) -> dict[str, list[str]]:
        names, triples = schema.metadata
        relations = [":".join(triple) for triple in triples]
        nodes = list(zip(names, schema.node_types, strict=True))
        edges = list(zip(relations, schema.edge_types, strict=True))
        valued = edges if reads_values else []
        return {
            "node types": names,
            "labelled type": [names[schema.labelled]],
            "relations": relations,
            "features": [f"{name} {kind.stop - kind.start}" for name, kind in nodes],
            "columns": [f"{name} from {kind.start}" for name, kind in nodes],
            "numbers in edge_type": [f"{name} {kind.number}" for name, kind in edges],
            "edge weights": [name for name, kind in valued if kind.weighted],
            "edge features": [f"{name} {kind.stop - kind.start}" for name, kind in valued],
        }

    for (part, then), now in zip(outline(trained).items(), outline(other).values(), strict=True):
        if then != now:
            lost, gained = ([e for e in a if e not in b] for a, b in ((then, now), (now, then)))
            if not (lost or gained):
                return f"the {part} were in the order {first_few(then)}"
            return f"in {part}, it had {first_few(lost)} where this has {first_few(gained)}"
    return None


def require_same_nodes(model: str, counts: dict[int, int], arcs: Arcs, remedy: str) -> None:
    """An embedding would give its rows to other nodes, and nothing need fail to show that."""
    assert arcs.schema
    for node_type, own in counts.items():
        if (found := len(arcs.nodes_of(node_type))) != own:
            raise NotApplicableError(
                f"{model} has an embedding for each of {own:,} "
                f"'{arcs.schema.node_types[node_type].name}' nodes, and is shown {found:,}. Other "
                f"graphs, new nodes and inductive splits do not apply to it. {remedy}"
            )


def for_all_nodes(scores: Tensor, labelled: Tensor, nodes: int) -> Tensor:
    """The labelled type's scores, with the same score for every class at the other nodes."""
    if len(scores) == nodes:
        return scores
    classes = scores.shape[1]
    is_share = len(scores) and are_probabilities(scores.detach().float().cpu().numpy())
    rest = scores.new_full((nodes, classes), 1 / classes if is_share else 0)
    return rest.index_copy(0, labelled, scores)


class Relations(NamedTuple):
    """A graph as a matrix for each edge type, with a row for each node of its target type."""

    x: NodeFeatures
    nodes: list[Tensor]
    matrices: dict[int, SparseMatrix]


class RelationalModel(TypedModel):
    """A built-in one. To it, a graph without types has one type and one relation.

    `used` are the edge types that it needs.
    """

    used: list[int]

    def __init__(self, schema: Schema | None) -> None:
        super().__init__()
        self.reads_types = self.uses_arcs = schema is not None
        self.labelled = schema.labelled if schema else 0
        self.ends = [(e.source, e.target) for e in schema.edge_types] if schema else [(0, 0)]

    def prepare_untyped(
        self, x: NodeFeatures, adjacency: SparseMatrix, arcs: Arcs | None
    ) -> Relations:
        nodes = torch.arange(adjacency.shape[0], device=adjacency.values.device)
        return Relations(x, [nodes], {0: adjacency})

    def prepare_training(self, view: View, device: torch.device) -> Relations:
        return self.prepare_view(view, device)

    def prepare_typed(
        self, x: NodeFeatures, arcs: Arcs, factors: Tensor | None = None
    ) -> Relations:
        assert arcs.schema
        like = x if isinstance(x, Tensor) else x.values
        types = range(len(arcs.schema.node_types))
        nodes = [torch.as_tensor(arcs.nodes_of(each), device=like.device) for each in types]
        matrices = {}
        for number in self.used:
            places, index = arcs.of_type(number)[:2]
            sources, targets = torch.as_tensor(index, dtype=torch.int32, device=like.device)
            width, height = (len(nodes[each]) for each in self.ends[number])
            pattern, order = Pattern.from_entries(targets, sources, (height, width))
            values = like.new_ones(len(order))
            if factors is not None:
                values = factors[torch.as_tensor(places, device=like.device)][order]
            matrices[number] = SparseMatrix(pattern, values)
        return Relations(x, nodes, matrices)


def row_means(matrix: SparseMatrix, signal: Tensor) -> Tensor:
    """A row that sums to less than 1 is left so, and an edge then fades with its weight."""
    degrees = matrix.row_sums()
    return (matrix @ signal) / degrees.where(degrees > 1, 1)[:, None]
