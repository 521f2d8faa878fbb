"""A text file's rows: its separator, where its header is, and the cells of each line.

One strict parser reads the header and the rows, so the two cannot disagree on where a line ends.
"""

import ast
import csv
import gzip
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, dropwhile, islice, takewhile
from pathlib import Path
from typing import Any

from graphrobust.data.tables.numbers_and_dates import is_number
from graphrobust.support.errors import InputError
from graphrobust.support.files import check_gzip, is_gzip
from graphrobust.support.memory import require_memory

log = logging.getLogger(__name__)

WHITESPACE = " "
MAX_COLUMNS = 20_000
MAX_LINE_BYTES = 2**21

# With the space, so that '#tag' is always an id. The backticks come along from a pasted table.
_COMMENT = re.compile(r"\s*([#%]+(\s|$)|```)")
_NETWORKX = re.compile(r"(?P<ends>[^{]+)(?P<separator>[ \t,;|])(?P<dict>\{('.*)?\})\s*")
_SEPARATORS = ("\t", ";", ",", "|", WHITESPACE)  # of two that fit equally, the first wins: 1,5;2,5
_SAMPLE_LINES = 200
_HEADER_WITHIN = 20

# A list of features is one cell, and may be as long as its line.
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))

HeaderTest = Callable[[Sequence[str]], bool]
Row = tuple[int, list[str]]  # the number of the line on which it starts, and its cells


@dataclass(frozen=True)
class TextLayout:
    """Where the table lies in a text file.

    `above` are the titles and comments before the header, and `rows` all that follow it.
    """

    separator: str | None
    width: int
    header: list[str] | None
    above: list[Row]
    rows: Iterator[Row]


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def may_be_comment(cells: Sequence[str], separator: str | None) -> bool:
    """A marker that is a whole cell, with more cells after it, is an id."""
    if separator is None or not _COMMENT.match(cells[0]):
        return False
    return separator == WHITESPACE or bool(cells[0].strip().strip("#%")) or filled(cells) == 1


def require_room(path: Path, rows: int, width: int, text_bytes: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{path} has {width:,} columns, past the limit of {MAX_COLUMNS:,}. Use an .npz file."
        )
    what = f"Reading the {rows:,} rows of {path}"
    require_memory(rows * (100 + 32 * width) + text_bytes, what, "Save the graph as an .npz file.")


