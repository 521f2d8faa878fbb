"""Tables and charts of certified scores by radius, beside the floors that they must beat."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter

from graphrobust.reports import captions
from graphrobust.reports.chart import (
    ASIDE,
    DOTTED,
    GREY,
    NO_LINE,
    Chart,
    Look,
    Plot,
    Series,
    floor_lines,
)
from graphrobust.reports.rich_text import Text, joined
from graphrobust.reports.score_charts import Palette, charts_of
from graphrobust.reports.selection import NO_EDGES, Layout
from graphrobust.reports.table import Heading, Marked, ReportTable, Rows, Sample, usual_n
from graphrobust.verdicts.grid import grouped
from graphrobust.verdicts.record_keys import Json
from graphrobust.verdicts.records import Record

FLOORS = {NO_EDGES: "edgeless_score", "MLP": "mlp_score"}

_ABOUT = (
    "A lower bound on the score under any attack with that many flips. A model without edges "
    "is certified at every radius, so a certificate counts only above the floors. The MLP among "
    "them has its default settings."
)


class CertifiedScores:
    """The certificates in one metric, of the chosen models and datasets."""

    def __init__(self, layout: Layout, records: Sequence[Record]) -> None:
        self._layout = layout
        self._records = records
        self._by_subject = grouped(records, attrgetter("dataset_name", "model_name"))
        self.datasets = list(dict.fromkeys(dataset for dataset, _ in self._by_subject))
        self.models = list(dict.fromkeys(model for _, model in self._by_subject))
        metric = captions.metric_title(_certificate(records[0])["metric"], records)
        self.metric = f"Certified {metric[0].lower()}{metric[1:]} (%)"

    @staticmethod
    def among(layout: Layout) -> list["CertifiedScores"]:
        records = [r for r in layout.shown.done if r.certificate and not r.attack_name]
        by_metric = grouped(records, lambda record: _certificate(record)["metric"])
        return [CertifiedScores(layout, own) for own in by_metric.values()]

    def radii(self, dataset: str) -> list[int]:
        own = (record for record in self._records if record.dataset_name == dataset)
        return sorted({each["radius"] for r in own for each in _certificate(r)["certified"]})

    def sample(self, dataset: str, model: str, at: int | str) -> Sample:
        """At a radius, or of a floor."""
        records = self._by_subject.get((dataset, model), [])
        scores = {record.seed: _score(_certificate(record), at) for record in records}
        codes = (each["code"] for record in records for each in record.warnings)
        flags = () if at in FLOORS else tuple(dict.fromkeys(codes))
        return Sample({seed: score for seed, score in scores.items() if score is not None}, flags)

    def notes(self) -> list[str]:
        names = self._layout.names
        notes: list[str] = [_ABOUT]
        statements = grouped(self._records, lambda record: _certificate(record)["statement"])
        for statement, own in statements.items():
            notes.append(Text(names.listed(r.model_name for r in own), f": {statement}"))
        idle = []
        for (dataset, model), own in self._by_subject.items():
            if radii := ", ".join(map(str, _below_a_floor(own))):
                where = Text(" on ", names(dataset)) if len(self.datasets) > 1 else ""
                idle.append(Text(names(model), where, f" at radius {radii}"))
        if idle:
            notes.append(Text("Not above the floors on some seed: ", joined("; ", idle), "."))
        return [*notes, *captions.about_models(self._records, names)]


def _certificate(record: Record) -> Json:
    assert record.certificate
    return record.certificate


def _score(certificate: Json, at: int | str) -> float | None:
    if isinstance(at, str):
        return certificate.get(FLOORS[at])
    return next((each["score"] for each in certificate["certified"] if each["radius"] == at), None)


def _below_a_floor(records: Sequence[Record]) -> list[int]:
    certified = (each for record in records for each in _certificate(record)["certified"])
    return sorted({each["radius"] for each in certified if not each["above_floor"]})


def certificate_tables(layout: Layout) -> Iterator[ReportTable]:
    """Nothing is bold, since certificates differ in their threat model and their confidence."""
    for certified in CertifiedScores.among(layout):
        models, marked = certified.models, []
        for dataset in certified.datasets:
            shown = layout.names(dataset) if len(certified.datasets) > 1 else ""
            columns: list[int | str] = [*certified.radii(dataset), *FLOORS]
            for at in columns:
                samples = {model: certified.sample(dataset, model, at) for model in models}
                heading = Heading.of(shown, "floor" if at in FLOORS else "radius", str(at))
                marked.append(Marked(heading, samples, ranked=False))
        n = usual_n(sample for column in marked for sample in column.samples.values())
        cells = [column.cells(models, None, layout.spread, n) for column in marked]
        rows: Rows = [[layout.names(m), *own] for m, *own in zip(models, *cells, strict=True)]
        about = captions.paragraph(captions.about_means(n, layout.spread), *certified.notes())
        first, *others = certified.datasets
        title = Text(certified.metric, *([] if others else [" on ", layout.names(first)]))
        header = ["Model", *(column.heading for column in marked)]
        yield ReportTable(title, about, header, rows, name="certificates")


def certificate_charts(layout: Layout) -> Iterator[Chart]:
    palette = Palette(layout)
    for certified in CertifiedScores.among(layout):
        plots = []
        for dataset in certified.datasets:
            radii, series = certified.radii(dataset), []
            for model in certified.models:
                sample = partial(certified.sample, dataset, model)
                points = [palette.point(r, str(r), sample(r)) for r in radii]
                floor = palette.point(ASIDE, NO_EDGES, sample(NO_EDGES))
                series.append(palette.series(model, [point for point in points if point.n]))
                series.append(palette.series(model, [floor], NO_EDGES, NO_LINE))
            mlps = (certified.sample(dataset, model, "MLP") for model in certified.models)
            mlp = max(mlps, key=lambda sample: len(sample.by_seed))
            level = [palette.point(r, str(r), mlp) for r in (radii[0], radii[-1])]
            series.append(Series("MLP (floor)", Look(GREY, "", DOTTED), level))
            plots.append(Plot(layout.names(dataset), "Radius, in flips", certified.metric, series))
        title = Text(certified.metric, " on ", layout.names.listed(certified.datasets))
        yield from charts_of(layout, title, certified.notes(), plots, "certificates")


def certify_chart(records: Sequence[Record]) -> Chart:
    """Of what `certify` prints, which is a record for each radius."""
    first = records[0]
    scores = [(record.radius or 0, 100 * record.measured(first.metric)) for record in records]
    sureness = f"confidence {first.confidence:g}" if first.confidence else "exact"
    plot = Plot(
        f"{first.model} ({first.harden}) on {first.dataset}\n"
        f"{first.threat}, {sureness}, for the wrapped model",
        "Radius in flips",
        f"{captions.metric_title(first.metric, records)} (%)",
        # A radius's score holds for every smaller one too.
        [Series.of("certified", Look.numbered(0), scores, in_steps=True)],
        floor_lines(first.mlp_score, first.edgeless_score),
    )
    return Chart.uncaptioned(plot)
