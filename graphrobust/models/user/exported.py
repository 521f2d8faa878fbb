"""Models that were exported with torch.export, TorchScript or ONNX, as functions of a graph.

Opening such a file can run code, so only a user's own word may name one.
"""

import inspect
import io
import textwrap
import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram

from graphrobust.models.user.module_state import copy_of
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file
from graphrobust.support.user_code import Sources, sources_of

_INPUTS = ("x", "edge_index", "adj", "edge_weight", "edge_attr", "edge_type", "node_type")
_ONNX_TYPES = {"float": "float32"}  # NumPy reads the others' names as they are meant

_ANY_SIZE = "It must take x and edge_index of any size, and keep no graph (as cached=True does)."
_DYNAMIC = (
    "dynamic_shapes={'x': {0: Dim.DYNAMIC}, 'edge_index': {1: Dim.DYNAMIC}}, and the same for "
    "the first axis of the edges' values"
)
_FOR_PROGRAMS = f"{_ANY_SIZE} After eval(), export it with {_DYNAMIC}."
_FOR_SCRIPTS = (
    f"{_ANY_SIZE} A trace fixes every size that Python reads, so after eval() use "
    f"torch.jit.script, or torch.export with {_DYNAMIC}."
)


class Exported(NamedTuple):
    """An exported model, and how to export it so that it takes any graph."""

    function: Callable[..., Any]
    remedy: str
    declaring: Any = None  # a module whose attributes were exported with it


class InMemory:
    """An exported model that Python gave as an object. Unlike that, it can be sent to a worker."""

    def __init__(self, model: Any) -> None:
        self.exported_model = model
        self._opened: Exported | None = None

    def opened(self) -> Exported:
        self._opened = self._opened or _of_object(self.exported_model)
        return self._opened

    def __reduce__(self) -> Any:
        if isinstance(self.exported_model, torch.fx.GraphModule):
            return InMemory, (self.exported_model,)
        is_script = not isinstance(self.exported_model, ExportedProgram)
        save: Any = torch.jit.save if is_script else torch.export.save
        with warnings.catch_warnings(action="ignore"):
            save(self.exported_model, buffer := io.BytesIO())
        return _from_bytes, (buffer.getvalue(), is_script)


def is_exported(model: Any) -> bool:
    scripts = (torch.jit.ScriptModule, torch.jit.ScriptFunction)
    # What `ExportedProgram.module()` gives has no public class.
    is_unlifted = isinstance(model, torch.fx.GraphModule) and hasattr(model, "range_constraints")
    return is_unlifted or isinstance(model, (ExportedProgram, *scripts))


def open_exported(path: str) -> Exported:
    file = existing_file(path)
    return _opened(file.absolute(), sources_of(file))


@lru_cache(maxsize=4)
def _opened(file: Path, sources: Sources) -> Exported:
    """Once for each content."""
    suffix, content = file.suffix.lower(), dict(sources)[file.name]
    try:
        if suffix == ".onnx":
            return Exported(_onnx_function(file), _FOR_PROGRAMS)
        members = zipfile.ZipFile(io.BytesIO(content)).namelist()
        is_script = any(each.endswith("/constants.pkl") for each in members)
        if is_script or any(each.endswith(".json") for each in members):
            return _from_bytes(content, is_script).opened()
    except InputError:
        raise
    except Exception as error:
        cause = textwrap.shorten(str(error), 200, placeholder=" …")
        keys = ", with an edge type as 'source__name__target'" if "unhashable" in cause else ""
        raise InputError(
            f"Cannot open {file.name} as a model ({cause}). Export it again{keys}."
        ) from error
    raise InputError(
        f"{file.name} is neither a torch.export file nor TorchScript. If torch.save wrote it, "
        "give its state dict to --weights, and name the class with --model file.py:Name."
    )


def _from_bytes(content: bytes, is_script: bool) -> InMemory:
    with warnings.catch_warnings(action="ignore"):  # of torch's own deprecations
        if is_script:
            return InMemory(torch.jit.load(io.BytesIO(content), map_location="cpu"))
        return InMemory(torch.export.load(io.BytesIO(content)))


