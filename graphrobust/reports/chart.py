"""A figure as plain numbers and looks, which the page draws as SVG and matplotlib as PDF."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from graphrobust.reports.table import WIDTH

# Okabe and Ito's colours, which most colour-blind readers can tell apart. In grey the markers do.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvP*X<>ph"
GREY = "#777777"
SOLID, DASHED, DOTTED, NO_LINE = "-", "--", ":", ""

_LEAST_REACH = 8  # points beyond the means, for which an axis always makes room
_FLOOR_GAP = 0.2  # of the axis, between the largest budget and the scores without edges


class Look(NamedTuple):
    colour: str
    marker: str = ""
    line: str = SOLID

    @staticmethod
    def numbered(number: int) -> "Look":
        return Look(COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)])

    @property
    def is_hollow(self) -> bool:
        return self.line == DASHED


class Point(NamedTuple):
    """`y` is None where a result is lacking, which breaks the line. `at` is x in words."""

    x: float
    at: str
    y: float | None
    spread: float | None = None
    n: int = 1
    flags: tuple[str, ...] = ()

    @property
    def band(self) -> tuple[float, float]:
        """Of a score in per cent, if it has a spread."""
        assert self.y is not None
        if not self.spread:
            return self.y, self.y
        return max(self.y - self.spread, 0), min(self.y + self.spread, 100)


@dataclass(frozen=True)
class Series:
    """`kind` tells a model's lines in one plot apart. One point in `every` gets a marker."""

    name: str
    look: Look
    points: Sequence[Point]
    kind: str = ""
    every: int = 1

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


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]


@dataclass(frozen=True)
class Plot:
    """One panel. Its `title` is drawn only where it must be told from others."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]

    @cached_property
    def points(self) -> list[Point]:
        return [point for series in self.series for point in series.points if point.y is not None]

    @cached_property
    def x_axis(self) -> Axis:
        """Ticks stand at the points themselves, unless those are too close."""
        lines = [series for series in self.series if series.look.line]
        named = dict(sorted((p.x, p.at) for series in lines for p in series.points))
        apart = {p.x: p.at for series in self.series for p in series.points if p.x not in named}
        low, high = min(named, default=0), max(named, default=0)
        span = high - low or 1
        if any(right - left < span / 8 for left, right in pairwise(named)) and _are_numbers(named):
            named = dict(round_ticks(low, high))
        ticks = [*named.items(), *((x, at.replace(" ", "\n")) for x, at in apart.items())]
        return Axis(low - 0.05 * span, max([high, *apart]) + 0.05 * span, ticks)

    @cached_property
    def y_axis(self) -> Axis:
        """The wide bands of few seeds are cut off, or they would flatten the lines."""
        means = [point.y or 0 for point in self.points] or [0, 100]
        ends = [end for point in self.points for end in point.band] or means
        reach = max((max(means) - min(means)) / 2, _LEAST_REACH)
        low, high = max(min(ends), min(means) - reach), min(max(ends), max(means) + reach)
        room = 0.06 * (high - low) or 1
        return Axis(low - room, high + room, round_ticks(low - room, min(high + room, 100)))


@dataclass(frozen=True)
class Chart:
    """Its `title` and `note` are for the caption, and are never drawn into it."""

    title: str
    note: str
    plots: Sequence[Plot]
    name: str
    keys: Sequence[tuple[str, Look]] = field(default=())
    label: str = ""
    width: float = WIDTH

    @property
    def legend(self) -> list[tuple[str, Look]]:
        """Each name once, and then the `keys` to the kinds of line."""
        looks: dict[str, Look] = {}
        for series in (series for plot in self.plots for series in plot.series):
            if series.name not in looks or series.look.line == SOLID:
                looks[series.name] = series.look
        return [*looks.items(), *self.keys]


def floor_position(largest: float) -> float:
    return largest * (1 + _FLOOR_GAP)


def round_ticks(low: float, high: float) -> list[tuple[float, str]]:
    """Up to six multiples of 1, 2 or 5 times a power of ten."""
    rough = (high - low) / 5.5 or 1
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
