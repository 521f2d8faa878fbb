"""Putting weights into a torch module, under whatever names a training script saved them."""

import logging
import textwrap
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Mapping
from typing import Any, SupportsIndex

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy
from torch.serialization import DEFAULT_PROTOCOL

from graphrobust.data.torch_files import load_training_state
from graphrobust.support.errors import InputError, first_few
from graphrobust.support.files import existing_file

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]
Setters = Mapping[str, list[str]]

_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "net", "module")
_COMPILED = "_orig_mod."


class ModuleWeights(Weights):
    """A user's module's state dict. A checkpoint holds its keys behind `PREFIX`."""

    PREFIX = "module."

    def __missing__(self, key: str) -> Tensor:
        """The name in the file serves too."""
        if not key.startswith(self.PREFIX):
            raise KeyError(key)
        return self[key.removeprefix(self.PREFIX)]

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """`torch.save` gets a plain state dict, which opens without unpickling this class."""
        if protocol == DEFAULT_PROTOCOL:
            return OrderedDict(self).__reduce_ex__(protocol)
        return super().__reduce_ex__(protocol)


def copy_weights(module: nn.Module) -> Weights:
    """Less those of a lazy layer that is never called."""
    state = module.state_dict()
    return {name: tensor.clone() for name, tensor in state.items() if not is_lazy(tensor)}


def load_weights(module: nn.Module, weights: Any) -> None:
    """Put a state dict, or the one in a file, into a torch module."""
    source = "The weights" if isinstance(weights, Mapping) else str(weights)
    own = module.state_dict(keep_vars=True)
    setters = _setters(own)
    state = _renamed(_state_dict(weights, source), setters, source)
    remedy = "Give its state dict and the settings it was built with."
    _materialize(module, state)
    try:
        missing, surplus = module.load_state_dict(state, strict=False)
    except (RuntimeError, TypeError, KeyError) as error:
        cause = textwrap.shorten(str(error), 300, placeholder=" …")
        raise InputError(f"{source}: the model does not fit ({cause}). {remedy}") from error
    missing = [name for name in missing if not any(key in state for key in setters.get(name, ()))]
    if not surplus:  # else the file may have these under other names
        missing = [name for name in missing if not is_lazy(own[name])]
    if missing or surplus:
        raise InputError(
            f"{source}: the model does not fit. Only in the model: {first_few(missing)}. "
            f"Only in the weights: {first_few(surplus)}. {remedy}"
        )
    _require_tied_alike(own, state, source)


def _materialize(module: nn.Module, state: Mapping[str, Any]) -> None:
    """For lazy layers that cannot take their shape from a state dict, such as `HeteroLinear`."""
    for path, layer in module.named_modules():
        loads_plainly = type(layer)._load_from_state_dict is nn.Module._load_from_state_dict
        if loads_plainly and not isinstance(layer, LazyModuleMixin):
            for name, parameter in layer.named_parameters(path, recurse=False):
                if is_lazy(parameter) and _has_memory(state.get(name)):
                    parameter.materialize(state[name].shape)


def _setters(own: Mapping[str, Any]) -> Setters:
    """For each name, those whose loading sets all its values: itself, and any that it is tied to.

    `safetensors.torch.save_model` stores tied weights under one of their names only.
    """
    covering = defaultdict(list)
    for name, tensor in own.items():
        if _fills_its_memory(tensor):
            covering[_memory(tensor)].append(name)
    return {name: [name, *covering[_memory(tensor)]] for name, tensor in own.items()}


def _has_memory(tensor: Any) -> bool:
    is_plain = isinstance(tensor, Tensor) and not is_lazy(tensor) and tensor.layout is torch.strided
    return is_plain and tensor.numel() > 0


def _memory(tensor: Any) -> int:
    return tensor.untyped_storage().data_ptr() if _has_memory(tensor) else id(tensor)


def _fills_its_memory(tensor: Any) -> bool:
    if not _has_memory(tensor):
        return isinstance(tensor, Tensor)
    return tensor.nbytes == tensor.untyped_storage().nbytes()


def _require_tied_alike(own: Mapping[str, Any], state: Mapping[str, Any], source: str) -> None:
    """torch would keep the last of two values for one tensor, and so load another model."""
    first_names: dict[int, str] = {}
    for name in (name for name in state if _has_memory(own.get(name))):
        first = first_names.setdefault(id(own[name]), name)
        if first != name and not torch.allclose(state[first], state[name], 0, 0, equal_nan=True):
            raise InputError(
                f"{source}: {first} and {name} differ, and the model ties them. "
                "Build it with the settings that it was trained with."
            )


def _state_dict(weights: Any, source: str) -> Mapping[str, Any]:
    if not isinstance(weights, Mapping):
        weights = _read(weights)
    for key in _WRAPPERS:
        if isinstance(weights, Mapping) and isinstance(weights.get(key), Mapping):
            weights = weights[key]
    if not isinstance(weights, Mapping) or not all(isinstance(key, str) for key in weights):
        raise InputError(f"{source} holds no state dict. Save module.state_dict().")
    return weights


def _read(file: Any) -> Any:
    if isinstance(file, nn.Module):
        return file.state_dict()
    path = existing_file(file)
    if path.suffix.lower() != ".safetensors":
        return load_training_state(path)
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is not a safetensors file, or it is truncated. Save it again."
        ) from error


def _renamed(state: Mapping[str, Any], own: Setters, source: str) -> Mapping[str, Any]:
    """Without the prefix that a wrapper, such as Lightning's or DDP's, put before each name."""
    if set(state) == set(own):
        return state
    own_names = {name.replace(_COMPILED, ""): name for name in own}
    state = {name.replace(_COMPILED, ""): value for name, value in state.items()}
    setters = [[name.replace(_COMPILED, "") for name in names] for names in own.values()]
    prefix = _prefix(state, setters, source)
    inside = {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}
    outside = [name for name in state if not name.startswith(prefix)]
    if outside and all(any(name in inside for name in names) for names in setters):
        log.warning(
            "%s: the model is what is under '%s'. Not used: %s.", source, prefix, first_few(outside)
        )
    return {own_names.get(name, name): value for name, value in inside.items()}


def _prefix(names: Collection[str], own: list[list[str]], source: str) -> str:
    """The one under which most of the module's tensors are found, by any of their `own` names."""
    prefixes = {""}
    for name in names:
        prefixes.update(name[: at + 1] for at, letter in enumerate(name) if letter == ".")
    found = {
        prefix: sum(any(prefix + name in names for name in tied) for tied in own)
        for prefix in sorted(prefixes)
    }
    whole = [prefix for prefix, count in found.items() if count == len(own)]
    if own and len(whole) > 1:
        raise InputError(
            f"{source} holds the model more than once, under {first_few([*map(repr, whole)])}. "
            "Save the state dict of the one that is to be tested."
        )
    return max(found, key=found.__getitem__)
