"""The tables and charts of a score against a swept parameter."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from typing import Any

from graphrobust.reports import captions
from graphrobust.reports.chart import Chart, Plot, Point, Series
from graphrobust.reports.rich_text import Text, joined
from graphrobust.reports.score_charts import Palette, charts_of, metric_label
from graphrobust.reports.score_tables import (
    attacks_of,
    on_datasets,
    records_behind,
    score_table,
    sections,
)
from graphrobust.reports.selection import NO_EDGES, Layout, ScoreColumn
from graphrobust.reports.table import Heading, ReportTable, Sample
from graphrobust.runner.results import Panel
from graphrobust.runner.spec.sweeps import Sweep, value_text
from graphrobust.support.errors import InputError, unknown_name
from graphrobust.verdicts.grid import BY_NODE, grouped


def chosen_sweeps(layout: Layout, word: str | None) -> list[Sweep]:
    """Those of that model, attack or parameter. None stands for all."""
    sweeps = layout.results.manifest.sweeps
    if word is None:
        return sweeps
    if not sweeps:
        raise InputError(f"Nothing is swept, so there is no sweep '{word}'. Add a `sweep`.")

    def spellings(sweep: Sweep) -> list[str]:
        return [sweep.name, *sweep.keys, *(f"{sweep.name}.{key}" for key in sweep.keys)]

    found = [each for each in sweeps if word.strip().lower() in map(str.lower, spellings(each))]
    if not found:
        raise unknown_name("sweep", word, dict.fromkeys(w for s in sweeps for w in spellings(s)))
    return found


def _with_variants(layout: Layout, sweep: Sweep, others: Sequence[str | None]) -> Layout:
    """Its rows are a model's variants, then the rows that its user chose, or else `others`."""
    chosen = layout.models if layout.choices.rows else list(filter(None, others))
    return replace(layout, models=list(dict.fromkeys([*sweep.variants, *chosen])))


def _swept_panels(layout: Layout, sweep: Sweep) -> list[Panel]:
    panels = layout.results.panels
    return [panel for panel in panels if sweep.kind == "model" or panel.attack in sweep.variants]


def sweep_name(sweep: Sweep) -> str:
    return "-".join(["sweep", sweep.name, *sweep.keys])


def _at_budget(attack: str, column: ScoreColumn) -> str:
    return attack if column.budget == BY_NODE else joined(" ", [attack, str(column.budget)])


def sweep_tables(layout: Layout, word: str | None = None) -> Iterator[ReportTable]:
    for sweep in chosen_sweeps(layout, word):
        keys = layout.names.listed(sweep.keys)
        for columns in sections(layout, _swept_panels(layout, sweep)):
            make = _of_a_model if sweep.kind == "model" else _of_an_attack
            if not (columns := [each for each in columns if each.budget != NO_EDGES]):
                continue
            table = make(layout, sweep, columns)
            title = Text(layout.names(sweep.name), " by ", keys, ": ", table.title)
            yield replace(table, title=title, name=sweep_name(sweep))


def _of_a_model(layout: Layout, sweep: Sweep, columns: Sequence[ScoreColumn]) -> ReportTable:
    """A row for each variant, labelled by its values."""
    table = score_table(_with_variants(layout, sweep, [layout.reference]), columns)
    labels = {
        layout.names(name): layout.names.settings(point) for name, point in sweep.variants.items()
    }
    rows = [[labels.get(str(row[0]), row[0]), *row[1:]] for row in table.rows]
    return replace(table, header=[layout.names(sweep.name), *table.header[1:]], rows=rows)


def _of_an_attack(layout: Layout, sweep: Sweep, columns: Sequence[ScoreColumn]) -> ReportTable:
    """A column for each variant, grouped by budget."""
    several_datasets = len({column.dataset for column in columns}) > 1
    budgets = list(dict.fromkeys(column.budget for column in columns))

    def heading(column: ScoreColumn) -> str:
        dataset = layout.names(column.dataset) if several_datasets else ""
        if not column.attack:
            return Heading.of(dataset, "", str(column.budget))
        attack = _at_budget(layout.names(sweep.name), column)
        return Heading.of(dataset, attack, layout.names.settings(sweep.variants[column.attack]))

    def position(column: ScoreColumn) -> tuple[int, int]:
        return layout.datasets.index(column.dataset), budgets.index(column.budget)

    return score_table(layout, sorted(columns, key=position), heading)


