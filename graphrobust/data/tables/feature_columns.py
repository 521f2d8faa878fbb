"""A table's feature columns, each read as its kind, and the notice that says how."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphrobust.data.feature_encoding import Column, ColumnEncoding, Kind
from graphrobust.data.tables.column_kinds import Cells, Reading, plain_numbers, stated_kind
from graphrobust.data.tables.messages import Problems, plain, shown
from graphrobust.data.tables.numbers_and_dates import Marks, proven_by
from graphrobust.data.tables.table import Table
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

_HEADINGS = {
    "number": "numbers",
    "boolean": "yes or no",
    "date": "dates",
    "list": "lists of numbers",
    "category": "categories",
}
_ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MOST_NAMED = 20


@dataclass(frozen=True)
class WantedColumns:
    """The places of the columns to read, the `kinds` that are settled, and their earlier encoding.

    Columns that were `chosen` by name are never left out. `flag` is the option that would do so.
    """

    places: Sequence[int]
    kinds: Mapping[int, Kind] = field(default_factory=dict)
    like: Mapping[int, ColumnEncoding] = field(default_factory=dict)
    chosen: bool = False
    flag: str = "--ignore-columns"

    def kind(self, place: int) -> Kind | None:
        return self.like[place].kind if place in self.like else self.kinds.get(place)


def wanted_like(
    source: str, names: Mapping[int, str], like: Sequence[ColumnEncoding], problems: Problems
) -> WantedColumns:
    """Of the columns with these `names`, those of an earlier graph, in the order that it has."""
    by_name = {plain(name): place for place, name in names.items()}
    by_name |= {name: place for place, name in names.items()}
    places = [by_name.get(each.name, by_name.get(plain(each.name))) for each in like]
    pairs = list(zip(places, like, strict=True))
    if absent := [each.name for place, each in pairs if place is None]:
        problems.add(
            f"{source} lacks {listing(absent)}, which the graph of --like has as features. "
            "Add the columns, if need be empty."
        )
    if extra := [names[place] for place in sorted(names.keys() - set(places))]:
        log.info("%s: not used, as in the graph of --like: %s.", source, listing(extra))
    found = {place: each for place, each in pairs if place is not None}
    return WantedColumns(list(found), like=found, chosen=True)


def table_columns(
    table: Table,
    wanted: WantedColumns,
    decimal: str | None,
    date_order: str | None,
    problems: Problems,
) -> list[Column]:
    """Columns of plain numbers are read at once, and the rest by their distinct texts."""
    numeric = [
        k
        for k in wanted.places
        if (wanted.kind(k) or stated_kind(table.name(k))) in (None, "number")
    ]
    read = {place: plain_numbers(table.each_text(place)) for place in numeric}
    numbers = {place: values for place, values in read.items() if values is not None}
    reading = Reading(table.error, date_order=date_order)
    others = {
        k: Cells(table.name(k), table.each_text(k), reading) for k in numeric if k not in numbers
    }
    marks = Marks(decimal) if decimal else proven_marks(table, others.values(), numbers)
    facts = [fact for proven in marks.proven for fact in proven]
    ready: dict[int, Column | Cells] = dict(others.items())
    for place, values in numbers.items():
        earlier = wanted.like[place].spelling if place in wanted.like else ()
        is_sure = marks.is_decimal(".") or not any("." in text for text in table.each_text(place))
        if is_sure and "thousands ." not in earlier:
            ready[place] = Column(table.name(place), "number", values[:, None], (), facts)
    reading = replace(reading, marks=marks)
    source = str(table.path)
    return read_columns(source, wanted, ready, table.name, table.each_text, reading, problems)


def proven_marks(table: Table, others: Iterable[Cells], plain: Iterable[int]) -> Marks:
    """What the columns together prove. The `plain` ones matter only if `others` raise a doubt."""
    facts = {fact for cells in others for fact in proven_by(cells.distinct)}
    if facts <= {"decimal .", "unsure ."}:
        return Marks()
    points = (proven_by(table.each_text(k)) for k in plain)
    if "decimal ." not in facts and any("decimal ." in proven for proven in points):
        facts.add("decimal .")
    facts -= {"unsure ,", "unsure ."}
    if table.separator == ";" and not facts:  # which is why a spreadsheet wrote semicolons
        facts = {"decimal ,"}
    return Marks(None, (frozenset(facts),))


def read_columns(
    source: str,
    wanted: WantedColumns,
    ready: Mapping[int, Column | Cells],
    name_of: Callable[[int], str],
    texts_of: Callable[[int], Iterable[str | None]],
    reading: Reading,
    problems: Problems,
) -> list[Column]:
    """The wanted columns: those that are `ready`, and the others from their cells or texts."""
    columns = []
    leave_out = f"leave the column out with {wanted.flag}"
    for place in wanted.places:
        if isinstance(cells := ready.get(place), Column):
            columns.append(cells)
            continue
        kind = wanted.kind(place)
        otherwise = "" if kind else f", name it in --category-columns, or {leave_out}"
        own = replace(
            reading, kind=kind, like=wanted.like.get(place), remedy=f"Correct it{otherwise}."
        )
        with problems.noting():
            cells = cells or Cells(name_of(place), texts_of(place), own)
            cells.reading = own
            columns += _read_or_left_out(source, cells, wanted)
    return columns


def _read_or_left_out(source: str, cells: Cells, wanted: WantedColumns) -> list[Column]:
    kind = cells.kind()
    name = shown(cells.name)
    if not cells.filled and kind != "list":
        used = cells.reading.kind or wanted.chosen
        log.warning("%s: %s is empty%s.", source, name, "" if used else ", so it is not used")
        if not used:
            return []
    is_guessed = kind == "category" and not cells.reading.kind
    if is_guessed and cells.is_constant() and not wanted.chosen:
        log.info("%s: %s has the same text in every row, so it is not used.", source, name)
        return []
    if is_guessed and cells.is_free_text():
        example = shown(cells.distinct[cells.filled[0]])
        fact = (
            f"{source}: {name} has a different text in nearly every row, such as {example}, "
            "so it is not a category"
        )
        if wanted.chosen:
            raise InputError(f"{fact}. Leave it out, or insist with --category-columns.")
        log.warning("%s and is not used. If it is one, name it in --category-columns.", fact)
        return []
    return [cells.read(kind)]


def report_columns(source: str, columns: Sequence[Column]) -> None:
    parts = []
    for kind, heading in _HEADINGS.items():
        own = [column for column in columns if column.kind == kind]
        described = [_described(column) for column in own]
        if len(own) > _MOST_NAMED:  # those with something to say come first
            described.sort(key=lambda text: text.endswith("'"))
        if more := len(described[_MOST_NAMED:]):
            described[_MOST_NAMED:] = [f"and {more:,} more"]
        if described:
            parts.append(f"as {heading}: {', '.join(described)}")
    if parts:
        log.info("%s: read %s.", source, "; ".join(parts))


def _described(column: Column) -> str:
    details = [_ORDER_WORDS[word] for word in column.spelling if word in _ORDER_WORDS]
    if column.kind == "category":
        details.append(f"{len(column.categories):,} values")
    if column.kind == "list":
        details.append(f"{column.values.shape[1]:,} long")
    if gaps := int(column.gaps.sum()):
        details.append(f"{gaps:,} missing")
    return shown(column.name) + (f" ({', '.join(details)})" if details else "")


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(shown, names[:_MOST_NAMED])) + ", …" * (len(names) > _MOST_NAMED)
