"""The tables of the models' scores."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from graphrobust.experiments.records import Row
from graphrobust.experiments.results import Panel, Results, grouped, metric_of
from graphrobust.reports import captions
from graphrobust.reports.captions import metric_title
from graphrobust.reports.columns import CLEAN, NO_EDGES, Column
from graphrobust.reports.layout import Layout
from graphrobust.reports.marks import Marked, usual_n
from graphrobust.reports.table import Heading, Rows, Table
from graphrobust.reports.wording import Text


def score_tables(layout: Layout) -> Iterator[Table]:
    for columns in sections(layout, layout.results.panels):
        yield score_table(layout, columns)


def sections(layout: Layout, panels: Sequence[Panel]) -> list[list[Column]]:
    """The columns of each table.

    Evasion and poisoning share one only if the user chose its columns. The targets' scores never
    share one with those of all test nodes.
    """

    def section(panel: Panel) -> tuple[str | None, bool]:
        return None if layout.wanted else panel.threat, panel.has_targets

    found = [layout.columns(own) for own in grouped(panels, section).values()]
    is_attacked = any(column.is_attacked for columns in found for column in columns)
    if layout.wanted and is_attacked:  # no table just for the clean column that it brings along
        return [columns for columns in found if any(column.is_attacked for column in columns)]
    return [columns for columns in found if columns]


def score_table(
    layout: Layout, columns: Sequence[Column], heading: Callable[[Column], str] | None = None
) -> Table:
    results = layout.results
    heading = heading or _headings(layout, columns)
    marked = [
        Marked(
            heading(column),
            {model: column.sample(results, model) for model in layout.compared},
            ranked=column.budget != NO_EDGES,
        )
        for column in columns
    ]
    panels = attacks_of(columns)
    threats = list(dict.fromkeys(panel.threat or "" for panel in panels))
    under = f"under {' and '.join(threats)}" if threats else "without attack"
    metric = metric_of(columns[0].panel.planned, layout.metric)
    title = Text(
        f"{metric_title(metric, results.done)} (%)", on_datasets(layout, columns), f" {under}"
    )
    notes = [*captions.about_attacks(panels, layout.names), *captions.about_budgets(panels)]
    if any(column.budget == NO_EDGES for column in columns):
        notes.append(captions.ABOUT_NO_EDGES)
    name = "-".join(["targets"] * columns[0].panel.has_targets + (threats or [CLEAN]))
    return ranked_table(layout, marked, title, notes, columns, name)


def ranked_table(
    layout: Layout,
    marked: Sequence[Marked],
    title: str,
    notes: Sequence[str],
    sources: Sequence[Column],
    name: str,
) -> Table:
    """A row for each model, with the marks and the caption that every table of scores has."""

    def is_in(model: str) -> bool:
        samples = [column.samples[model] for column in marked]
        return any(each.by_seed or each.absent in ("failed", "skipped") for each in samples)

    models = [model for model in layout.models if layout.choices.rows or is_in(model)]
    n = usual_n(column.samples[model] for column in marked for model in models)
    cells = [column.cells(models, layout.reference, layout.spread, n) for column in marked]
    rows: Rows = [[layout.names(model), *own] for model, *own in zip(models, *cells, strict=True)]
    about = captions.caption(
        captions.about_means(n, layout.spread),
        *notes,
        *captions.about_models(records_behind(layout.results, sources, models), layout.names),
        *captions.about_marks(rows, layout),
    )
    return Table(title, about, ["Model", *(column.heading for column in marked)], rows, name=name)


def attacks_of(columns: Sequence[Column]) -> list[Panel]:
    attacked = (column for column in columns if column.is_attacked)
    return [own[0].panel for own in grouped(attacked, attrgetter("dataset", "attack")).values()]


def on_datasets(layout: Layout, columns: Sequence[Column]) -> str:
    """For a title. Several datasets are named by the headings."""
    first, *others = dict.fromkeys(column.dataset for column in columns)
    return "" if others else Text(" on ", layout.names(first))


def records_behind(results: Results, columns: Sequence[Column], models: Sequence[str]) -> list[Row]:
    settings = {(column.dataset, column.attack) for column in columns}
    shown = set(models)
    return [
        record
        for record in results.done
        if record["model_name"] in shown
        and (record["dataset_name"], record["attack_name"]) in settings
    ]


def _headings(layout: Layout, columns: Sequence[Column]) -> Callable[[Column], str]:
    several_datasets = len({column.dataset for column in columns}) > 1
    mixes_threats = len({panel.threat for panel in attacks_of(columns)}) > 1
    only_clean = all(column.budget == CLEAN and not column.attack for column in columns)

    def heading(column: Column) -> str:
        dataset = layout.names(column.dataset) if several_datasets else ""
        if only_clean and dataset:
            return dataset
        attack = layout.names(column.attack) if column.attack else ""
        threat = column.panel.threat or ""
        if attack and mixes_threats and threat not in attack:
            attack = Text(attack, f" ({threat})")
        return Heading.of(dataset, attack, str(column.budget))

    return heading
