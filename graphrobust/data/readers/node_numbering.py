"""Which node a number in a file stands for. Every reader follows these two rules.

Nodes that have only their rows count from 0 or from 1, as the edges show, and those numbers become
their ids. After that a number is an id in every other file.
"""

import logging
import re
from collections.abc import Sequence

import numpy as np

from graphrobust.data.raw_graph import as_indices
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

_WHOLE = re.compile(r"-?[0-9]{1,18}")


def first_number(source: str, ends: np.ndarray, nodes: int, usual: int | None = None) -> int:
    """0 or 1: the number of the first of `nodes` rows, as the edges' `ends` show it.

    They show nothing if they name neither 0 nor `nodes`. Then it is `usual`, where the format has a
    habit, as arrays have of counting from 0.
    """
    if not ends.size or (ends == 0).any():
        return 0
    if (ends == nodes).any():
        log.info("%s: the nodes are numbered from 1 to %s.", source, f"{nodes:,}")
        return 1
    if usual is None:
        raise InputError(
            f"{source} names neither node 0 nor node {nodes}, so the {nodes:,} nodes may be "
            "numbered from 0 or from 1. Give --first-node 0 or --first-node 1."
        )
    return usual


def numbered_ids(nodes: int, first: int) -> list[str]:
    return [str(node) for node in range(first, first + nodes)]


def ids_as_numbers(ids: Sequence[str]) -> np.ndarray | None:
    """None unless they are whole numbers, all different: 007 and 7 are two texts."""
    if not all(map(_WHOLE.fullmatch, ids)):
        return None
    numbers = np.fromiter(map(int, ids), np.int64, len(ids))
    return numbers if np.diff(np.sort(numbers)).all() else None


def nodes_by_number(source: str, numbers: np.ndarray, ids: Sequence[str]) -> np.ndarray:
    """The rows for an array's numbers, which are ids if the ids are numbers, and else rows."""
    known = ids_as_numbers(ids)
    if known is None or numbers.dtype.kind not in "iuf":
        return as_indices(source, "the numbers", numbers, len(ids))
    order = np.argsort(known)
    rows = order[np.searchsorted(known, numbers, sorter=order).clip(max=len(ids) - 1)]
    if len(unknown := numbers[known[rows] != numbers]):
        raise InputError(
            f"{source}: there is no node {unknown[0]}. The ids go from {known.min()} to "
            f"{known.max()}, and a number is an id in every file. Correct it, or add the node."
        )
    return rows
