"""Files that hold only the nodes' labels, or only their features: as text or as a matrix.

Their rows may have no ids, so a line too many would put each beside the wrong node. A line that
may or may not be a node's is settled by the other files, or refused.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from math import prod
from pathlib import Path

import numpy as np

from graphrobust.data.classes import classes_of
from graphrobust.data.encoding import Column
from graphrobust.data.numbering import ids_as_numbers
from graphrobust.data.raw import checked_features
from graphrobust.data.readers import node_table
from graphrobust.data.readers.contents import suffix_of
from graphrobust.data.readers.matrices import (
    as_dense_features,
    is_matrix_file,
    load_feature_lists,
    load_matrix,
)
from graphrobust.data.tables.cells import plain, shown
from graphrobust.data.tables.columns import ID_NAMES, LABEL_NAMES
from graphrobust.data.tables.kinds import is_gap
from graphrobust.data.tables.layout import WHITESPACE
from graphrobust.data.tables.problems import Problems
from graphrobust.data.tables.request import Request
from graphrobust.data.tables.spellings import is_number
from graphrobust.data.tables.table import Table, read_table
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

ARRAY_COLUMN = "features"


def array_column(source: str, x: np.ndarray, nodes: int) -> Column:
    """A matrix of features as one column of lists. NaN is a gap."""
    checked_features(source, np.where(np.isnan(x), 0, x) if x.dtype.kind == "f" else x, nodes)
    return Column(ARRAY_COLUMN, "list", np.asarray(x, np.float32))


def numbered_row_error(place: str, otherwise: str, header: str) -> InputError:
    return InputError(
        f"{place} may be the header in which pandas numbers the columns, or {otherwise}. "
        f"Write '{header}' in its place if it is a header, and else above it."
    )


class FeatureFile:
    """A row for each node: in the nodes' order, unless a column of ids says whose it is."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path = path
        self.request = request
        chosen = plain(request.columns.id_column or "id")
        self.id_names = (chosen, *request.usual("id_column", ID_NAMES))
        self.keys: list[str] | None = None  # whose rows a matrix has, if its file says
        self.content = (
            self._matrix() if is_matrix_file(path) or suffix_of(path) == ".json" else self._table()
        )

    def _matrix(self) -> np.ndarray:
        if is_matrix_file(self.path):
            return as_dense_features(str(self.path), load_matrix(self.path, "features"))
        earlier = self.request.like.nodes if self.request.like else []
        self.keys, x = load_feature_lists(self.path, sum(len(each.fill) for each in earlier))
        return as_dense_features(str(self.path), x)

    def _table(self) -> Table:
        table = read_table(self.path, lambda cells: plain(cells[0]) in self.id_names)
        if not table.take_numbered_header() and table.header is None:
            first, *later = table.first_rows(5) or [[]]
            is_word = [not is_gap(cell) and not is_number(cell) for cell in first]
            above_numbers = (
                all(is_number(row[k]) for row in later) for k in np.flatnonzero(is_word)
            )
            if later and any(above_numbers) and not any(map(is_number, first[1:])):
                table.take_first_row_as_header()
        return table

    @property
    def counts(self) -> list[int]:
        """How many nodes it may have rows for."""
        if isinstance(self.content, np.ndarray):
            return list(self.content.shape[:1])
        rows = self.content.count_rows()
        return [rows, rows - 1] if _may_start_with_header(self.content) else [rows]

    def first_id(self, nodes: int) -> int | None:
        """Where a column that is called id numbers the nodes."""
        table, keys = self.content, self.keys
        if isinstance(table, Table) and (named := table.find("", None, self.id_names)) is not None:
            keys = table.texts(named)
        numbers = ids_as_numbers(keys) if keys else None
        if numbers is not None and len(numbers) == nodes and numbers.min() in (0, 1):
            return int(numbers.min())
        return None

    def read(self, ids: list[str], problems: Problems) -> list[Column]:
        table = self.content
        if isinstance(table, np.ndarray):
            table = self._in_order(table, ids)
            return [
                array_column(str(self.path), table[:, None] if table.ndim == 1 else table, len(ids))
            ]
        if self.counts[1:] == [len(ids)]:
            table.take_first_row_as_header()
        node = self._id_column(table, ids)
        are_all_rows = len(table) == len(ids) and table.separator != WHITESPACE
        by_count = lambda cells: are_all_rows and cells[0][:1] in ("#", "%")  # noqa: E731
        table.drop_comments(by_count if node is None else table.names_nodes([node], ids))
        if len(table) != len(ids):
            raise InputError(
                f"{self.path} has {len(table):,} rows, and there are {len(ids):,} nodes. "
                "Give a row of features for each node."
            )
        table.check_short_rows(table.width - 1)
        taken = set() if node is None else {node}
        columns = node_table.read_features(table, self.request, taken, problems)
        if node is None:
            self._require_plain_order(ids)
            return columns
        (positions,) = table.lookup([node], ids)
        if len(absent := np.setdiff1d(np.arange(len(ids)), positions)):
            missing = shown(ids[absent[0]])
            raise InputError(f"{self.path} has no row for the node {missing}. Add one.")
        order = np.argsort(positions)
        return [column.rows(order) for column in columns]

    def _in_order(self, x: np.ndarray, ids: list[str]) -> np.ndarray:
        if self.keys is None:
            self._require_plain_order(ids)
            return x
        rows = {key: row for row, key in enumerate(self.keys)}
        if strangers := sorted(rows.keys() ^ set(ids)):
            raise InputError(
                f"{self.path} and the labels do not have the same nodes: only one has "
                f"{shown(strangers[0])}. Check the files, and --id-column."
            )
        return x[[rows[node] for node in ids]]

    def _id_column(self, table: Table, ids: list[str]) -> int | None:
        """The one called so, or else a first column that holds each node's id."""
        named = table.find("--id-column", None, self.id_names)
        if named is not None or table.width < 2:
            return named
        first = int(
            table.is_nameless(0) and table.counts_rows(0)
        )  # which is no more than the order
        if table.width - first < 2:
            return None
        (nodes,) = table.lookup([first], ids)
        nodes = nodes[nodes >= 0]
        if len(np.unique(nodes)) < len(ids):
            if table.is_nameless(0) and not first and len(nodes):
                return 0  # an index that does not fit is refused with the node
            return None
        is_out_of_order = (np.diff(nodes) < 0).any()
        is_spelt_so = not table.is_nameless(0) and set(table.texts(0)) >= set(ids)
        return (
            first
            if is_out_of_order or is_spelt_so or (table.is_nameless(0) and not first)
            else None
        )

    def _require_plain_order(self, ids: list[str]) -> None:
        numbers = ids_as_numbers(ids)
        if numbers is None or numbers.min() not in (0, 1) or np.ptp(numbers) != len(ids) - 1:
            return
        if (np.diff(numbers) < 0).any():
            raise InputError(
                f"{self.path} has no ids, and the labels are not in the order of theirs, so its "
                "rows may follow either order. Give it a first column 'id', or put both files in "
                "the order of the ids."
            )


