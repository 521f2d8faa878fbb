"""A table that every format can draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, cast

from graphrobust.analysis.statistics import Estimate, PairedTest
from graphrobust.reports.wording import Text, joined

FLAG = "†"
BELOW, ABOVE = "↓", "↑"
WIDTH = 5.5  # inches: the text of a one-column conference paper


class Figure(NamedTuple):
    """A number as it is shown, and the `value` behind it on the same scale.

    `n` is given where it differs from the table's. `flags` are the codes of its soundness
    warnings, and `test` compares it with the reference model.
    """

    value: Estimate
    mean: str
    margin: str | None = None
    n: int | None = None
    best: bool = False
    flags: tuple[str, ...] = ()
    test: PairedTest | None = None

    @staticmethod
    def of(
        value: Estimate | None,
        spread: str = "ci",
        scale: float = 100,
        digits: int = 1,
        usual_n: int | None = None,
    ) -> "Figure | str":
        if value is None:
            return "–"
        scaled = value.times(scale)
        size = scaled.spread(spread)
        margin = None if size is None else f"{size:.{digits}f}"
        n = None if usual_n in (None, value.n) else value.n
        return Figure(scaled, f"{scaled.mean:z.{digits}f}", margin, n)

    @property
    def mark(self) -> str:
        if self.flags:
            return FLAG
        if self.test and self.test.significant:
            return ABOVE if self.test.difference > 0 else BELOW
        return ""

    @property
    def extras(self) -> str:
        margin = f" ± {self.margin}" if self.margin else ""
        return margin + (f" (n = {self.n})" if self.n else "")

    @property
    def rest(self) -> str:
        return self.extras + (f" {self.mark}" if self.mark else "")

    def __str__(self) -> str:
        return self.mean + self.rest


Rows = list[list[Figure | str]]


class Heading(Text):
    """Of a column in groups. As text it is the whole path, for a format with one row of them."""

    levels: tuple[str, ...]

    @staticmethod
    def of(dataset: str, attack: str, budget: str) -> "Heading":
        heading = Heading(joined(", ", [dataset, joined(" ", [attack, budget])]))
        heading.levels = (dataset, attack, budget)
        return heading


def levels_of(heading: str) -> tuple[str, ...]:
    return heading.levels if isinstance(heading, Heading) else ("", "", heading)


class Span(NamedTuple):
    text: str
    first: int
    columns: int


@dataclass(frozen=True)
class Table:
    """The first `labels` columns hold text, and the others figures.

    `name` is that of its files, and `width` that of its page in inches.
    """

    title: str
    about: str
    header: Sequence[str]
    rows: Sequence[Sequence[Figure | str]]
    labels: int = 1
    name: str = ""
    label: str = ""
    width: float = WIDTH

    @property
    def note(self) -> str:
        """`about`, and what is wrong with each flagged figure."""
        flagged: dict[str, list[str]] = {}
        for row in self.rows:
            for column, cell in zip(self.header, row, strict=True):
                if isinstance(cell, Figure) and cell.flags:
                    cause = Text(cast(str, row[0]), f": {', '.join(cell.flags)}")
                    flagged.setdefault(cause, []).append(column)
        if not flagged:
            return self.about
        causes = [Text(cause, " (", _some(where), ")") for cause, where in flagged.items()]
        meaning = f" {FLAG} may be too good, and is neither ranked nor tested. "
        return Text(self.about, meaning, joined("; ", causes), ".")

    @property
    def groups(self) -> list[list[Span]]:
        """The rows of headings above the columns' own: of datasets, and of attacks."""
        paths = [levels_of(heading) for heading in self.header]
        rows = []
        for depth in (1, 2):
            spans, first = [], 0
            for path, members in groupby(path[:depth] for path in paths):
                spans.append(Span(path[-1], first, len(list(members))))
                first += spans[-1].columns
            rows.append(spans)
        return [spans for spans in rows if any(span.text for span in spans)]

    @property
    def leaves(self) -> list[str]:
        return [levels_of(heading)[-1] for heading in self.header]


def _some(columns: Sequence[str]) -> str:
    return joined(" and ", columns) if len(columns) <= 2 else f"{len(columns)} columns"
