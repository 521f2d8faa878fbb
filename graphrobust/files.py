"""Atomic writes, and the checks that every reader starts with."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphrobust.errors import InputError

PathLike = str | os.PathLike[str]


def existing_file(path: PathLike) -> Path:
    file = Path(path)
    try:
        file.open("rb").close()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {_cause(error)}. Check the path.") from error
    return file


def require_writable(folder: Path) -> None:
    """Fail before the work rather than after it, and create nothing."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise _unwritable(folder, error) from error


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A temporary path to write to. It replaces `path` only if the block finishes."""
    final = Path(path)
    temporary = final.parent / f".{uuid.uuid4().hex}.part"
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(final)
    except OSError as error:
        raise _unwritable(final, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {path}: {_cause(error)}. Choose another place.")


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()