def _may_start_with_header(table: Table) -> bool:
    """With names, or with pandas' numbers of the columns."""
    if table.header is not None or not (rows := table.first_rows(1)):
        return False
    return table.starts_numbered() or not any(map(is_number, rows[0]))


@dataclass
class LabelList:
    """Labels without ids, in the nodes' order.

    `readings` has them by their count: first as they stand, and then as they would be if a line in
    `doubt` were, or were not, a node's.
    """

    path: Path
    unlabelled: str | None
    readings: dict[int, np.ndarray] = field(default_factory=dict)
    doubt: InputError | None = None
    first_label: str | None = None
    was_numbered: bool = False

    def read(self, features: FeatureFile | None, least: int) -> tuple[np.ndarray, list[str] | None]:
        """The reading that fits the features, and edges that need at `least` so many nodes."""
        usual = next(iter(self.readings))
        counts = [count for count in self.readings if not features or count in features.counts]
        counts = [count for count in counts if count >= least] or counts[:1] or [usual]
        if len(counts) > 1:
            counts = [self._likeliest(counts, least, has_features=bool(features))]
        if counts[0] == usual - 1 and self.first_label is not None:
            log.info("%s: the first line, %s, is the header.", self.path, shown(self.first_label))
            self.was_numbered = self.first_label == "0"
        return classes_of(str(self.path), self.readings[counts[0]], self.unlabelled)

    def _likeliest(self, counts: list[int], least: int, has_features: bool) -> int:
        assert self.doubt
        if self.first_label is None or counts[1] != counts[0] - 1 or has_features:
            raise self.doubt
        if self.first_label != "0" and counts[1] == least:  # a word that no other node has
            return least
        if self.first_label != "0" or ".csv" in self.path.name.lower():
            raise self.doubt
        log.warning("%s The last node has no edge, and so it is taken as a label.", self.doubt)
        return counts[0]


def load_labels(path: Path, request: Request) -> tuple[LabelList | Table, Request]:
    """A list of labels, or else a table of nodes and the request with which to read it."""
    if is_matrix_file(path):
        labels = load_matrix(path, "labels")
        count = prod(labels.shape) if 1 in labels.shape or not labels.ndim else labels.shape[0]
        return LabelList(path, request.unlabelled, {count: labels}), request
    table = _label_table(path, request)
    if table.width > 1 and (rows := _one_hot_rows(table)) is not None:
        return LabelList(path, request.unlabelled, {len(rows): rows}), request
    if table.width > 1:
        is_pair = table.width == 2 and request.columns.label_column is None
        node_table.take_header(table, _with(request, label_column="2") if is_pair else request)
        if table.header is None and table.width == 2 and _is_header_of_pairs(table):
            table.take_first_row_as_header()
    places = [k for k in range(table.width) if not table.is_nameless(k) and not table.is_empty(k)]
    has_ids = table.is_nameless(0) and not table.counts_rows(0)
    if len(places) == 1 and not has_ids:
        return _label_list(table, places[0], request), request
    places = [0, *places] if len(places) == 1 else places
    if len(places) == 2 and request.find(table, "label_column", LABEL_NAMES) is None:
        named = request.find(table, "id_column", ID_NAMES)
        node, label = places[::-1] if named == places[1] else places
        request = _with(request, id_column=table.handle(node), label_column=table.handle(label))
    return table, request


