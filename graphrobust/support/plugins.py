"""Code that the user names: 'package.module:name' or 'file.py:name'."""

import hashlib
import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file


def source_file(target: str) -> Path | None:
    """The file of 'file.py:name'."""
    place = target.rpartition(":")[0]
    return existing_file(place) if place.endswith(".py") else None


def load_target(target: str) -> Any:
    file = source_file(target)
    try:
        if file is None:
            return resolve_name(target)
        return attrgetter(target.rpartition(":")[2])(_module(file.resolve(), file.read_bytes()))
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot load {target}: {error}. Write package.module:Name or file.py:Name."
        ) from error


@cache
def _module(file: Path, source: bytes) -> ModuleType:
    """Runs the file once for each content. As for a script, its neighbours can be imported."""
    spec = spec_from_file_location(f"{file.stem}_{hashlib.sha256(source).hexdigest()[:8]}", file)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    exec(
        compile(source, file, "exec"), vars(module)
    )  # cached bytecode can miss an edit within the same second
    return module
