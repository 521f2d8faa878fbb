"""Which of the edges' weights and features a user's module really reads."""

from dataclasses import replace

import torch

from graphrobust.data.kept import DIRECTIONS, WEIGHTS
from graphrobust.models.own.inputs import Inputs
from graphrobust.models.user import UserModel


@torch.no_grad()
def reads_kept(model: UserModel, inputs: Inputs, kept: str) -> bool:
    """Whether the output depends on this part of the arcs. A signature alone cannot tell."""
    if kept == DIRECTIONS:
        return model.calling.roles != ("x",)
    field = "edge_weight" if kept == WEIGHTS else "edge_attr"
    values = getattr(inputs, field)
    if values is None:
        return False
    if not len(values) or bool((values == values[0]).all()):
        return True
    shuffled = values[torch.randperm(len(values), generator=torch.Generator().manual_seed(0))]
    return not _alike(model.eval()(inputs), model(replace(inputs, **{field: shuffled})))


@torch.no_grad()
def ignores_weights(model: UserModel, inputs: Inputs) -> bool:
    """Whether a module that is given a whole `Data` leaves its `edge_weight` unread."""
    if "data" not in model.calling.roles:
        return False
    ramp = inputs.features.beside(torch.linspace(0.1, 2, inputs.edge_index.shape[1]))
    return _alike(model.eval()(inputs), model(replace(inputs, edge_weight=ramp)))


def _alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Up to rounding, since a GPU sums a node's messages in another order at each call."""
    return torch.allclose(first, second, rtol=1e-5, atol=1e-5 * float(first.abs().mean()))
