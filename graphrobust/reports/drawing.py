"""A chart as a matplotlib figure of exactly its width.

The panels are placed by arithmetic, since a layout engine would draw everything twice.
"""

import math
from textwrap import fill
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text

from graphrobust.reports import figure_files
from graphrobust.reports.chart import Chart, Look, Plot, Series
from graphrobust.reports.figure_files import is_covered
from graphrobust.reports.rich_text import printable, runs_of
from graphrobust.reports.table import FLAG

_POINTS = 7.5
# In inches.
_CHARACTER, _LINE = 0.064, 0.135
_LEFT, _RIGHT, _BELOW, _ABOVE = 0.46, 0.15, 0.46, 0.06
_LEAST_PANEL, _LEGEND_KEY = 1.75, 0.48


def drawn(chart: Chart) -> Figure:
    rows = math.ceil(len(chart.plots) / max(int(chart.width / _LEAST_PANEL), 1)) or 1
    columns = math.ceil(len(chart.plots) / rows) or 1
    across = chart.width / columns
    tall = min(max(0.62 * across, 1.15), 2.1)
    letters = int((across - _RIGHT) / _CHARACTER)
    titles = [_wrapped(plot.title, letters) for plot in chart.plots]
    above = _ABOVE + _LINE * max((title.count("\n") + 1 for title in titles if title), default=0)
    legend = _Legend(chart)
    down = above + tall + _BELOW
    height = rows * down + legend.height
    with figure_files.styled():
        figure = Figure(figsize=(chart.width, height))
        for number, (plot, title) in enumerate(zip(chart.plots, titles, strict=True)):
            row, column = divmod(number, columns)
            is_labelled = not column or plot.y_label != chart.plots[number - 1].y_label
            y_label = _wrapped(plot.y_label, int((tall + 0.3) / _CHARACTER)) if is_labelled else ""
            left = _LEFT + _LINE * y_label.count("\n") if is_labelled else _LEFT - _LINE
            place = (column * across + left, height - (row + 1) * down + _BELOW)
            size = (across - left - _RIGHT, tall)
            box = (
                place[0] / chart.width,
                place[1] / height,
                size[0] / chart.width,
                size[1] / height,
            )
            axes = figure.add_axes(box)
            _draw(axes, plot)
            _write(axes.set_title("", pad=3, y=1), title)
            _write(axes.set_xlabel("", labelpad=2), _wrapped(plot.x_label, letters))
            _write(axes.set_ylabel("", labelpad=2), y_label)
        if not chart.plots:
            figure.text(0.5, 0.5, "No results", ha="center")
        legend.draw(figure)
    return figure


class _Legend:
    """One for all the panels, below them."""

    def __init__(self, chart: Chart) -> None:
        letters = int((chart.width - _LEGEND_KEY) / _CHARACTER)
        self._entries = [(_wrapped(name, letters), look) for name, look in chart.legend]
        longest = max((min(_length(name), letters) for name, _ in self._entries), default=0)
        fitting = max(int(chart.width / (_LEGEND_KEY + _CHARACTER * longest)), 1)
        rows = math.ceil(len(self._entries) / fitting) or 1
        self._columns = math.ceil(len(self._entries) / rows)
        breaks = sum(name.count("\n") for name, _ in self._entries)
        self.height = 0.06 + 1.1 * _LINE * (rows + breaks)

    def draw(self, figure: Figure) -> None:
        if not self._entries:
            return
        handles = [Line2D([], [], **_style(look)) for _, look in self._entries]
        spacing: dict[str, Any] = {
            "columnspacing": 1.2,
            "handletextpad": 0.5,
            "labelspacing": 0.3,
            "borderaxespad": 0,
        }
        place: dict[str, Any] = {"loc": "lower center", "ncols": self._columns, "fontsize": _POINTS}
        # A label that starts with an underscore would be left out, so each is written afterwards.
        legend = figure.legend(handles, ["name"] * len(handles), **place, **spacing)
        for text, (name, _) in zip(legend.get_texts(), self._entries, strict=True):
            _write(text, name)


def _draw(axes: Any, plot: Plot) -> None:
    for axis, own in ((axes.xaxis, plot.x_axis), (axes.yaxis, plot.y_axis)):
        axis.set_ticks(
            [at for at, _ in own.ticks], [_printable_lines(text) for _, text in own.ticks]
        )
    axes.set(xlim=plot.x_axis[:2], ylim=plot.y_axis[:2])
    axes.tick_params(labelsize=_POINTS - 0.5, length=2, pad=2)
    for series in plot.series:
        _draw_series(axes, series)


def _draw_series(axes: Any, series: Series) -> None:
    colour = series.look.colour
    for stretch in series.stretches:
        x = [point.x for point in stretch]
        axes.plot(x, [point.y for point in stretch], markevery=series.every, **_style(series.look))
        low, high = zip(*(point.band for point in stretch), strict=True)
        if low != high and len(x) > 1:
            axes.fill_between(x, low, high, color=colour, alpha=0.1, linewidth=0)
        elif low != high:
            axes.plot(2 * x, low + high, color=colour, alpha=0.3, linewidth=1)
        for point in stretch:
            if point.flags:
                offset = {"xytext": (2, 3), "textcoords": "offset points"}
                axes.annotate(FLAG, (point.x, point.y), color=colour, fontsize=_POINTS, **offset)


def _style(look: Look) -> dict[str, Any]:
    return {
        "color": look.colour,
        "linestyle": look.line,
        "linewidth": 1.1,
        "marker": look.marker,
        "markersize": 5.5 if look.marker == "*" else 4,
        "markeredgewidth": 0.8,
        "markerfacecolor": "white" if look.is_hollow else look.colour,
    }


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _length(text: str) -> int:
    """Wide scripts take two places."""
    return max(len(line) + sum(ord(each) > 0x2E80 for each in line) for line in text.split("\n"))


def _wrapped(text: str, letters: int) -> str:
    """Maths stays in one piece."""
    is_maths = any(run.maths for run in runs_of(text))
    return text if is_maths else fill(printable(text), max(letters, 8))


def _maths(text: str) -> str | None:
    """For matplotlib, if the text has LaTeX maths and matplotlib can set it."""
    runs = runs_of(text)
    if not any(run.maths for run in runs) or not is_covered(text):
        return None
    mixed = "".join(f"${run.maths}$" if run.maths else run.text.replace("$", r"\$") for run in runs)
    try:
        MathTextParser("path").parse(printable(mixed))
    except ValueError:
        return None
    return printable(mixed)


def _write(artist: Text, text: str) -> None:
    maths = _maths(text)
    artist.set(text=maths or str(text), parse_math=bool(maths), fontsize=_POINTS)
