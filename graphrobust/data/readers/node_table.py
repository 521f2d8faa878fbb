"""The ids, labels, sets and feature columns in a table of nodes."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from graphrobust.data.classes import classes_of
from graphrobust.data.encoding import Column, Kind
from graphrobust.data.raw import mask_splits
from graphrobust.data.readers.split_file import recipe_in
from graphrobust.data.tables.cells import plain, shown
from graphrobust.data.tables.columns import (
    ID_NAMES,
    LABEL_NAMES,
    SET_NUMBERS,
    SPLIT_NAMES,
    split_of,
)
from graphrobust.data.tables.features import Wanted, table_columns, wanted_like
from graphrobust.data.tables.kinds import Cells, Reading, is_gap, is_number
from graphrobust.data.tables.layout import COMMENT, HeaderTest, filled
from graphrobust.data.tables.lists import stated_length
from graphrobust.data.tables.problems import Problems, and_others
from graphrobust.data.tables.request import Request
from graphrobust.data.tables.table import Table
from graphrobust.graphs.graph import PHASES, Split
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)


@dataclass
class Nodes:
    """`options` say in which columns the ids, the labels and the sets were found."""

    ids: list[str]
    y: np.ndarray
    classes: list[str] | None = None
    columns: list[Column] = field(default_factory=list)
    splits: tuple[Split, ...] = ()
    split_drawn_as: str | None = None
    options: dict[str, str] = field(default_factory=dict)


def header_test(request: Request) -> HeaderTest:
    columns = request.columns
    label = columns.label_column
    words = {*request.usual("id_column", ID_NAMES), plain(columns.id_column or "id")}
    words |= {plain(label)} if label else set(request.usual("label_column", LABEL_NAMES))
    words |= set() if label else set(SPLIT_NAMES)
    return lambda cells: any(plain(cell) in words and not plain(cell).isdecimal() for cell in cells)


def read_nodes(table: Table, request: Request, named: Collection[str], problems: Problems) -> Nodes:
    """`named` are some cells of the edge table, which tell the ids from columns named alike."""
    if table.header is None and _starts_with_header(table, request):
        table.take_first_row_as_header()
    node = _id_column(table, request, named)
    label = _label_column(table, request, node, problems)
    _drop_comments(table, label)
    if not len(table):
        raise InputError(f"{table.path} has no rows below its header. Check the file.")
    if _is_geom_gcn(table):
        table.sort_rows_by_number(node)  # its masks count the nodes in this order
    nodes = Nodes(_ids(table, node, problems), np.zeros(len(table), np.int64))
    nodes.options["id_column"] = table.handle(node)
    _warn_of_last_row(table, nodes.ids[-1])
    nodes.split_drawn_as, about_split = recipe_in(table)
    taken = {node, *about_split, *_read_split(table, request, nodes, problems)}
    if label is not None:
        nodes.y, nodes.classes = classes_of(str(table.path), table.texts(label), request.unlabelled)
        nodes.options["label_column"] = table.handle(label)
        names = (shown(table.name(node)), shown(table.name(label)))
        log.info("%s: ids from %s, labels from %s.", table.path, *names)
        taken.add(label)
    with problems.noting():
        nodes.columns = read_features(table, request, taken, problems)
    return nodes


def read_features(
    table: Table, request: Request, taken: set[int], problems: Problems
) -> list[Column]:
    """The columns that are not `taken` for something else."""
    wanted = _wanted(table, request, taken, problems)
    table.check_short_rows(max(wanted.places, default=0))
    columns = request.columns
    return table_columns(table, wanted, columns.decimal, columns.date_order, problems)


def _starts_with_header(table: Table, request: Request) -> bool:
    """For a header without any of the usual names: it has no number, or none where the rows do."""
    first, *later = table.first_rows(4) or [[]]
    if not later or any(is_number(cell) for cell in first if not is_gap(cell)):
        return False
    label = request.columns.label_column or request.earlier("label_column") or ""
    if not label.isdecimal():
        return True
    special = {label, request.columns.id_column or "1"}
    others = [k for k in range(table.width) if str(k + 1) not in special and not is_gap(first[k])]
    return any(
        plain(first[k]) in SPLIT_NAMES or all(is_number(row[k]) for row in later) for k in others
    )


def _id_column(table: Table, request: Request, named: Collection[str]) -> int:
    usual = request.find(table, "id_column", ID_NAMES) or 0
    if request.columns.id_column is not None or table.header is None:
        return usual
    others = [k for k, name in enumerate(table.header) if plain(name).endswith("id")]
    candidates = list(dict.fromkeys([usual, *others, 0]))
    if len(candidates) == 1:
        return usual
    return next((k for k in candidates if table.holds_any(k, named)), usual)


def _label_column(table: Table, request: Request, node: int, problems: Problems) -> int | None:
    with problems.noting():
        label = request.find(table, "label_column", LABEL_NAMES)
        if label is None or label == node:
            raise InputError(
                f"{table.path} needs a column of ids and one of labels. "
                f"Name them with --id-column and --label-column. {table.describe_columns()}"
            )
        return label
    return None


def _drop_comments(table: Table, label: int | None) -> None:
    """A line that starts like a comment is a node if it has another row's label, or a set."""

    @cache
    def labels() -> set[str]:
        is_plain = rf"NOT regexp_matches(coalesce(c0, ''), '^{COMMENT}\s*\S')"
        found = table.query(f"SELECT DISTINCT trim(c{label}) FROM cells WHERE {is_plain}")
        return {text for (text,) in found.fetchall() if text}

    def is_node(cells: Sequence[str]) -> bool:
        if label is None:
            return False
        has_set = any(cell.lower() in SET_NUMBERS for cell in cells[1:])
        lacks_only_label = not cells[label] and bool(cells[-1])
        return cells[label] in labels() or lacks_only_label or (has_set and bool(cells[-1]))

    kept = table.drop_comments(is_node)
    if kept:
        log.warning(
            "%s starts like a comment but has the cells of a row, so it is taken as a node (such "
            "lines in all: %d). Remove it if it is a comment.",
            table.place(kept[0]),
            len(kept),
        )


