"""A user's table, CSV-like or Parquet: its columns by name, and its rows by their line."""

import csv
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike, check_gzip, existing_file

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

log = logging.getLogger(__name__)

RowTest = Callable[[Sequence[str]], bool]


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
        self._dropped: list[int] = []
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

    def drop_comments(self, is_row: RowTest) -> None:
        """Drop the lines that start like a comment, but for those whose cells pass `is_row`."""
        if self.separator is None:
            return
        marked = self.query(f"SELECT rowid, * FROM cells WHERE regexp_matches(c0, '^{COMMENT}')")
        comments = []
        for row, *texts in marked.fetchall():
            cells = [(text or "").strip() for text in texts]
            if not may_be_comment(cells, self.separator):
                continue
            fits = not cells[-1] and filled(cells) > 1
            if not (fits and is_row(cells[:-1])):
                comments.append((row, cells, fits))
        if self.separator != WHITESPACE:  # there, many a comment has as many words as a row
            self._report_lookalikes([(row, cells) for row, cells, fits in comments if fits])
        self.drop_rows([row for row, _, _ in comments])
        too_long = f"SELECT rowid FROM cells WHERE trim(c{self.width}) <> '' LIMIT 1"
        for (row,) in self.query(too_long).fetchall():
            problem = f"it has more than {self.width} cells. Quote text that holds the separator."
            raise self.error(row, problem)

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
        self._dropped = sorted([*self._dropped, *map(self._as_loaded, rows)])
        self.query(
            "CREATE OR REPLACE TABLE cells AS FROM cells "
            "WHERE rowid NOT IN (SELECT unnest(?)) ORDER BY rowid",
            list(rows),
        )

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

    def describe_columns(self) -> str:
        if self.header is None:
            return f"No header was recognised; the columns are numbered 1 to {self.width}."
        names = [shown(name)[1:-1] for name in self.header[:20]]
        return f"Its columns are: {', '.join(names)}{', …' * (self.width > 20)}."

    def name(self, column: int) -> str:
        return self.header[column] if self.header else f"column {column + 1}"

    def texts(self, column: int) -> list[str | None]:
        found = self.query(f"SELECT {text_of(f'c{column}')} AS text FROM cells").fetchnumpy()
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
        row = self._as_loaded(row)
        if self.separator is None:
            return f"row {row + 1}"
        with open_text(self.path) as file:
            lines = (line for line, _ in numbered_rows(file, self.separator) if line > self._start)
            return f"line {next(islice(lines, row, None), 'near the end')}"

    def place(self, row: int) -> str:
        return f"{self.path}, {self.line(row)}"

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.place(row)}: {problem}")

    def _as_loaded(self, row: int) -> int:
        """The number that the row had before any was dropped."""
        for dropped in self._dropped:
            if dropped > row:
                break
            row += 1
        return row


@contextmanager
def open_table(path: PathLike, is_header: HeaderTest) -> Iterator[Table]:
    import duckdb

    file = existing_file(path)
    settings: Any = {"autoinstall_known_extensions": False, "temp_directory": ""}
    unreadable = (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException)
    try:
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            yield Table(file, database, is_header)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{file} is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet."
        ) from error
    except (*unreadable, csv.Error) as error:
        cause = " ".join(str(error).split("Possible")[0].split())[:200]
        raise InputError(
            f"{file} cannot be read as a table ({cause}). Save it as 'CSV UTF-8'."
        ) from error
