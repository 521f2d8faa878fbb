"""A table that every format can draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphrobust.analysis.statistics import Estimate

FLAG = "†"


class Figure(NamedTuple):
    """A number as it is shown. `n` is given where it differs from the table's.

    `flags` are the codes of its soundness warnings.
    """

    mean: str
    margin: str | None = None
    n: int | None = None
    best: bool = False
    flags: tuple[str, ...] = ()

    @staticmethod
    def of(
        value: Estimate | None,
        scale: float = 100,
        digits: int = 1,
        usual_n: int | None = None,
        flags: Sequence[str] = (),
    ) -> "Figure | str":
        if value is None:
            return "–"
        mean = f"{scale * value.mean:z.{digits}f}"
        margin = None if value.margin is None else f"{scale * value.margin:.{digits}f}"
        n = None if usual_n in (None, value.n) else value.n
        return Figure(mean, margin, n, flags=tuple(dict.fromkeys(flags)))

    @property
    def rest(self) -> str:
        margin = f" ± {self.margin}" if self.margin else ""
        n = f" (n = {self.n})" if self.n else ""
        return margin + n + (f" {FLAG}" if self.flags else "")

    def __str__(self) -> str:
        return self.mean + self.rest


Rows = list[list[Figure | str]]


@dataclass(frozen=True)
class Table:
    """The first `labels` columns hold text, and the others figures."""

    title: str
    about: str
    header: Sequence[str]
    rows: Sequence[Sequence[Figure | str]]
    labels: int = 1

    @property
    def note(self) -> str:
        """`about`, and what is wrong with each flagged figure."""
        flagged: dict[str, list[str]] = {}
        for row in self.rows:
            for column, cell in zip(self.header, row, strict=True):
                if isinstance(cell, Figure) and cell.flags:
                    flagged.setdefault(f"{row[0]}: {', '.join(cell.flags)}", []).append(column)
        if not flagged:
            return self.about
        causes = "; ".join(f"{cause} ({', '.join(columns)})" for cause, columns in flagged.items())
        return f"{self.about} {FLAG} may be too good, and is not ranked. {causes}."


def with_best(rows: Rows, columns: int | None = None) -> Rows:
    """The highest figure marked in each of the first `columns`, of those that can be ranked."""
    marked = [list(row) for row in rows]
    for column, cells in enumerate(list(zip(*rows, strict=True))[:columns]):
        ranked = {k: cell for k, cell in enumerate(cells) if isinstance(cell, Figure)}
        ranked = {k: cell for k, cell in ranked.items() if not cell.flags and cell.n is None}
        top = max((float(cell.mean) for cell in ranked.values()), default=None)
        for row, cell in ranked.items():
            marked[row][column] = cell._replace(best=len(rows) > 1 and float(cell.mean) == top)
    return marked
