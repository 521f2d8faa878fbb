"""Atomic writes, and the checks that every reader starts with."""

import gzip
import os
import platform
import re
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from graphrobust.support.errors import InputError
from graphrobust.support.overwriting import before_replacing, note_input

PathLike = str | os.PathLike[str]

MAX_EXPANDED_BYTES = 8 * 2**30
MAX_RATIO = 500
ALWAYS_EXPANDED_BYTES = 16 * 2**20  # so little does no harm, whatever its ratio

_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_PART = re.compile(r"\.[0-9a-f]{32}(-(?P<host>[0-9a-f]{8})-(?P<process>\d{1,9}))?\.part")
_LONGEST_WRITE_SECONDS = 86_400


def existing_file(path: PathLike) -> Path:
    """Which from now on is an input that the command may not replace."""
    file = Path(path)
    try:
        file.open("rb").close()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {_cause(error)}. Check the path.") from error
    note_input(file)
    return file


def check_expansion(path: Path, expanded: int) -> None:
    if expanded > max(MAX_EXPANDED_BYTES, path.stat().st_size):
        raise InputError(
            f"{path} expands past the limit of {MAX_EXPANDED_BYTES // 2**30} GiB for "
            "compressed files. If it is genuine, save it uncompressed."
        )


def check_ratio(path: Path, expanded: int) -> None:
    """For an archive of text, which real data never shrinks as far as a matrix of zeros does."""
    check_expansion(path, expanded)
    if expanded > max(ALWAYS_EXPANDED_BYTES, MAX_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} expands more than {MAX_RATIO}-fold. If it is genuine, unpack it first."
        )


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def check_gzip(path: Path) -> bool:
    """Whether the file is gzipped. One that is damaged or expands too far is refused."""
    if not is_gzip(path):
        return False
    try:
        with gzip.open(path) as file:  # its stated size cannot be trusted
            while file.read(2**22):
                check_ratio(path, file.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged or truncated gzip file. Copy it again.") from error
    return True


def require_writable(folder: Path) -> None:
    """Fail before the work rather than after it, and create nothing."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
        # Below a folder that does not exist yet, the system would not look at a name.
        for name in folder.parts:
            (nearest / name).exists()
    except (OSError, ValueError) as error:
        raise _unwritable(folder, error) from error


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A temporary path to write to. It replaces `path` only if the block finishes."""
    final = Path(path)
    temporary = final.parent / f".{uuid.uuid4().hex}-{_HOST}-{os.getpid()}.part"
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        _sweep_once(final.parent.absolute())
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        before_replacing(final, temporary)
        temporary.replace(final)
    except OSError as error:
        raise _unwritable(final, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def sweep_parts(folder: Path) -> None:
    """Remove the temporary files that killed processes left behind."""
    for file in folder.glob(".*.part"):
        if not (match := _PART.fullmatch(file.name)):
            continue
        with suppress(OSError):
            if match["host"] in (None, _HOST):
                abandoned = not (match["process"] and psutil.pid_exists(int(match["process"])))
            else:  # another machine shares the disk, and may still be writing
                abandoned = time.time() - file.stat().st_mtime > _LONGEST_WRITE_SECONDS
            if abandoned:
                file.unlink()


_sweep_once = cache(sweep_parts)


def write_atomically(path: PathLike, content: str | bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def readable_name(words: Iterable[object], content_digest: str) -> str:
    """A safe file name that the digest makes unique."""
    plain = [re.sub(r"[^A-Za-z0-9.-]+", "_", str(word)) for word in words]
    safe = [word[-40:].strip("._-") or "graph" for word in plain]
    return "-".join([*safe, content_digest[:12]])


def portable(path: PathLike) -> str:
    """Relative if it is under the working folder, so that the folder can move between CI jobs."""
    with suppress(ValueError):
        return Path(os.path.normpath(Path(path).absolute())).relative_to(Path.cwd()).as_posix()
    return Path(path).as_posix()


def _unwritable(path: Path, error: Exception) -> InputError:
    shown = str(path) if len(str(path)) < 200 else f"{str(path)[:100]}…"
    return InputError(f"Cannot write to {shown}: {_cause(error)}. Choose another place.")


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()
