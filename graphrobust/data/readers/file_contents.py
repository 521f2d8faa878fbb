"""The bytes or text of a user's file, gzipped or not, for a library that parses it whole."""

import gzip
import io
import json
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

from graphrobust.data.tables.messages import shown
from graphrobust.support.errors import InputError
from graphrobust.support.files import check_gzip, existing_file, is_gzip
from graphrobust.support.memory import require_memory

MAX_DIGITS = 100

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".gpickle", ".joblib", ".pt", ".pth")
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def start_of(path: Path) -> bytes:
    """Enough to tell the format by."""
    try:
        with gzip.open(path) if is_gzip(existing_file(path)) else path.open("rb") as file:
            return file.read(64)
    except (OSError, EOFError, zlib.error):
        return b""  # reading it says what the damage is


def refuse_pickle(path: Path) -> None:
    if path.is_file() and (
        suffix_of(path) in _PICKLE_SUFFIXES or start_of(path).startswith(_PICKLE_STARTS)
    ):
        raise InputError(
            f"{path} is a pickle. Pickles are never opened, since they can run code. If you trust "
            "it, load it in Python and pass on the object, or save it as tables or plain arrays."
        )


def read_bytes(path: Path, memory_per_byte: int) -> bytes:
    """Refused if its parser, which takes so much memory for each byte, would run out."""
    with gzip.open(path) if check_gzip(existing_file(path)) else path.open("rb") as file:
        needed = memory_per_byte * file.seek(0, io.SEEK_END)
        require_memory(needed, f"Reading {path}", "Save the graph as tables or as an .npz.")
        file.seek(0)
        return file.read()


def read_text(path: Path, memory_per_byte: int) -> str:
    """With every kind of line end as a line feed."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, memory_per_byte)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise InputError(f"{path} has the key {shown(key)} twice. Keep one.")
        return dict(pairs)

    def whole_number(digits: str) -> int:
        if len(digits) > MAX_DIGITS:
            raise InputError(
                f"{path} has a number of {len(digits):,} digits, past the limit of {MAX_DIGITS}. "
                "Correct it."
            )
        return int(digits)

    content = read_bytes(path, 30)
    try:
        return json.loads(content, object_pairs_hook=without_repeats, parse_int=whole_number)
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply. Give flat lists.") from error
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Correct it.") from error
