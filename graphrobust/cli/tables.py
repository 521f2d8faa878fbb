"""Records as tables for a terminal."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table

from graphrobust.graphs.items import NOUNS
from graphrobust.reports.threat_caption import threat_caption
from graphrobust.verdicts.records import Record

Cells = Mapping[str, Any]  # a row's values, by heading


def cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, Mapping):
        return ", ".join(_assignment(key, item) for key, item in value.items()) or "–"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value))
    return "".join(c if c.isprintable() else "?" for c in str(value))


def _assignment(key: str, value: Any) -> str:
    return (
        f"{cell(key)}=({cell(value)})"
        if isinstance(value, Mapping)
        else f"{cell(key)}={cell(value)}"
    )


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.1%}"


def heading(values: Cells) -> str:
    return ", ".join(f"{key}: {cell(value)}" for key, value in values.items() if value is not None)


def warning_codes(record: Record) -> list[str] | None:
    return list(dict.fromkeys(each["code"] for each in record.warnings)) or None


def empty_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)


def grid(rows: Sequence[Cells]) -> Table:
    """A column for each key that some row has a value for."""
    keys = dict.fromkeys(key for row in rows for key in row)
    headers = [key for key in keys if any(row.get(key) is not None for row in rows)]
    table = empty_table()
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(cell(row.get(header)) for header in headers))
    return table


def stage_table(
    records: Sequence[Record],
    columns: Sequence[Cells],
    written: Callable[[Record], Sequence[str | None]] = lambda _: (),
) -> Group:
    """Rows that say which experiment each is. What all of them share moves to a heading."""
    identities = [_identity(record) for record in records]
    first = identities[0]
    shared = {key: first[key] for key in first if all(i[key] == first[key] for i in identities)}
    rows = []
    paths: dict[str, None] = {}
    for identity, own, record in zip(identities, columns, records, strict=True):
        apart = {key: value for key, value in identity.items() if key not in shared}
        rows.append({**apart, **own, "reason": record.reason})
        if not record.reason:
            paths |= dict.fromkeys(filter(None, written(record)))
    footer = ["", *(f"Wrote {cell(path)}" for path in paths)] if paths else []
    return Group(heading(shared), "", grid(rows), *footer)


def details(records: Sequence[Record]) -> Table:
    """Every key of each record, one to a line."""
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for record in records:
        if table.row_count:
            table.add_row()
        for key, value in record.to_dict().items():
            if key not in ("record_version", "record_kind", "index", "total") and value not in (
                None,
                [],
            ):
                if key == "noticeability":
                    value = [{"measure": name, "value": each} for name, each in value.items()]
                tabular = isinstance(value, list) and isinstance(value[0], Mapping)
                table.add_row(cell(key), grid(value) if tabular else cell(value))
    return table


def _identity(record: Record) -> dict[str, Any]:
    split_seed = record.split_seed if record.has("split_seed") else None
    stages = (split_seed, record.attack_seed, record.train_seed)
    seeds = [seed for seed in stages if seed is not None]
    shown_seeds = seeds[:1] if len(set(seeds)) == 1 else seeds
    ratio: float | str | None = record.ratio
    labels: float | str | None = record.label_budget
    if record.unspent and record.labels_changed != record.labels_allowed:
        labels = f"{labels} (unspent: {record.labels_changed:,} of {record.labels_allowed:,})"
    elif record.unspent:
        unspent = f"(unspent: {record.added + record.removed:,} of {record.budget:,} flips)"
        ratio = f"{record.strength} {unspent}"
    return {
        "dataset": record.dataset or None,
        "seed": "/".join(map(str, shown_seeds)) or None,
        "attack": record.method,
        "threat": record.threat,
        "aim": record.aim,
        f"reads the test {NOUNS[record.task]}s' true labels": record.knows_test_labels,
        "threat model": threat_caption([record]) or None,
        "ratio": ratio,
        "flips per target": record.flips_per_target,
        "label budget": labels,
        "model": record.model,
        "hardened": record.harden,
    }
