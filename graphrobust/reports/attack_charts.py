"""The charts that compare attacks: their strength by budget."""

from collections.abc import Iterator, Sequence

from graphrobust.reports.attack_comparison import (
    AttackComparison,
    about,
    comparisons,
    name_under,
    subjects,
)
from graphrobust.reports.chart import DASHED, SOLID, Chart, Look, Plot, Series
from graphrobust.reports.rich_text import Text
from graphrobust.reports.score_charts import Palette, budget_axis, charts_of, metric_label
from graphrobust.reports.selection import CLEAN, Layout, ScoreColumn
from graphrobust.reports.table import TOO_WEAK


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
        title = Text(metric, shared, f" under {first.threat}, by attack")
        notes = about(together, len(found) == 1)
        yield from charts_of(layout, title, notes, plots, name_under(first.threat), TOO_WEAK)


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
        series += [] if each.first.edits_features else [palette.series(mlp, level)]
    return series
