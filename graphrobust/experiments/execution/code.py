"""A model's or attack's code: what identifies it, and how the user's own reaches a worker without the disk."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from modulefinder import ModuleFinder
from pathlib import Path

from graphrobust.support.digest import digest, file_digest
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file, write_atomically
from graphrobust.support.registry import Entry


@dataclass(frozen=True)
class Code:
    """`files` are a `file.py:Name` and the neighbours that it imports, by their paths from its folder."""

    name: str
    target: str
    files: tuple[tuple[str, bytes], ...] = ()

    @staticmethod
    def named(name: str, folder: Path, entry_of: Callable[[str], Entry]) -> "Code":
        place, _, attribute = name.strip().rpartition(":")
        if not place.endswith(".py"):
            entry = entry_of(name)
            return Code(entry.name, entry.target)
        file = existing_file(folder / place).resolve()
        finder = ModuleFinder([str(file.parent)])
        try:
            finder.run_script(str(file))
        except (SyntaxError, ValueError) as error:
            raise InputError(f"Cannot load {name}: {error}. Correct the file.") from error
        paths = sorted(
            {Path(path) for module in finder.modules.values() if (path := vars(module)["__file__"])}
        )
        files = tuple(
            (path.relative_to(file.parent).as_posix(), path.read_bytes()) for path in paths
        )
        return Code(name.strip(), f"{file}:{attribute}", files)

    @cached_property
    def digest(self) -> str:
        """The built-in ones are covered by graphrobust's version."""
        place = self.target.rpartition(":")[0]
        if self.files:
            return digest(self.name, [(path, source.hex()) for path, source in self.files])
        package = place.partition(".")[0]
        return digest(self.name, None if package == "graphrobust" else _package_digest(package))

    def local_target(self) -> str:
        """The target as this machine can load it: the user's files themselves if they are here unchanged."""
        place, _, attribute = self.target.rpartition(":")
        folder = Path(place).parent
        if all(
            (folder / path).is_file() and (folder / path).read_bytes() == source
            for path, source in self.files
        ):
            return self.target
        return f"{Path(_unpacked(self.files).name) / Path(place).name}:{attribute}"


@cache
def _unpacked(files: tuple[tuple[str, bytes], ...]) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="graphrobust-")
    for path, source in files:
        write_atomically(Path(folder.name) / path, source)
    return folder


@cache
def _package_digest(package: str) -> str:
    """Of its source, which is found without importing it."""
    spec = find_spec(package) if package.isidentifier() else None
    if spec is None:
        raise InputError(
            f"There is no package '{package}'. Write package.module:Name or file.py:Name."
        )
    folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))] or [
        Path(str(spec.origin))
    ]
    return digest([file_digest(file) for file in files])
