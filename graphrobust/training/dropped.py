"""Refusing a model that asks for an attribute which its graph dropped: it would run without."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from graphrobust.data.dropped import DROPPED, KEPT_BY
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import view
from graphrobust.models.base import Model
from graphrobust.models.user import UserModel
from graphrobust.support.errors import InputError
from graphrobust.training.restoring import restore_model

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel


def require_nothing_dropped(graph: Graph, build: Callable[[], Model], *, is_given: bool) -> None:
    """`build` makes a model to try. One trained here never learnt to need the edges' values."""
    names = [
        name for name in graph.origin.settings.get(DROPPED, ()) if is_given or name not in KEPT_BY
    ]
    if not names:
        return
    with torch.random.fork_rng(devices=[]):
        users = (each for each in build().modules() if isinstance(each, UserModel))
        model = next(users, None)
        asked = _asked_for(model, graph, names) if model else []
    if model and asked:
        raise InputError(
            f"{model.name} asks for '{asked[0]}', which the graph dropped from its PyG Data, so "
            f"it would be scored without. {_remedy(asked[0])} If the model does not need it, "
            f"`del data.{asked[0]}` first."
        )


def require_inputs_of(trained: "TrainedModel", graph: Graph) -> None:
    """The same for a model that is trained already, perhaps on another graph."""
    build = partial(restore_model, trained, torch.device("cpu"))
    require_nothing_dropped(graph, build, is_given=trained.info.imported)


def _remedy(name: str) -> str:
    if name in KEPT_BY:
        return f"Make the graph with Graph.from_pyg(data, keep='{KEPT_BY[name]}')."
    return (
        "Make a node's values columns of x, or an edge's values edge_attr with "
        "keep='directions,edge-features', and let forward read them there."
    )


def _asked_for(model: UserModel, graph: Graph, names: Sequence[str]) -> list[str]:
    """Those that `forward` has as arguments, or looks up on its `Data`."""
    calling, asked = model.calling, []
    with suppress(ValueError):  # TorchScript's may have no signature
        asked = list(inspect.signature(model.module.forward).parameters)[len(calling.roles) :]
    asked = [name for name in asked if name not in KEPT_BY or calling.takes(name)]
    if "data" in calling.roles:
        # It may well fail for want of the attribute, and any other fault shows in the real run.
        with suppress(Exception), torch.no_grad():
            inputs = model.eval().prepare_view(view(graph, "test"), torch.device("cpu"))
            (data,), named = calling.arguments(inputs.features.dense(), inputs)
            names = [name for name in names if name not in data]
            model.module(_watched(data, asked.append), **named)
    return [name for name in names if name in asked]


def _watched(data: Any, note: Callable[[str], None]) -> Any:
    """The same `Data`, which notes each name that is looked up."""
    from torch_geometric.data import Data

    class Watched(Data):
        def __getattribute__(self, name: str) -> Any:
            note(name)
            return super().__getattribute__(name)

        def __getitem__(self, name: str) -> Any:
            note(name)
            return super().__getitem__(name)

        def __contains__(self, name: str) -> bool:
            note(name)
            return super().__contains__(name)

    return Watched(**data.to_dict())
