"""The charts that compare attacks: their strength by budget, and against how much they show."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from graphrobust.reports import captions
from graphrobust.reports.attack_comparison import (
    AttackComparison,
    about,
    about_measures,
    comparisons,
    name_under,
    subjects,
    trace,
    under,
)
from graphrobust.reports.chart import BLACK, DASHED, SOLID, Chart, Look, Plot, Series
from graphrobust.reports.rich_text import Text
from graphrobust.reports.score_charts import Palette, budget_axis, charts_of, metric_label
from graphrobust.reports.selection import CLEAN, MEASURES, Layout, ScoreColumn
from graphrobust.reports.table import TOO_WEAK, Sample
from graphrobust.verdicts.grid import estimate_of
from graphrobust.verdicts.soundness import metric_of

# The best detector stands for each one.
_USUAL_MEASURES = [name for name in MEASURES if name not in ("cosine_auc", "adamic_adar_auc")]
_KEYS = [("not adaptive", Look(BLACK, "", DASHED)), ("adaptive", Look(BLACK))]
_ABOUT_HARM = (
    "Harm is the clean score less the attacked one. Each line runs through an attack's budgets, "
    "and its markers grow with them. A measure that does not apply to an attack has no point."
)


def attack_charts(layout: Layout) -> Iterator[Chart]:
    """One for each threat model, with a panel for each dataset and model."""
    found = comparisons(layout)
    for together in found:
        shared, own = subjects(together)
        first = together[0].first
        metric = metric_label(layout, [ScoreColumn(first, CLEAN)])
        plots = [
            Plot(own(each), budget_axis(each.budgets[0]), metric, _curves(each, together))
            for each in together
            if any(size.amount is not None for size in each.budgets)
        ]
        title = Text(metric, shared, under(first), ", by attack")
        notes = about(together, len(found) == 1)
        yield from _charts(together, title, notes, plots, name_under(first.threat))


def noticeability_charts(layout: Layout) -> Iterator[Chart]:
    """For each dataset and model, a panel for each measure. With one measure they share a chart."""
    found = comparisons(layout)
    for together in found:
        done = [r for each in together for panel in each.panels.values() for r in panel.done]
        usual = [name for name in _USUAL_MEASURES if any(trace(name, r) is not None for r in done)]
        measures = layout.measures or usual
        for shown in [together] if len(measures) == 1 else [[each] for each in together]:
            shared, own = subjects(shown, " for ")
            first = shown[0].first
            metric = metric_of(first.planned, layout.metric)
            lost = f"{captions.metric_title(metric, layout.results.done)} lost (points)"
            plots = []
            for each, measure in product(shown, measures):
                series = [_harm(each, attack, measure, together) for attack in each.attacks]
                plots.append(Plot(own(each), MEASURES[measure], lost, series, is_scatter=True))
            title = Text("Harm against noticeability", shared, under(first))
            notes = [_ABOUT_HARM, *about_measures(measures), *about(shown, len(found) == 1)]
            yield from _charts(shown, title, notes, plots, "noticeability")


def _charts(
    shown: Sequence[AttackComparison],
    title: str,
    notes: list[str],
    plots: Sequence[Plot],
    name: str,
) -> Iterator[Chart]:
    layout = shown[0].layout
    drawn = {series.name for plot in plots for series in plot.series if series.stretches}
    if absent := [a for each in shown for a in each.attacks if layout.names(a) not in drawn]:
        notes = [*notes, Text("With nothing to draw: ", layout.names.listed(absent), ".")]
    for chart in charts_of(layout, title, notes, plots, name, TOO_WEAK):
        yield replace(chart, keys=_KEYS if chart.keys else [])


def _harm(
    each: AttackComparison, attack: str, measure: str, together: Sequence[AttackComparison]
) -> Series:
    """Both of a point's means are over the seeds to which the measure applies."""
    layout, points = each.layout, []
    palette, metric = Palette(layout), metric_of(each.first.planned, layout.metric)
    for turn, size in enumerate(each.budgets, 1):
        records = [r for r in each.records(attack, size) if trace(measure, r) is not None]
        records = [r for r in records if None not in (r.score(metric), r.clean_score(metric))]
        if x := estimate_of(trace(measure, record) for record in records):
            harm = Sample(
                {r.seed: r.drop(metric) for r in records}, each.sample(attack, size).flags
            )
            point = palette.point(x.mean, repr(x.mean), harm)
            grown = 0.6 + 0.7 * turn / len(each.budgets)
            points.append(point._replace(budget=str(size), size=grown, least=-100))
    return Series(layout.names(attack), _look(attack, together), points)


def _look(attack: str, together: Sequence[AttackComparison]) -> Look:
    """It follows the order of all attacks, so no choice of rows changes it.

    Beside adaptive attacks the others are dashed, as they are in the figures of models.
    """
    aims = {name: each.panels[name].is_adaptive for each in together for name in each.attacks}
    look = Look.numbered(together[0].layout.names.every("attack").index(attack))
    return look._replace(line=DASHED if any(aims.values()) and not aims[attack] else SOLID)


def _curves(each: AttackComparison, together: Sequence[AttackComparison]) -> list[Series]:
    layout, palette, series = each.layout, Palette(each.layout), []
    on_axis = [size for size in each.budgets if size.amount is not None]
    for attack in each.attacks:
        points = [
            palette.point(size.amount or 0, str(size), each.sample(attack, size))
            for size in on_axis
            if size in each.panels[attack].budgets
        ]
        if any(point.n for point in points):
            clean = palette.point(0, "0", each.sample(attack, CLEAN))
            series.append(Series(layout.names(attack), _look(attack, together), [clean, *points]))
    mlp = palette.mlp
    if series and mlp and all(other.model != mlp for other in together):
        floor = ScoreColumn(each.first, CLEAN).sample(layout.results, mlp)
        ends = [(0.0, "0"), (on_axis[-1].amount or 0, str(on_axis[-1]))]
        level = [palette.point(x, at, floor) for x, at in ends]
        series += [palette.series(mlp, level)] if each.first.has_floor else []
    return series
