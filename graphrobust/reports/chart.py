"""What a figure shows, as plain numbers and looks: the one description that `drawing` draws."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from graphrobust.reports.table import WIDTH

# Okabe and Ito's colours, which most colour-blind readers can tell apart. In grey the markers do.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvP*X<>ph"
BLACK, GREY = "#000000", "#777777"
SOLID, DASHED, DOTTED, BAR, NO_LINE = "-", "--", ":", "bar", ""
PLOT_WIDTH = 4  # inches for each panel of a command's own plot
ASIDE = math.inf  # the x of a point that stands beside the axis, as a score without edges does

_LEAST_PLOT_WIDTH = 1.75  # inches
_WIDTH_PER_MARKER = 0.05  # more, for each past the sixth that stands aside
_MOST_PLOTS, _MOST_ROWS = 9, 4  # in one figure, which must fit a page with its caption
_LEAST_REACH = 8  # points beyond the means, for which an axis always makes room


class Look(NamedTuple):
    """How a series is drawn. The markers of a dashed line are hollow."""

    colour: str
    marker: str = ""
    line: str = SOLID
    width: float = 1.1
    opacity: float = 1

    @staticmethod
    def numbered(number: int) -> "Look":
        return Look(COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)])


class Point(NamedTuple):
    """A result at `x`, which is `at` in words. Without one `y` is None, and the line breaks.

    In a scatter plot it has its `budget`, and a marker whose `size` tells that.
    """

    x: float
    at: str
    y: float | None
    spread: float | None = None
    n: int = 1
    flags: tuple[str, ...] = ()
    budget: str = ""
    size: float = 1
    least: float = 0  # that y can be

    @property
    def band(self) -> tuple[float, float]:
        """Of a score in per cent, if it has a spread."""
        assert self.y is not None
        if not self.spread:
            return self.y, self.y
        return max(self.y - self.spread, self.least), min(self.y + self.spread, 100)


@dataclass(frozen=True)
class Series:
    """A line of points. `kind` tells a model's lines in one plot apart.

    One point in `every` gets a marker. `in_steps`, a point's value holds back to the point before.
    """

    name: str
    look: Look
    points: Sequence[Point]
    kind: str = ""
    every: int = 1
    in_steps: bool = False

    @staticmethod
    def of(name: str, look: Look, pairs: Iterable[tuple[float, float]], **how: Any) -> "Series":
        """From plain x and y."""
        return Series(name, look, [Point(x, f"{x:g}", y) for x, y in pairs], **how)

    @property
    def stretches(self) -> list[list[Point]]:
        """The runs of points without a gap."""
        found: list[list[Point]] = [[]]
        for point in self.points:
            if point.y is None:
                found.append([])
            else:
                found[-1].append(point)
        return [stretch for stretch in found if stretch]


class Baseline(NamedTuple):
    """A line across a whole plot, such as a floor."""

    name: str
    look: Look
    y: float


class Axis(NamedTuple):
    """The values at an axis's two ends, and each tick's value and text."""

    low: float
    high: float
    ticks: Sequence[tuple[float, str]]


@dataclass(frozen=True)
class Plot:
    """One panel. Its `title` is drawn only where it must be told from others.

    One without axes is a sketch, such as of a graph, with one scale for x and y. In a scatter
    plot x is measured too, so it has round ticks, and each point has a bar in place of a band.
    """

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    baselines: Sequence[Baseline] = ()
    from_zero: bool = False
    has_axes: bool = True
    is_scatter: bool = False

    @cached_property
    def points(self) -> list[Point]:
        return [point for series in self.series for point in series.points if point.y is not None]

    @cached_property
    def aside(self) -> list[Point]:
        return [point for point in self.points if point.x == ASIDE]

    @cached_property
    def x_axis(self) -> Axis:
        """Ticks stand at the points themselves, unless those are too close."""
        every = (point for series in self.series for point in series.points)
        named = dict(sorted((point.x, point.at) for point in every if point.x != ASIDE))
        low, high = min(named, default=0), max(named, default=0)
        if self.is_scatter:
            room = 0.1 * (high - low or abs(high) or 1)
            return Axis(low - room, high + room, _round_ticks(low - room, high + room, named, 4))
        span = high - low or 1
        if any(right - left < span / 8 for left, right in pairwise(named)) and _are_numbers(named):
            named = dict(_round_ticks(low, high, named))
        room = 0.5 if any(series.look.line == BAR for series in self.series) else 0.05 * span
        return Axis(low - room, high + room, list(named.items()))

    @cached_property
    def y_axis(self) -> Axis:
        """The wide bands of few seeds are cut off, or they would flatten the lines."""
        means = [*(point.y or 0 for point in self.points), *(level.y for level in self.baselines)]
        means = means or [0, 100]
        ends = [*means, *(end for point in self.points for end in point.band)]
        reach = max((max(means) - min(means)) / 2, _LEAST_REACH)
        low, high = max(min(ends), min(means) - reach), min(max(ends), max(means) + reach)
        room = 0.06 * (high - low) or 1
        low, high = (0, 1.12 * high or 1) if self.from_zero else (low - room, high + room)
        is_per_cent = max(means) <= 100
        return Axis(low, high, _round_ticks(low, min(high, 100) if is_per_cent else high, ends))


@dataclass(frozen=True)
class Chart:
    """A figure of one or more panels. Its `title` and `note` are for the caption, and not drawn."""

    title: str
    note: str
    plots: Sequence[Plot]
    name: str
    keys: Sequence[tuple[str, Look]] = ()
    label: str = ""
    width: float = WIDTH
    columns: int | None = None  # of panels; by default as many as fit

    @staticmethod
    def uncaptioned(*plots: Plot) -> "Chart":
        """For a command's plot, which has only its panels' titles."""
        return Chart("", "", plots, "", width=PLOT_WIDTH * len(plots))

    @property
    def legend(self) -> list[tuple[str, Look]]:
        """Each name once, and then the `keys` to the kinds of line. Bars are named by the axis."""
        looks: dict[str, Look] = {}
        for plot in self.plots:
            named = [(series.name, series.look) for series in plot.series]
            for name, look in [*named, *(level[:2] for level in plot.baselines)]:
                if look.line != BAR and (name not in looks or look.line == SOLID):
                    looks[name] = look
        return [*looks.items(), *self.keys]


def in_pages(plots: Sequence[Plot], width: float) -> list[list[Plot]]:
    """The panels of each figure, in even shares. A single one needs no title of its own."""
    if len(plots) <= 1:
        return [[replace(plot, title="")] for plot in plots]
    pages = math.ceil(len(plots) / min(_MOST_PLOTS, _MOST_ROWS * plots_across(plots, width)))
    most = math.ceil(len(plots) / pages)
    return [list(plots[k : k + most]) for k in range(0, len(plots), most)]


def plots_across(plots: Sequence[Plot], width: float) -> int:
    crowd = max(0, *(len(plot.aside) - 6 for plot in plots))
    return max(int(width / (_LEAST_PLOT_WIDTH + _WIDTH_PER_MARKER * crowd)), 1)


def floor_lines(mlp: float | None, edgeless: float | None, role: str = "floor") -> list[Baseline]:
    """The scores, given as fractions, of the MLP and of the model without edges."""
    floors = (("mlp", DASHED, mlp), ("no edges", DOTTED, edgeless))
    return [
        Baseline(f"{name} ({role})", Look(GREY, "", line), 100 * score)
        for name, line, score in floors
        if score is not None
    ]


def _round_ticks(
    low: float, high: float, values: Iterable[float], steps: float = 5.5
) -> list[tuple[float, str]]:
    """Up to `steps` steps of 1, 2 or 5 times a power of ten, whole if all the `values` are."""
    rough = max((high - low) / steps, all(value % 1 == 0 for value in values)) or 1
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return [(multiple * step, f"{multiple * step:g}") for multiple in multiples]


def _are_numbers(named: dict[float, str]) -> bool:
    """Whether each point stands where its words say, and not merely in its turn."""
    try:
        return all(math.isclose(float(at), x, rel_tol=1e-5) for x, at in named.items())
    except ValueError:
        return False
