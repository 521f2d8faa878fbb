"""The charts of the models' scores against the attack's budget."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from graphrobust.reports import captions, score_tables
from graphrobust.reports.chart import (
    ASIDE,
    BLACK,
    DASHED,
    DOTTED,
    GREY,
    NO_LINE,
    SOLID,
    Chart,
    Look,
    Plot,
    Point,
    Series,
    in_pages,
)
from graphrobust.reports.rich_text import Text, extent, joined
from graphrobust.reports.score_tables import attacks_of, on_datasets, records_behind
from graphrobust.reports.selection import CLEAN, NO_EDGES, Layout, ScoreColumn
from graphrobust.reports.table import FLAG, TOO_GOOD, Sample
from graphrobust.runner.results import Panel
from graphrobust.verdicts.grid import Budget, grouped
from graphrobust.verdicts.soundness import metric_of

MOST_FIGURES = 60  # of each kind, unless the spec lists them
_SPREADS = {"ci": "{} are 95% intervals", "sd": "{} are standard deviations", "none": "Means"}


@dataclass(frozen=True)
class _Curve:
    """A line for each model, whose scores `sample` gives by model and budget."""

    kind: str
    line: str
    budgets: Sequence[Budget]
    sample: Callable[[str, Budget], Sample]


def score_charts(layout: Layout, *, as_one: bool = False) -> Iterator[Chart]:
    """A figure for each attack, or `as_one` for all, with a panel for each dataset."""
    columns = [column for column in layout.attacked if _amount(column) is not None]
    if not layout.wanted:  # a sweep has a figure of its own
        columns = [column for column in columns if not layout.names.sweep_of(column.attack or "")]
    overlays = _overlays(attacks_of(columns))
    for together in [overlays] if as_one and overlays else [[each] for each in overlays]:
        plots, sources = [], []
        for dataset in layout.datasets:
            for attacks in together:
                own = [c for c in columns if c.dataset == dataset and c.attack in attacks]
                if own:
                    named = layout.names.listed(attacks) if len(together) > 1 else ""
                    title = joined(", ", [layout.names(dataset), named])
                    plots.append(_plot(layout, title, own[0].panel, _curves(layout, own)))
                    sources += own
        attacks = [attack for overlay in together for attack in overlay]
        title = Text(metric_label(layout, sources), on_datasets(layout, sources), " under ")
        title = Text(title, layout.names.listed(attacks))
        yield from charts_of(layout, title, _notes(layout, sources, plots), plots, attacks[0])


def aim_charts(layout: Layout) -> Iterator[Chart]:
    for by_dataset in score_tables.comparisons(layout):
        plots = []
        for dataset, sides in by_dataset.items():
            curves, unit = [], sides[-1].budgets[0].is_per_target
            for side in sides:
                line = SOLID if side.name == score_tables.ADAPTIVE else DASHED
                on_axis = (
                    size for size in score_tables.chosen_budgets(layout, side) if size.amount
                )
                budgets = [size for size in on_axis if size.is_per_target == unit]
                curves += [_Curve(side.name, line, budgets, side.sample)] if budgets else []
            if curves:
                plots.append(_plot(layout, layout.names(dataset), sides[-1].panels[0], curves))
        sources = score_tables.sources_of(by_dataset)
        threat = sources[0].panel.threat
        title = Text(metric_label(layout, sources), on_datasets(layout, sources))
        title = Text(title, f" under transferred and adaptive {threat}")
        notes = [score_tables.ABOUT_SIDES, *_notes(layout, sources, plots)]
        yield from charts_of(layout, title, notes, plots, f"adaptive-{threat}")


class Palette:
    """Turns a model's scores into a series with that model's look.

    Looks follow the order of all the results' models, so no choice of rows changes one.
    """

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


def charts_of(
    layout: Layout,
    title: str,
    notes: Sequence[str],
    plots: Sequence[Plot],
    name: str,
    flag_means: str = TOO_GOOD,
) -> list[Chart]:
    """Of scores: with n, the flagged points and the kinds of line explained."""
    charts = []
    plots = [replace(p, series=[each for each in p.series if each.stretches]) for p in plots]
    for own in in_pages([plot for plot in plots if plot.series], layout.width):
        n = extent(point.n for plot in own for point in plot.points)
        spreads = _SPREADS[layout.spread].format("Bars" if own[0].is_scatter else "Bands")
        means = f"{spreads} over the seeds, n = {n}." if n != "1" else "n = 1."
        every = [series for plot in own for series in plot.series]
        note = captions.paragraph(means, *notes, _about_flags(every, flag_means))
        keys = [("transferred", Look(BLACK, "", DASHED)), ("adaptive", Look(BLACK))]
        is_overlaid = any(series.look.line == DASHED for series in every)
        charts.append(Chart(title, note, own, name, keys if is_overlaid else []))
    return charts


def _about_flags(every: Sequence[Series], meaning: str) -> str:
    causes: dict[str, dict[str, None]] = {}
    for series in every:
        for code in (code for point in series.points for code in point.flags):
            causes.setdefault(series.name, {})[code] = None
    named = [Text(name, f": {', '.join(codes)}") for name, codes in causes.items()]
    return Text(f"{FLAG} {meaning}. ", joined("; ", named), ".") if named else ""


def _amount(column: ScoreColumn) -> float | None:
    return column.budget.amount if isinstance(column.budget, Budget) else None


def _overlays(panels: Sequence[Panel]) -> list[list[str]]:
    """An adaptive attack joins the transfer of its own method, or else the only one there is."""
    attacks = {panel.attack: panel for panel in panels if panel.attack}
    overlays = {name: [name] for name in attacks}
    for name, aimed in attacks.items():
        if not aimed.is_adaptive or aimed.is_audit:
            continue
        transfers = [
            other
            for other, panel in attacks.items()
            if (panel.planned.aim, panel.threat_model) == ("transfer", aimed.threat_model)
            and panel.budgets[0].is_per_target == aimed.budgets[0].is_per_target
        ]
        method = aimed.planned.method
        partners = [each for each in transfers if attacks[each].planned.method == method]
        if len(partners := partners or transfers) == 1:
            overlays[name].insert(0, partners[0])
            overlays.pop(partners[0], None)
    return list(overlays.values())


def _curves(layout: Layout, columns: Sequence[ScoreColumn]) -> list[_Curve]:
    results = layout.results
    by_panel = grouped(columns, attrgetter("panel"))
    curves = []
    for panel, own in by_panel.items():
        budgets = sorted((column.budget for column in own), key=attrgetter("order"))

        def sample(model: str, size: Budget, panel: Panel = panel) -> Sample:
            return ScoreColumn(panel, size).sample(results, model)

        def transfers(model: str, size: Budget, panel: Panel = panel) -> Sample:
            return score_tables.transfers_in_audit(results, panel, size, model)

        if panel.is_audit:
            curves.append(_Curve(f"{panel.attack}, transfers", DASHED, budgets, transfers))
        line = DASHED if len(by_panel) > 1 and not panel.is_adaptive else SOLID
        curves.append(_Curve(panel.attack, line, budgets, sample))
    return curves


def _plot(layout: Layout, title: str, panel: Panel, curves: Sequence[_Curve]) -> Plot:
    results, palette = layout.results, Palette(layout, has_floor=panel.has_floor)
    series = []
    for model in layout.models:
        clean = palette.point(0, "0", ScoreColumn(panel, CLEAN).sample(results, model))
        lines = []
        for curve in curves:
            points = [
                palette.point(size.amount or 0, str(size), curve.sample(model, size))
                for size in curve.budgets
            ]
            if any(point.n for point in points):
                lines.append(palette.series(model, [clean, *points], curve.kind, curve.line))
        if (
            lines
            and panel.threat == "evasion"
            and not panel.edits_features
            and model != palette.mlp
        ):
            edgeless = ScoreColumn(panel, NO_EDGES).sample(results, model)
            floor = palette.point(ASIDE, NO_EDGES, edgeless)
            lines.append(palette.series(model, [floor], NO_EDGES, NO_LINE))
        series += lines
    x_label = budget_axis(curves[0].budgets[0])
    return Plot(title, x_label, metric_label(layout, [ScoreColumn(panel, CLEAN)]), series)


def budget_axis(size: Budget) -> str:
    return size.unit.capitalize().replace(" as a", ", as a")


def metric_label(layout: Layout, columns: Sequence[ScoreColumn]) -> str:
    metrics = dict.fromkeys(metric_of(column.panel.planned, layout.metric) for column in columns)
    titles = (captions.metric_title(each, layout.results.done) for each in metrics)
    return f"{' and '.join(titles)} (%)"


def _notes(layout: Layout, sources: Sequence[ScoreColumn], plots: Sequence[Plot]) -> list[str]:
    notes = captions.about_attacks(attacks_of(sources), layout.names)
    if any(each.kind == NO_EDGES and each.stretches for plot in plots for each in plot.series):
        notes.append(captions.ABOUT_NO_EDGES)
    records = records_behind(layout.results, sources, layout.models)
    return notes + captions.about_models(records, layout.names)
