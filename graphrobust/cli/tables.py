"""Records as Rich tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table

from graphrobust.experiments.records import Record


def cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, Mapping):
        parts = [
            f"{k}=({cell(v)})" if isinstance(v, Mapping) else f"{k}={cell(v)}"
            for k, v in value.items()
        ]
        return ", ".join(parts) or "–"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value))
    return "".join(c if c.isprintable() else "?" for c in str(value))


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.1%}"


def empty_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)


def grid(rows: Sequence[Mapping[str, Any]]) -> Table:
    """A column for each key that some row has a value for."""
    headers = [
        key
        for key in dict.fromkeys(k for row in rows for k in row)
        if any(r.get(key) is not None for r in rows)
    ]
    table = empty_table()
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(cell(row.get(header)) for header in headers))
    return table


def stage_table(
    records: Sequence[Record], columns: Sequence[Mapping[str, Any]], path_key: str = ""
) -> Group:
    """Rows that say which experiment each is. What all of them share moves to a heading."""
    identities = [_identity(record) for record in records]
    shared = {
        key: value
        for key, value in identities[0].items()
        if all(i[key] == value for i in identities)
    }
    rows = [
        {
            **{key: value for key, value in identity.items() if key not in shared},
            **own,
            "reason": record["reason"],
        }
        for identity, own, record in zip(identities, columns, records, strict=True)
    ]
    heading = ", ".join(
        f"{key}: {cell(value)}" for key, value in shared.items() if value is not None
    )
    written = [
        record[path_key] for record in records if record.get(path_key) and not record["reason"]
    ]
    paths = dict.fromkeys(
        path for each in written for path in ([each] if isinstance(each, str) else each)
    )
    return Group(
        heading,
        "",
        grid(rows),
        *([""] if paths else []),
        *(f"Wrote {cell(path)}" for path in paths),
    )


def details(records: Sequence[Record]) -> Table:
    """Every key of each record, one to a line."""
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for record in records:
        if table.row_count:
            table.add_row()
        for key, value in record.items():
            if key not in ("record_version", "index", "total") and value is not None:
                tabular = isinstance(value, list) and value and isinstance(value[0], Mapping)
                table.add_row(cell(key), grid(value) if tabular else cell(value))
    return table


def _identity(record: Record) -> dict[str, Any]:
    seeds = [
        record[key]
        for key in ("split_seed", "attack_seed", "train_seed")
        if record.get(key) is not None
    ]
    return {
        "dataset": record.get("dataset"),
        "seed": "/".join(map(str, seeds[:1] if len(set(seeds)) == 1 else seeds)) or None,
        "attack": record.get("method"),
        "threat": record.get("threat"),
        "aim": record.get("aim"),
        "knows test labels": record.get("knows_test_labels"),
        "ratio": record.get("ratio"),
        "model": record.get("model"),
    }
