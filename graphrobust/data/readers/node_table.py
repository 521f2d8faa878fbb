"""The ids, labels, sets and feature columns in a table of nodes."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from graphrobust.data.class_labels import classes_of
from graphrobust.data.feature_encoding import Column, Kind
from graphrobust.data.raw_graph import mask_splits
from graphrobust.data.readers.node_numbering import ids_as_numbers
from graphrobust.data.readers.split_file import recipe_in
from graphrobust.data.shift import ordering_column
from graphrobust.data.tables.column_kinds import Cells, Reading, is_gap
from graphrobust.data.tables.column_options import (
    ID_NAMES,
    LABEL_NAMES,
    SET_NUMBERS,
    SPLIT_NAMES,
    Request,
    split_of,
)
from graphrobust.data.tables.feature_columns import (
    WantedColumns,
    proven_marks,
    table_columns,
    wanted_like,
)
from graphrobust.data.tables.messages import Problems, and_others, plain, shown, typed
from graphrobust.data.tables.numbers_and_dates import Marks, is_number, stated_length
from graphrobust.data.tables.table import Table
from graphrobust.data.tables.text_layout import WHITESPACE, HeaderTest, filled
from graphrobust.graphs.split import PHASES, UNLABELLED, UNSHIFTED, Split
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

_TOTALS = ("total", "totals", "grandtotal", "subtotal", "sum", "average")


@dataclass
class Nodes:
    """What a table of nodes held.

    `options` say in which columns the ids, the labels and the sets were found.
    """

    ids: list[str]
    y: np.ndarray
    classes: list[str] | None = None
    columns: list[Column] = field(default_factory=list)
    splits: tuple[Split, ...] = ()
    split_drawn_as: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    shift_column: Column | None = None


def header_test(request: Request) -> HeaderTest:
    columns = request.columns
    label = columns.label_column
    words = {*request.usual("id_column", ID_NAMES), plain(columns.id_column or "id")}
    words |= {plain(label)} if label else set(request.usual("label_column", LABEL_NAMES))
    words |= set() if label else set(SPLIT_NAMES)
    words = {word for word in words if not word.isdecimal()}
    return lambda cells: any(plain(cell) in words or typed(cell)[1] == "id" for cell in cells)


def read_nodes(
    table: Table,
    request: Request,
    named: Collection[str],
    problems: Problems,
    *,
    is_labelled: bool = True,
) -> Nodes:
    """`named` are some of the edges' ends, which tell the ids from columns named alike."""
    take_header(table, request)
    node = _id_column(table, request, named)
    label = _label_column(table, request, node, problems) if is_labelled else None
    _drop_comments(table, node, label)
    table.check_short_rows(table.width - 1)
    if not len(table):
        raise InputError(f"{table.path} has no rows below its header. Check the file.")
    if _is_geom_gcn(table):
        numbers = ids_as_numbers(table.texts(node))
        if numbers is not None:  # its masks count the nodes in this order
            table.take_rows(np.argsort(numbers))
    nodes = Nodes(_ids(table, node, problems), np.zeros(len(table), np.int64))
    nodes.options["id_column"] = table.handle(node)
    nodes.split_drawn_as, about_split = recipe_in(table)
    sets = _read_split(table, request, nodes, problems) if is_labelled else []
    taken = {node, *about_split, *sets}
    if label is not None:
        nodes.y, nodes.classes = classes_of(
            str(table.path), _without_exponents(table.texts(label)), request.unlabelled
        )
        nodes.options["label_column"] = table.handle(label)
        names = (shown(table.name(node)), shown(table.name(label)))
        log.info("%s: ids from %s, labels from %s.", table.path, *names)
        taken.add(label)
    if label is not None or not is_labelled:
        _check_outer_rows(table, nodes, named, problems)
    with problems.noting():
        nodes.columns = read_features(table, request, taken, problems)
    if is_labelled and not problems.found:  # or a feature's fault would be told twice
        with problems.noting():
            nodes.shift_column = _shift_column(table, request, nodes.columns)
    return nodes


