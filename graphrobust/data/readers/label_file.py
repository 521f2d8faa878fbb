"""A file that holds only the nodes' labels: as text or as a matrix.

Its rows may have no ids, so a line too many would put each label beside the wrong node. A line that
may or may not be a node's is settled by the other files, or refused.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from math import prod
from pathlib import Path

import numpy as np

from graphrobust.data.class_labels import classes_of
from graphrobust.data.readers import node_table
from graphrobust.data.readers.file_contents import start_of
from graphrobust.data.readers.matrices import (
    is_matrix_file,
    load_matrix,
)
from graphrobust.data.tables.column_kinds import is_gap
from graphrobust.data.tables.column_options import ID_NAMES, LABEL_NAMES, Request
from graphrobust.data.tables.messages import plain, shown
from graphrobust.data.tables.numbers_and_dates import is_number
from graphrobust.data.tables.table import Table, read_table
from graphrobust.data.tables.text_layout import WHITESPACE
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

_R_ROW = re.compile(
    rb'(?m)^"[^"\s]+" [^\s,;|]'
)  # `write.table` quotes the names of rows and columns
_ZERO_OR_ONE = re.compile(r"[01](\.0*(e\+00)?)?")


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

    def read(
        self, features: Sequence[int], least: int, ends: np.ndarray, has_header: bool
    ) -> tuple[np.ndarray, list[str] | None]:
        """The reading with a count that the `features` allow, and at `least` the edges' count.

        `ends` are the edges' 2 × m rows, and their file `has_header` if it may have one.
        """
        usual = next(iter(self.readings))
        counts = [count for count in self.readings if not features or count in features]
        counts = [count for count in counts if count >= least] or counts[:1] or [usual]
        if len(counts) > 1:
            assert self.doubt
            if self.first_label is None or counts[1] != counts[0] - 1 or features:
                raise self.doubt
            if self.first_label != "0" and counts[1] == least:  # a word that no other node has
                counts = [least]
            elif self.first_label != "0" or has_header or self._seems_numbered(counts, ends):
                raise self.doubt
        if counts[0] == usual - 1 and self.first_label is not None:
            log.info("%s: the first line, %s, is the header.", self.path, shown(self.first_label))
            self.was_numbered = self.first_label == "0"
        return classes_of(str(self.path), self.readings[counts[0]], self.unlabelled)

    def _seems_numbered(self, counts: list[int], ends: np.ndarray) -> bool:
        """Whether anything suggests that a first line 0 is pandas' header, and no label."""
        with_it, without = (self.readings[count] for count in counts[:2])
        if re.search(r"\.[ct]sv", self.path.name.lower()) or with_it[0] not in without:
            return True
        if not ends.size:
            return False
        if len(np.unique(ends)) == len(without) >= 100:  # by chance under once in 100 times
            return True
        # Labels beside the wrong nodes agree along the edges only as often as chance has it.
        shares = np.unique(without, return_counts=True)[1] / len(without)
        as_is, moved = (
            abs(np.mean(y[ends[0]] == y[ends[1]]) - shares @ shares) for y in (with_it, without)
        )
        return bool(moved - as_is > 1.5 / np.sqrt(ends.shape[1]))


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
        node_table.take_header(table, request.choosing(label_column="2") if is_pair else request)
        if table.header is None and table.width == 2 and _is_header_of_pairs(table):
            table.take_first_row_as_header()
    is_unused = table.is_nameless if table.header else table.is_empty
    places = [k for k in range(table.width) if not is_unused(k)]
    has_ids = table.is_nameless(0) and not table.counts_rows(0)
    if table.width == 1 or (len(places) == 1 and not has_ids):
        return _label_list(table, places[0] if places else 0, request), request
    places = [0, *places] if len(places) == 1 else places
    if len(places) == 2 and request.find(table, "label_column", LABEL_NAMES) is None:
        named = request.find(table, "id_column", ID_NAMES)
        node, label = places[::-1] if named == places[1] else places
        request = request.choosing(id_column=table.handle(node), label_column=table.handle(label))
    return table, request


def _label_table(path: Path, request: Request) -> Table:
    """Spaces are part of a label, as in 'Case Based', unless they follow ids or numbers."""
    names = node_table.header_test(request)

    def is_header(cells: Sequence[str]) -> bool:  # y is as likely to be a label
        return len(cells) > 1 and names([cell for cell in cells if plain(cell) != "y"])

    if _R_ROW.search(start_of(path)):
        return read_table(path, is_header)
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
    is_above_numbers = all(is_number(row[1]) for row in later)
    return labels.count(first[1]) == 1 and (is_unlike_ids or is_above_numbers)


def _one_hot_rows(table: Table) -> np.ndarray | None:
    """Where each cell is 0 or 1, so that no column holds ids. An index may count the rows."""
    top = table.first_rows(20)
    first = int(table.width > 2 and bool(top) and (table.is_nameless(0) or not top[0][0]))
    cells = [cell for row in top[1:] for cell in row[first:]]
    if len(top) < 3 or not all(map(_ZERO_OR_ONE.fullmatch, cells)):
        return None
    if table.may_start_with_header() and table.row(0) != ["0", "1"]:
        table.take_first_row_as_header()
    table.drop_comments(lambda cells: False)
    if table.starts_numbered() and table.separator != WHITESPACE:
        raise table.numbered_row_error("the first node's label", "a,b")
    if first and not table.counts_rows(0):
        return None
    try:
        return np.array([table.texts(k) for k in range(first, table.width)], np.float64).T
    except ValueError:
        return None


def _label_list(table: Table, column: int, request: Request) -> LabelList:
    table.drop_comments(lambda cells: False)
    if table.header is None:
        _drop_titles(table, column, request)
    if not len(table) or plain(table.name(column)) in ID_NAMES[:3]:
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
    may_be_header = table.header is None and (texts[0] == "0" or _is_lone_word(texts[0], texts))
    follows_title = not texts[0] and table.header and " " in table.name(column)
    if len(texts) > 1 and (may_be_header or follows_title):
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
    top = takewhile(lambda text: not text or _is_lone_word(text, texts), texts[:6])
    words = [row for row, text in enumerate(top) if text and text != request.unlabelled]
    rest = set(texts[max(words, default=-1) + 1 :]) - {request.unlabelled}
    if not (rest and all(is_gap(text) or is_number(text) for text in rest if text)):
        words = [row for row in words if plain(texts[row]) in names]
    if words:
        table.drop_rows(range(words[-1]))
        table.take_first_row_as_header()


def _is_lone_word(text: str, texts: list[str]) -> bool:
    return not is_number(text) and not is_gap(text) and texts.count(text) == 1


def _as_labels(texts: list[str], unlabelled: str | None) -> np.ndarray:
    """Numbers if all are."""
    numbers = ["nan" if is_gap(text) or text == unlabelled else text for text in texts]
    try:
        return np.array(numbers, np.float64)
    except ValueError:
        return np.array(texts, object)
