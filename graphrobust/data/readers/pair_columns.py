"""The columns of a table of edges that give each one's label, set and id."""

import logging
from dataclasses import replace

import numpy as np

from graphrobust.data.class_labels import classes_of
from graphrobust.data.readers.split_file import recipe_in
from graphrobust.data.stated_pairs import StatedPairs
from graphrobust.data.tables.column_kinds import Cells, Reading
from graphrobust.data.tables.column_options import LABEL_NAMES, SPLIT_NAMES, Request, split_of
from graphrobust.data.tables.messages import and_others, shown
from graphrobust.data.tables.table import Table
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

_LABEL_NAMES = ("edgelabel", *(name for name in LABEL_NAMES if name != "target"))
_ID_NAMES = ("edgeid", "transactionid", "paymentid", "transferid", "id")


def read_pair_columns(
    table: Table, ends: list[int], pairs: np.ndarray, request: Request
) -> tuple[StatedPairs, dict[str, int], list[int]]:
    """What the table says of its 2 × m `pairs`.

    It also gives the columns that options can name, and all that are used up and so are no feature.
    """
    stated = StatedPairs(pairs.T, rows=np.arange(pairs.shape[1]))
    label = request.find(table, "label_column", _LABEL_NAMES)
    sets = request.find(table, "split_column", SPLIT_NAMES)
    drawn_as, used = recipe_in(table)
    if request.task == "edge":
        if label is None or label in ends:
            raise InputError(
                f"{table.path} needs a column with each edge's label. Name it with "
                f"--label-column. {table.describe_columns()}"
            )
        labels, classes = classes_of(str(table.path), table.texts(label), request.unlabelled)
        stated = replace(stated, labels=labels, classes=classes)
        log.info("%s: the edges' labels from %s.", table.path, shown(table.name(label)))
        if (own := _id_column(table, [*ends, label])) is not None:
            stated, used = replace(stated, ids=table.texts(own)), [*used, own]
    elif label is not None:
        stated = replace(stated, labels=_is_link(table, label, request))
        label = None if stated.labels is None else label
    if sets is not None and not table.is_empty(sets):
        split = split_of(table.texts(sets), table.error)
        split.require_no_shift(str(table.path))
        stated = replace(stated.with_split(split), drawn_as=drawn_as)
    options = {"label_column": label, "split_column": sets}
    named = {option: place for option, place in options.items() if place is not None}
    return stated, named, [*used, *named.values()]


def _id_column(table: Table, taken: list[int]) -> int | None:
    for place in table.find_all(_ID_NAMES):
        ids = set(table.each_text(place))
        if place not in taken and len(ids) == len(table) and "" not in ids:
            return place
    return None


def _is_link(table: Table, place: int, request: Request) -> np.ndarray | None:
    """A table for link prediction may list pairs that are no edge, with the label 0.

    None if the column is about something else.
    """
    name = shown(table.name(place))
    try:
        cells = Cells(table.name(place), table.texts(place), Reading(table.error))
        column = cells.read("boolean")
    except InputError:
        if request.columns.label_column is None:
            return None
        raise InputError(
            f"{table.path}: for --task link, {name} must be 1 for a link and 0 for a pair that is "
            "none. To predict the edges' classes, give --task edge."
        ) from None
    if len(gaps := np.flatnonzero(column.gaps)):
        problem = f"{name} is empty{and_others(len(gaps))}"
        raise table.error(int(gaps[0]), f"{problem}. Write 1 for a link and 0 for none.")
    is_link = column.values[:, 0] == 1
    if not is_link.all():
        log.warning(
            "%s: the %s rows in which %s is 0 are taken as pairs without a link. If they are "
            "edges of another class, give --task edge, or rename the column.",
            table.path,
            f"{np.sum(~is_link):,}",
            name,
        )
    return is_link.astype(np.int64)
