"""A user's table, text or Parquet: its columns by name, and its rows by their line."""

import glob
import logging
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from unicodedata import normalize

import numpy as np

from graphrobust.data.tables.messages import and_others, plain, shown, typed, unguarded
from graphrobust.data.tables.numbers_and_dates import is_number
from graphrobust.data.tables.text_layout import (
    WHITESPACE,
    HeaderTest,
    Row,
    TextLayout,
    filled,
    may_be_comment,
    require_room,
    text_layout,
)
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike, check_expansion, existing_file

log = logging.getLogger(__name__)

RowTest = Callable[[Sequence[str]], bool]

_NAMELESS = re.compile(r"|#|Unnamed: [\d.]+|__index_level_\d+__")
# pandas writes the id 7 as 7.0, NumPy as 7.000000000000000000e+00, and R writes 100000 as 1e+05.
_ID_AS_FLOAT = re.compile(r"[0-9]{1,15}\.0+|[0-9](\.[0-9]+)?[eE]\+0[0-9]")
_BLOCK = 2**12


class Table:
    """A user's table.

    Its cells are all text, so that nothing is converted unasked.

    Only a reader can tell a comment from a row whose id starts like one, so it finds its columns,
    and calls `drop_comments` before it reads any.
    """

    def __init__(self, path: Path, layout: TextLayout) -> None:
        self.path = path
        self.separator = layout.separator
        self.width = layout.width
        self.header = layout.header and [unguarded(name) for name in layout.header]
        self.blank_lines = array("q")
        self.was_numbered = False  # by pandas, without an index
        self._above = layout.above
        self._marked: list[int] = []  # the lines that may be comments
        self._short: dict[int, int] = {}  # how many cells such a line has
        lines = array("q")
        cells = chain.from_iterable(self._evened(layout.rows, lines))
        self._cells = np.fromiter(cells, np.dtypes.StringDType()).reshape(-1, self.width)
        self.lines = np.array(lines, np.int64)

    def _evened(self, rows: Iterator[Row], lines: array) -> Iterator[list[str]]:
        """Each row that says something, as wide as the table. Notes their `lines`."""
        width = self.width
        for line, cells in rows:
            if len(cells) != width or cells[0][:1] in "#%`\t\u00a0":
                is_too_long = filled(cells[width:])
                # pandas writes "" for a gap in a single column.
                if not filled(cells) and self.separator and not len(cells) == width == 1:
                    self.blank_lines.append(line)
                    continue
                if may_be_comment(cells, self.separator):
                    if is_too_long or filled(cells) == 1:
                        continue
                    self._marked.append(line)
                if is_too_long:
                    raise InputError(
                        f"{self.path}, line {line}: it has more than {width} "
                        f"cell{'s' * (width > 1)}. Quote text that holds the separator."
                    )
                if len(cells) < width:
                    self._short[line] = len(cells)
                cells = cells[:width] + [""] * (width - len(cells))
            lines.append(line)
            yield cells

    @property
    def preamble(self) -> str:
        """The titles and comments at the top, in which a file may describe itself."""
        return "\n".join(" ".join(cells).strip() for _, cells in self._above)

    def first_rows(self, count: int) -> list[list[str]]:
        """For a look before `drop_comments`: the first that do not start like a comment."""
        return [self.row(row) for row in self.unmarked()[:count]]

    def count_rows(self) -> int:
        """Those that do not start like a comment."""
        return len(self.unmarked())

    def unmarked(self) -> np.ndarray:
        return np.flatnonzero(~np.isin(self.lines, self._marked))

    def starts_numbered(self) -> bool:
        """Whether the first row may be a header in which pandas numbers the columns: 0, 1, 2."""
        if self.header is not None or not (rows := self.first_rows(1)):
            return False
        names = rows[0][not rows[0][0] :]
        return names == [str(number) for number in range(len(names))]

    def may_start_with_header(self) -> bool:
        """With names, or with pandas' numbers of the columns."""
        if self.header is not None or not (rows := self.first_rows(1)):
            return False
        return self.starts_numbered() or not any(map(is_number, rows[0]))

    def numbered_row_error(self, otherwise: str, header: str) -> InputError:
        return InputError(
            f"{self.place(0)} may be the header in which pandas numbers the columns, or "
            f"{otherwise}. Write '{header}' in its place if it is a header, and else above it."
        )

    def take_numbered_header(self) -> bool:
        """If the rest shows that it is one: by an index, or a column that has no whole number."""
        if not self.starts_numbered():
            return False
        first, *later = self.first_rows(20)
        columns = list(zip(*later, strict=True)) if len(later) >= 5 else []
        has_index = not first[0] and all(row[0] for row in later)
        is_whole = re.compile(r"[-+]?\d*").fullmatch
        if is_header := has_index or any(not any(map(is_whole, each)) for each in columns):
            self.take_first_row_as_header()
        return is_header

    def take_first_row_as_header(self) -> None:
        row = self.unmarked()[0]
        self.was_numbered = self.starts_numbered() and bool(self.cell(row, 0))
        self.header = self.row(row)
        self.__dict__.pop("_places", None)
        self.drop_rows([row])

    def drop_comments(self, is_row: RowTest) -> list[int]:
        """Drop the lines that start like a comment. Gives those that stay, by passing `is_row`."""
        self._pass_over_titles(is_row)
        marked = np.flatnonzero(np.isin(self.lines, self._marked)).tolist()
        comments = [row for row in marked if not is_row(self.row(row))]
        if comments and self.separator != WHITESPACE:  # there, any comment has several cells
            log.info(
                "%s starts with %s and is taken as a comment (such lines in all: %d).",
                self.place(comments[0]),
                shown(self.cell(comments[0], 0)),
                len(comments),
            )
        self.drop_rows(comments)
        kept = np.flatnonzero(np.isin(self.lines, self._marked)).tolist()
        self._marked = []
        return kept

    def _pass_over_titles(self, is_row: RowTest) -> None:
        titles = [row for row in self._above if not may_be_comment(row[1], self.separator)]
        for line, cells in titles:
            row = [unguarded(cell) for cell in cells] + [""] * (self.width - len(cells))
            if filled(cells) > 1 and not filled(row[self.width :]) and is_row(row[: self.width]):
                raise InputError(
                    f"{self.path}, line {line} has the cells of a row, but is shorter than the "
                    "rest or stands above the header. Complete it, move it or remove it."
                )
        if titles:
            said = " / ".join(" ".join(cells).strip() for _, cells in titles)
            log.info("%s: passed over the title %s.", self.path, shown(said))

    def names_nodes(self, columns: Sequence[int], ids: Sequence[str]) -> RowTest:
        """The test for `drop_comments` in a table whose `columns` hold some of `ids`."""
        known = cache(lambda: set(ids))

        def is_row(cells: Sequence[str]) -> bool:
            if 0 in columns and self.separator != WHITESPACE and cells[0][:1] in "#%":
                return cells[0] in known()
            is_struck_out = self.is_nameless(0) and may_be_comment(cells, self.separator)
            return not is_struck_out and all(cells[column] in known() for column in columns)

        return is_row

    def check_short_rows(self, column: int) -> None:
        """Rows may end before this column, unless spaces separate cells: any may be the gap."""
        lines = [line for line, cells in self._short.items() if cells <= column]
        if not len(rows := np.flatnonzero(np.isin(self.lines, lines))):
            return
        problem = f"it has fewer than {self.width} cells{and_others(len(rows))}."
        if self.separator == WHITESPACE:
            raise self.error(rows[0], f"{problem} Write NA for a value that is missing.")
        log.warning("%s: %s The last ones are taken as missing.", self.place(rows[0]), problem)

    def take_rows(self, rows: np.ndarray | slice) -> None:
        self._cells, self.lines = self._cells[rows], self.lines[rows]

    def drop_rows(self, rows: Sequence[int]) -> None:
        if len(rows):
            is_top = rows[-1] == len(rows) - 1  # which needs no copy
            kept = np.delete(np.arange(len(self)), rows)
            self.take_rows(slice(len(rows), None) if is_top else kept)

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """The columns by each plain name. Neo4j's `age:int` is called `age` too."""
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.header or ()):
            for key in {plain(name), plain(typed(name)[0] or name)}:
                places.setdefault(key, []).append(place)
        return places

    def find(self, flag: str, chosen: str | None, usual_names: Sequence[str]) -> int | None:
        """The chosen column, by name or by number from 1, or else the first with a usual name."""
        if chosen and self.header and self.header.count(chosen) == 1:
            return self.header.index(chosen)
        for name in usual_names if chosen is None else [plain(chosen)]:
            if len(self._places.get(name, ())) > 1:
                raise InputError(
                    f"{self.path} has two columns called '{name}'. "
                    f"Rename one, or give {flag} a number."
                )
            if name in self._places:
                return self._places[name][0]
        if chosen is None:
            return None
        if re.fullmatch(r"\d{1,9}", chosen) and 1 <= int(chosen) <= self.width:
            return int(chosen) - 1
        raise InputError(
            f"{self.path} has no column {shown(chosen)} for {flag}. {self.describe_columns()}"
        )

    def find_all(self, names: Sequence[str] | None) -> list[int]:
        """Those that this table has."""
        places = []
        for name in names or ():
            with suppress(InputError):
                places.append(self.find("", name, ()))
        return [place for place in places if place is not None]

    def of_type(self, stated: str) -> list[int]:
        """The columns that a typed header marks so, such as 'start_id'."""
        return [place for place, name in enumerate(self.header or ()) if typed(name)[1] == stated]

    def describe_columns(self) -> str:
        if self.header is None:
            return f"No header was recognised; the columns are numbered 1 to {self.width}."
        names = [shown(name)[1:-1] for name in self.header[:20]]
        return f"Its columns are: {', '.join(names)}{', …' * (self.width > 20)}."

    def name(self, column: int) -> str:
        return self.header[column] if self.header else f"column {column + 1}"

    def handle(self, column: int) -> str:
        """What an option would call it."""
        is_unique = self.header and self.header.count(self.header[column]) == 1
        return self.name(column) if is_unique else str(column + 1)

    def is_nameless(self, column: int) -> bool:
        return self.header is not None and _NAMELESS.fullmatch(self.header[column]) is not None

    def counts_rows(self, column: int) -> bool:
        """Whether it numbers the rows in order, from 0 as pandas does or from 1 as R does."""
        texts = self.texts(column)
        first = int(texts[:1] == ["1"])
        return all(text == str(number) for number, text in enumerate(texts, first))

    def row(self, row: int) -> list[str]:
        return [unguarded(text) for text in self._cells[row].tolist()]

    def cell(self, row: int, column: int) -> str:
        return unguarded(self._cells[row, column])

    def texts(self, column: int) -> list[str]:
        return list(self.each_text(column))

    def each_text(self, column: int) -> Iterator[str]:
        """In blocks, since Python's strings take four times the room."""
        cells = self._cells[:, column]
        blocks = (cells[start : start + _BLOCK].tolist() for start in range(0, len(cells), _BLOCK))
        return chain.from_iterable(
            map(unguarded if "'" in "".join(block) else str.strip, block) for block in blocks
        )

    def is_empty(self, column: int) -> bool:
        return not any(self.each_text(column))

    def lookup(self, columns: Sequence[int], ids: Sequence[str]) -> list[np.ndarray]:
        """For each column, where each cell is in `ids`: -1 for a cell that is not there."""
        exact = cache(lambda: dict(zip(ids, range(len(ids)), strict=True)))
        loose = cache(lambda: {as_id(text): node for text, node in exact().items()})
        # Searching sorted hashes takes a third of a dict's time. The dict is left with the misses,
        # and with everything if two ids have one hash.
        hashes = np.fromiter(map(hash, ids), np.int64)
        order = np.argsort(hashes)
        ascending = hashes[order]
        are_distinct = np.diff(ascending).all()
        found = []
        for column in columns:
            wanted = np.fromiter(map(hash, self.each_text(column)), np.int64)
            rows = np.argsort((wanted >> 48).astype(np.int16), kind="stable")  # nearly in order
            nodes = np.empty(len(self), np.int64)
            nodes[rows] = order.take(np.searchsorted(ascending, wanted[rows]), mode="clip")
            rest = np.flatnonzero((hashes[nodes] != wanted) | ~are_distinct)
            texts = map(unguarded, self._cells[rest, column].tolist())
            nodes[rest] = [
                exact()[text] if text in exact() else loose().get(as_id(text), -1) for text in texts
            ]
            found.append(nodes)
        return found

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.place(row)}: {problem}")


