"""HAN: attention over the nodes at the end of each metapath, and then over the metapaths.

The ends of a metapath such as author-paper-term-paper-author are nearly all pairs of authors, so
they are never listed. With exp(s) + exp(0.2 s) in place of the larger of the two, which is what
exp(LeakyReLU(s)) is, the attention is a sum of two products of a factor for each end. Each is then
passed along the metapath's relations, at the cost of their edges.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.schema import Schema
from graphrobust.models.layers import Dropout, Linear
from graphrobust.models.signatures import Sizes
from graphrobust.models.typed import (
    RelationalModel,
    Relations,
    for_all_nodes,
    ignorable_name,
    row_means,
)
from graphrobust.support.errors import InputError, NotApplicableError

# Steps from the labelled type: each a relation, and whether it is walked from source to target.
Metapath = tuple[tuple[int, bool], ...]

_SLOPES = (1.0, 0.2)
_SMALLEST = 1e-30


def metapaths(schema: Schema) -> list[Metapath]:
    """For each relation, the shortest way from the labelled type through it and back."""
    steps = []
    for relation in schema.relations:
        each = schema.edge_types[relation]
        steps.append((each.target, (relation, False), each.source))
        if schema.ordered[relation] or each.source != each.target:
            steps.append((each.source, (relation, True), each.target))
    ways: dict[int, Metapath] = {schema.labelled: ()}
    for length in range(len(schema.node_types)):
        for start, step, end in steps:
            if start in ways and len(ways[start]) == length:
                ways.setdefault(end, (*ways[start], step))
    found = []
    for start, step, end in steps:
        if start in ways and len(ways[start]) <= len(ways[end]):
            out = (*ways[start], step)
            back = out if len(ways[end]) > len(ways[start]) else ways[end]
            found.append((*out, *((relation, not along) for relation, along in reversed(back))))
    return found


class HAN(RelationalModel):
    """Wang et al. (WWW 2019). A node's share in the attention is weighted by a walk's chance."""

    def __init__(self, sizes: Sizes, *, hidden: int, dropout: float, heads: int) -> None:
        schema = sizes.schema
        super().__init__(schema)
        if hidden % heads:
            raise InputError(
                f"han shares its {hidden} hidden units among {heads} heads. Make hidden a multiple."
            )
        self.metapaths = metapaths(schema) if schema else [((0, False),)]
        self.used = sorted({relation for path in self.metapaths for relation, _ in path})
        if schema:
            name, widths = schema.node_types[schema.labelled].name, sizes.features_by_type
            if not self.metapaths or (widths and name not in widths):
                lacking = "features" if self.metapaths else "relation"
                raise NotApplicableError(
                    f"han passes the labelled nodes' features along metapaths, and '{name}' has no "
                    f"{lacking}. Use rgcn."
                )
            apart = [relation for relation in schema.relations if relation not in self.used]
            self.ignores += tuple(ignorable_name(schema, relation) for relation in apart)
        self.first = Linear(sizes.features, hidden, glorot=True)
        bound = (6 / (heads + hidden // heads)) ** 0.5
        shape = (len(self.metapaths), 2, 1, heads, hidden // heads)
        self.attention = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.semantic = Linear(hidden, hidden, glorot=True)
        self.query = Linear(hidden, 1, bias=False, glorot=True)
        self.last = Linear(hidden, sizes.classes, glorot=True)
        self.dropout = Dropout(dropout)
        self.heads = heads

    def forward(self, graph: Relations) -> Tensor:
        labelled = graph.nodes[self.labelled]
        mapped = self.first(self.dropout.unscaled(graph.x), self.dropout.scale)
        values = mapped.index_select(0, labelled).unflatten(1, (self.heads, -1))
        by_metapath = []
        for path, attention in zip(self.metapaths, self.attention, strict=True):
            steps = [graph.matrices[k].T if along else graph.matrices[k] for k, along in path]
            by_metapath.append(elu(_attended(steps, values, *(values * attention).sum(-1))))
        stacked = torch.stack(by_metapath)
        merits = self.query(self.semantic(stacked.flatten(0, 1)).tanh())
        shares = merits.view(len(stacked), -1).mean(1).softmax(0)
        mixed = (shares[:, None, None] * stacked).sum(0)
        scores = self.last(self.dropout.unscaled(mixed), self.dropout.scale)
        return for_all_nodes(scores, labelled, len(mapped))


def _attended(steps: list[SparseMatrix], values: Tensor, own: Tensor, other: Tensor) -> Tensor:
    """The mean of `values` at a walk's end, by the weights for s = own + other there."""
    slopes = values.new_tensor(_SLOPES)[:, None]
    top = other.detach().amax(0)  # taken out of one factor and put into the other
    at_end = (slopes * (other - top)[:, None]).exp()
    at_start = (slopes * (own + top)[:, None]).softmax(1)
    counted = torch.cat([values, torch.ones_like(values[..., :1])], -1)
    signal = at_end[..., None] * counted[:, None]
    sums = (at_start[..., None] * _walked(steps, signal.flatten(1)).view_as(signal)).sum(1)
    return (sums[..., :-1] / sums[..., -1:].clamp_min(_SMALLEST)).flatten(1)


def _walked(steps: list[SparseMatrix], signal: Tensor) -> Tensor:
    """The signal at the walks' ends, summed over the first step. To stay is one more of those."""
    far = signal
    for step in reversed(steps[1:]):
        far = row_means(step, far)
    return steps[0] @ far + signal
