"""From stored weights back to a model that runs. Other layers go through `ModelUnderTest`."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import nn

from graphrobust.compute.runtime import running_on
from graphrobust.models import MODELS, model_entry
from graphrobust.models.base import Model
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.models.user import UserModel
from graphrobust.models.user.module_state import other_generators_seeded
from graphrobust.models.user.predictor import PredictorModel
from graphrobust.support.errors import InputError
from graphrobust.support.user_code import names_users_own
from graphrobust.training.defence import Defence
from graphrobust.training.info import TrainingInfo
from graphrobust.training.weights import Weights, load_weights


class CallCount:
    """How often the instances of a model were called."""

    def __init__(self) -> None:
        self._calls = 0

    def watch(self, module: nn.Module) -> None:
        def count(*_: Any) -> None:
            self._calls += 1

        # TorchScript's modules refuse their own method of this name, and yet run the hook.
        nn.Module.register_forward_pre_hook(module, count)

    def take(self) -> int:
        """Those since it was last asked."""
        calls, self._calls = self._calls, 0
        return calls


@dataclass(frozen=True, eq=False, repr=False)
class StoredModel:
    """All that is needed to rebuild a trained model. `TrainedModel` describes the fields."""

    info: TrainingInfo
    weights: Weights
    twin_weights: Weights | None = None
    entry: ModelEntry | None = None
    target_weights: tuple[Weights, ...] = ()
    _calls: CallCount | None = field(default=None, kw_only=True)

    def counted(self) -> tuple[Self, CallCount]:
        """The same model, and a count of its calls. One that votes is called for each vote."""
        calls = CallCount()
        return replace(self, _calls=calls), calls

    @cached_property
    def shortcuts_hold(self) -> dict[tuple[bool, bool], bool]:
        """What its instances have found out about the fast path, so that one of them checks it."""
        return {}

    def model_entry(self) -> ModelEntry:
        """A user's class is never taken from the file, where anyone could have named any code."""
        if self.entry is None and names_users_own(self.info.model):
            raise InputError(
                f"This checkpoint is of a user's own model, {self.info.model}. If you trust that "
                "code, name it again: `--model` on the command line, or load(path, model=...) in "
                "Python."
            )
        entry = model_entry(self.entry or MODELS[self.info.model], None, self.info.graph_input)
        if self.info.answers:
            entry = entry.as_predictor(self.info.params)
        return entry.hardened_by(self.info.hardening)


def restore_model(trained: StoredModel, device: torch.device) -> Model:
    """A new instance with these weights, inside its wrapper if it has one, in eval mode."""
    info, entry = trained.info, trained.model_entry()
    defence = Defence.of(entry, info.params, info.seed)
    members = [untrained(trained, seed) for seed in defence.member_seeds]
    for member in members:
        if isinstance(member, UserModel):
            member.shortcuts_hold = trained.shortcuts_hold
        if trained._calls:
            trained._calls.watch(member.module if isinstance(member, UserModel) else member.owner)
    model = defence.wrapped(members)
    if isinstance(entry, UserEntry):
        _make_room(model.owner, trained.weights)
    load_weights(model.owner, trained.weights)
    return model.to(device).eval()


def inner_model(trained: StoredModel, device: torch.device) -> Model:
    """The model as attacks run it, or the first of those inside its wrapper."""
    model: Any = restore_model(trained, device).requires_grad_(False)
    return model.member(0) if model.wraps else model


def untrained(trained: StoredModel, seed: int) -> Model:
    """The plain model as its constructor leaves it."""
    info, entry = trained.info, trained.model_entry()
    arguments = info.model_arguments
    if arguments is None:
        arguments = entry.model_arguments(info.params)
    if not isinstance(entry, UserEntry):
        return entry.construct(arguments, info.sizes)
    # What a constructor draws and does not save comes out as it did in training.
    with running_on("cpu", None, seed), other_generators_seeded(seed):
        built = entry.construct(arguments, info.sizes)
    if isinstance(built, UserModel):
        built.takes_weights &= not info.ignores_weights
        built.class_outputs = info.class_outputs
    if isinstance(built, PredictorModel) and info.answers:
        built.gives_probability = info.answers.gives_probability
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
