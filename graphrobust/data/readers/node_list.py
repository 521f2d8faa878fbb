"""Some of a graph's nodes, as people save them: a table, a line of ids, JSON or an array."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.npz_archive import open_npz
from graphrobust.data.readers.file_contents import read_json, refuse_pickle, suffix_of
from graphrobust.data.readers.matrices import load_npy
from graphrobust.data.tables.column_options import ID_NAMES
from graphrobust.data.tables.messages import plain, shown
from graphrobust.data.tables.table import read_table
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file

log = logging.getLogger(__name__)

PRO_GNN_KEY = "attacked_test_nodes"
_LIST_NAMES = (plain(PRO_GNN_KEY), "targetnodes", "targets", "target", "controlled", "nodes", "ids")
_COLUMN_NAMES = (*ID_NAMES, *_LIST_NAMES)
_DIGIT = re.compile(r"\d")


def read_nodes(path: Path, ids: Sequence[str]) -> np.ndarray:
    """The numbers of the nodes that the file names by their `ids`, in its order."""
    refuse_pickle(path)
    suffix = existing_file(path).suffix.lower()
    if suffix == ".json":
        given = read_json(path)
    elif suffix == ".npz":
        with open_npz(path) as arrays:
            given = {key: arrays[key] for key in (PRO_GNN_KEY, *_LIST_NAMES) if key in arrays}
    elif suffix == ".npy":
        given = load_npy(path)
    else:
        return _from_table(path, ids)
    return nodes_by_id(str(path), _the_list(path, given), ids)


def nodes_by_id(source: str, given: Any, ids: Sequence[str]) -> np.ndarray:
    """From ids, or from a mask with a truth value for each node."""
    values = np.asarray(given, dtype=object).ravel().tolist()
    is_truth = bool if len(ids) < 3 else int | float  # else so many 0s and 1s cannot be ids
    if len(values) == len(ids) and all(isinstance(v, is_truth) and v in (0, 1) for v in values):
        return np.flatnonzero(values)
    positions = {name: number for number, name in enumerate(ids)}

    def number(name: str) -> int:
        for spelling in (name, name.strip(), re.sub(r"\.0+$", "", name)):
            if spelling in positions:
                return positions[spelling]
        raise InputError(f"{source}: the graph has no node {shown(name)}. Correct or remove it.")

    return np.array([number(str(value)) for value in values], np.int64)


def _the_list(path: Path, given: Any) -> Any:
    if isinstance(given, Mapping):
        by_name = {plain(key): value for key, value in given.items()}
        usual = [by_name[name] for name in _LIST_NAMES if name in by_name]
        candidates = usual[:1] or list(given.values())
        given = candidates[0] if len(candidates) == 1 else None
    if not isinstance(given, list | np.ndarray):
        raise InputError(f"{path} needs one list of nodes, alone or under the key 'nodes'.")
    return given


def _from_table(path: Path, ids: Sequence[str]) -> np.ndarray:
    known = set(ids)

    def is_header(cells: Sequence[str]) -> bool:
        is_named = any(plain(cell) in _COLUMN_NAMES for cell in cells)
        return cells[0] not in known and (is_named or not cells[0])  # pandas' index has no name

    table = read_table(path, is_header, spaces=not any(" " in text for text in ids))
    if not table.take_numbered_header() and table.header is None and table.count_rows():
        # Where every id has a digit, a cell without any is no misspelt id.
        is_word = not _DIGIT.search(table.first_rows(1)[0][0]) and all(map(_DIGIT.search, ids))
        if is_word or (table.starts_numbered() and "0" not in known):
            table.take_first_row_as_header()
    named = [each for each in range(table.width) if not table.is_nameless(each)] or [0]
    usual = table.find("the ids", None, _COLUMN_NAMES)
    column = named[0] if usual is None else usual
    table.drop_comments(table.names_nodes([column], ids))
    if table.starts_numbered() and table.width == 1 and len(table) > 1:
        if table.texts(0).count("0") > 1:
            table.take_first_row_as_header()
        elif suffix_of(path) in (".csv", ".tsv") and not table.preamble:
            raise table.numbered_row_error("the node 0", "id")
    filled = [each for each in named if not table.is_empty(each)]
    if table.header is None and len(filled) > 1 and len(table) > 1:
        raise InputError(
            f"{path} has several rows and columns. Give one id a line, or call their column "
            "'id' in a header."
        )
    if table.header and (unused := [table.name(each) for each in filled if each != column]):
        log.info("%s: every row counts; not used: %s.", path, shown(", ".join(unused)))
        filled = [column]
    found = table.lookup(filled, ids)
    for each, nodes in zip(filled, found, strict=True):
        if (nodes < 0).any():
            row = int(nodes.argmin())
            problem = f"the graph has no node {shown(table.cell(row, each))}"
            raise table.error(row, f"{problem}. Correct or remove it. Call a header 'id'.")
    return np.concatenate([np.empty(0, np.int64), *found])
