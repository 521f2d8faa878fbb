"""Loads the code that a user names as 'package.module:name' or 'file.py:name', and digests it.

The digest covers all that the code consists of, so that no stored result outlives an edit of it.
"""

import ast
import hashlib
import io
import re
import sys
import traceback
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import cache_from_source, find_spec, module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, ModuleType
from typing import Any

from graphrobust.support.digest import digest, file_digest
from graphrobust.support.errors import InputError, failed_import
from graphrobust.support.exits import keep_last_collection, was_interrupted
from graphrobust.support.files import existing_file
from graphrobust.support.overwriting import note_input
from graphrobust.support.stopwatch import clock

Sources = tuple[tuple[str, bytes], ...]

# Results are keyed by these packages' versions, which is quicker than reading their source.
_VERSIONED = {"torch", "torch_geometric", "numpy", "scipy", "sklearn", "graphrobust"}

# Of torch.export, ONNX and TorchScript.
_MODEL_SUFFIXES = (".pt2", ".onnx", ".pt", ".pth", ".ts", ".jit", ".torchscript")
# How ONNX names a file of weights beside it: the key, and the value's tag, length and text.
_EXTERNAL_DATA = re.compile(rb"\x08location\x12([\x01-\x7f])(?=(.{1,127}))", re.DOTALL)

_scanned: dict[Path, Sources] = {}
_modules: dict[tuple[Path, Sources], ModuleType] = {}
_imported: dict[str, tuple[Path, bytes]] = {}  # by module name, the neighbours of those


def is_model_file(name: str) -> bool:
    """Whether this is the path of an exported model, and not a 'module:name' that ends like one."""
    is_path = ":" not in name or not re.fullmatch(r"[\w.]+", name.rpartition(":")[2])
    return is_path and name.lower().endswith(_MODEL_SUFFIXES)


def names_users_own(model: str) -> bool:
    return ":" in model or is_model_file(model)


@clock.paused()
def load_target(target: str) -> Any:
    """The class, function or object that the target names."""
    file = source_file(target)
    if file or not target.startswith("graphrobust."):
        keep_last_collection()
    try:
        if file is None:
            found = resolve_name(target)
            if place := getattr(sys.modules.get(target.partition(":")[0]), "__file__", None):
                note_input(Path(place))
            return found
        return attrgetter(target.rpartition(":")[2])(_module(file.resolve()))
    except InputError:
        raise
    except Exception as error:
        if was_interrupted(error):
            raise
        raise InputError(f"Cannot load {target}. {_why_not_loaded(error)}") from error


def code_digest(code: Any) -> str:
    """Of 'file.py:name', 'package.module:name', or a class, function or object itself."""
    if not isinstance(code, str):
        return _object_digest(code)
    if file := source_file(code):
        return sources_digest(sources_of(file))
    return _package_digest(code.rpartition(":")[0].partition(".")[0])


def object_name(thing: Any) -> str:
    """'module:Name' for a class or function, and for any other object that of its class."""
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def source_file(target: str) -> Path | None:
    """The file of 'file.py:name', or of an exported model."""
    if is_model_file(target):
        return existing_file(target)
    place = target.rpartition(":")[0]
    return existing_file(place) if place.endswith(".py") else None


def sources_of(file: Path) -> Sources:
    """A file and the neighbours that it imports: their paths from its folder, and their content."""
    # A link's own name says what kind of model it is, and its neighbours lie beside it.
    file = file.absolute() if is_model_file(str(file)) else file.resolve()
    if file not in _scanned or not are_unchanged(file.parent, _scanned[file]):
        found: dict[Path, bytes] = {}
        pending = [file]
        while pending:
            if (path := pending.pop()) not in found:
                found[path] = path.read_bytes()
                if not is_model_file(str(file)):
                    pending += _imported_neighbours(path, found[path], file.parent)
                elif path.suffix.lower() == ".onnx":
                    pending += _external_data(found[path], file.parent)
        _scanned[file] = tuple(
            (path.relative_to(file.parent).as_posix(), found[path]) for path in sorted(found)
        )
    for name, _ in _scanned[file]:
        note_input(file.parent / name)
    return _scanned[file]


def _external_data(content: bytes, folder: Path) -> list[Path]:
    names = {text[: size[0]] for size, text in _EXTERNAL_DATA.findall(content)}
    return [file for file in folder.iterdir() if file.name.encode(errors="replace") in names]


def _imported_neighbours(file: Path, content: bytes, root: Path) -> Iterator[Path]:
    """`modulefinder` would do this, but it fails on a folder without `__init__.py`."""
    try:
        tree = ast.parse(content, file.name)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"Cannot load {file.name}: {error}. Correct the file.") from error
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        start = file.joinpath(*[".."] * level).resolve() if level else root
        for alias in node.names:
            module = Path(*package.split("."), *alias.name.split("."))
            if not start.is_relative_to(root) or module.parts[0] == "graphrobust":
                continue
            for prefix in (module, *module.parents[:-1]):
                candidates = (start / f"{prefix}.py", start / prefix / "__init__.py")
                yield from filter(Path.is_file, candidates)


