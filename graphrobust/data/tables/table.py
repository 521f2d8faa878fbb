"""A user's table, CSV-like or Parquet: its columns by name, and its rows by their line."""

import csv
import json
import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrobust.data.tables.cells import plain, shown, text_of, unguarded
from graphrobust.data.tables.layout import (
    COMMENT,
    WHITESPACE,
    HeaderTest,
    filled,
    find_layout,
    may_be_comment,
    numbered_rows,
    open_text,
)
from graphrobust.data.tables.loading import is_parquet, load_parquet, load_text
from graphrobust.data.tables.problems import and_others
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike, check_gzip, existing_file

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

log = logging.getLogger(__name__)

RowTest = Callable[[Sequence[str]], bool]

_MARKED = f"regexp_matches(coalesce(c0, ''), '^{COMMENT}')"
_NAMELESS = re.compile(r"|#|Unnamed: \d+|__index_level_\d+__")


class Table:
    """The SQL table `cells` has the columns c0, c1, …, and its rowid counts the rows of data.

    Only a reader can tell a comment from a row whose id starts like one, so it finds its columns,
    and calls `drop_comments` before it reads any.
    """

    def __init__(self, path: Path, database: "DuckDBPyConnection", is_header: HeaderTest) -> None:
        self.path = path
        self.database = database
        self.header: list[str] | None
        self.separator: str | None = None
        self._start = 0
        self._as_loaded: np.ndarray | None = None
        if is_parquet(path):
            self.header = load_parquet(database, path)
            self.width = len(self.header)
            return
        check_gzip(path)
        layout = find_layout(path, is_header)
        self.header = layout.header and [unguarded(name) for name in layout.header]
        self.width = layout.width
        self.separator = layout.separator
        self._start = layout.start
        if layout.titles:
            log.info("%s: passed over the title %s.", path, shown(" / ".join(layout.titles)))
        load_text(database, path, layout)

    def first_rows(self, count: int) -> list[list[str]]:
        """For a look before `drop_comments`: the first that do not start like a comment."""
        sql = f"FROM cells WHERE NOT {_MARKED} LIMIT {count}"
        return [self._cleaned(texts) for texts in self.query(sql).fetchall()]

    def count_rows(self) -> int:
        """Those that do not start like a comment."""
        return self.query(f"SELECT count(*) FROM cells WHERE NOT {_MARKED}").fetchall()[0][0]

    def take_first_row_as_header(self) -> None:
        sql = f"SELECT min(rowid) FROM cells WHERE NOT {_MARKED}"
        row = self.query(sql).fetchall()[0][0]
        self.header = self.row(row)
        self.drop_rows([row])

    def drop_comments(self, is_row: RowTest) -> list[int]:
        """Drop the lines that start like a comment. Gives those that stay, by passing `is_row`."""
        if self.separator is None:
            return []
        comments: list[int] = []
        lookalikes = []
        kept = []
        for row, *texts in self.query(f"SELECT rowid, * FROM cells WHERE {_MARKED}").fetchall():
            cells = [(text or "").strip() for text in texts]
            if not may_be_comment(cells, self.separator):
                continue
            fits = not cells[-1] and filled(cells) > 1
            if fits and is_row(cells[:-1]):
                kept.append(row - len(comments))
                continue
            comments.append(row)
            if fits and self.separator != WHITESPACE:  # there, any comment has several cells
                lookalikes.append((row, cells))
        self._report_lookalikes(lookalikes)
        self.drop_rows(comments)
        too_long = f"SELECT rowid FROM cells WHERE trim(c{self.width}) <> '' LIMIT 1"
        for (row,) in self.query(too_long).fetchall():
            problem = f"it has more than {self.width} cells. Quote text that holds the separator."
            raise self.error(row, problem)
        return kept

    def check_short_rows(self, column: int) -> None:
        """Rows may end before this column, unless spaces separate cells: any may be the gap."""
        sql = f"SELECT min(rowid), count(*) FROM cells WHERE c{column} IS NULL"
        row, count = self.query(sql).fetchall()[0]
        if not count or self.separator is None:
            return
        problem = f"it has fewer than {self.width} cells{and_others(count)}."
        if self.separator == WHITESPACE:
            raise self.error(row, f"{problem} Write NA for a value that is missing.")
        log.warning("%s: %s The last ones are taken as missing.", self.place(row), problem)

    def _report_lookalikes(self, comments: list[tuple[int, list[str]]]) -> None:
        if comments:
            row, cells = comments[0]
            log.info(
                "%s starts with %s and is taken as a comment (such lines in all: %d).",
                self.place(row),
                shown(cells[0]),
                len(comments),
            )

    def names_nodes(self, columns: Sequence[int], ids: Sequence[str]) -> RowTest:
        """The test for `drop_comments` in a table whose `columns` hold some of `ids`."""
        known = cache(lambda: set(ids))
        checked = columns if self.separator == WHITESPACE else [0]
        return lambda cells: 0 in columns and all(cells[column] in known() for column in checked)

    def drop_rows(self, rows: Sequence[int]) -> None:
        if not rows:
            return
        self._as_loaded = np.delete(self._loaded_rows(), rows)
        self.database.register("dropped", {"row": np.array(rows)})
        self.query(
            "CREATE OR REPLACE TABLE cells AS FROM cells "
            "WHERE rowid NOT IN (SELECT row FROM dropped) ORDER BY rowid"
        )

    def sort_rows_by_number(self, column: int) -> None:
        ordered = f"FROM cells ORDER BY try_cast(c{column} AS BIGINT), rowid"
        order = self.query(f"SELECT rowid AS row {ordered}").fetchnumpy()["row"]
        self._as_loaded = self._loaded_rows()[order]
        self.query(f"CREATE OR REPLACE TABLE cells AS {ordered}")

    def find(self, flag: str, chosen: str | None, usual_names: Sequence[str]) -> int | None:
        """The chosen column, by name or by number from 1, or else the first with a usual name."""
        names = [plain(name) for name in self.header or ()]
        if chosen and self.header and self.header.count(chosen) == 1:
            return self.header.index(chosen)
        for name in usual_names if chosen is None else [plain(chosen)]:
            if names.count(name) > 1:
                raise InputError(
                    f"{self.path} has two columns called '{name}'. "
                    f"Rename one, or give {flag} a number."
                )
            if name in names:
                return names.index(name)
        if chosen is None:
            return None
        if chosen.isdecimal() and 1 <= int(chosen) <= self.width:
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

    def row(self, row: int) -> list[str]:
        return self._cleaned(self.query("FROM cells WHERE rowid = ?", row).fetchall()[0])

    def holds_any(self, column: int, texts: Collection[str]) -> bool:
        sql = f"SELECT 1 FROM cells WHERE list_contains(?, {text_of(f'c{column}')}) LIMIT 1"
        return bool(texts and self.query(sql, list(texts)).fetchall())

    def texts(self, column: int) -> list[str | None]:
        found = self.query(f"SELECT {text_of(f'c{column}')} AS text FROM cells").fetchnumpy()
        return found["text"].tolist()

    def distinct_texts(self, column: int, rows: np.ndarray) -> list[str | None]:
        self.database.register("chosen", {"row": rows})
        chosen = "FROM cells WHERE rowid IN (SELECT row FROM chosen)"
        found = self.query(f"SELECT DISTINCT trim(c{column}) AS text {chosen}").fetchnumpy()
        return found["text"].tolist()

    def is_empty(self, column: int) -> bool:
        return not self.query(f"SELECT 1 FROM cells WHERE trim(c{column}) <> '' LIMIT 1").fetchall()

    def lookup(self, columns: Sequence[int], ids: Sequence[str]) -> list[np.ndarray]:
        """For each column, where each cell is in `ids`: -1 for a cell that is not there."""
        self.query(
            "CREATE OR REPLACE TABLE ids AS SELECT unnest(from_json(?, '[\"VARCHAR\"]')) AS id",
            json.dumps(ids),
        )
        return [self._positions(column) for column in columns]

    def _positions(self, column: int) -> np.ndarray:
        nodes = np.full(len(self), -1)

        def join(rows: str, same: str) -> None:
            sql = f"SELECT row, ids.rowid AS node FROM ({rows}) JOIN ids ON {same}"
            found = self.query(sql).fetchnumpy()
            nodes[found["row"]] = found["node"]

        texts = f"SELECT rowid AS row, {text_of(f'c{column}')} AS text FROM cells"
        join(texts, "id = text")
        if (nodes < 0).any():  # programs encode an accent as one character or as two
            self.database.register("unmatched", {"row": np.flatnonzero(nodes < 0)})
            rest = f"FROM ({texts}) SEMI JOIN unmatched USING (row)"
            join(rest, "nfc_normalize(id) = nfc_normalize(text)")
        if (nodes < 0).any():  # pandas and NumPy write the id 7 as 7.0 or 7.000000000000000000e+00
            self.database.register("unmatched", {"row": np.flatnonzero(nodes < 0)})
            is_float = r"regexp_full_match(text, '\d{1,15}\.0+|\d\.\d{18}e\+0\d')"
            rest = f"FROM ({texts}) SEMI JOIN unmatched USING (row) WHERE {is_float}"
            join(rest, "id || '.0' = try_cast(text AS DOUBLE)::VARCHAR")
        return nodes

    def cell(self, row: int, column: int) -> str:
        sql = f"SELECT coalesce(trim(c{column}), '') FROM cells WHERE rowid = ?"
        return self.query(sql, int(row)).fetchall()[0][0]

    def query(self, sql: str, *values: Any) -> "DuckDBPyConnection":
        return self.database.execute(sql, values)

    def __len__(self) -> int:
        return self.query("SELECT count(*) FROM cells").fetchall()[0][0]

    def line(self, row: int) -> str:
        """The row as an editor numbers it."""
        row = int(self._loaded_rows()[row])
        if self.separator is None:
            return f"row {row + 1}"
        with open_text(self.path) as file:
            lines = (line for line, _ in numbered_rows(file, self.separator) if line > self._start)
            return f"line {next(islice(lines, row, None), 'near the end')}"

    def place(self, row: int) -> str:
        return f"{self.path}, {self.line(row)}"

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.place(row)}: {problem}")

    def _loaded_rows(self) -> np.ndarray:
        """The number that each row had before any was dropped or moved."""
        return np.arange(len(self)) if self._as_loaded is None else self._as_loaded

    def _cleaned(self, texts: Sequence[str | None]) -> list[str]:
        return [unguarded(text or "") for text in texts[: self.width]]


@contextmanager
def reading_text(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet."
        ) from error


@contextmanager
def open_table(path: PathLike, is_header: HeaderTest) -> Iterator[Table]:
    import duckdb

    file = existing_file(path)
    settings: Any = {"autoinstall_known_extensions": False, "temp_directory": ""}
    unreadable = (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException)
    try:
        with reading_text(file), duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            yield Table(file, database, is_header)
    except (*unreadable, csv.Error) as error:
        cause = " ".join(str(error).split("Possible")[0].split())[:200]
        raise InputError(
            f"{file} cannot be read as a table ({cause}). Save it as 'CSV UTF-8'."
        ) from error
