"""A table that every format can print: its statistics, their marks, and how a wide one is split."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import NamedTuple, cast

from graphrobust.analysis.statistics import LEAST_SEEDS, Estimate, PairedTest, paired_tests
from graphrobust.reports.rich_text import Text, joined
from graphrobust.runner.results import Group
from graphrobust.verdicts.grid import estimate_of

TIES = "ties"  # the rule for bold that goes by tests
FLAG = "†"
BELOW, ABOVE = "↓", "↑"
UNEQUAL = "‡"
TOO_GOOD, TOO_WEAK = "may be too good", "may understate the attack"  # what a flag means
WIDTH = 5.5  # inches: the text of a one-column conference paper
CHARACTERS_PER_INCH = 16.5  # in 9-point type, with the spreads set smaller
_GAP = 2
_LONGEST_LABEL = 45  # past that, splitting would leave one figure in each part


class Statistic(NamedTuple):
    """A number as it is shown, and the `value` behind it on the same scale.

    `n` is given where it differs from the table's. `flags` are the codes of its soundness
    warnings, and `test` compares it with the reference. It is `unequal` if one of its marks
    favours an attack that knows more than its rival.
    """

    value: Estimate
    mean: str
    margin: str | None = None
    n: int | None = None
    best: bool = False
    flags: tuple[str, ...] = ()
    test: PairedTest | None = None
    second: bool = False
    unequal: bool = False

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
        arrow = ""
        if self.test and self.test.significant:
            arrow = ABOVE if self.test.difference > 0 else BELOW
        return arrow + UNEQUAL * self.unequal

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
    def of(dataset: str, attack: str, budget: str, alone: str = "") -> "Heading":
        """`alone` stands for the lower two levels where they would read badly in one line."""
        heading = Heading(joined(", ", [dataset, alone or joined(" ", [attack, budget])]))
        heading.levels = (dataset, attack, budget)
        return heading


def levels_of(heading: str) -> tuple[str, ...]:
    return heading.levels if isinstance(heading, Heading) else ("", "", heading)


class Span(NamedTuple):
    """A heading above several columns."""

    text: str
    first: int
    columns: int


class RowBlock(NamedTuple):
    """So many `rows` of a table, which are printed apart and under a `header` of their own."""

    header: Sequence[str]
    rows: int


@dataclass(frozen=True)
class ReportTable:
    """Rows under a header. The first `labels` columns hold text, and the others statistics.

    `name` is that of its files, and `width` that of its page in inches. It has `blocks` if some
    rows must not be read against the others.
    """

    title: str
    about: str
    header: Sequence[str]
    rows: Sequence[Sequence[Statistic | str]]
    labels: int = 1
    name: str = ""
    label: str = ""
    width: float = WIDTH
    flag_means: str = TOO_GOOD
    blocks: Sequence[RowBlock] = ()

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
        meaning = f" {FLAG} {self.flag_means}, and is neither ranked nor tested. "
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

    @staticmethod
    def lowest(samples: Sequence["Sample"]) -> "Sample":
        """A seed that lacks one of them has no score: that one may have been the lowest."""
        seeds = set.intersection(*(set(sample.by_seed) for sample in samples))
        lowest = {seed: min(sample.by_seed[seed] for sample in samples) for seed in sorted(seeds)}
        flags = dict.fromkeys(code for sample in samples for code in sample.flags)
        return Sample(lowest, tuple(flags))

    @property
    def estimate(self) -> Estimate | None:
        return estimate_of(self.by_seed.values())


Samples = Mapping[str, Sample]  # by model, or by attack


def usual_n(samples: Iterable[Sample]) -> int:
    counts = Counter(len(sample.by_seed) for sample in samples if sample.by_seed)
    return max(counts, key=lambda n: (counts[n], n), default=0)


def against(reference: str | None, samples: Samples) -> dict[str, PairedTest]:
    """Each other row's test against the reference. A flagged figure is never tested."""
    sound = {model: sample.by_seed for model, sample in samples.items() if not sample.flags}
    if reference is None or reference not in sound:
        return {}
    return paired_tests(sound.pop(reference), sound)