def sweep_charts(layout: Layout, word: str | None = None) -> Iterator[Chart]:
    for sweep in chosen_sweeps(layout, word):
        along = _Along(layout, sweep, word)
        columns = layout.columns(_swept_panels(layout, sweep))
        columns = [column for column in columns if column.budget != NO_EDGES]
        if sweep.kind == "model":
            models = _with_variants(layout, sweep, [layout.reference, layout.results.mlp]).models
            plots = [along.models(column, models) for column in columns]
        else:
            models = layout.models
            columns = [column for column in columns if column.is_attacked]
            settings = grouped(columns, attrgetter("dataset", "budget")).values()
            plots = [plot for own in settings for plot in along.attacks(own)]
        if not columns:
            continue
        panels = attacks_of(columns)
        notes = [*captions.about_attacks(panels, layout.names), *captions.about_budgets(panels)]
        notes += captions.about_models(
            records_behind(layout.results, columns, models), layout.names
        )
        title = Text(layout.names(sweep.name), " by ", layout.names(along.key))
        title = Text(title, on_datasets(layout, columns))
        if len(plots) == 1 and plots[0].title != layout.names(sweep.name):
            title = Text(title, ": ", plots[0].title)
        yield from charts_of(layout, title, notes, plots, sweep_name(sweep))


class _Along:
    """The first swept parameter, or the one that was asked for, is the axis."""

    def __init__(self, layout: Layout, sweep: Sweep, word: str | None) -> None:
        has_floor = all(panel.has_floor for panel in _swept_panels(layout, sweep))
        self._layout, self._sweep = layout, sweep
        self._palette = Palette(layout, has_floor=has_floor)
        asked = (word or "").rpartition(".")[2].strip().lower()
        self.key = next((key for key in sweep.keys if key.lower() == asked), sweep.keys[0])
        self._positions = _positions([point[self.key] for point in sweep.variants.values()])
        # The variants that differ only along the axis, by their other values.
        self._lines: dict[str, list[str]] = grouped(sweep.variants, self._others)

    def models(self, column: ScoreColumn, models: Sequence[str]) -> Plot:
        """Any model that is not swept is a level line."""
        layout, palette, series = self._layout, self._palette, []
        for others, variants in self._lines.items():
            samples = {name: column.sample(layout.results, name) for name in variants}
            name = layout.names(self._sweep.name)
            name = Text(name, " (", others, ")") if others else name
            look = palette.look(variants[0] if others else self._sweep.name)
            series.append(Series(name, look, self._points(samples)))
        for model in models:
            if model not in self._sweep.variants:
                level = dict.fromkeys(variants, column.sample(layout.results, model))
                series.append(palette.series(model, self._points(level)))
        attack = layout.names(column.attack) if column.attack else ""
        return self._plot(column, _at_budget(attack, column), series)

    def attacks(self, columns: Sequence[ScoreColumn]) -> Iterator[Plot]:
        """Of one dataset and budget."""
        layout, by_attack = self._layout, {column.attack: column for column in columns}
        for others, variants in self._lines.items():
            series = []
            for model in layout.models:
                own = (name for name in variants if name in by_attack)
                samples = {name: by_attack[name].sample(layout.results, model) for name in own}
                series.append(self._palette.series(model, self._points(samples)))
            attack = _at_budget(layout.names(self._sweep.name), columns[0])
            yield self._plot(columns[0], joined(", ", [attack, others]), series)

    def _others(self, variant: str) -> str:
        point = self._sweep.variants[variant]
        return self._layout.names.settings({k: v for k, v in point.items() if k != self.key})

    def _points(self, samples: dict[str, Sample]) -> list[Point]:
        values = {name: value_text(self._sweep.variants[name][self.key]) for name in samples}
        points = [
            self._palette.point(self._positions[at], at, samples[n]) for n, at in values.items()
        ]
        return sorted(points, key=attrgetter("x"))

    def _plot(self, column: ScoreColumn, condition: str, series: Sequence[Series]) -> Plot:
        layout = self._layout
        dataset = layout.names(column.dataset) if len(layout.datasets) > 1 else ""
        title = joined(", ", [dataset, condition])
        return Plot(title, layout.names(self.key), metric_label(layout, [column]), series)


def _positions(values: Sequence[Any]) -> dict[str, float]:
    """Numbers stand where they are, unless they crowd, as powers of ten do. Others take turns."""
    distinct = list({value_text(value): value for value in values}.values())
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in distinct):
        distinct.sort()
        span = distinct[-1] - distinct[0]
        if all(right - left >= span / (3 * len(distinct)) for left, right in pairwise(distinct)):
            return {value_text(value): value for value in distinct}
    return {value_text(value): turn for turn, value in enumerate(distinct)}
