"""A table that every format can print: its statistics, their marks, and how a wide one is split."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, cast

from graphrobust.analysis.statistics import LEAST_SEEDS, Estimate, PairedTest, paired_tests
from graphrobust.reports.rich_text import Text, joined
from graphrobust.runner.results import Group
from graphrobust.verdicts.grid import estimate_of

FLAG = "†"
BELOW, ABOVE = "↓", "↑"
WIDTH = 5.5  # inches: the text of a one-column conference paper
CHARACTERS_PER_INCH = 16.5  # in 9-point type, with the spreads set smaller
_GAP = 2
_LONGEST_LABEL = 45  # past that, splitting would leave one figure in each part


class Statistic(NamedTuple):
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
    ) -> "Statistic | str":
        if value is None:
            return "–"
        scaled = value.times(scale)
        size = scaled.spread(spread)
        margin = None if size is None else f"{size:.{digits}f}"
        n = None if usual_n in (None, value.n) else value.n
        return Statistic(scaled, f"{scaled.mean:z.{digits}f}", margin, n)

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


Rows = list[list[Statistic | str]]


class Heading(Text):
    """A column's heading, under its groups'. As text it names them all, for one row of headings."""

    levels: tuple[str, ...]

    @staticmethod
    def of(dataset: str, attack: str, budget: str) -> "Heading":
        heading = Heading(joined(", ", [dataset, joined(" ", [attack, budget])]))
        heading.levels = (dataset, attack, budget)
        return heading


def levels_of(heading: str) -> tuple[str, ...]:
    return heading.levels if isinstance(heading, Heading) else ("", "", heading)


class Span(NamedTuple):
    """A heading above several columns."""

    text: str
    first: int
    columns: int


@dataclass(frozen=True)
class ReportTable:
    """Rows under a header. The first `labels` columns hold text, and the others statistics.

    `name` is that of its files, and `width` that of its page in inches.
    """

    title: str
    about: str
    header: Sequence[str]
    rows: Sequence[Sequence[Statistic | str]]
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
                if isinstance(cell, Statistic) and cell.flags:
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


class Sample(NamedTuple):
    """A model's scores in one column, by seed. `absent` is what stands there if it has none."""

    by_seed: Mapping[int, float]
    flags: tuple[str, ...] = ()
    absent: str = "–"

    @staticmethod
    def of(group: Group, metric: str) -> "Sample":
        absent = group.records[0].status if group.records and not group.done else "–"
        flags = dict.fromkeys(each["code"] for each in group.doubts)
        return Sample(group.by_seed(metric), tuple(flags), absent)

    @property
    def estimate(self) -> Estimate | None:
        return estimate_of(self.by_seed.values())


Samples = Mapping[str, Sample]  # by model


def usual_n(samples: Iterable[Sample]) -> int:
    counts = Counter(len(sample.by_seed) for sample in samples if sample.by_seed)
    return max(counts, key=lambda n: (counts[n], n), default=0)


def against(reference: str | None, samples: Samples) -> dict[str, PairedTest]:
    """Each other model's test against the reference. A flagged figure is never tested."""
    sound = {model: sample.by_seed for model, sample in samples.items() if not sample.flags}
    if reference is None or reference not in sound:
        return {}
    return paired_tests(sound.pop(reference), sound)


def leaders(samples: Samples) -> set[str]:
    """The best model, and those that a paired test cannot tell from it.

    Only sound figures that have all the column's seeds are ranked, so that no lead comes from an
    easier split. With too few seeds for a test there is no telling, and no leader.
    """
    seeds = max((set(sample.by_seed) for sample in samples.values()), key=len, default=set())
    measured = [sample for sample in samples.values() if sample.by_seed]
    ranked = {
        model: sample.by_seed
        for model, sample in samples.items()
        if not sample.flags and seeds <= sample.by_seed.keys()
    }
    if len(seeds) < LEAST_SEEDS or len(measured) < 2 or not ranked:
        return set()
    best = max(ranked, key=lambda model: statistics.fmean(ranked[model].values()))
    tests = paired_tests(ranked.pop(best), ranked)
    return {best, *(model for model, test in tests.items() if not test.significant)}


class Marked(NamedTuple):
    """A column of scores, which marks its best and those that differ from the reference's.

    Its `samples` are the rows', and the reference's even if that has no row.
    """

    heading: str
    samples: Samples
    ranked: bool = True
    scale: float = 100
    digits: int = 1

    def cells(
        self, models: Sequence[str], reference: str | None, spread: str, n: int
    ) -> list[Statistic | str]:
        tests = against(reference, self.samples)
        bold = leaders({model: self.samples[model] for model in models}) if self.ranked else ()
        cells: list[Statistic | str] = []
        for model in models:
            sample = self.samples[model]
            figure = Statistic.of(sample.estimate, spread, self.scale, self.digits, n)
            if isinstance(figure, Statistic):
                marks = {"best": model in bold, "flags": sample.flags, "test": tests.get(model)}
                cells.append(figure._replace(**marks))  # type: ignore[arg-type]
            else:
                cells.append(sample.absent)
        return cells


def parts(table: ReportTable, characters: float | None = None) -> list[ReportTable]:
    """A table that is too wide for its page, as several that each repeat the rows' labels.

    It is cut between datasets if that is enough, else between attacks, else anywhere.
    """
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
    """Measures a table's columns in characters, and packs them into parts."""

    def __init__(self, table: ReportTable) -> None:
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


def _length(cell: Statistic | str) -> int:
    if isinstance(cell, str):
        return len(cell)
    return len(str(cell).replace(" ", "")) - len(cell.mark)  # a mark stands in the gap


def _narrowed(table: ReportTable, columns: Sequence[int]) -> ReportTable:
    kept = [*range(table.labels), *columns]
    rows = [[row[column] for column in kept] for row in table.rows]
    return replace(table, header=[table.header[column] for column in kept], rows=rows)