def as_id(text: str) -> str:
    """Alike for an accent as one character or two, and for a whole number written as a float."""
    if _ID_AS_FLOAT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return normalize("NFC", text)


def read_table(path: PathLike, is_header: HeaderTest, spaces: bool = True) -> Table:
    """Every row is read, or the file is refused. Without `spaces`, those never separate cells."""
    file = existing_file(path)
    with file.open("rb") as start:
        is_parquet = start.read(4) == b"PAR1"
    return _read_parquet(file) if is_parquet else Table(file, text_layout(file, is_header, spaces))


def _read_parquet(path: Path) -> Table:
    import duckdb

    location = [glob.escape(str(path.absolute()))]
    source = "read_parquet(?, hive_partitioning = false)"
    sizes = "SELECT sum(total_uncompressed_size), sum(num_values) FROM parquet_metadata(?)"
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false; SET temp_directory = ''")
            stored, values = (size or 0 for size in database.execute(sizes, location).fetchall()[0])
            check_expansion(path, max(stored, values))
            described = database.execute(f"DESCRIBE FROM {source}", location).fetchall()
            names = [name for name, *_ in described]
            ((count,),) = database.execute(f"SELECT count(*) FROM {source}", location).fetchall()
            require_room(path, count, len(names), stored + 12 * values)
            database.execute(f"SELECT coalesce(COLUMNS(*)::VARCHAR, '') FROM {source}", location)
            batches = iter(lambda: database.fetchmany(1 + _BLOCK // len(names)), [])
            rows = enumerate(map(list, chain.from_iterable(batches)), 1)
            return Table(path, TextLayout(None, len(names), names, [], rows))
    except duckdb.Error as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} cannot be read as Parquet ({cause}). Save it again.") from error
