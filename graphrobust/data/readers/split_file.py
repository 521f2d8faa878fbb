"""A given split: lists or masks in JSON, an `.npz` or a mapping, or a table of ids and sets."""

import logging
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from graphrobust.data.npz_archive import Arrays, open_npz
from graphrobust.data.raw_graph import as_indices
from graphrobust.data.readers.file_contents import read_json, refuse_pickle
from graphrobust.data.readers.matrices import matrix_rows
from graphrobust.data.readers.node_numbering import nodes_by_number
from graphrobust.data.readers.npz import stored_recipe, stored_splits
from graphrobust.data.splits import DRAWN_AS, stated_recipe
from graphrobust.data.tables.column_options import ID_NAMES, SET_NUMBERS, split_of
from graphrobust.data.tables.messages import plain, shown
from graphrobust.data.tables.table import Table, read_table
from graphrobust.graphs.split import UNSHIFTED, Split
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

_SET_NAMES = ("split", "set")


class GivenSplit(NamedTuple):
    """A split that the user gave.

    `drawn_as` is its recipe, if it says that graphrobust once drew it at random.
    """

    sets: Split
    drawn_as: str | None


def read_split(path: Path, nodes: int, ids: Sequence[str] | None) -> GivenSplit:
    """Nodes are named by `ids` if the graph has them, and else by position."""
    refuse_pickle(path)
    if path.suffix.lower() == ".npz":
        with open_npz(path) as arrays:
            if splits := _stored_by_id(arrays, nodes, ids):
                return GivenSplit(splits[0], stored_recipe(arrays))
        raise InputError(
            f"{path} has no split. Store it as idx_train, idx_val and idx_test, "
            "or as train_mask, val_mask and test_mask."
        )
    if path.suffix.lower() != ".json":
        return _from_table(path, ids or [str(node) for node in range(nodes)])
    return split_from_lists(str(path), read_json(path), nodes, ids)


def split_from_lists(source: str, lists: Any, nodes: int, ids: Sequence[str] | None) -> GivenSplit:
    named = lists if isinstance(lists, Mapping) else {}
    by_number = {_set_number(key): members for key, members in named.items()}
    if len(named.keys() - {DRAWN_AS}) == 2:  # beside a third key, a missing one may be misspelt
        by_number.setdefault(1, [])
    sets = [*map(by_number.get, range(3)), by_number.get(SET_NUMBERS[UNSHIFTED], [])]
    if not all(isinstance(each, Iterable) and not isinstance(each, str) for each in sets):
        raise InputError(f"{source} needs lists of nodes, called train, val and test.")
    positions = None if ids is None else _positions(ids)

    def members(given: Any) -> np.ndarray:
        if isinstance(given, list) and any(isinstance(node, list | dict) for node in given):
            raise InputError(f"{source} has lists inside a set. Give one split, as flat lists.")
        if _is_mask(given, nodes):
            return np.flatnonzero(given)
        if positions is not None:
            try:
                given = [positions[_id_of(node, positions)] for node in given]
            except KeyError as error:
                raise InputError(
                    f"{source}: the graph has no node {shown(error.args[0])}. Correct or remove it."
                ) from error
        return as_indices(source, "the sets", given, nodes).ravel()

    train, val, test, unshifted = map(members, sets)
    return GivenSplit(
        Split(train, val, test, unshifted=unshifted), stated_recipe(named.get(DRAWN_AS))
    )


def recipe_in(table: Table) -> tuple[str | None, list[int]]:
    """What an exported table says of its random split, and the column that says it."""
    column = table.find("the split's recipe", None, [plain(DRAWN_AS)])
    if column is None:
        return None, []
    return stated_recipe(next(filter(None, table.texts(column)), None)), [column]


def _stored_by_id(arrays: Arrays, nodes: int, ids: Sequence[str] | None) -> tuple[Split, ...]:
    """Numbers in lists are ids. Masks, and the lists in a whole graph's file, go by rows."""
    by_rows = "adj_data" in arrays or any(key.startswith("train_mask") for key in arrays.keys)
    if ids is None or by_rows:
        _warn_of_row_order(arrays.path, None if "names" in arrays else ids)
        return stored_splits(arrays, nodes)
    return stored_splits(
        arrays, nodes, lambda numbers: nodes_by_number(str(arrays.path), numbers, ids)
    )


def _warn_of_row_order(path: Path, ids: Sequence[str] | None) -> None:
    if ids and (np.diff(matrix_rows(ids)) < 0).any():
        log.warning(
            "%s counts the nodes by their rows, and the node table is not in the order of its ids. "
            "If the split means the ids, sort the table by them.",
            path,
        )


def _set_number(key: Any) -> int | None:
    return SET_NUMBERS.get(plain(str(key)).replace("idx", "").removesuffix("mask"))


def _positions(ids: Sequence[str]) -> dict[str, int]:
    """An accent may be encoded as one character or as two. The exact spelling wins."""
    forms: Any = ("NFC", "NFD")
    positions = {normalize(form, name): number for form in forms for number, name in enumerate(ids)}
    return positions | {name: number for number, name in enumerate(ids)}


def _id_of(node: Any, known: Container[str]) -> str:
    """A number may be written as 1.0, or be a tensor."""
    text = str(node.item() if hasattr(node, "item") else node)
    return text if text in known else text.removesuffix(".0")


def _is_mask(members: Any, nodes: int) -> bool:
    one_each = hasattr(members, "__len__") and len(members) == nodes
    if not one_each:
        return False
    values = np.asarray(members)  # so many 0s and 1s cannot be ids
    is_binary = nodes > 2 and values.dtype.kind in "iuf" and np.isin(values, (0, 1)).all()
    return bool(values.dtype == bool or is_binary)


def _from_table(path: Path, ids: Sequence[str]) -> GivenSplit:
    def is_header(cells: Sequence[str]) -> bool:
        return any(plain(cell) in _SET_NAMES for cell in cells) or cells[-2:] == ["V1", "V2"]

    table = read_table(path, is_header)
    if table.width < 2:
        raise InputError(f"{path} has one column. Give a node and its set in each row.")
    table.take_numbered_header()
    node = table.find("the ids", None, ID_NAMES)
    named = table.find("the sets", None, _SET_NAMES)
    if node is None:  # pandas' index holds the ids only if no other column does
        node = int(table.is_nameless(0) and table.width > 2 and named != 1)
    table.drop_comments(table.names_nodes([node], ids))
    (positions,) = table.lookup([node], ids)
    if (positions < 0).any():
        row = int(positions.argmin())
        text = table.cell(row, node)
        problem = f"the graph has no node {shown(text)}" if text else "the id is missing"
        raise table.error(row, f"{problem}. Correct it, or remove the row.")
    rows = split_of(table.texts(node + 1 if named is None else named), table.error)
    return GivenSplit(rows.mapped(positions.take), recipe_in(table)[0])
