"""The one place where a chart is drawn: its panels, ticks and legend become shapes and labels.

The page, a paper's PDFs and the commands' plots all show such a `Drawing`. It is laid out by
arithmetic, so the page needs no matplotlib, which would add more than half to a small report's
time. Lengths are in points, from the top left corner.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise
from typing import NamedTuple

from graphrobust.reports.chart import (
    ASIDE,
    BAR,
    DASHED,
    DOTTED,
    Chart,
    Look,
    Plot,
    Point,
    Series,
    plots_across,
)
from graphrobust.reports.rich_text import Piece, Text, TextRun, printable, runs_of
from graphrobust.reports.table import FLAG

INCH = 72
FONT_SIZE = 7.5
_LINE = 9.5  # from one line of text to the next
_MARGIN = 6
_LANE = 7  # the width that a marker needs for itself
_MOST_ASIDE = 0.4  # of a panel's axes, for the markers that stand beside them
_MOST_TALL = 4.2 * INCH  # of all rows' axes together
_KEY = 18  # the length of a line in the legend
_MOST_TICK_LINES = 4
_INK, _GRID = "#1c2128", "#e6e6e6"
_DASHES = {DASHED: (4, 2), DOTTED: (1, 2)}
# By name: corners, degrees from pointing up, radius, and for a star the inner radius.
_MARKERS = {
    "o": (12, 0, 2.1, None),
    "s": (4, 45, 2.7, None),
    "^": (3, 0, 2.8, None),
    "D": (4, 0, 2.7, None),
    "v": (3, 180, 2.8, None),
    "P": (4, 0, 3.2, 1.1),
    "*": (5, 0, 3.2, 1.3),
    "X": (4, 45, 3.2, 1.1),
    "<": (3, 270, 2.8, None),
    ">": (3, 90, 2.8, None),
    "p": (5, 0, 2.5, None),
    "h": (6, 0, 2.5, None),
    "_": (2, 90, 2.5, None),
}

Corner = tuple[float, float]


class Shape(NamedTuple):
    """A line, or with a `fill` a polygon. `tip` is what a browser shows under the pointer."""

    corners: Sequence[Corner]
    colour: str
    width: float = 0.8
    dashes: Sequence[float] = ()
    fill: str | None = None
    opacity: float = 1
    tip: str = ""


class Label(NamedTuple):
    """One line of text, whose baseline has its `anchor` (start, middle or end) at x and y."""

    text: str
    x: float
    y: float
    anchor: str = "middle"
    colour: str = _INK
    angle: int = 0


@dataclass
class Drawing:
    """Shapes, each above those before it, and labels above them all."""

    width: float
    height: float = 0
    shapes: list[Shape] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    def write(self, lines: Sequence[str], x: float, top: float, anchor: str = "middle") -> None:
        for number, line in enumerate(lines):
            self.labels.append(Label(line, x, top + FONT_SIZE + number * _LINE, anchor))

    def svg(self) -> str:
        """For a page or a file. The viewer sets the text, so any script will do."""
        size = f'width="{self.width:g}pt" height="{self.height:g}pt"'
        start = (
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} '
            f'viewBox="0 0 {self.width:g} {self.height:g}" font-size="{FONT_SIZE}" '
            'font-family="DejaVu Sans, sans-serif" stroke-linejoin="round">'
        )
        parts = [*map(_svg_shape, self.shapes), *map(_svg_label, self.labels)]
        return "\n".join([start, *parts, "</svg>"])


def drawn(chart: Chart, *, legend: bool = True) -> Drawing:
    """Exactly as wide as the chart, with its panels in even rows and one legend below them."""
    drawing = Drawing(chart.width * INCH)
    if not chart.plots:
        drawing.write(["No results"], drawing.width / 2, INCH / 2)
        drawing.height = INCH + _LINE
        return drawing
    most = chart.columns or plots_across(chart.plots, chart.width)
    rows = math.ceil(len(chart.plots) / most)
    columns = math.ceil(len(chart.plots) / rows)
    across = drawing.width / columns
    tall = min(max(0.62 * across, 1.15 * INCH), 2.1 * INCH, _MOST_TALL / min(rows, 4))
    for first in range(0, len(chart.plots), columns):
        plots = chart.plots[first : first + columns]
        panels = [
            _PlotArea(plot, k * across, across, tall, not k or plot.y_label != plots[k - 1].y_label)
            if plot.has_axes
            else _Sketch(plot, k * across, across, tall)
            for k, plot in enumerate(plots)
        ]
        top = drawing.height + _MARGIN + _LINE * max(len(panel.title) for panel in panels)
        drawing.height = max(panel.draw(drawing, top) for panel in panels)
    if legend and chart.legend:
        _draw_legend(drawing, chart.legend)
    return drawing


def key(look: Look) -> Drawing:
    """A look's sample alone, for a legend whose names a browser sets."""
    return Drawing(_KEY, _LINE, list(_key(look, 0, _LINE / 2)))


