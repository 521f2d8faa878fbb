"""Pairs of a graph's nodes, as people give them: in a table, in an array, or typed as `a-b`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.raw_graph import as_indices
from graphrobust.data.readers import edge_table
from graphrobust.data.readers.file_contents import read_json, refuse_pickle
from graphrobust.data.readers.matrices import load_npy
from graphrobust.data.readers.pair_columns import read_pair_columns
from graphrobust.data.stated_pairs import StatedPairs, labelled_pairs_of
from graphrobust.data.tables.column_options import SET_NUMBERS, Request
from graphrobust.data.tables.messages import Problems, plain, shown
from graphrobust.data.tables.table import as_id, read_table
from graphrobust.support.errors import InputError
from graphrobust.support.files import existing_file

JOINER = "-"  # between the ids of a pair's ends


class NoPairError(InputError):
    """A text names no one pair of nodes. It may still be some item's id."""


def pairs_named(source: str, given: Any, ids: Sequence[str]) -> StatedPairs:
    """From a file, from `a-b,c-d`, or from pairs in memory, where whole numbers count the nodes."""
    if isinstance(given, os.PathLike) or (isinstance(given, str) and os.access(given, os.F_OK)):
        return _from_file(Path(given), ids)
    if isinstance(given, Mapping):
        return _from_sets(source, given, ids)
    if isinstance(given, str):
        given = [text for text in given.split(",") if text.strip()]
    return StatedPairs(_ends(source, given, ids))


def _from_file(path: Path, ids: Sequence[str]) -> StatedPairs:
    refuse_pickle(path)
    suffix = existing_file(path).suffix.lower()
    if suffix in (".json", ".npy"):
        given = read_json(path) if suffix == ".json" else load_npy(path)
        read = _from_sets if isinstance(given, Mapping) else _as_stated
        return read(str(path), given, ids, by_id=True)
    request = Request(task="link")
    table = read_table(path, edge_table.header_test(request))
    if table.width == 1:
        texts = table.texts(0)
        has_header = bool(texts) and JOINER not in texts[0]
        return StatedPairs(_ends(str(path), texts[has_header:], ids))
    problems = Problems()
    ends = edge_table.find_ends(table, ids, request)
    pairs, _ = edge_table.positions(table, ends, ids, request, "Correct or remove it.", problems)
    problems.raise_any()
    return replace(read_pair_columns(table, ends, pairs, request)[0], rows=None)


def _as_stated(source: str, given: Any, ids: Sequence[str], by_id: bool = False) -> StatedPairs:
    ends, labels = labelled_pairs_of(given) or (None, None)
    if ends is None:
        return StatedPairs(_ends(source, given, ids, by_id))
    return StatedPairs(as_indices(source, "the pairs", ends, len(ids)), labels)


def _from_sets(source: str, given: Any, ids: Sequence[str], by_id: bool = False) -> StatedPairs:
    """A mapping from train, val and test to pairs, or to what `RandomLinkSplit` gives."""
    numbers = [SET_NUMBERS.get(plain(str(key)), -1) for key in given]
    if not {2} <= set(numbers) <= {0, 1, 2}:
        raise InputError(f"{source} needs lists of pairs, called train, val and test.")
    parts = [_as_stated(source, each, ids, by_id) for each in given.values()]
    labels = [part.labels for part in parts if part.labels is not None]
    return StatedPairs(
        np.concatenate([part.ends for part in parts]),
        np.concatenate(labels) if len(labels) == len(parts) else None,
        sets=np.repeat(numbers, [len(part.ends) for part in parts]),
    )


def _ends(source: str, given: Any, ids: Sequence[str], by_id: bool = False) -> np.ndarray:
    """k × 2 node numbers. A tensor with two rows is an `edge_index`, and so is such an array."""
    is_tensor = hasattr(given, "detach")
    listed = given.tolist() if hasattr(given, "tolist") else given
    listed = list(listed) if isinstance(listed, Iterable) else [listed]
    positions = {as_id(name): number for number, name in enumerate(ids)}
    if all(isinstance(each, str) for each in listed):
        found = [_typed_pair(source, text.strip(), positions) for text in listed]
        return np.array(found, np.int64).reshape(-1, 2)
    rows = np.asarray(listed, object)
    if rows.ndim == 2 and len(rows) == 2 and (is_tensor or rows.shape[1] != 2):
        rows = rows.T
    if rows.ndim != 2 or rows.shape[1] != 2:
        raise InputError(f"{source} has the shape {rows.shape}. Give two nodes for each pair.")
    if not by_id and all(isinstance(end, int | np.integer) for end in rows.flat):
        return as_indices(source, "the pairs", rows.astype(np.int64), len(ids))
    names = [as_id(str(end).strip()) for end in rows.flat]
    if unknown := [name for name in names if name not in positions]:
        raise InputError(
            f"{source}: the graph has no node {shown(unknown[0])}. Correct or remove it."
        )
    return np.array([positions[name] for name in names], np.int64).reshape(-1, 2)


def _typed_pair(source: str, text: str, positions: Mapping[str, int]) -> tuple[int, int]:
    """An id may hold the joiner too, so each place is tried."""
    cuts = [at for at, character in enumerate(text[:1000]) if character == JOINER]
    halves = [(as_id(text[:at].strip()), as_id(text[at + 1 :].strip())) for at in cuts]
    found = [(a, b) for a, b in halves if a in positions and b in positions]
    if len(found) != 1:
        problem = "can be read as several pairs" if found else "is no file, and no pair of nodes"
        raise NoPairError(
            f"{source}: {shown(text)} {problem}. Write two ids as a{JOINER}b, or give a table with "
            "the columns source and target."
        )
    return positions[found[0][0]], positions[found[0][1]]