def _is_geom_gcn(table: Table) -> bool:
    header = table.header or []
    if len(header) != 3 or [plain(header[0]), plain(header[2])] != ["nodeid", "label"]:
        return False
    is_list = table.separator == "\t" and plain(header[1]) == "feature" and "," in table.cell(0, 1)
    return is_list or stated_length(header[1]) is not None


def _ids(table: Table, column: int, problems: Problems) -> list[str]:
    ids = [text or "" for text in table.texts(column)]
    if empty := ids.count(""):
        problem = f"{shown(table.name(column))} is empty{and_others(empty)}"
        problems.add(table.error(ids.index(""), f"{problem}. Give each node an id."))
    if len(set(ids)) < len(ids):
        first_rows = dict(zip(reversed(ids), reversed(range(len(ids))), strict=True))
        if again := [row for row, text in enumerate(ids) if text and first_rows[text] != row]:
            problem = f"the id {shown(ids[again[0]])} is used a second time{and_others(len(again))}"
            problems.add(table.error(again[0], f"{problem}. Give each node one row."))
    return ids


def _warn_of_last_row(table: Table, last_id: str) -> None:
    is_total = plain(last_id) in ("total", "totals", "grandtotal", "sum")
    is_note = table.width > 3 and " " in last_id and filled(table.row(len(table) - 1)) == 1
    if is_total or is_note:
        log.warning(
            "%s: the last row, %s, is taken as a node. If it holds %s, remove it.",
            table.path,
            shown(last_id),
            "totals" if is_total else "a note",
        )


def _read_split(table: Table, request: Request, nodes: Nodes, problems: Problems) -> list[int]:
    """Put the table's own split, if it has one, into `nodes`. Gives the columns that hold it."""
    column = request.find(table, "split_column", SPLIT_NAMES)
    if column is not None:
        nodes.options["split_column"] = table.handle(column)
        if not table.is_empty(column):
            with problems.noting():
                nodes.splits = (split_of(table.texts(column), table.error),)
        return [column]
    places = {phase: table.find("a mask", None, [f"{phase}mask"]) for phase in PHASES}
    if places["train"] is None or places["test"] is None:
        return []

    def mask(place: int | None) -> np.ndarray | None:
        if place is None:
            return None
        cells = Cells(table.name(place), table.texts(place), Reading(table.error))
        return cells.read("boolean").values[:, 0] == 1

    with problems.noting():
        masks = {f"{phase}_mask": mask(place) for phase, place in places.items()}
        nodes.splits = mask_splits(str(table.path), masks, len(table))
    return [place for place in places.values() if place is not None]


def _wanted(table: Table, request: Request, taken: set[int], problems: Problems) -> Wanted:
    def found(flag: str, names: Sequence[str] | None) -> list[int]:
        places = []
        for name in names or ():
            with problems.noting():
                places.append(table.find(flag, name, ()))
        return [place for place in places if place is not None]

    columns = request.columns
    left_out = taken | set(found("--ignore-columns", columns.ignore_columns))
    rest = [place for place in range(table.width) if place not in left_out]
    if request.like:
        names = {place: table.name(place) for place in rest}
        return wanted_like(str(table.path), names, request.like.nodes, problems)
    categories = table.find_all(columns.category_columns)
    kinds: dict[int, Kind] = dict.fromkeys(categories, "category")
    if _is_geom_gcn(table):
        kinds[1] = "list"
    wanted = Wanted(_with_names(table, rest), kinds)
    if columns.feature_columns is None:
        return wanted
    chosen = found("--feature-columns", columns.feature_columns)
    if clash := taken.intersection(chosen):
        name = shown(table.name(clash.pop()))
        raise InputError(f"{table.path}: {name} is the id, label or split, so it is no feature.")
    return replace(wanted, places=[k for k in chosen if k not in left_out], chosen=True)


def _with_names(table: Table, places: list[int]) -> list[int]:
    """pandas gives its index no name, and neither has what follows a line's last separator."""
    if table.header is None:
        return places[:-1] if places and table.is_empty(places[-1]) else places
    nameless = {k for k in places if table.is_nameless(k)}
    if any(not table.is_empty(k) for k in nameless):
        log.info("%s: columns without a name are not used.", table.path)
    return [k for k in places if k not in nameless]
