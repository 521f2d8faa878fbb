"""A cell: one model on one graph under one attack, at one ratio and seed."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from graphrobust.runner.cell_step import CellStep
from graphrobust.support.errors import InputError
from graphrobust.verdicts.records import Record

_CLEAN = Record(attack_name=None, method=None, threat=None, aim=None, ratio=None)


@dataclass(frozen=True)
class Cell:
    """`identity` is its place in the grid. `skipped` says why it cannot apply, if that is known."""

    identity: Record
    step: CellStep
    skipped: str | None = None

    @staticmethod
    def at(place: Record, step: CellStep, skipped: str | None = None) -> "Cell":
        return Cell(Record(cell=step.key, record_kind="evaluation") | _CLEAN | place, step, skipped)


@dataclass(frozen=True)
class Summary:
    """A cell whose record is made from those of its `parts`, as an audit's is."""

    identity: Record
    parts: Sequence[Cell]
    combine: Callable[[Sequence[Record]], Record]
    skipped: str | None = None


def leaves(cells: Sequence[Cell | Summary]) -> Iterator[Cell]:
    for cell in cells:
        yield from cell.parts if isinstance(cell, Summary) else [cell]


def shard(cells: Sequence[Cell | Summary], text: str) -> list[Cell | Summary]:
    """Part i of n. Cells that share work stay together, as far as there are enough such groups."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"Cannot use --shard {text}. Write i/n with i from 1 to n, as in 1/4.")
    number, count = int(match[1]), int(match[2])
    for keys in (("dataset_name", "seed"), ("dataset_name", "seed", "model_name"), ("cell",)):
        shared = [tuple(map(cell.identity.value, keys)) for cell in cells]
        groups = {group: position for position, group in enumerate(dict.fromkeys(shared))}
        if len(groups) >= count:
            break
    owners = (groups[group] % count + 1 for group in shared)
    return [cell for cell, owner in zip(cells, owners, strict=True) if owner == number]
