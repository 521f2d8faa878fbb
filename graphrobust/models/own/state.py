"""A user's module apart from its forward pass: its wrappers, its caches and its initial weights."""

import copy
import inspect
from itertools import filterfalse
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

_TORCHS_OWN = set(vars(nn.Module()))


def copy_of(module: Any) -> Any:
    copied = copy.deepcopy(module)
    if isinstance(copied, torch.jit.ScriptModule):
        # Its parameters are clones, whose gradients would flow to the original's.
        for parameter in copied.parameters():
            if not parameter.is_leaf:
                parameter.detach_().requires_grad_()
    return copied


def unwrapped(module: nn.Module) -> nn.Module:
    """Without what `torch.compile` and data parallelism put around it."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    inner = dict(module.named_children()).get("_orig_mod")
    return module if inner is None else unwrapped(inner)


def _is_empty(value: Any) -> bool:
    return value is None or (type(value) in (dict, list) and not value)


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_holds_arrays, value))
    return hasattr(value, "shape") or hasattr(value, "sparse_sizes")


class Caches:
    """What a layer has stored in attributes that were empty or absent when it was built.

    A layer that keeps its first graph there would answer for that graph whatever it is shown.
    """

    def __init__(self, layer: nn.Module) -> None:
        self._layer = layer
        attributes = vars(layer)
        if attributes.get("cached"):  # PyG's, which may have been run before it came here
            attributes.update({name: None for name in attributes if name.startswith("_cached_")})
        own = {name: value for name, value in attributes.items() if name not in _TORCHS_OWN}
        self._empty = {name: type(value) for name, value in own.items() if _is_empty(value)}
        self._flags = {name: value for name, value in own.items() if type(value) is bool}
        self._permanent = attributes.keys() - self._empty.keys()
        unsaved = attributes.get("_non_persistent_buffers_set", ())
        self._empty_buffers = [name for name in unsaved if layer._buffers[name] is None]

    def drop(self) -> None:
        attributes = vars(self._layer)
        others = attributes.keys() - self._permanent
        filled = [name for name in others if _holds_arrays(attributes[name])]
        for name in filled:
            if name in self._empty:
                attributes[name] = self._empty[name]()
            else:
                del attributes[name]
        for name in self._empty_buffers:
            self._layer._buffers[name] = None
        if filled:  # a flag such as `first_call` may say whether the cache is to be filled
            attributes.update(self._flags)


@torch.no_grad()
def reinitialize(module: nn.Module) -> list[str]:
    """Draw the trainable parameters afresh. Gives the names of those that nothing resets."""
    # A lazy layer draws its own when it is first called.
    waiting = {id(p) for layer in _lazy_layers(module) for p in layer.parameters(recurse=False)}
    parameters = {name: p for name, p in module.named_parameters() if id(p) not in waiting}
    before = {name: parameter.clone() for name, parameter in parameters.items()}
    for parameter in parameters.values():
        if parameter.requires_grad:
            parameter.fill_(torch.nan)  # which shows afterwards what was left out
    module.apply(_reset)  # the inner layers first, so that an outer one has the last word
    left = []
    for name, parameter in module.named_parameters():
        if name not in before:
            continue
        kept = parameter.isnan() | (not parameter.requires_grad)
        old = before[name][kept]
        parameter[kept] = old
        # What starts at a constant would be the same for every seed anyway.
        if parameter.requires_grad and len(old.unique()) > 1:
            left.append(name)
    return left


def zero_unused(module: nn.Module) -> None:
    """A lazy layer that is never called has a bias of whatever its memory held."""
    for layer in _lazy_layers(module):
        for parameter in filterfalse(is_lazy, layer.parameters(recurse=False)):
            nn.init.zeros_(parameter)


def _lazy_layers(module: nn.Module) -> list[nn.Module]:
    return [each for each in module.modules() if any(map(is_lazy, each.parameters(recurse=False)))]


def _reset(layer: nn.Module) -> None:
    parameters: list[Tensor] = list(layer.parameters())
    is_frozen = bool(parameters) and not any(p.requires_grad for p in parameters)
    method = getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None)
    if callable(method) and not is_frozen and _needs_no_arguments(method):
        method()


def _needs_no_arguments(method: Any) -> bool:
    try:
        inspect.signature(method).bind()
    except (TypeError, ValueError):
        return False
    return True