def _with(request: Request, **columns: str) -> Request:
    return replace(request, columns=replace(request.columns, **columns))  # type: ignore[arg-type]


def _label_table(path: Path, request: Request) -> Table:
    """Spaces are part of a label, as in 'Case Based', unless they follow ids or numbers."""
    names = node_table.header_test(request)

    def is_header(cells: Sequence[str]) -> bool:  # y is as likely to be a label
        return len(cells) > 1 and names([cell for cell in cells if plain(cell) != "y"])

    table = read_table(path, is_header, spaces=False)
    if table.width > 1 or table.separator is None:
        return table
    rows = [words for text in table.texts(0) if len(words := text.split()) > 1]
    are_ids = len({words[0] for words in rows}) >= max(0.9 * len(rows), 2)
    are_spaced = 2 * len(rows) > len(table) and (are_ids or all(map(is_number, rows[-1])))
    return read_table(path, is_header) if are_spaced else table


def _is_header_of_pairs(table: Table) -> bool:
    """Words above an id and a label: above numbers, or unlike every id and every label."""
    (first, *later), labels = table.first_rows(5), table.texts(1)
    if any(map(is_number, first)) or not later:
        return False
    has_digit = [any(map(str.isdigit, row[0])) for row in (first, *later)]
    is_unlike_ids = not has_digit[0] and all(has_digit[1:])
    return labels.count(first[1]) == 1 and (
        is_unlike_ids or all(is_number(row[1]) for row in later)
    )


def _one_hot_rows(table: Table) -> np.ndarray | None:
    """Where each cell is 0 or 1, so that no column holds ids."""
    rows = table.first_rows(20)[1:]
    if len(rows) < 2 or not all(
        cell and plain(cell).strip("0e") in ("", "1") for row in rows for cell in row
    ):
        return None
    if table.header is None and _may_start_with_header(table) and table.row(0) != ["0", "1"]:
        table.take_first_row_as_header()
    table.drop_comments(lambda cells: False)
    if table.starts_numbered() and table.separator != WHITESPACE:
        raise numbered_row_error(table.place(0), "the first node's label", "a,b")
    try:
        return np.array([table.texts(k) for k in range(table.width)], np.float64).T
    except ValueError:
        return None


def _label_list(table: Table, column: int, request: Request) -> LabelList:
    table.drop_comments(lambda cells: False)
    if table.header is None:
        _drop_titles(table, column, request)
    if not len(table):
        raise InputError(f"{table.path} has no labels. Check the file.")
    texts = table.texts(column)
    labels = LabelList(table.path, request.unlabelled, was_numbered=table.was_numbered)
    readings = [texts]
    blanks = [line for line in table.blank_lines if table.lines[0] < line < table.lines[-1]]
    if blanks and table.width == 1 and np.diff(table.lines).min() == 1:  # or else double-spaced
        gaps = np.searchsorted(table.lines, blanks)
        readings.insert(0, np.insert(np.array(texts, object), gaps, "").tolist())
        labels.doubt = InputError(
            f"{table.path}, line {blanks[0]} is empty, and may be a node without a label or no "
            'node. Write "" for no label, or remove the line.'
        )
    is_lone_word = not is_number(texts[0]) and not is_gap(texts[0]) and texts.count(texts[0]) == 1
    if table.header is None and len(texts) > 1 and (texts[0] == "0" or is_lone_word):
        readings = [each for reading in readings for each in (reading, reading[1:])]
        if not labels.doubt:
            labels.first_label = texts[0]
            labels.doubt = InputError(
                f"{table.place(0)}: {shown(texts[0])} may be a header, as pandas and R write one, "
                "or the first node's label. Write 'label' in its place if it is a header, and else "
                "above it."
            )
    for reading in readings:
        labels.readings.setdefault(len(reading), _as_labels(reading, request.unlabelled))
    return labels


def _drop_titles(table: Table, column: int, request: Request) -> None:
    """In a single column: up to a name such as 'label', or the words above numbers."""
    texts = table.texts(column)
    names = (*LABEL_NAMES, plain(request.columns.label_column or "label"))
    lone = list(
        takewhile(
            lambda text: (
                not is_number(text)
                and not is_gap(text)
                and text != request.unlabelled
                and texts.count(text) == 1
            ),
            texts[:5],
        )
    )
    rest = set(texts[len(lone) :]) - {request.unlabelled}
    if not (rest and all(is_gap(text) or is_number(text) for text in rest if text)):
        lone = lone[: max((k for k, text in enumerate(lone, 1) if plain(text) in names), default=0)]
    if lone:
        table.drop_rows(range(len(lone) - 1))
        table.take_first_row_as_header()


def _as_labels(texts: list[str], unlabelled: str | None) -> np.ndarray:
    """Numbers if all are."""
    try:
        return np.array(
            ["nan" if is_gap(text) or text == unlabelled else text for text in texts], np.float64
        )
    except ValueError:
        return np.array(texts, object)
