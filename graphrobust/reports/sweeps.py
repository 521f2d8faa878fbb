"""The metric against a swept parameter, as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphrobust.experiments.places import BY_NODE
from graphrobust.experiments.results import Panel
from graphrobust.experiments.spec.sweeps import Sweep
from graphrobust.reports.columns import NO_EDGES, Column
from graphrobust.reports.layout import Layout
from graphrobust.reports.scores import score_table, sections
from graphrobust.reports.table import Heading, Table
from graphrobust.reports.wording import Text, joined
from graphrobust.support.errors import InputError, unknown_name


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


def with_variants(layout: Layout, sweep: Sweep, others: Sequence[str | None]) -> Layout:
    """Its rows are a model's variants, then the rows that its user chose, or else `others`."""
    chosen = layout.models if layout.choices.rows else list(filter(None, others))
    return replace(layout, models=list(dict.fromkeys([*sweep.variants, *chosen])))


def swept_panels(layout: Layout, sweep: Sweep) -> list[Panel]:
    panels = layout.results.panels
    return [panel for panel in panels if sweep.kind == "model" or panel.attack in sweep.variants]


def sweep_name(sweep: Sweep) -> str:
    return "-".join(["sweep", sweep.name, *sweep.keys])


def at_budget(attack: str, column: Column) -> str:
    return attack if column.budget == BY_NODE else joined(" ", [attack, str(column.budget)])


def sweep_tables(layout: Layout, word: str | None = None) -> Iterator[Table]:
    for sweep in chosen_sweeps(layout, word):
        keys = layout.names.listed(sweep.keys)
        for columns in sections(layout, swept_panels(layout, sweep)):
            make = _of_a_model if sweep.kind == "model" else _of_an_attack
            if not (columns := [each for each in columns if each.budget != NO_EDGES]):
                continue
            table = make(layout, sweep, columns)
            title = Text(layout.names(sweep.name), " by ", keys, ": ", table.title)
            yield replace(table, title=title, name=sweep_name(sweep))


def _of_a_model(layout: Layout, sweep: Sweep, columns: Sequence[Column]) -> Table:
    """A row for each variant, labelled by its values."""
    table = score_table(with_variants(layout, sweep, [layout.reference]), columns)
    labels = {
        layout.names(name): layout.names.settings(point) for name, point in sweep.variants.items()
    }
    rows = [[labels.get(str(row[0]), row[0]), *row[1:]] for row in table.rows]
    return replace(table, header=[layout.names(sweep.name), *table.header[1:]], rows=rows)


def _of_an_attack(layout: Layout, sweep: Sweep, columns: Sequence[Column]) -> Table:
    """A column for each variant, grouped by budget."""
    several_datasets = len({column.dataset for column in columns}) > 1
    budgets = list(dict.fromkeys(column.budget for column in columns))

    def heading(column: Column) -> str:
        dataset = layout.names(column.dataset) if several_datasets else ""
        if not column.attack:
            return Heading.of(dataset, "", str(column.budget))
        attack = at_budget(layout.names(sweep.name), column)
        return Heading.of(dataset, attack, layout.names.settings(sweep.variants[column.attack]))

    def position(column: Column) -> tuple[int, int]:
        return layout.datasets.index(column.dataset), budgets.index(column.budget)

    return score_table(layout, sorted(columns, key=position), heading)