class _PlotArea:
    """A plot within the strip of a drawing that begins at `start` and is `across` wide.

    Its axes are `tall`, and the points that stand aside have a strip of their own to the right.
    """

    def __init__(
        self, plot: Plot, start: float, across: float, tall: float, has_y_label: bool
    ) -> None:
        self._plot, self._start, self._end, self._tall = plot, start, start + across, tall
        self._y_label = _wrapped(plot.y_label, tall + _MARGIN) if has_y_label else []
        ticks = max([_width("100"), *(_width(text) for _, text in plot.y_axis.ticks)])
        self._left = start + _LINE * len(self._y_label) + ticks + 8
        self._right = self._edge = self._end - (1 if plot.aside else 2) * _MARGIN
        self._top = 0.0
        self.title = _wrapped(plot.title, across - 2 * _MARGIN)
        self._lanes: Iterator[float] = iter(())
        self._lane = _LANE * 1.0
        if plot.aside:
            self._set_aside(plot.aside)

    def _set_aside(self, points: Sequence[Point]) -> None:
        """Each gets a lane. If that is too wide, those far apart share one, and then all shrink."""
        room = _MOST_ASIDE * (self._edge - self._left)
        lanes = list(range(len(points)))
        if len(points) * _LANE > room:
            ends: list[float] = []  # how far down each lane is taken
            for y, k in sorted((self._y(point.y or 0), k) for k, point in enumerate(points)):
                lanes[k] = next((n for n, end in enumerate(ends) if end + _LANE <= y), len(ends))
                ends[lanes[k] : lanes[k] + 1] = [y]
        count = max(lanes) + 1
        self._lane = min(room / count, _LANE)
        self._right -= max(count * self._lane, *map(_width, points[0].at.split())) + 3
        first = self._x(ASIDE) - (count - 1) * self._lane / 2
        self._lanes = (first + lane * self._lane for lane in lanes)

    def draw(self, drawing: Drawing, top: float) -> float:
        """With the upper edge of its axes at `top`. Gives the lower edge of its text."""
        plot, self._top = self._plot, top
        left, right, bottom = self._left, self._edge, top + self._tall
        for at, text in plot.y_axis.ticks:
            drawing.shapes.append(Shape([(left, self._y(at)), (right, self._y(at))], _GRID))
            drawing.write([text], left - 3, self._y(at) - 0.64 * FONT_SIZE, "end")
        below = bottom + 3 + _LINE * self._draw_x_ticks(drawing, bottom)
        drawing.shapes.append(Shape([(left, top), (left, bottom), (right, bottom)], _INK))
        for series in plot.series:
            for stretch in series.stretches:
                self._draw_stretch(drawing, series, stretch)
        for _, look, level in plot.baselines:
            drawing.shapes.append(_line([(left, self._y(level)), (right, self._y(level))], look))
        for number, line in enumerate(self._y_label):
            x = self._start + FONT_SIZE + number * _LINE
            drawing.labels.append(Label(line, x, top + self._tall / 2, angle=90))
        x_label = _wrapped(plot.x_label, self._end - self._start - _MARGIN)
        for lines, y in ((self.title, top - 3 - _LINE * len(self.title)), (x_label, below + 1)):
            drawing.write(lines, self._within((left + right) / 2, lines), y)
        return below + _LINE * len(x_label) + 4

    def _draw_x_ticks(self, drawing: Drawing, bottom: float) -> int:
        """A text that would touch another moves down, or is left out. Gives the lines used."""
        ends = [-math.inf] * _MOST_TICK_LINES  # how far each line is taken
        aside = [(ASIDE, point.at.replace(" ", "\n")) for point in self._plot.aside[:1]]
        for at, text in (*self._plot.x_axis.ticks, *aside):
            x = self._right + 3 if at == ASIDE else self._x(at)
            drawing.shapes.append(Shape([(x, self._top), (x, bottom)], _GRID))
            lines = _wrapped(text, (self._right - self._left) / 2)[:_MOST_TICK_LINES]
            x, half = self._within(self._x(at), lines), max(map(_width, lines), default=0) / 2
            for first in range(_MOST_TICK_LINES - len(lines) + 1):
                if all(end + 2 <= x - half for end in ends[first : first + len(lines)]):
                    ends[first : first + len(lines)] = [x + half] * len(lines)
                    drawing.write(lines, x, bottom + 3 + first * _LINE)
                    break
        return sum(map(math.isfinite, ends))

    def _draw_stretch(self, drawing: Drawing, series: Series, stretch: Sequence[Point]) -> None:
        look, shapes = series.look, drawing.shapes
        is_aside = stretch[0].x == ASIDE
        xs = [next(self._lanes) if is_aside else self._x(point.x) for point in stretch]
        corners = [(x, self._y(point.y or 0)) for x, point in zip(xs, stretch, strict=True)]
        if any(point.spread for point in stretch):
            lower, upper = (
                [(x, self._y(point.band[end])) for x, point in zip(xs, stretch, strict=True)]
                for end in (0, 1)
            )
            limits = self._top, self._top + self._tall
            if len(stretch) > 1 and not self._plot.is_scatter:
                band = _cut([*lower, *upper[::-1]], *limits)
                shapes.append(Shape(band, look.colour, 0, fill=look.colour, opacity=0.1))
            else:
                bars = (_cut(ends, *limits) for ends in zip(lower, upper, strict=True))
                shapes += [Shape(bar, look.colour, 1, opacity=0.3) for bar in bars]
        if look.line == BAR:
            half, zero = self._x(0.35) - self._x(0), self._y(0)
            for point, (x, y) in zip(stretch, corners, strict=True):
                bar = [(x - half, zero), (x - half, y), (x + half, y), (x + half, zero)]
                shapes.append(Shape(bar, look.colour, 0, fill=look.colour))
                drawing.write([f"{point.y:.1f}"], x, y - _LINE - 1)
        elif look.line and series.in_steps:
            steps = [each for (x, _), end in pairwise(corners) for each in ((x, end[1]), end)]
            shapes.append(_line([corners[0], *steps], look))
        elif look.line:
            shapes.append(_line(corners, look))
        for number, (point, (x, y)) in enumerate(zip(stretch, corners, strict=True)):
            if look.marker and not number % series.every:
                tip = (
                    f"{series.name} at {point.budget or point.at}"
                    + f": {point.y:.3g}" * self._plot.has_axes
                )
                scale = self._lane / _LANE if is_aside else point.size
                shapes.append(_marker(look, x, y, tip, scale))
            if point.flags:
                drawing.labels.append(Label(FLAG, x + 2, y - 3, "start", look.colour))

    def _x(self, value: float) -> float:
        if value == ASIDE:
            return (self._right + 3 + self._edge) / 2
        low, high, _ = self._plot.x_axis
        return self._left + (value - low) / (high - low) * (self._right - self._left)

    def _y(self, value: float) -> float:
        low, high, _ = self._plot.y_axis
        return self._top + (high - value) / (high - low) * self._tall

    def _within(self, x: float, lines: Sequence[str]) -> float:
        """The nearest centre at which the lines stay out of the next panel."""
        half = max(map(_width, lines), default=0) / 2 + 1
        return max(min(x, self._end - half), self._start + half)


