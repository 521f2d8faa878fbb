"""Finding what a user's module sets only in a method of its own, such as DeepRobust's `fit()`.

Nothing calls such a method, so parameters stay unset and attributes stay None.
"""

import dis
import inspect
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from graphrobust.support.errors import InputError, first_few

log = logging.getLogger(__name__)

_RECIPE = "The manual's page 'DeepRobust's models' has examples."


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
        is_users = not method.__module__.startswith(("torch.", "torch_geometric."))
        stored = sorted(empty & _attributes(method.__code__, "STORE_ATTR"))
        if stored and is_users and name != "__init__":
            listed = first_few([f"self.{each}" for each in stored])
            return (
                f"It reads {listed}, which only its {name}() sets. Every graph reaches a model "
                "through forward's arguments, so compute from those whatever depends on the "
                f"graph, and the rest in the constructor. {_RECIPE}"
            )
    return None


def _attributes(code: CodeType, *operations: str) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname in operations}
