"""From stored weights back to a model that runs."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from graphrobust.compute.runtime import running_on
from graphrobust.models.base import Model
from graphrobust.models.entry import UserEntry
from graphrobust.models.signatures import Sizes
from graphrobust.models.user import UserModel
from graphrobust.training.defence import Defence
from graphrobust.training.weights import Weights, load_weights

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel


def restore_model(trained: "TrainedModel", device: torch.device) -> Model:
    info, entry = trained.info, trained.model_entry()
    defence = Defence.of(entry, info.params, info.seed)
    members = [untrained(trained, seed) for seed in defence.member_seeds]
    for member in members:
        if isinstance(member, UserModel):
            member.shortcuts_hold = trained.shortcuts_hold
    model = defence.wrapped(members)
    if isinstance(entry, UserEntry):
        _make_room(model.owner, trained.weights)
    load_weights(model.owner, trained.weights)
    return model.to(device).eval()


def untrained(trained: "TrainedModel", seed: int) -> Model:
    """The plain model as its constructor leaves it."""
    info, entry = trained.info, trained.model_entry()
    arguments = info.model_arguments
    if arguments is None:
        arguments = entry.model_arguments(info.params)
    sizes = Sizes(info.in_channels, info.out_channels, info.num_nodes)
    sizes = sizes.with_outputs(info.class_outputs)
    if not isinstance(entry, UserEntry):
        return entry.construct(arguments, sizes)
    # What a constructor draws and does not save comes out as it did in training.
    with running_on("cpu", None, seed), other_generators_seeded(seed):
        built = entry.construct(arguments, sizes)
    if isinstance(built, UserModel):
        built.takes_weights &= not info.ignores_weights
        built.class_outputs = info.class_outputs
    return built


def _make_room(module: nn.Module, weights: Weights) -> None:
    """For buffers that got their shape only in training."""
    layers = dict(module.named_modules())
    for name, tensor in weights.items():
        path, _, own_name = name.rpartition(".")
        with suppress(KeyError):  # loading reports a layer that is not there
            buffers = layers[path]._buffers
            if own_name in buffers and getattr(buffers[own_name], "shape", None) != tensor.shape:
                buffers[own_name] = tensor.clone()


@contextmanager
def other_generators_seeded(seed: int) -> Iterator[None]:
    """Python's and NumPy's global generators, which users' code draws from. Both are restored."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
