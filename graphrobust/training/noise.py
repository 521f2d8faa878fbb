"""Calling a random model at a fresh draw of its noise, however it is seeded."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from graphrobust.compute.runtime import running_on
from graphrobust.models.base import Model
from graphrobust.models.user.inputs import Inputs
from graphrobust.models.user.module_state import other_generators_seeded

_FIRST_SEED = 0x5EED_0000  # far from the seeds that users give to models and attacks
_DRAWING = ("rand", "bernoulli", "dropout", "uniform_", "normal_", "exponential_")


def drawn(
    model: Model,
    prepared: Any,
    draw: int,
    device: torch.device,
    shuffles: bool = True,
    spared: int = 0,
) -> torch.Tensor:
    """The output with other seeds for the global generators, and with the edges in another order.

    Noise from a fixed seed then falls on other edges. So many first and last ones are `spared`.
    """
    with seeded(model, prepared, _FIRST_SEED + draw, device):
        if not (shuffles and isinstance(prepared, Inputs)):
            return model(prepared)
        order = torch.arange(prepared.edge_index.shape[1])
        inner = order[spared : len(order) - spared]
        inner[:] = inner[torch.randperm(len(inner))]
        order = order.to(prepared.edge_index.device)
        with suppress(Exception):
            return model(prepared.at(order))
        sources, targets = prepared.edge_index  # a layer may need them to stay sorted by one end
        ends = targets if (targets.diff() >= 0).all() else sources
        return model(prepared.at(order[ends[order].argsort(stable=True)]))


@contextmanager
def seeded(model: Model, prepared: Any, seed: int, device: torch.device) -> Iterator[None]:
    """In it, all the model's noise that the order of the edges does not move follows this seed."""
    redrawing: AbstractContextManager[Any] = nullcontext()
    if isinstance(prepared, Inputs) and getattr(model.owner, "uses_node_numbers", False):
        redrawing = _EdgesRedrawn(prepared, device, seed)
    with running_on(device.type, None, seed), other_generators_seeded(seed), redrawing:
        yield


class _EdgesRedrawn(TorchFunctionMode):
    """In it, torch's draws of a number for each edge come from `seed`, whatever seed they had.

    A model that sorts its edges undoes any shuffle. Its draws for each node stay as they are, since
    no flip moves those, and an attacker can know them.
    """

    def __init__(self, inputs: Inputs, device: torch.device, seed: int) -> None:
        super().__init__()
        arcs, nodes = inputs.edge_index.shape[1], inputs.num_nodes
        self._sizes = {arcs, arcs // 2, arcs + nodes} - {nodes}
        self._device, self._seed = device, seed

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if not any(word in name for word in _DRAWING):
            return func(*args, **kwargs)
        like = args[0] if args and isinstance(args[0], torch.Tensor) else None
        usual = func(*args, **kwargs) if like is None else like
        if self._sizes.isdisjoint(usual.shape[:1]):
            return usual if like is None else func(*args, **kwargs)
        self._seed += _FIRST_SEED
        with running_on(self._device.type, None, self._seed):
            return func(*args, **{key: kwargs[key] for key in kwargs.keys() - {"generator"}})