def are_unchanged(folder: Path, sources: Sources) -> bool:
    return all(
        (folder / path).is_file() and (folder / path).read_bytes() == content
        for path, content in sources
    )


def sources_digest(sources: Sources) -> str:
    return digest([(path, content.hex()) for path, content in sources])


def _package_digest(package: str) -> str:
    """Of its source, which is found without importing it."""
    if package in _VERSIONED:
        return package
    spec = find_spec(package) if package.isidentifier() and package != "__main__" else None
    if spec is None:
        raise InputError(
            f"There is no package '{package}'. Write package.module:Name or file.py:Name."
        )
    folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
    if not folders:
        is_python = str(spec.origin).endswith(".py")
        return sources_digest(sources_of(Path(str(spec.origin)))) if is_python else package
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    return _files_digest(tuple((file, file.stat().st_mtime_ns) for file in files))


@lru_cache(maxsize=16)
def _files_digest(files_and_times: tuple[tuple[Path, int], ...]) -> str:
    return digest([file_digest(file) for file, _ in files_and_times])


def _object_digest(code: Any) -> str:
    """A class in a notebook has no file, so this hashes its pickle, with all that it refers to.

    What differs between processes is left out, so that a script resumes when it is run again.
    """
    import cloudpickle

    packages = set()

    class Describer(cloudpickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, CodeType):
                return tuple, ((thing.co_code, thing.co_consts, thing.co_names),)
            if "torch" in sys.modules and isinstance(thing, sys.modules["torch"].Tensor):
                return tuple, (_tensor_content(thing),)
            reduced = super().reducer_override(thing)
            if reduced is NotImplemented and callable(thing):  # pickled by its name alone
                packages.add(str(getattr(thing, "__module__", "")).partition(".")[0])
            elif isinstance(thing, type) and len(reduced) > 2:
                return type, (thing.__name__, thing.__bases__, {}), *reduced[2:]
            return reduced

    buffer = io.BytesIO()
    try:
        Describer(buffer).dump(code)
    except Exception as error:
        raise InputError(
            f"Cannot copy {code!r:.60} ({error}). Put it in a file, and name it as file.py:Name."
        ) from error
    own = sorted(filter(_has_source, packages - {"__main__"}))
    content = hashlib.sha256(buffer.getvalue()).hexdigest()
    return digest(content, [_package_digest(name) for name in own])


def _has_source(package: str) -> bool:
    module = sys.modules.get(package)
    return package not in sys.stdlib_module_names and bool(getattr(module, "__spec__", None))


def _tensor_content(tensor: Any) -> tuple[Any, ...]:
    if sys.modules["torch"].nn.parameter.is_lazy(tensor):
        return ()
    return tuple(tensor.shape), tensor.detach().to_dense().cpu().double().numpy().tobytes()


def _why_not_loaded(error: Exception) -> str:
    """The name is at fault only if none of the code that it names has failed."""
    frames = traceback.extract_tb(error.__traceback__)
    bodies = [frame for frame in frames if frame.name == "<module>"]
    if isinstance(error, SyntaxError):
        return f"It has a syntax error: {error}. Correct the file."
    if (bodies or isinstance(error, AttributeError)) and (cause := failed_import(error)):
        return cause
    if bodies:
        place = f"Line {bodies[-1].lineno} of {bodies[-1].filename}"
        return f"{place} fails on import, with {type(error).__name__}: {error}."
    return f"Nothing has that name ({error}). Write package.module:Name or file.py:Name."


def _module(file: Path) -> ModuleType:
    """Runs the file once for each content. As for a script, its neighbours can be imported."""
    sources = sources_of(file)
    if (file, sources) not in _modules:
        _forget_stale_neighbours(file, sources)
        _make_importable(file.parent)
        spec = spec_from_file_location(f"{file.stem}_{sources_digest(sources)[:8]}", file)
        assert spec
        module = sys.modules[spec.name] = module_from_spec(spec)
        # Cached bytecode can miss an edit within the same second.
        exec(compile(dict(sources)[file.name], file, "exec"), vars(module))
        _modules[file, sources] = module
    return _modules[file, sources]


def _forget_stale_neighbours(file: Path, sources: Sources) -> None:
    """Python would reuse a neighbour that has been edited, or its namesake in another folder."""
    neighbours = {
        _module_name(path): (file.parent / path, content)
        for path, content in sources
        if path != file.name
    }
    stale = [name for name, found in neighbours.items() if _imported.get(name, found) != found]
    for name in stale:
        Path(cache_from_source(str(neighbours[name][0]))).unlink(missing_ok=True)
    for name in neighbours if stale else ():  # the others may hold names from the stale ones
        sys.modules.pop(name, None)
    _imported.update(neighbours)


def _make_importable(folder: Path) -> None:
    """After the installed packages, and before the folders of files that were loaded earlier."""
    earlier = {str(file.parent) for file, _ in _modules} & set(sys.path)
    position = min(map(sys.path.index, earlier), default=len(sys.path))
    if str(folder) not in sys.path[: position + 1]:
        sys.path.insert(position, str(folder))


def _module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
