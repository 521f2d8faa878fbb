"""A user's module apart from its forward pass: its wrappers, caches and initial weights.

Some modules set values only in a method of their own, such as DeepRobust's `fit()`. Nothing calls
such a method, so parameters stay unset and attributes stay None, and the errors here say so.
"""

import copy
import dis
import inspect
import logging
import random
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from graphrobust.support.errors import InputError, first_few

log = logging.getLogger(__name__)

_TORCHS_OWN = set(vars(nn.Module()))
_STATEMENTS = ("ignores", "uses_node_numbers")
_LIBRARIES = ("torch.", "torch_geometric.")
_RECIPE = "The manual's page 'DeepRobust's models' has examples."


def copy_of(module: Any) -> Any:
    copied = copy.deepcopy(module)
    if isinstance(copied, torch.fx.GraphModule):  # its copy has only what its code reads
        vars(copied).update({key: vars(module)[key] for key in _STATEMENTS if key in vars(module)})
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


@contextmanager
def unset_as_nan() -> Iterator[None]:
    """In the block, a tensor that is made without values holds NaN, and not stray numbers."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(before or "warn")  # in which torch fills new tensors
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


@contextmanager
def blaming_unset(name: str, module: nn.Module) -> Iterator[None]:
    """Around the training of a module built under `unset_as_nan`: name the cause of its NaNs."""
    unset = _holding_nan(module)
    if not unset:
        yield
        return

    def require_unharmed(cause: Exception | None = None) -> None:
        now = _holding_nan(module)
        others = dict(module.named_parameters()).keys() - unset
        if now and (not others or now.keys() & others):
            method = "initialize()" if hasattr(module, "initialize") else "the method that does"
            raise InputError(
                f"{name} is built without values in {first_few(list(unset))}, so training gives "
                f"NaN. Set them at the end of its constructor, or call {method} there. {_RECIPE}"
            ) from cause

    try:
        yield
    except Exception as error:
        require_unharmed(error)
        raise
    require_unharmed()
    unused = {key: p for key, p in _holding_nan(module).items() if isinstance(p, nn.Parameter)}
    if unused:
        log.info("%s never sets or uses %s. They are stored as 0.", name, first_few(list(unused)))
    for parameter in unused.values():
        parameter.detach().nan_to_num_(0)


def _holding_nan(module: nn.Module) -> dict[str, Tensor]:
    """A lazy layer is left out, since it sets its own when it is first called."""
    found: dict[str, Tensor] = {}
    for path, layer in module.named_modules():
        own = dict([*layer.named_parameters(path, False), *layer.named_buffers(path, False)])
        if not any(map(is_lazy, own.values())):
            found |= {
                key: tensor
                for key, tensor in own.items()
                if tensor.layout is torch.strided and tensor.isnan().any()
            }
    return found


def unset_behind(error: Exception) -> str | None:
    """What a failed `forward` read, and only another method would have set."""
    if "NoneType" not in str(error) and not isinstance(error, AttributeError):
        return None
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        owner = frame.f_locals.get("self")
        if isinstance(owner, nn.Module) and (found := unset_read_by(frame.f_code, owner)):
            return found
    return None


def unset_read_by(code: CodeType | None, module: nn.Module) -> str | None:
    """A sentence on the empty attributes that this code reads, and the method that sets them."""
    if code is None:
        return None
    read = _attributes(code, "LOAD_ATTR", "LOAD_METHOD") - _attributes(code, "STORE_ATTR")
    empty = {name for name in read if getattr(module, name, None) is None}
    for name, method in inspect.getmembers(type(module), inspect.isfunction):
        is_users = not (method.__module__ or "").startswith(_LIBRARIES)
        stored = sorted(empty & _attributes(method.__code__, "STORE_ATTR"))
        if stored and is_users and name != "__init__":
            listed = first_few([f"self.{each}" for each in stored])
            return (
                f"It reads {listed}, which only its {name}() sets. Every graph reaches a model "
                "through forward's arguments, so compute from those whatever depends on the "
                f"graph, and the rest in the constructor. {_RECIPE}"
            )
    return None


def words_in_forward(module: nn.Module, *, with_attributes: bool = False) -> set[str]:
    """The texts that stand in the user's own `forward` methods."""

    def words(value: Any) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        elif isinstance(value, CodeType):
            yield from words((value.co_consts, value.co_names if with_attributes else ()))
        elif isinstance(value, tuple):
            yield from (word for each in value for word in words(each))

    own = [each for each in module.modules() if not type(each).__module__.startswith(_LIBRARIES)]
    return set(words(tuple(getattr(each.forward, "__code__", None) for each in own)))


def _attributes(code: CodeType, *operations: str) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname in operations}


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