def _shift_column(table: Table, request: Request, features: Sequence[Column]) -> Column | None:
    """Its numbers have the decimal mark that the features have shown."""
    if not (request.shift_column and table.find_all([request.shift_column])):
        return None
    (place,) = table.find_all([request.shift_column])
    name, reading = table.name(place), Reading(table.error, date_order=request.columns.date_order)
    own = proven_marks(table, [Cells(name, table.each_text(place), reading)], ()).proven
    shown_by_features = frozenset(fact for column in features for fact in column.spelling)
    reading = replace(reading, marks=Marks(request.columns.decimal, (shown_by_features, *own)))
    return ordering_column(str(table.path), name, table.each_text(place), reading)


def read_features(
    table: Table, request: Request, taken: set[int], problems: Problems
) -> list[Column]:
    """The columns that are not `taken` for something else."""
    wanted = _wanted(table, request, taken, problems)
    columns = request.columns
    return table_columns(table, wanted, columns.decimal, columns.date_order, problems)


def take_header(table: Table, request: Request) -> None:
    if table.take_numbered_header() or (table.starts_numbered() and table.texts(0).count("0") > 1):
        if table.header is None:
            table.take_first_row_as_header()
        if not table.is_nameless(0):
            table.header = None  # so that the column '2' is the second, as in other such tables
    elif table.header is None and _starts_with_header(table, request):
        table.take_first_row_as_header()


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
    """Of the columns that may hold the ids, the first that has most of the nodes `named`."""
    if request.columns.id_column is None and (marked := table.of_type("id")):
        return marked[0]
    usual = request.find(table, "id_column", ID_NAMES)
    if request.columns.id_column is not None or table.header is None:
        return usual or 0
    as_named = [k for k, name in enumerate(table.header) if plain(name).endswith("id")]
    as_named = as_named if usual is None else [usual, *as_named]
    after_index = [1] if table.is_nameless(0) and table.width > 2 and not as_named else []
    candidates = list(dict.fromkeys([*as_named, 0, *after_index]))
    if len(candidates) == 1:
        return candidates[0]

    def score(column: int) -> int:
        found = Counter(filter(named.__contains__, table.each_text(column)))
        return len(found) * (column == usual or found.total() == len(found))

    scores = {column: score(column) for column in candidates}
    if after_index and scores[0] == scores[1] > 0 and table.texts(0) != table.texts(1):
        raise InputError(
            f"{table.path}: the edges may name the nodes by its first column, which has no name, "
            f"or by {shown(table.name(1))}. Give --id-column 1 or --id-column 2."
        )
    return max(scores, key=scores.__getitem__) if any(scores.values()) else usual or 0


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


def _drop_comments(table: Table, node: int, label: int | None) -> None:
    """A line that starts like a comment is a node if it has another row's label, or a set."""

    @cache
    def labels(column: int) -> set[str]:
        pairs = zip(table.each_text(0), table.each_text(column), strict=True)
        return {text for first, text in pairs if text and not re.match(r"[#%]+\s", first)}

    def is_node(cells: Sequence[str]) -> bool:
        if label is None:
            return False
        has_set = any(cell.lower() in SET_NUMBERS for cell in cells[1:])
        is_whole = bool(cells[-1]) and (has_set or not cells[label])
        has_own_id = node > 0 and table.separator != WHITESPACE and bool(cells[node])
        return cells[label] in labels(label) or is_whole or has_own_id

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


def _without_exponents(texts: list[str]) -> list[str]:
    """`numpy.savetxt` writes 1 as 1.000000000000000000e+00."""
    if not all(re.fullmatch(r"-?\d\.\d{18}e\+\d\d|nan", text) for text in texts):
        return texts
    return [repr(float(text)).removesuffix(".0") for text in texts]


