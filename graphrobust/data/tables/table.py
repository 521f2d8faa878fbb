"""A user's table, CSV-like or Parquet, held as text in DuckDB so that nothing is converted unasked."""

import csv
import glob
import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrobust.data.tables.layout import (
    COMMENT,
    WHITESPACE,
    HeaderTest,
    find_layout,
    is_comment,
    numbered_rows,
    open_text,
)
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike, check_expansion, check_gzip, existing_file

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

log = logging.getLogger(__name__)

# Text that a spreadsheet would run, or that reading would change. Export puts an apostrophe before it.
NEEDS_GUARD = r"(?s)[-=+@#%'\s].*|.*\s"


def plain(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def text_of(cell: str) -> str:
    """SQL for a cell's text: trimmed or unguarded, and NULL if empty."""
    guard = NEEDS_GUARD.replace("'", "''")
    return (
        f"CASE WHEN starts_with({cell}, '''') AND regexp_full_match({cell}[2:], '{guard}') THEN {cell}[2:] "
        f"ELSE nullif(trim({cell}), '') END"
    )


class Table:
    """The SQL table `cells` has the columns c0, c1, …, and its rowid counts the rows of data."""

    def __init__(self, path: Path, database: "DuckDBPyConnection", is_header: HeaderTest) -> None:
        self.path, self.database = path, database
        self.header: list[str] | None
        self.separator: str | None = None
        self._start = 0
        with path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        location = glob.escape(str(path.absolute()))
        self.width = (
            self._load_parquet(location) if is_parquet else self._load_text(location, is_header)
        )

    def find(self, flag: str, chosen: str | None, usual_names: Sequence[str]) -> int | None:
        """The column that the user chose, by name or by number from 1, or else the first with a usual name."""
        names = [plain(name) for name in self.header or ()]
        if chosen and self.header and self.header.count(chosen) == 1:
            return self.header.index(chosen)
        for name in usual_names if chosen is None else [plain(chosen)]:
            if names.count(name) > 1:
                raise InputError(
                    f"{self.path} has two columns called '{name}'. Rename one, or give {flag} a number."
                )
            if name in names:
                return names.index(name)
        if chosen is None:
            return None
        if chosen.isdecimal() and 1 <= int(chosen) <= self.width:
            return int(chosen) - 1
        raise InputError(
            f"{self.path} has no column '{chosen}' for {flag}. {self.describe_columns()}"
        )

    def describe_columns(self) -> str:
        if self.header is None:
            return f"No header was recognised; the columns are numbered 1 to {self.width}."
        return f"Its columns are: {', '.join(self.header[:20])}{', …' * (self.width > 20)}."

    def name(self, column: int) -> str:
        return self.header[column] if self.header else f"column {column + 1}"

    def texts(self, column: int) -> list[str | None]:
        return [
            text for (text,) in self.query(f"SELECT {text_of(f'c{column}')} FROM cells").fetchall()
        ]

    def is_empty(self, column: int) -> bool:
        return not self.query(f"SELECT 1 FROM cells WHERE trim(c{column}) <> '' LIMIT 1").fetchall()

    def lookup(self, columns: Sequence[int], ids: Sequence[str]) -> list[np.ndarray]:
        """For each column, where each cell is in `ids`: -1 for a cell that is not there."""
        self.query(
            "CREATE OR REPLACE TABLE ids AS SELECT unnest(from_json(?, '[\"VARCHAR\"]')) id",
            json.dumps(ids),
        )
        positions = []
        for column in columns:
            text, nodes = text_of(f"c{column}"), np.full(len(self), -1)
            # Programs encode an accent as one character or as two. The exact spelling comes first.
            for same in (f"id = {text}", f"nfc_normalize(id) = nfc_normalize({text})"):
                if (nodes < 0).any():
                    sql = f"SELECT cells.rowid AS row, ids.rowid AS node FROM cells JOIN ids ON {same}"
                    found = self.query(sql).fetchnumpy()
                    nodes[found["row"]] = np.where(
                        nodes[found["row"]] < 0, found["node"], nodes[found["row"]]
                    )
            positions.append(nodes)
        return positions

    def cell(self, row: int, column: int) -> str:
        return self.query(
            f"SELECT coalesce(trim(c{column}), '') FROM cells WHERE rowid = ?", int(row)
        ).fetchall()[0][0]

    def query(self, sql: str, *values: Any) -> "DuckDBPyConnection":
        return self.database.execute(sql, values)

    def __len__(self) -> int:
        return self.query("SELECT count(*) FROM cells").fetchall()[0][0]

    def error(self, row: int, problem: str) -> InputError:
        """Names the row as an editor numbers it."""
        if self.separator is None:
            return InputError(f"{self.path}, row {row + 1}: {problem}")
        with open_text(self.path) as file:
            rows = numbered_rows(file, self.separator)
            lines = (line for line, cells in rows if line > self._start and not is_comment(cells))
            return InputError(
                f"{self.path}, line {next(islice(lines, row, None), 'near the end')}: {problem}"
            )

    def _load_parquet(self, location: str) -> int:
        size = self.query(
            "SELECT sum(total_uncompressed_size), sum(num_values) FROM parquet_metadata(?)",
            location,
        )
        stored, values = size.fetchall()[0]
        check_expansion(self.path, max(stored or 0, values or 0))
        source = "read_parquet(?, hive_partitioning = false)"
        self.header = [
            column[0] for column in self.query(f"DESCRIBE FROM {source}", location).fetchall()
        ]
        columns = ", ".join(f"#{k + 1}::VARCHAR AS c{k}" for k in range(len(self.header)))
        self.query(f"CREATE TABLE cells AS SELECT {columns} FROM {source}", location)
        return len(self.header)

    def _load_text(self, location: str, is_header: HeaderTest) -> int:
        compressed = check_gzip(self.path)
        layout = find_layout(self.path, is_header)
        self.separator, self._start = layout.separator, layout.start
        self.header = layout.header and [unguarded(name) for name in layout.header]
        if layout.titles:
            log.info("%s: passed over the title '%s'.", self.path, " / ".join(layout.titles)[:80])
        names = [
            f"c{k}" for k in range(layout.width + 1)
        ]  # one more, to catch rows that are too long
        spaced = layout.separator == WHITESPACE
        source = (
            "read_csv(?, delim = ?, quote = ?, escape = ?, skip = ?, compression = ?, columns = ?, header = false, "
            "auto_detect = false, null_padding = true, strict_mode = false, parallel = false, "
            "hive_partitioning = false)"
        )
        if spaced:  # runs of spaces are one separator, which DuckDB's reader cannot say
            words = ", ".join(f"words[{k + 1}] AS {name}" for k, name in enumerate(names))
            source = rf"(SELECT {words} FROM (SELECT regexp_extract_all(c0, '\S+') AS words FROM {source}))"
        quote = "" if spaced else '"'
        self.query(
            f"CREATE TABLE cells AS FROM {source} WHERE trim(concat({', '.join(names)})) <> '' "
            f"AND NOT regexp_matches(coalesce(c0, ''), '^{COMMENT}')",
            location, "\1" if spaced else layout.separator, quote, quote, layout.start,
            "gzip" if compressed else "none", dict.fromkeys(names[:1] if spaced else names, "VARCHAR"),
        )  # fmt: skip
        for (row,) in self.query(
            f"SELECT rowid FROM cells WHERE trim({names[-1]}) <> '' LIMIT 1"
        ).fetchall():
            raise self.error(
                row, f"it has more than {layout.width} cells. Quote text that holds the separator."
            )
        return layout.width


def unguarded(cell: str) -> str:
    return (
        cell[1:] if cell.startswith("'") and re.fullmatch(NEEDS_GUARD, cell[1:]) else cell.strip()
    )


@contextmanager
def open_table(path: PathLike, is_header: HeaderTest) -> Iterator[Table]:
    import duckdb

    file = existing_file(path)
    settings: Any = {"autoinstall_known_extensions": False, "temp_directory": ""}
    try:
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            yield Table(file, database, is_header)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{file} is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet."
        ) from error
    except (
        duckdb.InvalidInputException,
        duckdb.IOException,
        duckdb.ConversionException,
        csv.Error,
    ) as error:
        cause = " ".join(str(error).split("Possible")[0].split())[:200]
        raise InputError(
            f"{file} cannot be read as a table ({cause}). Save it as 'CSV UTF-8'."
        ) from error
