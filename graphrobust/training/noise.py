"""Calling a random model at a fresh draw of its noise, however it is seeded."""

from contextlib import suppress
from typing import Any

import torch

from graphrobust.compute.runtime import running_on
from graphrobust.models.base import Model
from graphrobust.models.user.inputs import Inputs
from graphrobust.models.user.module_state import other_generators_seeded

_FIRST_SEED = 0x5EED_0000  # far from the seeds that users give to models and attacks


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
    seed = _FIRST_SEED + draw
    with running_on(device.type, None, seed), other_generators_seeded(seed):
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