class _Sketch(_PlotArea):
    """A plot without axes, as large as it fits."""

    def __init__(self, plot: Plot, start: float, across: float, tall: float) -> None:
        super().__init__(plot, start, across, tall, has_y_label=False)
        ends = [
            (min(each), max(each))
            for each in zip(*((p.x, p.y or 0) for p in plot.points), strict=True)
        ]
        self._middle = [(low + high) / 2 for low, high in ends]
        rooms = zip((across - 4 * _MARGIN, self._tall - 2 * _MARGIN), ends, strict=True)
        self._scale = min(room / (high - low or 1) for room, (low, high) in rooms)

    def draw(self, drawing: Drawing, top: float) -> float:
        self._top = top
        for series in self._plot.series:
            for stretch in series.stretches:
                self._draw_stretch(drawing, series, stretch)
        drawing.write(self.title, self._x(self._middle[0]), top - 3 - _LINE * len(self.title))
        return top + self._tall

    def _x(self, value: float) -> float:
        return (self._start + self._end) / 2 + (value - self._middle[0]) * self._scale

    def _y(self, value: float) -> float:
        return self._top + self._tall / 2 - (value - self._middle[1]) * self._scale


def _draw_legend(drawing: Drawing, entries: Sequence[tuple[str, Look]]) -> None:
    """Centred, in as few rows as fit."""
    indent, gap = _KEY + 4, 10
    names = [_wrapped(name, drawing.width - indent - gap) for name, _ in entries]
    sizes = [indent + max(map(_width, lines), default=0) + gap for lines in names]
    for rows in range(1, len(entries) + 1):
        columns = math.ceil(len(entries) / rows)
        widths = [max(sizes[column::columns]) for column in range(columns)]
        if sum(widths) <= drawing.width:
            break
    drawing.height += 3
    for first in range(0, len(entries), columns):
        x, row = max(drawing.width - sum(widths) + gap, 0) / 2, slice(first, first + columns)
        for lines, (_, look), width in zip(names[row], entries[row], widths, strict=False):
            drawing.shapes += _key(look, x, drawing.height + 0.64 * FONT_SIZE)
            drawing.write(lines, x + indent, drawing.height, "start")
            x += width
        drawing.height += _LINE * max(map(len, names[row])) + 1
    drawing.height += 3


