"""How a model is registered, and how the user's own is named. Nothing here imports torch until it must."""

import copy
import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.params import Count, NonNegative, Param, Positive, literal
from graphrobust.support.registry import Entry

if TYPE_CHECKING:
    from graphrobust.models.base import Model

EPOCHS = Param("epochs", Count, 200, "most epochs to train")
PATIENCE = Param(
    "patience", Count, 30, "stop after this many epochs without a lower validation loss"
)
LR = Param("lr", Positive, 0.01, "Adam's learning rate")
WEIGHT_DECAY = Param("weight_decay", NonNegative, 5e-4, "L2 penalty on the weights")
TRAINER = (EPOCHS, PATIENCE, LR, WEIGHT_DECAY)
_FOR_TRAINER = {param.name for param in TRAINER}


@dataclass(frozen=True)
class ModelEntry(Entry):
    """A model's registration. The trainer's own settings are added to its `params`; `grid` is for tuning."""

    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    implied: Mapping[str, Any] = field(default_factory=dict)
    needs_features: bool = False
    learns_its_graph: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "params", tuple({p.name: p for p in TRAINER + self.params}.values())
        )

    def build(self, params: Mapping[str, Any], in_channels: int, out_channels: int) -> "Model":
        return self.load()(in_channels, out_channels, **_for_model(params))

    def require_applicable(self, graph: Graph, threat: str | None) -> None:
        if self.needs_features and not graph.num_features:
            raise NotApplicableError(
                f"{self.name} compares features, and {graph.origin.dataset} has none, so it would drop every edge."
            )
        self.require_threat("evasion" if graph.split.inductive else threat)

    def require_threat(self, threat: str | None) -> None:
        if self.learns_its_graph and threat == "evasion":
            raise NotApplicableError(
                f"{self.name} learns a structure that belongs to its training graph, so it cannot be shown another, "
                "as evasion and inductive splits do. Use poisoning on a transductive split."
            )


@dataclass(frozen=True)
class UserEntry(ModelEntry):
    """`given` is the class or module itself, where the user passed that and not its name."""

    given: Any = None

    def load(self) -> Any:
        return super().load() if self.given is None else self.given

    @property
    def keys(self) -> list[str]:
        return [*super().keys, *inspect.signature(self.load()).parameters]

    def accepts_any(self) -> bool:
        return any(
            p.kind is p.VAR_KEYWORD for p in inspect.signature(self.load()).parameters.values()
        )

    def resolve(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The constructor's arguments pass unchecked, as the Python values that they spell."""
        own = {key: literal(value) for key, value in _for_model(given or {}).items()}
        if own and self.given is not None and not isinstance(self.given, type):
            raise InputError(
                f"{self.name} is already built, so it cannot take '{next(iter(own))}'. Pass its class."
            )
        try:
            own = json.loads(json.dumps(own, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The parameters of {self.name} are stored as JSON ({error}). Pass a built module."
            ) from None
        return (
            super().resolve({key: value for key, value in (given or {}).items() if key not in own})
            | own
        )

    def build(self, params: Mapping[str, Any], in_channels: int, out_channels: int) -> "Model":
        from torch import nn

        from graphrobust.models.user import UserModel

        made = self.load()
        if isinstance(made, nn.Module):
            return UserModel(self.name, copy.deepcopy(made), out_channels)
        try:
            module = made(
                **{"in_channels": in_channels, "out_channels": out_channels, **_for_model(params)}
            )
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Cannot build {self.name}: {error}. It gets in_channels, out_channels and the values of --set."
            ) from error
        return UserModel(self.name, module, out_channels)


def _for_model(params: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in params.items() if key.lower() not in _FOR_TRAINER}
