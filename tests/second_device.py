"""A stand-in for a GPU, so that a machine without one can find code that would fail there.

Its tensors say that they are on another device, and hold their values on the CPU. As on a GPU, they
cannot meet a CPU's tensors in one operation, nor be read by NumPy. It is torch's `meta` device,
since the others need a driver.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from graphrobust.compute import runtime

aten = torch.ops.aten
SECOND = torch.device("meta")
CPU = torch.device("cpu")
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


_refusals = []


class DeviceError(RuntimeError):
    """What a GPU would refuse."""


class Remote(torch.Tensor):
    """A tensor on the second device."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False  # or libraries would skip its values

    @staticmethod
    def __new__(cls, held):
        placed = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        made = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=SECOND, **placed
        )
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})

    def numpy(self, *, force=False):
        return self.held.numpy() if force else _refuse("NumPy cannot read another device's tensor")

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"Remote({self.held})"


def _refuse(reason):
    _refusals.append(error := DeviceError(reason))
    raise error


def _run(function, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    remote = [isinstance(each, Remote) for each in tensors]
    device = kwargs.get("device")
    if not any(remote) and device != SECOND:
        return function(*args, **kwargs)
    if function.overloadpacket in _INDEXING:  # the indices may come from the CPU
        tensors = [each for each in (args[0], *args[2:3]) if isinstance(each, torch.Tensor)]
    mixes = any(not isinstance(each, Remote) and each.dim() for each in tensors) and any(remote)
    if mixes and function is not aten.copy_.default:
        _refuse(f"Expected all tensors to be on the same device, in {function}")
    own_args, own_kwargs = tree_map_only(Remote, lambda each: each.held, (args, kwargs))
    result = function(*own_args, **own_kwargs | ({"device": CPU} if device else {}))
    if device == CPU or (function is aten.copy_.default and not remote[0]):
        return result
    result = tree_map_only(torch.Tensor, Remote, result)
    return return_and_correct_aliasing(function, args, kwargs, result)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These would make a `meta` tensor without reading the values."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor:
            function, like, args = torch.tensor, args[0], args[1:]
            kwargs = {"dtype": like.dtype, "device": like.device} | kwargs
        is_made = function in (torch.tensor, torch.as_tensor) and not torch.is_tensor(args[0])
        if is_made and kwargs.get("device") in (SECOND, "meta"):
            return function(*args, **kwargs | {"device": CPU}).to(SECOND)
        return function(*args, **kwargs)


@contextmanager
def second_device():
    """In the block, `auto` means the stand-in. A refusal fails the block even if it was caught."""
    _refusals.clear()
    with (
        patch.object(runtime, "pick_device", lambda name: CPU if name == "cpu" else SECOND),
        patch.object(runtime, "check_runtime", lambda device, threads: None),
        _Constructors(),
        _Operations(),
    ):
        yield
    if _refusals:
        raise _refusals[0]