def text_layout(path: Path, is_header: HeaderTest, spaces: bool) -> TextLayout:
    """Without `spaces`, those never separate cells."""
    lines, size = _measure(path)
    sampled = min(_SAMPLE_LINES, 20 + lines * 2**22 // max(size, 1))  # fewer if they are long
    start = list(islice(chain.from_iterable(_batches(path)), sampled))
    first = next((line for line in start if line.strip() and not _COMMENT.match(line)), "")
    if _networkx_edge(first):
        require_room(path, lines, 10, size)
        return _networkx_layout(path)
    samples = {
        separator: [row for row in _rows(path, [start], separator, strict=False) if filled(row[1])]
        for separator in _SEPARATORS
        if (spaces if separator == WHITESPACE else separator in "\t" + "".join(start))
    }
    if not samples["\t"]:
        raise InputError(f"{path} has no rows. Check the file.")
    fits = [_fitted(path, start, rows, each, is_header) for each, rows in samples.items() if rows]
    layout = max(fits, key=lambda fit: fit[0])[1]
    require_room(path, lines, layout.width, size)
    return layout


def _measure(path: Path) -> tuple[int, int]:
    """Its lines and its bytes, before anything is kept in memory."""
    lines = size = unbroken = 0
    with gzip.open(path) if check_gzip(path) else path.open("rb") as file:
        for block in iter(partial(file.read, 2**16), b""):
            if b"\0" in block:
                raise _not_text(path)
            breaks = block.count(b"\n") or block.count(b"\r")
            lines, size = lines + breaks, size + len(block)
            unbroken = 0 if breaks else unbroken + len(block)
            if unbroken >= MAX_LINE_BYTES:
                raise InputError(f"{path} has a line past the limit of 2 MiB. Use Parquet.")
    return lines, size


def _not_text(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet.")


def _batches(path: Path) -> Iterator[list[str]]:
    """The lines, many at a time."""
    opener: Any = gzip.open if is_gzip(path) else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        try:
            yield from iter(partial(file.readlines, 2**16), [])
        except UnicodeDecodeError as error:
            raise _not_text(path) from error


def _rows(
    path: Path, batches: Iterable[list[str]], separator: str, strict: bool = True
) -> Iterator[Row]:
    """Every row, the blank ones too."""
    start = 1
    padding = re.compile(rf'" +(?=[{separator}\r\n]|$)')

    def spaced(line: str) -> str:
        is_comment = '"' in line and reader.line_num + 1 == start and _COMMENT.match(line)
        return (line.replace('"', "") if is_comment else line).replace("\t", " ").strip() + "\n"

    def evened(lines: list[str]) -> Iterable[str]:
        if separator == WHITESPACE:
            return map(spaced, lines)
        if '" ' in "".join(lines) or any(map(str.isspace, lines)):
            return ("\n" if line.isspace() else padding.sub('"', line) for line in lines)
        return lines

    lines = chain.from_iterable(map(evened, batches))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            if reader.line_num > start and strict:
                _check_line_breaks(f"{path}, line {start}", cells, separator)
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{path}, line {start}: a quote opens a cell, and none closes it at its end. "
                'Remove it, or quote the whole cell and write each " in it as "".'
            ) from error


def _check_line_breaks(place: str, cells: list[str], separator: str) -> None:
    """Two stray quotes make one valid cell of all the rows between them."""
    rows = [line.split(separator) for line in separator.join(cells).splitlines() if line]
    if len(rows) < 2 or any(len(row) != len(rows[0]) for row in rows) or len(rows[0]) < len(cells):
        return
    quoted = next(k for k, cell in enumerate(cells) if "\n" in cell or "\r" in cell)
    if cells[quoted].startswith("'"):  # as export marks such a cell
        return
    # Of only two lines, the second is a note's own if its cells are unlike those above them.
    alike = [
        is_number(above) == is_number(below) and below[:1].strip() != ""
        for k, (above, below) in enumerate(zip(*rows[:2], strict=True))
        if k != quoted
    ]
    fact = f"{place}: a quoted cell runs over {len(rows):,} lines that each look like a row"
    if len(rows) > 2 or all(alike) or 2 * sum(alike) > len(alike):
        raise InputError(f"{fact}. Remove the stray quotes, or the cell's line breaks.")
    log.warning("%s. If they are two rows, remove the quotes.", fact)


def _fitted(
    path: Path, start: list[str], sample: list[Row], separator: str, is_header: HeaderTest
) -> tuple[tuple[bool, float], TextLayout]:
    """The layout under this separator. It fits if it shows a header, and rows of one width."""
    data = [row for row in sample if not may_be_comment(row[1], separator)] or sample
    widths = Counter(len(cells) for _, cells in data)
    usual = max(widths, key=lambda width: (widths[width], width))
    rows = _rows(path, _batches(path), separator)
    (line, names), *later = data
    # Between spaces the index has no cell in the header. R quotes it, and pandas indents.
    is_from_r = all(start[at - 1].startswith('"') for at, _ in data[:2])
    is_counted = all(cells[0] == str(k) for k, (_, cells) in enumerate(later))
    has_index = later and (is_from_r or (start[line - 1].startswith(" ") and is_counted))
    if has_index and len(names) + 1 == usual == len(later[0][1]) and later[0][1][-1]:
        header: Row | None = (line, ["", *names])
    else:
        header = _header(sample, data, separator, usual, is_header)
    if header:
        end = header[0]
    else:
        least = usual - (not any(cells[-1] for _, cells in data if len(cells) == usual))
        titles = list(takewhile(lambda row: _is_title(row[1], least), data))
        end = titles[-1][0] + 1 if titles else 0
    above = list(takewhile(lambda row: row[0] < (end or line), sample))
    last = header[0] if header else max((at for at, _ in above if at < end), default=0)
    width = len(header[1]) if header else usual
    below = dropwhile(lambda row: row[0] <= last, rows)
    fit = (bool(header), widths[usual] / len(data)) if usual > 1 else (False, 0)
    return fit, TextLayout(separator, width, header[1] if header else None, above, below)


def _is_title(cells: list[str], width: int) -> bool:
    is_short = len(cells) < width or filled(cells) == 1 < width
    return is_short and any(map(str.isalpha, cells[0])) and not is_number(cells[0])


def _header(
    sample: list[Row], data: list[Row], separator: str, usual: int, is_header: HeaderTest
) -> Row | None:
    """The early row with the most known names. One name does not outweigh full rows above it."""
    ranked = []
    for line, cells in takewhile(lambda row: row[0] <= data[:_HEADER_WITHIN][-1][0], sample):
        names = cells
        if is_comment := may_be_comment(cells, separator):  # as NumPy and SNAP write a header
            first = cells[0].lstrip("#% ")
            names = [first, *cells[1:]] if first else cells[1:]
        is_loose = not is_comment and separator != WHITESPACE and 1 < filled(names) >= usual - 1
        is_exact = len(names) == usual and (filled(names) > 1 or usual <= 2)
        if not ((is_exact or is_loose) and is_header(names)):
            continue
        known = sum(is_header([name]) for name in names[:100])
        is_late = any(at < line and filled(row) >= max(filled(names), 2) for at, row in data)
        if is_late and (is_comment or (known == 1 and usual > 2) or any(map(is_number, names))):
            continue
        ranked.append(((-known, not is_exact, is_comment, line), names))
    return (min(ranked)[0][-1], min(ranked)[1]) if ranked else None


def _networkx_layout(path: Path) -> TextLayout:
    """`write_edgelist` ends each line with a dict, whose keys become the columns."""
    edges = []
    for number, line in enumerate(chain.from_iterable(_batches(path)), 1):
        if edge := _networkx_edge(line):
            edges.append((number, *edge))
        elif line.strip() and not _COMMENT.match(line):
            raise InputError(
                f"{path}, line {number}: it is not two nodes and a dict, as the first edge is. "
                "Correct it."
            )
    keys = list(dict.fromkeys(chain.from_iterable(own for *_, own in edges)))
    require_room(path, len(edges), 2 + len(keys), 0)
    rows = (
        (number, ends + [own.get(key, "1" if key == "weight" else "") for key in keys])
        for number, ends, own in edges
    )
    names = [f"edge {key}" if key.lower() in ("source", "target") else key for key in keys]
    return TextLayout(",", 2 + len(keys), ["source", "target", *names], [], rows)


def _networkx_edge(line: str) -> tuple[list[str], dict[str, str]] | None:
    if not (parts := _NETWORKX.fullmatch(line)):
        return None
    ends = parts["ends"].split(parts["separator"])
    attributes = _attributes(parts["dict"]) if len(ends) == 2 else None
    return None if attributes is None else (ends, attributes)


@lru_cache(1024)
def _attributes(text: str) -> dict[str, str] | None:
    """Parsed, and never run. A value that is no constant, such as a list, keeps its text."""

    def as_text(node: ast.expr) -> str:
        if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("np.") and node.args:
            node = node.args[0]
        return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)

    try:
        tree = ast.parse(text, mode="eval").body
        if not isinstance(tree, ast.Dict):
            return None
        return {as_text(k): as_text(v) for k, v in zip(tree.keys, tree.values, strict=True) if k}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
