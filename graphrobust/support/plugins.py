"""Code that the user names: 'package.module:name' or 'file.py:name'."""

import sys
import traceback
from importlib.util import cache_from_source, module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from graphrobust.support.errors import InputError
from graphrobust.support.exits import was_interrupted
from graphrobust.support.imports import failed_import
from graphrobust.support.overwriting import note_input
from graphrobust.support.sources import Sources, source_file, sources_digest, sources_of
from graphrobust.support.teardown import keep_last_collection

_modules: dict[tuple[Path, Sources], ModuleType] = {}
_imported: dict[str, tuple[Path, bytes]] = {}  # by module name, the neighbours of those


def load_target(target: str) -> Any:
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


def object_name(thing: Any) -> str:
    """'module:Name' for a class or function, and for any other object that of its class."""
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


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
