"""What a command may replace: never an input, nor a file that is neither ours nor named.

A command reserves its outputs before the work, and each reader notes its file. Whichever of the two
comes second finds the clash. Where graphrobust chooses a name, the folder's `LEDGER` lists what it
wrote under that name. A name that ends in a digest needs no entry, since no user would choose it.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from graphrobust.support.errors import InputError

LEDGER = ".graphrobust-files"


@dataclass
class _Files:
    """What one command reads and writes. `outputs` says whether graphrobust chose each name."""

    inputs: set[Path] = field(default_factory=set)
    outputs: dict[Path, bool] = field(default_factory=dict)


_files: ContextVar[_Files | None] = ContextVar("files", default=None)


@contextmanager
def guarding_files() -> Iterator[None]:
    """Around a command, or a function of the same kind, which then joins the command's guard."""
    with _tracking(_files.get() or _Files()):
        yield


@contextmanager
def working_files() -> Iterator[None]:
    """What the block reads is graphrobust's own work, and no input."""
    with _tracking(None):
        yield


@contextmanager
def _tracking(files: _Files | None) -> Iterator[None]:
    before = _files.set(files)
    try:
        yield
    finally:
        _files.reset(before)


def note_input(path: Path) -> None:
    if (files := _files.get()) is not None:
        files.inputs.add(path)
        for output in files.outputs:
            _require_different(output, path)


def require_no_input(path: Path) -> None:
    """Of a file that is to be replaced or deleted."""
    files = _files.get()
    for each in files.inputs if files else ():
        _require_different(path, each)


def reserve(*paths: str | os.PathLike[str] | None) -> None:
    """The files that the user named as outputs. None stands for one that was not asked for."""
    named = [Path(path) for path in paths if path]
    if len({os.path.realpath(path) for path in named}) < len(named):
        raise InputError(f"Two outputs are both {named[-1]}. Give each a name of its own.")
    for path in named:
        _reserve(path, is_derived=False)


def reserve_derived(path: Path, looks_ours: Callable[[Path], bool]) -> None:
    """A file whose name graphrobust chose.

    `looks_ours` decides where the ledger lacks the name: earlier releases kept none, and a copy of
    a folder may leave out its hidden files.
    """
    _reserve(path, is_derived=True)
    file = Path(os.path.realpath(path.parent), path.name)
    if not os.path.lexists(file) or (file.is_file() and not file.stat().st_size):
        return
    content = None
    with suppress(OSError):
        content = _digest(file)  # before the ledger, to which another run may be adding
    written = _digests_written(file)
    if content and (content in written if written else looks_ours(file)):
        return
    raise not_ours(path, "was changed since graphrobust wrote it" if written else None)


def not_ours(path: Path, cause: str | None = None) -> InputError:
    return InputError(
        f"{path} {cause or 'is there, and graphrobust did not write it'}, so it is not replaced. "
        "Move it away, or choose another --out."
    )


def before_replacing(path: Path, new: Path) -> None:
    """The entry comes first and the old one stays, so the file is ours wherever a crash falls."""
    files = _files.get()
    if files is None or path not in files.outputs:
        return
    require_no_input(path)
    written = _digests_written(path)
    if (files.outputs.pop(path) or written) and (content := _digest(new)) not in written:
        with (path.parent / LEDGER).open("ab") as ledger:
            ledger.write(f"{content} {_listed_name(path)}\n".encode())


def start_of(path: Path) -> bytes:
    """The start of a file, by which it may be known. Nothing if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(4096)
    return b""


def _reserve(path: Path, *, is_derived: bool) -> None:
    require_no_input(path)
    if (files := _files.get()) is not None:
        files.outputs[path] = is_derived


def _require_different(output: Path, source: Path) -> None:
    is_same = False
    # realpath sees through `absent/../file`, which writing would make a real path.
    with suppress(OSError, ValueError):
        is_same = source.samefile(os.path.realpath(output))
    if is_same:
        alias = "" if output == source else f", as {source}"
        raise InputError(
            f"{output} is an input too{alias}, so it is not replaced. Write to another place."
        )


def _digests_written(path: Path) -> set[str]:
    name = _listed_name(path)
    with suppress(OSError):
        lines = (path.parent / LEDGER).read_text("ascii", "replace").splitlines()
        entries = (line.partition(" ") for line in lines)
        return {content for content, _, listed in entries if listed == name}
    return set()


def _listed_name(path: Path) -> str:
    return quote(os.fsencode(path.name))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
