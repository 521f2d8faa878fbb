"""The numbers as CSV: of every cell, of a table, and of a figure. No text reads as a formula."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from graphrobust.analysis.statistics import PairedTest
from graphrobust.data.export import guarded
from graphrobust.reports.attack_comparison import comparisons
from graphrobust.reports.chart import Chart
from graphrobust.reports.report import Report
from graphrobust.reports.selection import Layout
from graphrobust.reports.table import ReportTable, Sample, Statistic, against
from graphrobust.verdicts.grid import Place, grouped
from graphrobust.verdicts.record_keys import Json
from graphrobust.verdicts.records import Record
from graphrobust.verdicts.soundness import metric_of

_PLACE_COLUMNS = ("dataset_name", "attack_name", "ratio", "model_name", "seed")
_FIRST_COLUMNS = (*_PLACE_COLUMNS, "status", "accuracy", "clean_accuracy", "warnings")


def of_cells(report: Report) -> str:
    """A row for each cell, whatever was chosen. With a reference, it has its test against that."""
    layout = report.layout
    reference, find = layout.reference, _tests
    if layout.compares_attacks:
        reference, find = layout.reference_attack, _tests_of_attacks
    tests, rows = dict(find(layout)) if reference else {}, []
    for record in layout.results.records:
        rows.append(_flat(record))
        if reference:
            rows[-1] |= {"reference": reference, **_of_test(tests.get(Place.of(record)))}
    return _written(rows, _FIRST_COLUMNS)


def of_table(table: ReportTable) -> str:
    """A row for each figure, unrounded and on the table's scale."""
    labels = [str(heading).lower() for heading in table.header[: table.labels]]
    rows = []
    for row in table.rows:
        named = dict(zip(labels, row, strict=False))
        cells = zip(table.header[table.labels :], row[table.labels :], strict=True)
        rows += [{**named, "column": heading, **_of_cell(cell)} for heading, cell in cells] or [
            named
        ]
    return _written(rows, labels)


def of_charts(charts: Sequence[Chart]) -> str:
    """A row for each point. `spread` is half its band's height."""
    rows = [
        {
            "figure": chart.name,
            "panel": plot.title,
            "name": series.name,
            "line": series.kind,
            "x_label": plot.x_label,
            "x": _number(point.at),
            "y_label": plot.y_label,
            "y": point.y,
            "spread": point.spread,
            "n": point.n,
            "warnings": " ".join(point.flags),
            **({"budget": point.budget} if point.budget else {}),
        }
        for chart in charts
        for plot in chart.plots
        for series in plot.series
        for point in series.points
    ]
    return _written(rows, ["figure"])


def _tests(layout: Layout) -> Iterator[tuple[Place, PairedTest]]:
    results = layout.results
    for column, places in grouped(results.groups, lambda place: place._replace(model="")).items():
        metric = metric_of(results.planned[places[0]], layout.metric)
        groups = {model: results.group(*column._replace(model=model)) for model in layout.compared}
        samples = {model: Sample.of(group, metric) for model, group in groups.items()}
        for model, test in against(layout.reference, samples).items():
            yield groups[model].place, test


def _tests_of_attacks(layout: Layout) -> Iterator[tuple[Place, PairedTest]]:
    for each in chain.from_iterable(comparisons(layout)):
        for size in each.budgets:
            for attack, test in against(layout.reference_attack, each.samples(size)).items():
                yield each.panels[attack].place(size, each.model), test


def _of_test(test: PairedTest | None) -> Json:
    return {
        "p_value": test and test.p,
        "p_holm": test and test.p_holm,
        "paired_n": test and test.n,
        "significant": test and test.significant,
    }


def _of_cell(cell: Statistic | str) -> Json:
    if isinstance(cell, str):
        return {"text": cell}
    value = cell.value
    spreads = {"sd": value.spread("sd"), "ci95": value.margin}
    marks = {"bold": cell.best, "underlined": cell.second, "warnings": " ".join(cell.flags)}
    return {"mean": value.mean, **spreads, "n": value.n, **marks, **_of_test(cell.test)}


def _number(text: str) -> Any:
    """So that a negative one is not guarded as text."""
    try:
        return json.loads(text) if text.startswith("-") else text
    except ValueError:
        return text


def _flat(record: Record) -> Json:
    """With a column for each homophily and noticeability figure. Other nested values are JSON."""
    flat = record.without(("homophily", "noticeability", "index", "total")).to_dict()
    flat |= {f"noticeability_{name}": value for name, value in record.noticeability.items()}
    for each in record.homophily:
        for part in ("train", "test", "gap"):
            flat[f"homophily_{each['hops']}_{part}"] = each[part]
    return flat


def _written(rows: Sequence[Json], first: Sequence[str]) -> str:
    header = list(dict.fromkeys([*first, *(key for row in rows for key in row)]))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(guarded(header))
    writer.writerows([_cell(row.get(key)) for key in header] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return guarded([str(value)])[0]
    return json.dumps(value) if isinstance(value, dict | list) else value
