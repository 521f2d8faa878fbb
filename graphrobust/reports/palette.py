"""What the figures of scores share: each model's look, their points, and their captions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from graphrobust.reports import captions
from graphrobust.reports.chart import DASHED, DOTTED, GREY, SOLID, Chart, Look, Plot, Point, Series
from graphrobust.reports.layout import Layout
from graphrobust.reports.marks import Sample
from graphrobust.reports.table import FLAG
from graphrobust.reports.wording import Text, extent, joined

MOST_PLOTS = 9  # in one figure, which must fit a page

_BANDS = {"ci": "Bands are 95% intervals", "sd": "Bands are standard deviations", "none": "Means"}


class Palette:
    """Looks follow the order of all the results' models, so no choice of rows changes one."""

    def __init__(self, layout: Layout, *, has_floor: bool = True) -> None:
        self._layout = layout
        self._as_floor = " (floor)" if has_floor else ""
        self.mlp = layout.results.mlp
        models = sorted(layout.results.models, key=lambda model: model == self.mlp)
        sweeps = [layout.names.sweep_of(model) for model in models]
        families = [
            each.name if each else model for model, each in zip(models, sweeps, strict=True)
        ]
        self._numbers = {name: k for k, name in enumerate(dict.fromkeys([*families, *models]))}

    def look(self, model: str) -> Look:
        return Look(GREY, "", DOTTED) if model == self.mlp else Look.numbered(self._numbers[model])

    def series(
        self, model: str, points: Sequence[Point], kind: str = "", line: str = SOLID
    ) -> Series:
        name, look = self._layout.names(model), self.look(model)
        if model != self.mlp:
            return Series(name, look._replace(line=line), points, kind)
        is_one_point = len(points) == 1
        look = look._replace(marker="_") if is_one_point else look
        return Series(Text(name, self._as_floor), look, points, kind)

    def point(self, x: float, at: str, sample: Sample) -> Point:
        if (value := sample.estimate) is None:
            return Point(x, at, None, n=0)
        scaled = value.times(100)
        return Point(x, at, scaled.mean, scaled.spread(self._layout.spread), value.n, sample.flags)


def has_points(series: Iterable[Series]) -> list[Series]:
    return [each for each in series if each.stretches]


def charts_of(
    layout: Layout, title: str, notes: Sequence[str], plots: Sequence[Plot], name: str
) -> list[Chart]:
    """Of scores: with n, the flagged points and the kinds of line explained."""
    charts = []
    for own in in_pages([plot for plot in plots if plot.series]):
        n = extent(point.n for plot in own for point in plot.points)
        means = f"{_BANDS[layout.spread]} over the seeds, n = {n}." if n != "1" else "n = 1."
        every = [series for plot in own for series in plot.series]
        note = captions.caption(means, *notes, _about_flags(every))
        keys = [("transferred", Look("#000000", "", DASHED)), ("adaptive", Look("#000000"))]
        is_overlaid = any(series.look.line == DASHED for series in every)
        charts.append(Chart(title, note, own, name, keys if is_overlaid else []))
    return charts


def in_pages(plots: Sequence[Plot]) -> list[list[Plot]]:
    """A single plot needs no title of its own."""
    if len(plots) == 1:
        return [[replace(plots[0], title="")]]
    return [list(plots[k : k + MOST_PLOTS]) for k in range(0, len(plots), MOST_PLOTS)]


def _about_flags(every: Sequence[Series]) -> str:
    causes: dict[str, dict[str, None]] = {}
    for series in every:
        for code in (code for point in series.points for code in point.flags):
            causes.setdefault(series.name, {})[code] = None
    named = [Text(name, f": {', '.join(codes)}") for name, codes in causes.items()]
    return Text(f"{FLAG} may be too good. ", joined("; ", named), ".") if named else ""
