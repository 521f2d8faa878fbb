"""A table that every format can draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphrobust.analysis.statistics import Estimate


class Figure(NamedTuple):
    """A number as it is shown. `n` is given where it differs from the table's."""

    mean: str
    margin: str | None = None
    n: int | None = None
    best: bool = False

    @staticmethod
    def of(
        value: Estimate | None, scale: float = 100, digits: int = 1, usual_n: int | None = None
    ) -> "Figure | str":
        if value is None:
            return "–"
        margin = None if value.margin is None else f"{scale * value.margin:.{digits}f}"
        return Figure(
            f"{scale * value.mean:z.{digits}f}",
            margin,
            None if usual_n in (None, value.n) else value.n,
        )

    @property
    def rest(self) -> str:
        return (f" ± {self.margin}" if self.margin else "") + (f" (n = {self.n})" if self.n else "")

    def __str__(self) -> str:
        return self.mean + self.rest


@dataclass(frozen=True)
class Table:
    """The first `labels` columns hold text, and the others figures."""

    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[Figure | str]]
    labels: int = 1


def with_best(rows: list[list[Figure | str]]) -> list[list[Figure | str]]:
    """The highest figure of each column marked."""
    columns = zip(*rows, strict=True)
    tops = [
        max((float(c.mean) for c in column if isinstance(c, Figure)), default=None)
        for column in columns
    ]
    return [
        [
            c._replace(best=float(c.mean) == top) if isinstance(c, Figure) and len(rows) > 1 else c
            for c, top in zip(row, tops, strict=True)
        ]
        for row in rows
    ]