def _key(look: Look, x: float, y: float) -> Iterator[Shape]:
    if look.line:
        yield _line([(x, y), (x + _KEY, y)], look)
    if look.marker:
        yield _marker(look, x + _KEY / 2, y)


def _line(corners: Sequence[Corner], look: Look) -> Shape:
    return Shape(corners, look.colour, look.width, _DASHES.get(look.line, ()), None, look.opacity)


def _marker(look: Look, x: float, y: float, tip: str = "", scale: float = 1) -> Shape:
    count, turn, radius, inner = _MARKERS[look.marker]
    radii = [radius, inner] * count if inner else [radius] * count
    angles = [math.radians(turn + 360 * k / len(radii)) for k in range(len(radii))]
    pairs = zip(radii, angles, strict=True)
    corners = [(x + scale * r * math.sin(at), y - scale * r * math.cos(at)) for r, at in pairs]
    fill = "#ffffff" if look.line == DASHED else look.colour
    return Shape(
        corners, look.colour, 0.8 * min(scale, 1), fill=fill, opacity=look.opacity, tip=tip
    )


def _cut(corners: Sequence[Corner], top: float, bottom: float) -> list[Corner]:
    """The outline without what lies above `top` or below `bottom`."""
    found = [corners[0]]
    for (x0, y0), (x1, y1) in pairwise(corners):
        for edge in (top, bottom) if y0 < y1 else (bottom, top):
            if min(y0, y1) < edge < max(y0, y1):
                found.append((x0 + (x1 - x0) * (edge - y0) / (y1 - y0), edge))
        found.append((x1, y1))
    return [(x, min(max(y, top), bottom)) for x, y in found]


def _width(text: str) -> float:
    """An estimate for DejaVu Sans, which is among the widest fonts."""

    def ems(character: str) -> float:
        if ord(character) > 0x2E80 or character in "mwMW%@":
            return 1
        if character in "fijlrtI .,:;'|()[]-/":
            return 0.37
        return 0.64 if character.islower() or character.isdigit() else 0.76

    runs = runs_of(text)
    signs = sum(run.text.count(sign) for run in runs if run.maths for sign in "=<>+−-≤≥×")
    return FONT_SIZE * (sum(map(ems, text)) + 0.6 * signs)  # maths sets space around those


def _wrapped(text: str, room: float) -> list[str]:
    """Its lines, which break at spaces and hyphens, or else within a word, but never in maths."""
    if text.isprintable() and _width(text) <= room:
        return [text] if text.strip() else []
    lines: list[list[TextRun]] = [[]]
    for word in _words(text):
        letters = [[e] for run in word for e in ([run] if run.maths else map(TextRun, run.text))]
        for part in [word] if _width(_as_text(word)) <= room else letters:
            if _as_text(lines[-1]) and _width(_as_text([*lines[-1], *part])) > room:
                lines.append([])
            lines[-1] += part
        if word and word[-1].text.endswith("\n"):
            lines.append([])
    return [line for line in map(_as_text, lines) if line]


def _words(text: str) -> list[list[TextRun]]:
    """Each with the space or the hyphen that ends it."""
    words: list[list[TextRun]] = [[]]
    for run in runs_of(text):
        for part in [run] if run.maths else map(TextRun, re.split(r"(?<=[ \n-])", run.text)):
            words[-1].append(part)
            if not part.maths and part.text.endswith((" ", "\n", "-")):
                words.append([])
    return words


def _as_text(runs: Sequence[TextRun]) -> str:
    """Without the space at its end."""
    kept = [run._replace(text=printable(run.text)) for run in runs]
    while kept and not kept[-1].text.strip():
        kept.pop()
    if not any(run.maths for run in kept):
        return "".join(run.text for run in kept).strip()
    return Text(Piece((*kept[:-1], kept[-1]._replace(text=kept[-1].text.rstrip()))))


def _svg_shape(shape: Shape) -> str:
    path = "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in shape.corners) + "Z" * bool(shape.fill)
    paint = f'fill="{shape.fill or "none"}" stroke="{shape.colour}" stroke-width="{shape.width}"'
    if shape.dashes:
        paint += f' stroke-dasharray="{" ".join(map(str, shape.dashes))}"'
    if shape.opacity < 1:
        paint += f' opacity="{shape.opacity}"'
    tip = f"<title>{escape(printable(shape.tip))}</title>" if shape.tip else ""
    return f'<path d="{path}" {paint}>{tip}</path>'


def _svg_label(label: Label) -> str:
    place = f"translate({label.x:.1f} {label.y:.1f}) rotate({-label.angle})"
    paint = f'text-anchor="{label.anchor}" fill="{label.colour}"'
    return f'<text transform="{place}" {paint}>{escape(printable(label.text))}</text>'