def ranking(samples: Samples, *, lowest_wins: bool = False) -> list[str]:
    """The rows that can be ranked, from the best.

    Those are the sound figures that have all the column's seeds, so that no lead comes from an
    easier split.
    """
    seeds = max((set(sample.by_seed) for sample in samples.values()), key=len, default=set())
    means = {
        name: statistics.fmean(sample.by_seed.values())
        for name, sample in samples.items()
        if seeds and not sample.flags and seeds <= sample.by_seed.keys()
    }
    return sorted(means, key=means.__getitem__, reverse=not lowest_wins)


def unranked_below(name: str, samples: Samples) -> list[str]:
    """The attacks that cannot be ranked, and yet left a lower score on the seeds that both have."""
    own, ranked = samples[name].by_seed, ranking(samples)
    return [
        other
        for other, sample in samples.items()
        if other not in ranked
        and sum(score - own.get(seed, score) for seed, score in sample.by_seed.items()) < -1e-12
    ]


class Marked(NamedTuple):
    """A column of scores, which marks its best and those that differ from the reference's.

    Its `samples` are the rows', and the reference's even if that has no row. Of attacks the
    `lowest_wins`.
    """

    heading: str
    samples: Samples
    ranked: bool = True
    scale: float = 100
    digits: int = 1
    lowest_wins: bool = False

    def cells(
        self, rows: Sequence[str], reference: str | None, spread: str, n: int, bold: str = TIES
    ) -> list[Statistic | str]:
        tests = against(reference, self.samples)
        places = self._places({name: self.samples[name] for name in rows}, bold)
        cells: list[Statistic | str] = []
        for name in rows:
            sample, place = self.samples[name], places.get(name)
            figure = Statistic.of(sample.estimate, spread, self.scale, self.digits, n)
            if isinstance(figure, Statistic):
                figure = figure._replace(flags=sample.flags, test=tests.get(name))
                cells.append(figure._replace(best=place == 1, second=place == 2))
            else:
                cells.append(sample.absent)
        return cells

    def _places(self, samples: Samples, bold: str) -> dict[str, int]:
        """From 1, for the rows that have one.

        A flag says that a model may be worse than it looks, but an attack stronger. So an attack
        has no place if a flagged one is ahead of it, or if it has only flagged ones to beat.
        """
        order = ranking(samples, lowest_wins=self.lowest_wins)
        rivals = order if self.lowest_wins else [s for s in samples.values() if s.by_seed]
        if not (self.ranked and order) or len(rivals) < 2:
            return {}
        if bold == TIES:
            best, *others = (samples[name].by_seed for name in order)
            tests = paired_tests(best, dict(zip(order[1:], others, strict=True)))
            level = [order[0], *(name for name, test in tests.items() if not test.significant)]
            places = dict.fromkeys(level if len(best) >= LEAST_SEEDS else (), 1)
        else:  # figures that are printed alike share their place
            means = {name: statistics.fmean(samples[name].by_seed.values()) for name in order}
            shown = {name: round(self.scale * mean, self.digits) for name, mean in means.items()}
            steps = list(dict.fromkeys(shown.values()))
            places = {name: steps.index(mean) + 1 for name, mean in shown.items()}
        if self.lowest_wins:
            return {name: k for name, k in places.items() if not unranked_below(name, samples)}
        return places


def parts(table: ReportTable, characters: float | None = None) -> list[ReportTable]:
    """A table that is too wide for its page, as several that each repeat the rows' labels.

    It is cut between datasets if that is enough, else between attacks, else anywhere.
    """
    if table.blocks:
        rows = iter(table.rows)
        apart = (
            replace(table, header=header, rows=list(islice(rows, count)), blocks=())
            for header, count in table.blocks
        )
        return [part for each in apart for part in parts(each, characters)]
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
