"""A split that the user gives: three lists in JSON, an `.npz` or a mapping, or a table of ids and sets."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from graphrobust.data.npz import open_npz
from graphrobust.data.raw import as_indices
from graphrobust.data.readers.npz import stored_splits
from graphrobust.data.tables.columns import ID_NAMES, SET_NUMBERS, split_of
from graphrobust.data.tables.table import open_table, plain
from graphrobust.graphs.graph import Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file


def read_split(path: Path, nodes: int, ids: Sequence[str] | None) -> Split:
    """Nodes are named by `ids` if the graph has them, and else by position."""
    if path.suffix.lower() == ".npz":
        with open_npz(path) as arrays:
            if splits := stored_splits(arrays, nodes):
                return splits[0]
        raise InputError(f"{path} has no split. Store it as idx_train, idx_val and idx_test.")
    if path.suffix.lower() != ".json":
        return _from_table(path, ids or [str(node) for node in range(nodes)])
    try:
        lists = json.loads(existing_file(path).read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Correct it.") from error
    return split_from_lists(str(path), lists, nodes, ids)


def split_from_lists(source: str, lists: Any, nodes: int, ids: Sequence[str] | None) -> Split:
    named = lists.items() if isinstance(lists, Mapping) else ()
    sets = {SET_NUMBERS.get(plain(str(key)).replace("idx", "")): members for key, members in named}
    if not all(
        isinstance(sets.get(k), Iterable) and not isinstance(sets[k], str) for k in range(3)
    ):
        raise InputError(f"{source} needs three lists of nodes, called train, val and test.")
    if all(_is_mask(sets[k], nodes) for k in range(3)):
        return Split(np.flatnonzero(sets[0]), np.flatnonzero(sets[1]), np.flatnonzero(sets[2]))
    if ids is not None:
        position = {
            normalize(form, name): number
            for form in ("NFC", "NFD")
            for number, name in enumerate(ids)
        }
        position |= {name: number for number, name in enumerate(ids)}
        try:
            sets = {k: [position[str(node)] for node in sets[k]] for k in range(3)}
        except KeyError as error:
            raise InputError(
                f"{source}: the graph has no node {error}. Correct the id, or remove it."
            ) from error
    train, val, test = (as_indices(source, "the sets", sets[k], nodes).ravel() for k in range(3))
    return Split(train, val, test)


def _is_mask(members: Any, nodes: int) -> bool:
    return getattr(members, "shape", None) == (nodes,) and np.asarray(members).dtype == bool


def _from_table(path: Path, ids: Sequence[str]) -> Split:
    set_names = ("split", "set")
    with open_table(path, lambda cells: any(plain(cell) in set_names for cell in cells)) as table:
        if table.width < 2:
            raise InputError(f"{path} has one column. Give a node and its set in each row.")
        node, named = (
            table.find("the ids", None, ID_NAMES) or 0,
            table.find("the sets", None, set_names),
        )
        (positions,) = table.lookup([node], ids)
        if (positions < 0).any():
            row = int(positions.argmin())
            text = table.cell(row, node)
            problem = f"the graph has no node '{text}'" if text else "the id is missing"
            raise table.error(row, f"{problem}. Correct it, or remove the row.")
        rows = split_of(table.texts(1 if named is None else named), table.error)
    return Split(positions[rows.train], positions[rows.val], positions[rows.test])
