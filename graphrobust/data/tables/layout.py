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
# With the space, so that '#tag' is always an id. The backticks come along from a pasted table.
COMMENT = r"\s*([#%]+(\s|$)|```)"
MAX_COLUMNS = 20_000
MAX_LINE_BYTES = 2**21

_SEPARATORS = ("\t", ";", ",", "|", WHITESPACE)  # of two that fit equally, the first wins: 1,5;2,5
_SAMPLE_LINES = 200
_HEADER_WITHIN = 20
_MATRIX_MARKET = "%%matrixmarket"

# A list of features is one cell, and may be as long as its line.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))

HeaderTest = Callable[[Sequence[str]], bool]
Row = tuple[int, list[str]]  # the number of the line on which it ends, and its cells


@dataclass(frozen=True)
class Layout:
    """`start` counts the lines before the data. `titles` are those of them that say something."""

    separator: str
    width: int
    header: list[str] | None
    start: int
    titles: list[str]


def open_text(path: Path) -> TextIO:
    binary = gzip.open(path) if is_gzip(path) else path.open("rb")  # noqa: SIM115
    return io.TextIOWrapper(binary, "utf-8-sig", newline="")


def numbered_rows(lines: Iterator[str], separator: str) -> Iterator[Row]:
    """Each row that is not blank."""
    rows: Iterator[Row]
    if separator == WHITESPACE:
        rows = enumerate(map(str.split, lines), 1)
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, cells) for cells in reader)
    return ((line, cells) for line, cells in rows if filled(cells))


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def may_be_comment(cells: Sequence[str], separator: str) -> bool:
    """A marker that is a whole cell, with more cells after it, is an id."""
    is_id = separator != WHITESPACE and not cells[0].strip().strip("#%") and filled(cells) > 1
    return re.match(COMMENT, cells[0]) is not None and not is_id


def find_layout(path: Path, is_header: HeaderTest) -> Layout:
    lines = _first_lines(path)
    if lines and lines[0].lower().startswith(_MATRIX_MARKET):
        return _matrix_market(lines)
    samples = {separator: _sample(lines, separator) for separator in _SEPARATORS}
    separator = max(samples, key=lambda each: _fit(samples[each], each, is_header))
    rows = samples[separator]
    if not rows:
        raise InputError(f"{path} has no rows. Check the file.")
    data = [row for row in rows if not may_be_comment(row[1], separator)] or rows
    usual = Counter(len(cells) for _, cells in reversed(data)).most_common(1)[0][0]
    if usual > MAX_COLUMNS:
        raise InputError(
            f"{path} has {usual:,} columns, past the limit of {MAX_COLUMNS:,}. Use an .npz file."
        )
    for line, cells in rows[:_HEADER_WITHIN]:
        names = _header_in(cells, separator, usual)
        if names and is_header(names):
            return Layout(separator, len(names), names, line, [])
    full = (at for at, (_, cells) in enumerate(data) if len(cells) >= usual and filled(cells) > 1)
    titles = data[: next(full, 0)]
    start = titles[-1][0] if titles else 0
    return Layout(separator, usual, None, start, [cells[0] for _, cells in titles])


def _first_lines(path: Path) -> list[str]:
    with open_text(path) as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE_BYTES), ""), _SAMPLE_LINES))
    if any("\0" in line or len(line) >= MAX_LINE_BYTES for line in lines):
        raise InputError(
            f"{path} is not a text table with lines under 2 MiB. "
            "Save it as CSV in UTF-8, or as Parquet."
        )
    return lines


def _matrix_market(lines: list[str]) -> Layout:
    """After its comments comes a line of sizes, and then the entries."""
    rows = [row for row in _sample(lines, WHITESPACE) if not row[1][0].startswith("%")]
    header = ["source", "target"] + ["weight"] * ("pattern" not in lines[0].lower())
    return Layout(WHITESPACE, len(header), header, rows[0][0] if rows else len(lines), [])


def _header_in(cells: list[str], separator: str, usual: int) -> list[str] | None:
    """The names that this row would give, if it is as wide as a header must be."""
    if re.match(COMMENT, cells[0]):  # as NumPy writes a header
        first = cells[0].lstrip("#% ")
        names = [first, *cells[1:]] if first else cells[1:]
        if len(names) == usual:
            return names
        if may_be_comment(cells, separator):
            return None
    return cells if len(cells) == usual or 1 < filled(cells) >= usual - 1 else None


def _sample(lines: list[str], separator: str) -> list[Row]:
    try:
        return list(numbered_rows(iter(lines), separator))
    except csv.Error:
        return []


def _fit(rows: list[Row], separator: str, is_header: HeaderTest) -> tuple[bool, bool, int, int]:
    """Whether the separator reveals a header of the usual width, and how many rows have it.

    Rows that may be comments count only where nothing else tells.
    """
    split = [cells for _, cells in rows if len(cells) > 1]
    widths = Counter(len(cells) for cells in split if not may_be_comment(cells, separator))
    headed = any(widths[len(cells)] > 1 and is_header(cells) for _, cells in rows[:_HEADER_WITHIN])
    # Whitespace knows no quotes, so it would find more rows where a cell has a line break.
    fits_all = headed and separator != WHITESPACE and len(widths) == 1 and len(split) == len(rows)
    return headed, fits_all, max(widths.values(), default=0), len(split) * (not widths)
