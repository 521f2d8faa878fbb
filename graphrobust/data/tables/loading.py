"""A file's cells as the DuckDB table `cells`, all text, so that nothing is converted unasked."""

import glob
from pathlib import Path
from typing import TYPE_CHECKING

from graphrobust.data.tables.layout import MAX_LINE_BYTES, WHITESPACE, Layout
from graphrobust.support.files import check_expansion, is_gzip

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CSV = f"""read_csv(
    $location, delim = $separator, quote = $quote, escape = $quote, skip = $start,
    compression = $compression, columns = $columns, header = false, auto_detect = false,
    null_padding = true, strict_mode = false, parallel = false, hive_partitioning = false,
    nullstr = '\1', max_line_size = {MAX_LINE_BYTES})"""


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def load_parquet(database: "DuckDBPyConnection", path: Path) -> list[str]:
    """Gives the columns' names."""
    location = [_location(path)]
    sizes = "SELECT sum(total_uncompressed_size), sum(num_values) FROM parquet_metadata(?)"
    stored, values = database.execute(sizes, location).fetchall()[0]
    check_expansion(path, max(stored or 0, values or 0))
    source = "read_parquet(?, hive_partitioning = false)"
    described = database.execute(f"DESCRIBE FROM {source}", location).fetchall()
    columns = ", ".join(f"#{k + 1}::VARCHAR AS c{k}" for k in range(len(described)))
    database.execute(f"CREATE TABLE cells AS SELECT {columns} FROM {source}", location)
    return [name for name, *_ in described]


def load_text(database: "DuckDBPyConnection", path: Path, layout: Layout) -> None:
    """With one more column than the layout has, to catch rows that are too long.

    An empty cell is '', and one that a short row lacks is NULL.
    """
    names = [f"c{k}" for k in range(layout.width + 1)]
    settings = {
        "location": _location(path),
        "separator": layout.separator,
        "quote": '"',
        "start": layout.start,
        "compression": "gzip" if is_gzip(path) else "none",
        "columns": dict.fromkeys(names, "VARCHAR"),
    }
    is_filled = f"trim(concat({', '.join(names)})) <> ''"
    if layout.separator != WHITESPACE:
        database.execute(f"CREATE TABLE cells AS FROM {_CSV} WHERE {is_filled}", settings)
        return
    # A run of spaces is one separator, which DuckDB's reader cannot say. Without a table between,
    # each line would be split again for every column.
    settings |= {"separator": "\2", "quote": "", "columns": {"line": "VARCHAR"}}
    split = rf"SELECT regexp_extract_all(line, '\S+') AS words FROM {_CSV} WHERE trim(line) <> ''"
    database.execute(f"CREATE TABLE lines AS {split}", settings)
    words = ", ".join(f"words[{k + 1}] AS {name}" for k, name in enumerate(names))
    database.execute(f"CREATE TABLE cells AS SELECT {words} FROM lines WHERE len(words) > 0")
    database.execute("DROP TABLE lines")


def _location(path: Path) -> str:
    return glob.escape(str(path.absolute()))
