"""The spectral view of each attack at its largest budget: the learned filters, and the labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphrobust.analysis.spectrum import BANDS, coefficients_of, response
from graphrobust.reports import captions
from graphrobust.reports.chart import DASHED, SOLID, Chart, Look, Plot, Point, Series
from graphrobust.reports.detail_tables import setting
from graphrobust.reports.rich_text import joined
from graphrobust.reports.score_charts import Palette, in_pages
from graphrobust.reports.selection import Layout
from graphrobust.verdicts.records import Row

FILTER_AXES = ("Eigenvalue λ", "g(λ), scaled to a peak of 1")
ENERGY_AXES = ("Eigenvalue λ, in bands of 0.2", "The labels' energy (%)")
BAND_CENTRES = (np.arange(BANDS) + 0.5) * 2 / BANDS


def scaled_response(terms: list[dict], eigenvalues: np.ndarray) -> np.ndarray:
    values = response(coefficients_of(terms), eigenvalues)
    return values / (abs(values).max() or 1)


def filter_charts(layout: Layout) -> Iterator[Chart]:
    palette, eigenvalues = Palette(layout), np.linspace(0, 2, 81)
    plots = []
    for title, records in _settings(layout):
        series = []
        for record in records:
            model, terms = record["model_name"], record["spectrum"]["filter"]
            points = _points(eigenvalues, scaled_response(terms, eigenvalues))
            kind = f"seed {record['seed']}"
            series.append(Series(layout.names(model), palette.look(model), points, kind, every=20))
        plots.append(Plot(title, *FILTER_AXES, series))
    yield from _charts(layout, "The learned filters, a line for each seed", plots, "filters")


def label_charts(layout: Layout) -> Iterator[Chart]:
    """In black, since the colours are the models'."""
    looks = (
        Look("#000000", "o", SOLID),
        Look("#000000", "o", DASHED),
        Look("#000000", "s", DASHED),
    )
    plots = []
    names: dict[str, Look] = {}
    for title, records in _settings(layout):
        energies = [record["spectrum"]["label_energy"] for record in records]
        series = []
        for name in energies[0]:
            look = names.setdefault(name, looks[len(names) % len(looks)])
            mean = np.mean([each[name] for each in energies], axis=0)
            series.append(Series(name, look, _points(BAND_CENTRES, 100 * mean)))
        plots.append(Plot(title, *ENERGY_AXES, series))
    yield from _charts(layout, "The labels' spectrum, as a mean over the seeds", plots, "labels")


def _settings(layout: Layout) -> Iterator[tuple[str, list[Row]]]:
    for panel in layout.shown.panels:
        groups = [g for g in panel.groups if not panel.attack or g.place.size == panel.budgets[-1]]
        if records := [record for g in groups for record in g.done if record.get("spectrum")]:
            yield joined(", ", setting(layout, records[0])), records


def _points(eigenvalues: np.ndarray, values: np.ndarray) -> list[Point]:
    pairs = zip(eigenvalues.round(6).tolist(), values.tolist(), strict=True)
    return [Point(x, f"{x:g}", y) for x, y in pairs]


def _charts(layout: Layout, title: str, plots: Sequence[Plot], name: str) -> Iterator[Chart]:
    note = captions.paragraph(*captions.about_attacks(layout.shown.panels, layout.names))
    title = joined(": ", [title, plots[0].title]) if len(plots) == 1 else title
    return (Chart(title, note, own, name) for own in in_pages(plots))
