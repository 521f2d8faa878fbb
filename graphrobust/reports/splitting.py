"""A table that is too wide for its page, as several that each repeat the rows' labels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from graphrobust.reports.table import Figure, Table, levels_of

CHARACTERS_PER_INCH = 16.5  # in 9-point type, with the spreads set smaller
_GAP = 2
_LONGEST_LABEL = 45  # past that, splitting would leave one figure in each part


def parts(table: Table, characters: float | None = None) -> list[Table]:
    """It is cut between datasets if that is enough, else between attacks, else anywhere."""
    columns = range(table.labels, len(table.header))
    ruler = _Ruler(table)
    room = (characters or table.width * CHARACTERS_PER_INCH) - ruler.labels
    packed = ruler.packed(columns, 1, room)
    # Less room evens the parts out, for as long as that costs no further cut.
    for share in (0.9, 0.8, 0.7, 0.6, 0.5) if len(packed) > 1 else ():
        if ruler.cuts(evener := ruler.packed(columns, 1, share * room)) == ruler.cuts(packed):
            packed = evener
    return [_narrowed(table, own) for own in packed] or [table]


class _Ruler:
    def __init__(self, table: Table) -> None:
        self._paths = [levels_of(heading) for heading in table.header]
        cells = zip(table.leaves, *table.rows, strict=True)
        self._widths = [max(map(_length, column)) + _GAP for column in cells]
        self.labels = min(sum(self._widths[: table.labels]), _LONGEST_LABEL)

    def packed(self, columns: Sequence[int], depth: int, room: float) -> list[list[int]]:
        found: list[list[int]] = [[]]
        for group in self._groups(columns, depth):
            if self._width(group, 1) > room and len(group) > 1:
                found += [*self.packed(group, depth + 1, room), []]
            elif self._width([*found[-1], *group], 1) > room:
                found.append(group)
            else:
                found[-1] += group
        return [each for each in found if each]

    def cuts(self, packed: Sequence[Sequence[int]]) -> list[int]:
        """How many pieces the table is in, and how many its datasets and its attacks are."""
        return [sum(len(self._groups(part, depth)) for part in packed) for depth in (0, 1, 2)]

    def _groups(self, columns: Sequence[int], depth: int) -> list[list[int]]:
        if depth > 2:
            return [[column] for column in columns]
        grouped = groupby(columns, lambda column: self._paths[column][:depth])
        return [list(members) for _, members in grouped]

    def _width(self, columns: Sequence[int], depth: int) -> int:
        """A group is as wide as its columns, or else as its heading."""
        if depth > 2:
            return sum(self._widths[column] for column in columns)
        return sum(
            max(self._width(group, depth + 1), len(self._paths[group[0]][depth - 1]) + _GAP)
            for group in self._groups(columns, depth)
        )


def _length(cell: Figure | str) -> int:
    if isinstance(cell, str):
        return len(cell)
    return len(str(cell).replace(" ", "")) - len(cell.mark)  # a mark stands in the gap


def _narrowed(table: Table, columns: Sequence[int]) -> Table:
    kept = [*range(table.labels), *columns]
    rows = [[row[column] for column in kept] for row in table.rows]
    return replace(table, header=[table.header[column] for column in kept], rows=rows)
