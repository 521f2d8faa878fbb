"""Built-in models for pairs: a node model is the encoder, and a decoder scores two embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from graphrobust.compute.optim import Adam, ParameterGroup
from graphrobust.compute.sparse import Pattern, SparseMatrix, row_products
from graphrobust.graphs.items import OWN_VALUES, ItemNodes
from graphrobust.models.base import Loss, Model, NodeFeatures, Preparer
from graphrobust.models.entry import ModelEntry
from graphrobust.models.layers import Dropout, Linear
from graphrobust.models.signatures import Sizes
from graphrobust.support.errors import InputError


def with_decoder(entry: ModelEntry, arguments: Mapping[str, Any], sizes: Sizes) -> Model:
    """The embeddings are as wide as the hidden layer. A model of pairs alone needs no decoder."""
    if "node" not in entry.tasks:
        return entry.load()(**arguments)
    width = arguments["hidden"]
    encoder = entry.load()(sizes.features, width, **arguments)
    if sizes.task == "link":
        return EncoderDecoder(encoder, DotProduct(width))
    return EncoderDecoder(encoder, EdgeDecoder(width, sizes, arguments["dropout"]))


@dataclass(frozen=True, eq=False)
class PreparedPairs:
    """A prepared `graph`, and the `items` to score on it. Others may be put in their place."""

    graph: Any
    items: ItemNodes | None

    def ends(self, device: torch.device) -> tuple[Tensor, Tensor]:
        assert self.items
        sources, targets = torch.tensor(self.items.pairs.T, device=device).contiguous()
        return sources, targets


def as_link_logits(scores: Tensor) -> Tensor:
    """The columns 'no link' and 'link'."""
    return torch.stack([torch.zeros_like(scores), scores], 1)


class DotProduct(nn.Module):
    """A link's logit is the product of its ends' standardised embeddings, plus a bias.

    Small features give small embeddings, where a product has no gradient to speak of. The scale
    that undoes this is fixed after training, so no flip moves a node that it does not reach.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width, eps=1e-8, momentum=0.5)
        self.bias = nn.Parameter(torch.tensor(-1.0))
        nn.init.constant_(self.norm.weight, (4 / width) ** 0.5)

    def forward(self, z: Tensor, pairs: PreparedPairs) -> Tensor:
        z, (sources, targets) = self.norm(z), pairs.ends(z.device)
        return as_link_logits(row_products(z, sources, z, targets) + self.bias)


class EdgeDecoder(nn.Module):
    """An MLP of the source, the target and the edge's own values, plus a term in their product."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int, sizes: Sizes, dropout: float) -> None:
        super().__init__()
        self.source = Linear(width, width)
        self.target = Linear(width, width, bias=False)
        self.own = Linear(sizes.edge_columns, width, bias=False) if sizes.edge_columns else None
        self.dropout = Dropout(dropout)
        self.output = Linear(width, sizes.classes)
        self.product = Linear(width, sizes.classes, bias=False)
        self.register_buffer("centre", torch.zeros(sizes.edge_columns))
        self.register_buffer("spread", torch.ones(sizes.edge_columns))

    def fit_scale(self, items: ItemNodes) -> None:
        """Amounts and dates come on any scale."""
        if self.own:
            values = torch.tensor(items.extra[OWN_VALUES]).to(self.centre)
            spread, self.centre = torch.std_mean(values, 0, correction=0)
            self.spread = torch.where(spread > 0, spread, 1)

    def forward(self, z: Tensor, pairs: PreparedPairs) -> Tensor:
        sources, targets = pairs.ends(z.device)
        hidden = self.source(z).index_select(0, sources) + self.target(z).index_select(0, targets)
        if self.own and pairs.items:
            if OWN_VALUES not in pairs.items.extra:
                raise InputError("This model reads each edge's own values. Give edge_label_attr.")
            values = torch.tensor(pairs.items.extra[OWN_VALUES]).to(z)
            hidden = hidden + self.own((values - self.centre) / self.spread)
        scores = self.output(self.dropout.relu_unscaled_(hidden), self.dropout.scale)
        return scores + self.product(z.index_select(0, sources) * z.index_select(0, targets))


class EncoderDecoder(Model):
    """It meets the graph only through its encoder, so attacks treat it as they do that."""

    def __init__(self, encoder: Model, decoder: DotProduct | EdgeDecoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.ignores = encoder.ignores
        self.warnings = encoder.warnings
        self.reads_own_values = isinstance(decoder, EdgeDecoder)

    @property
    def linear_in_edges(self) -> bool:  # type: ignore[override]
        return self.encoder.linear_in_edges

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        self.encoder.begin_training(x, adjacency)
        if isinstance(self.decoder, EdgeDecoder) and self.items:
            self.decoder.fit_scale(self.items)

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> PreparedPairs:
        return PreparedPairs(self.encoder.prepare(x, adjacency), self.items)

    def preparer_near(self, adjacency: SparseMatrix) -> Preparer:
        prepare = self.encoder.preparer_near(adjacency)
        return lambda x, changed: PreparedPairs(prepare(x, changed), self.items)

    def admits(self, x: NodeFeatures, pattern: Pattern) -> Tensor | None:
        return self.encoder.admits(x, pattern)

    def forward(self, prepared: PreparedPairs) -> Tensor:
        return self.decoder(self.encoder(prepared.graph), prepared)

    def parameter_groups(self, lr: float, weight_decay: float) -> list[ParameterGroup]:
        own = ParameterGroup(list(self.decoder.parameters()), lr, weight_decay)
        return [*self.encoder.parameter_groups(lr, weight_decay), own]

    def train_epoch(self, prepared: PreparedPairs, loss_of: Loss, optimizer: Adam) -> None:
        """The encoder takes the step, so that any penalty of its own counts."""

        def loss_of_embeddings(z: Tensor) -> Tensor:
            return loss_of(self.decoder(z, prepared))

        self.encoder.train_epoch(prepared.graph, loss_of_embeddings, optimizer)
