"""What the trainer asks of a model."""

import logging
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from scipy import sparse
from torch import Tensor, nn

from graphrobust.compute.optim import Adam, ParameterGroup
from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.graphs.features import Features
from graphrobust.graphs.items import ItemNodes
from graphrobust.graphs.views import View

log = logging.getLogger(__name__)

# What a model may be meant to ignore.
EDGES, FEATURES, EDGE_VALUES = IGNORABLE = ("edges", "features", "edge-values")

NodeFeatures = Tensor | SparseMatrix
Preparer = Callable[[NodeFeatures, SparseMatrix], Any]
Loss = Callable[[Tensor], Tensor]
Propagation = Callable[[Tensor], Tensor]


class Model(nn.Module):
    """Built with the numbers of features and classes, and run as `model(model.prepare(x, a))`."""

    # Whether the adjacency meets only `@`, `normalized` and `plus_identity`. Attacks can then
    # score all pairs.
    linear_in_edges: ClassVar[bool] = True
    # Whether a new best validation accuracy marks the best epoch too, beside a new lowest loss.
    keeps_best_accuracy: ClassVar[bool] = False
    # Whether it reads a graph's kept arcs, and not only the simple undirected view.
    uses_arcs = False
    # Whether it reads the values of the very edges that it scores, which no attack can change.
    reads_own_values = False
    # Whether it reads the graph's types too. Any other model is shown a typed graph flattened.
    reads_types = False
    # Whether it is made of other models, which it shows versions of the graph.
    wraps: ClassVar[bool] = False
    # Any other change that leaves its output alone is taken for a slip.
    ignores: tuple[str, ...] = (EDGE_VALUES,)
    # The graphs or pairs that `prepare` makes it give a row for. None is a row for each node.
    items: ItemNodes | None = None

    def __init__(self) -> None:
        super().__init__()
        self.warnings: dict[str, str] = {}

    @property
    def owner(self) -> nn.Module:
        """The module whose state dict is the model's weights."""
        return self

    @property
    def path(self) -> str:
        """Either "fast", or "dense" if a user's module needed the dense features."""
        return "fast"

    def warn(self, text: str, *, is_fault: bool = False) -> None:
        """Note something of the training for its checkpoint. A fault voids the model's figures."""
        log.warning("%s", text)
        self.warnings[text] = "unsound-model" if is_fault else "training-note"

    def scoring(self, items: ItemNodes | None) -> Self:
        """From now on, `prepare` is given versions of a view that has these items."""
        self.items = items
        return self

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Any:
        """The work that depends on the graph but not on the weights, done once for each graph.

        Keep none of it on the model, or an evasion graph would never reach `forward`. It should be
        differentiable in `adjacency.values`.
        """
        raise NotImplementedError

    def prepare_view(
        self, view: View, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> Any:
        return self.scoring(view.items).prepare(*tensors_of(view, device, dtype))

    def prepare_training(self, view: View, device: torch.device) -> Any:
        seen = tensors_of(view, device)
        self.scoring(view.items).begin_training(*seen)
        return self.prepare(*seen)

    def preparer_near(self, adjacency: SparseMatrix) -> Preparer:
        """`prepare` for an attack on this graph. It may freeze what has no gradient."""
        return self.prepare

    def for_attack(self, seen: View) -> "Model":
        """The model as an attacker runs it on versions of this view. Only a wrapper differs."""
        return self.scoring(seen.items)

    def is_given_values(self, seen: View) -> bool:
        """Whether the weights or features of the view's edges reach it."""
        return self.uses_arcs and EDGE_VALUES not in self.ignores

    def admits(self, x: NodeFeatures, pattern: Pattern) -> Tensor | None:
        """Which of these edges pass the model's filter, if it has one. Attacks add no others."""
        return None

    def edge_strengths(self, x: NodeFeatures, pattern: Pattern) -> Tensor | None:
        """What the model's filter, if it has one, makes of each of these edges: 0 to 1."""
        passed = self.admits(x, pattern)
        return None if passed is None else passed.float()

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation | None:
        """How the model spreads a signal, without its weights and non-linearities, if it can say.

        Metattack aims at the model through this. `adjacency` is already multiplied by
        `edge_strengths`, and may meet only `@`, `row_sums`, `normalized` and `plus_identity`.
        """
        return None

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        """Take from the training graph what belongs with the weights."""

    def parameter_groups(self, lr: float, weight_decay: float) -> list[ParameterGroup]:
        return [ParameterGroup(list(self.parameters()), lr, weight_decay)]

    def train_epoch(self, prepared: Any, loss_of: Loss, optimizer: Adam) -> None:
        optimizer.minimize(loss_of(self(prepared)))


def tensors_of(
    view: View, device: torch.device, dtype: torch.dtype = torch.float32
) -> tuple[NodeFeatures, SparseMatrix]:
    adjacency = SparseMatrix.from_scipy(view.adjacency, device, dtype, symmetric=True)
    return node_features(view.x, device, dtype), adjacency


def as_dense(x: NodeFeatures) -> Tensor:
    if isinstance(x, Tensor):
        return x
    return x.values.new_zeros(x.shape).index_put_((x.pattern.rows, x.pattern.indices), x.values)


def node_features(
    x: Features, device: torch.device, dtype: torch.dtype = torch.float32
) -> NodeFeatures:
    if sparse.issparse(x):
        return SparseMatrix.from_scipy(x, device, dtype)
    return torch.as_tensor(x, dtype=dtype, device=device)
