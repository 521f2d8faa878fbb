"""Charts of the learned filters and of the labels' spectrum, for a report and for `inspect`."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphrobust.analysis.filter_spectra import BANDS, coefficients_of, response
from graphrobust.reports import captions
from graphrobust.reports.chart import BLACK, DASHED, SOLID, Chart, Look, Plot, Series, in_pages
from graphrobust.reports.detail_tables import setting
from graphrobust.reports.rich_text import joined
from graphrobust.reports.score_charts import Palette
from graphrobust.reports.selection import Layout
from graphrobust.support.errors import InputError
from graphrobust.verdicts.record_keys import Json
from graphrobust.verdicts.records import Record

_FILTER_AXES = ("Eigenvalue λ", "g(λ), scaled to a peak of 1")
_ENERGY_AXES = ("Eigenvalue λ, in bands of 0.2", "The labels' energy (%)")


def filter_charts(layout: Layout) -> Iterator[Chart]:
    """A panel for each attack at its largest budget."""
    palette, plots = Palette(layout), []
    for title, views in _settings(layout):
        series = []
        for record, view in views:
            model, kind = record.model_name, f"seed {record.seed}"
            series.append(_filter(layout.names(model), palette.look(model), view["filter"], kind))
        plots.append(Plot(title, *_FILTER_AXES, series))
    yield from _charts(layout, "The learned filters, a line for each seed", plots, "filters")


def label_charts(layout: Layout) -> Iterator[Chart]:
    """In black, since the colours are the models'."""
    looks = (Look(BLACK, "o", SOLID), Look(BLACK, "o", DASHED), Look(BLACK, "s", DASHED))
    plots = []
    names: dict[str, Look] = {}
    for title, views in _settings(layout):
        energies = [view["label_energy"] for _, view in views]
        series = []
        for name in energies[0]:
            look = names.setdefault(name, looks[len(names) % len(looks)])
            mean = np.mean([each[name] for each in energies], axis=0)
            series.append(_energy(name, look, mean))
        plots.append(Plot(title, *_ENERGY_AXES, series))
    yield from _charts(layout, "The labels' spectrum, as a mean over the seeds", plots, "labels")


def inspection_chart(records: Sequence[Record]) -> Chart:
    """Of what `inspect` prints: each checkpoint's filter, beside each graph's labels."""
    by_checkpoint = {record.checkpoint: record for record in records if record.filter}
    models = list(dict.fromkeys(record.model for record in by_checkpoint.values()))
    filters = [
        _filter(str(record.model), Look.numbered(models.index(record.model)), record.filter)
        for record in by_checkpoint.values()
    ]
    by_graph = {}
    for record in records:
        for name, shares in (record.label_energy or {}).items():
            state = f"{record.method} {record.strength}" if name == "attacked" else name
            by_graph[f"{record.dataset}, {state}"] = shares
    energies = [
        _energy(name, Look.numbered(number), shares)
        for number, (name, shares) in enumerate(by_graph.items(), len(models))
    ]
    if not filters and not energies:
        raise InputError(
            "There is nothing to draw: only evennet, evenreg and gprgnn have a filter. Add --graph."
        )
    plots = Plot("Learned filters", *_FILTER_AXES, filters), Plot("Labels", *_ENERGY_AXES, energies)
    return Chart.uncaptioned(*(plot for plot in plots if plot.series))


def _settings(layout: Layout) -> Iterator[tuple[str, list[tuple[Record, Json]]]]:
    """Each panel's title, and its records with their spectral views."""
    for panel in layout.shown.panels:
        groups = [g for g in panel.groups if not panel.attack or g.place.size == panel.budgets[-1]]
        if views := [(r, r.spectrum) for g in groups for r in g.done if r.spectrum]:
            yield joined(", ", setting(layout, views[0][0])), views


def _filter(name: str, look: Look, terms: list[dict], kind: str = "") -> Series:
    eigenvalues = np.linspace(0, 2, 81)
    values = response(coefficients_of(terms), eigenvalues)
    scaled = values / (abs(values).max() or 1)
    pairs = zip(eigenvalues.round(6).tolist(), scaled.tolist(), strict=True)
    return Series.of(name, look, pairs, kind=kind, every=20)


def _energy(name: str, look: Look, shares: Sequence[float]) -> Series:
    centres = ((np.arange(BANDS) + 0.5) * 2 / BANDS).round(6).tolist()
    return Series.of(name, look, zip(centres, np.multiply(100, shares).tolist(), strict=True))


def _charts(layout: Layout, title: str, plots: Sequence[Plot], name: str) -> Iterator[Chart]:
    note = captions.paragraph(*captions.about_attacks(layout.shown.panels, layout.names))
    title = joined(": ", [title, plots[0].title]) if len(plots) == 1 else title
    return (Chart(title, note, own, name) for own in in_pages(plots, layout.width))
