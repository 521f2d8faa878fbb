"""How a table was saved: its separator, and where its header and its rows begin."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from graphrobust.support.errors import InputError
from graphrobust.support.files import is_gzip

WHITESPACE = " "
COMMENT = r"\s*[#%](\s|$)"  # with the space, so that '#tag' can be an id
MAX_COLUMNS = 20_000
MAX_LINE_BYTES = 2**21

_SEPARATORS = ("\t", ";", ",", "|", WHITESPACE)  # of two that fit equally, the first wins: 1,5;2,5
_SAMPLE_LINES = 200
_HEADER_WITHIN = 20

HeaderTest = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Layout:
    """`start` counts the lines before the data, and `titles` are those of them that were passed over."""

    separator: str
    width: int
    header: list[str] | None
    start: int
    titles: list[str]


def open_text(path: Path) -> TextIO:
    return io.TextIOWrapper(
        gzip.open(path) if is_gzip(path) else path.open("rb"), "utf-8-sig", newline=""
    )


def numbered_rows(lines: Iterator[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of the line on which it ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = (
        enumerate(map(str.split, lines), 1)
        if separator == WHITESPACE
        else ((reader.line_num, r) for r in reader)
    )
    return ((line, cells) for line, cells in rows if any(cell.strip() for cell in cells))


def is_comment(cells: Sequence[str]) -> bool:
    return re.match(COMMENT, cells[0]) is not None


def find_layout(path: Path, is_header: HeaderTest) -> Layout:
    with open_text(path) as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE_BYTES), ""), _SAMPLE_LINES))
    if any("\0" in line or len(line) >= MAX_LINE_BYTES for line in lines):
        raise InputError(
            f"{path} is not a text table with lines under 2 MiB. Save it as CSV in UTF-8, or as Parquet."
        )
    sample = {separator: _sample(lines, separator) for separator in _SEPARATORS}
    separator = max(sample, key=lambda each: _fit(sample[each], is_header))
    rows = sample[separator]
    data = [(line, cells) for line, cells in rows if not is_comment(cells)]
    if not data:
        raise InputError(f"{path} has no rows. Check the file.")
    usual = Counter(len(cells) for _, cells in reversed(data)).most_common(1)[0][0]
    if usual > MAX_COLUMNS:
        raise InputError(
            f"{path} has {usual:,} columns, past the limit of {MAX_COLUMNS:,}. Use an .npz file."
        )
    for line, cells in rows[:_HEADER_WITHIN]:
        commented = is_comment(cells)  # as NumPy writes a header
        names = (
            [cells[0].lstrip("#% "), *cells[1:]][cells[0].strip() in "#%" :] if commented else cells
        )
        if is_header(names) and (
            len(names) == usual or (not commented and 1 < _filled(names) >= usual - 1)
        ):
            return Layout(separator, len(names), names, line, [])
    first = next(
        (at for at, (_, cells) in enumerate(data) if len(cells) >= usual and _filled(cells) > 1), 0
    )
    titles = [cells[0] for _, cells in data[:first]]
    return Layout(separator, usual, None, data[first][0] - 1, titles)


def _sample(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    try:
        return list(numbered_rows(iter(lines), separator))
    except csv.Error:
        return []


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _fit(rows: list[tuple[int, list[str]]], is_header: HeaderTest) -> tuple[bool, int]:
    """Whether the separator reveals a header of the usual width, and how many rows have that width."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1 and not is_comment(cells))
    headed = any(widths[len(cells)] > 1 and is_header(cells) for _, cells in rows[:_HEADER_WITHIN])
    return headed, max(widths.values(), default=0)