def _ids(table: Table, column: int, problems: Problems) -> list[str]:
    ids = _without_exponents(table.texts(column))
    if table.header and (name := table.header[column]) in ids:
        row = ids.index(name)
        if table.row(row) == table.header:
            problems.add(table.error(row, "it repeats the header. Remove it."))
    if empty := ids.count(""):
        problem = f"{shown(table.name(column))} is empty{and_others(empty)}"
        problems.add(table.error(ids.index(""), f"{problem}. Give each node an id."))
    if len(set(ids)) < len(ids):
        first_rows = dict(zip(reversed(ids), reversed(range(len(ids))), strict=True))
        if again := [row for row, text in enumerate(ids) if text and first_rows[text] != row]:
            problem = f"the id {shown(ids[again[0]])} is used a second time{and_others(len(again))}"
            problems.add(table.error(again[0], f"{problem}. Give each node one row."))
    return ids


def _check_outer_rows(
    table: Table, nodes: Nodes, named: Collection[str], problems: Problems
) -> None:
    """Spreadsheets have units below the header, and totals or notes at the end."""
    last_id = nodes.ids[-1]
    is_total = plain(last_id) in _TOTALS
    has_no_class = nodes.y[-1] == UNLABELLED or nodes.y[-1] not in nodes.y[:-1]
    has_no_class |= "label_column" not in nodes.options  # of a type without labels
    is_alone = table.width > 2 and filled(table.row(len(table) - 1)) == 1
    is_note = is_alone and " " in last_id and not any(" " in text for text in nodes.ids[:-1])
    if len(table) > 2 and last_id not in named and has_no_class and (is_total or is_note):
        problem = f"it holds {'totals' if is_total else 'a note'}, and is no node. Remove it"
        problems.add(table.error(len(table) - 1, f"{problem} or, if it is a node, move it up."))
        return
    for row, others in ((0, nodes.ids[1:]), (len(table) - 1, nodes.ids[:-1])):
        text = nodes.ids[row]
        is_odd = (
            len(others) > 5 and text and not is_number(text) and all(map(str.isdecimal, others))
        )
        if is_odd and nodes.y[row] == UNLABELLED and text not in named:
            problem = f"{shown(text)} has no label, and all other ids are numbers"
            problems.add(table.error(row, f"{problem}. If it is no node, remove the row."))
    if is_total and last_id not in named:
        log.warning("%s has a class, so it is a node, and no totals.", table.place(len(table) - 1))


def _read_split(table: Table, request: Request, nodes: Nodes, problems: Problems) -> list[int]:
    """Put the table's own split, if it has one, into `nodes`. Gives the columns that hold it."""
    column = request.find(table, "split_column", SPLIT_NAMES)
    if column is not None:
        nodes.options["split_column"] = table.handle(column)
        if not table.is_empty(column):
            with problems.noting():
                nodes.splits = (split_of(table.texts(column), table.error),)
        return [column]
    places = {phase: table.find("a mask", None, [f"{phase}mask"]) for phase in (*PHASES, UNSHIFTED)}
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


def _wanted(table: Table, request: Request, taken: set[int], problems: Problems) -> WantedColumns:
    def found(flag: str, names: Sequence[str] | None) -> list[int]:
        places = []
        for name in names or ():
            with problems.noting():
                places.append(table.find(flag, name, ()))
        return [place for place in places if place is not None]

    columns = request.columns
    left_out = taken | set(found("--ignore-columns", columns.ignore_columns))
    left_out.update(table.of_type("ignore"))
    rest = [place for place in range(table.width) if place not in left_out]
    if request.like:
        names = {place: table.name(place) for place in rest}
        return wanted_like(str(table.path), names, request.like.nodes, problems)
    categories = table.find_all(columns.category_columns)
    kinds: dict[int, Kind] = dict.fromkeys(categories, "category")
    if _is_geom_gcn(table):
        kinds[1] = "list"
    wanted = WantedColumns(_with_names(table, rest), kinds)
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
