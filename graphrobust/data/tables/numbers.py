"""Columns of a table as numbers, with either decimal mark."""

from collections.abc import Sequence

import numpy as np

from graphrobust.data.tables.table import Table

_GROUPED = r"[-+]?[1-9]\d{{0,2}}([{}]\d{{3}})+([{}]\d*)?"  # 1,234.5, given the two marks


def numbers(table: Table, columns: Sequence[int], decimal: str | None, remedy: str) -> np.ndarray:
    """rows × columns of finite float32. `remedy` is offered beside correcting a cell."""
    if not columns:
        return np.empty((len(table), 0), np.float32)
    # Unnesting in a query of its own is thirty times faster on a wide table.
    rows = f"SELECT [{', '.join(f'c{column}' for column in columns)}] AS wanted FROM cells"
    cells = f"(SELECT replace(trim(cell), '−', '-') AS cell FROM (SELECT unnest(wanted) AS cell FROM ({rows})))"
    mark = decimal or _decimal_mark(table, cells)
    other = "," if mark == "." else "."
    # Without a stated mark 1.234 among decimal commas stays an error: it could be either.
    grouped = f"regexp_full_match(cell, '{_GROUPED.format(other, mark)}')" if decimal else "false"
    found = table.query(
        f"""SELECT coalesce(
            CASE WHEN NOT contains(cell, '{other}') THEN try_cast(replace(cell, ',', '.') AS FLOAT)
                 WHEN {grouped} THEN try_cast(replace(replace(cell, '{other}', ''), ',', '.') AS FLOAT) END,
            CASE lower(cell) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END,
            'nan'::FLOAT) AS number FROM {cells}"""
    ).fetchnumpy()["number"]
    values = np.asarray(found, np.float32).reshape(-1, len(columns))
    if not np.isfinite(values).all():
        row, at = divmod(int(np.isfinite(values).argmin()), len(columns))
        text, name = table.cell(row, columns[at]), table.name(columns[at])
        if other in text and text.strip("+-.,0123456789") == "" and not decimal:
            raise table.error(
                row, f"'{text}' in '{name}' is ambiguous. Give the decimal mark: --decimal . or ,"
            )
        problem = f"'{text}' in '{name}' is not a finite number" if text else f"'{name}' is empty"
        raise table.error(row, f"{problem}. Correct it{remedy}.")
    return values


def _decimal_mark(table: Table, cells: str) -> str:
    """A comma, if one stands where no thousands mark could, or at all between semicolons."""
    telling = (
        "true"
        if table.separator == ";"
        else f"NOT regexp_full_match(cell, '{_GROUPED.format(',', '.')}')"
    )
    commas = rf"regexp_full_match(cell, '[-+]?\d*,\d+([eE][-+]?\d+)?') AND {telling}"
    return (
        ","
        if table.query(
            f"SELECT 1 FROM {cells} WHERE contains(cell, ',') AND {commas} LIMIT 1"
        ).fetchall()
        else "."
    )