def _of_object(model: Any) -> Exported:
    if isinstance(model, ExportedProgram):
        from torch.export.passes import move_to_device_pass

        tensors = [*model.state_dict.values(), *model.constants.values()]
        if any(getattr(each, "is_cuda", False) for each in tensors):
            model = move_to_device_pass(model, "cpu")
        model = model.module()
    if isinstance(model, torch.fx.GraphModule):
        return Exported(_program_function(model), _FOR_PROGRAMS)
    if isinstance(model, torch.jit.ScriptFunction):
        schema: Any = model.schema
        return Exported(_script_function(model, schema.arguments), _FOR_SCRIPTS)
    module = copy_of(model).cpu().eval()
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    function = _script_function(module, module.forward.schema.arguments[1:])
    return Exported(function, _FOR_SCRIPTS, declaring=module)


def _with_arguments(signature: inspect.Signature, call: Callable[..., Any]) -> Callable[..., Any]:
    def function(*positional: Any, **named: Any) -> Any:
        return call(*positional, **named)

    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _argument(name: str, by_type: bool = False, is_optional: bool = False) -> Parameter:
    default = None if is_optional else Parameter.empty
    annotation = dict if by_type else Parameter.empty
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation)


def _script_function(script: Any, arguments: Sequence[Any]) -> Callable[..., Any]:
    """TorchScript has no tuples as keys, so PyG writes an edge type as 'source__name__target'."""

    def keyed(given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {key if isinstance(key, str) else "__".join(key): v for key, v in given.items()}

    def call(*positional: Any, **named: Any) -> Any:
        return script(*map(keyed, positional), **{name: keyed(v) for name, v in named.items()})

    described = [
        (each.name, "Dict" in str(each.type), each.has_default_value()) for each in arguments
    ]
    return _with_arguments(inspect.Signature([_argument(*each) for each in described]), call)


def _program_function(module: Any) -> Callable[..., Any]:
    """A program takes its arguments only as it was exported: in that form, order and precision."""
    examples = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    by_position, by_name = module._in_spec.unflatten(examples)
    names = list(inspect.signature(module.forward).parameters)
    exported = dict(zip(names, by_position, strict=False)) | by_name
    inputs = [name for name, each in exported.items() if isinstance(each, Tensor | Mapping)]
    if not by_position:  # keywords come in any order
        inputs.sort(key=lambda name: _INPUTS.index(name) if name in _INPUTS else len(_INPUTS))
    signature = inspect.Signature([_argument(n, isinstance(exported[n], Mapping)) for n in inputs])

    def call(*positional: Any, **named: Any) -> Any:
        given = signature.bind(*positional, **named).arguments
        values = {name: _like(each, given.get(name)) for name, each in exported.items()}
        return module(*[values.pop(name) for name in names[: len(by_position)]], **values)

    return _with_arguments(signature, call)


def _as_triple(key: Any) -> Any:
    return tuple(key.split("__")) if isinstance(key, str) and key.count("__") == 2 else key


def _like(example: Any, given: Any) -> Any:
    if isinstance(example, Mapping):
        return {key: _like(each, given[_as_triple(key)]) for key, each in example.items()}
    return given.to(example.dtype) if isinstance(example, Tensor) else example


def _onnx_function(file: Path) -> Callable[..., Any]:
    try:
        import onnxruntime
    except ImportError:
        raise InputError(
            f"{file.name} needs onnxruntime, which is an extra. "
            "In a clone of graphrobust, run: pip install '.[onnx]'"
        ) from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # its errors come as exceptions too
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    inputs: dict[str, Any] = {}
    for each in session.get_inputs():
        role = _onnx_role(each, inputs)
        if role in inputs:
            raise InputError(
                f"Nothing can be given for the input '{each.name}' of {file.name}. Export it with "
                f"input_names from {', '.join(_INPUTS)}, or call it from a function."
            )
        inputs[role] = each
    signature = inspect.Signature([_argument(role) for role in _INPUTS if role in inputs])

    def call(*positional: Any, **named: Any) -> np.ndarray:
        feed = {}
        for role, tensor in signature.bind(*positional, **named).arguments.items():
            kind = inputs[role].type.removeprefix("tensor(").removesuffix(")")
            feed[inputs[role].name] = tensor.detach().numpy().astype(_ONNX_TYPES.get(kind, kind))
        return session.run([session.get_outputs()[0].name], feed)[0]

    return _with_arguments(signature, call)


def _onnx_role(given: Any, earlier: Mapping[str, Any]) -> str:
    """By its name if it has a usual one. An exporter may have made up the name."""
    if given.name in _INPUTS:
        return given.name
    if "int" in given.type:
        return "edge_index"
    if "x" not in earlier:
        return "x"
    if "edge_index" not in earlier:
        return "adj"
    return "edge_weight" if len(given.shape) == 1 else "edge_attr"
