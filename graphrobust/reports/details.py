"""The tables behind the scores: homophily, learned filters, audits, and what went wrong."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter

from graphrobust.analysis.statistics import Estimate
from graphrobust.experiments.gates.checks import Check
from graphrobust.experiments.places import Place
from graphrobust.experiments.records import Row
from graphrobust.experiments.results import Results, estimate_of, grouped
from graphrobust.reports.captions import about_means
from graphrobust.reports.layout import Layout
from graphrobust.reports.marks import Sample, usual_n
from graphrobust.reports.table import Figure, Heading, Rows, Table
from graphrobust.reports.wording import Text


def once_per(key: str, records: Iterable[Row]) -> list[Row]:
    return list({record[key]: record for record in records}.values())


def setting(layout: Layout, record: Row) -> tuple[str, str]:
    """The dataset, and the attack with its budget, as they are displayed."""
    place = Place.of(record)
    attack = Text(layout.names(place.attack), f" {place.budget}") if place.attack else "clean"
    return layout.names(place.dataset), attack


def over_seeds(records: Sequence[Row], measure: Callable[[Row], float | None]) -> Estimate | None:
    """The graphs aimed at several models share their seed's split, so they count once together."""
    by_seed = grouped(records, itemgetter("seed")).values()
    means = [estimate_of(map(measure, own)) for own in by_seed]
    return estimate_of(each.mean for each in means if each)


def _usual_n(results: Results) -> int:
    return usual_n(Sample(group.by_seed("seed")) for group in results.groups.values())


def _homophily(hops: int, part: str, record: Row) -> float | None:
    return next((each[part] for each in record["homophily"] if each["hops"] == hops), None)


def homophily_table(layout: Layout) -> Table:
    # Where each target has its own copy, there is no one graph to measure.
    done = [
        r for r in layout.shown.done if any(each["test"] is not None for each in r["homophily"])
    ]
    lengths = dict.fromkeys(each["hops"] for record in done for each in record["homophily"])
    columns = [(hops, part) for hops in lengths for part in ("train", "test", "gap")]
    n = _usual_n(layout.shown)
    rows: Rows = []
    for labels, own in grouped(done, partial(setting, layout)).items():
        graphs = once_per("graph", own)
        means = [over_seeds(graphs, partial(_homophily, *column)) for column in columns]
        rows.append([*labels, *(Figure.of(mean, layout.spread, 1, 3, n) for mean in means)])
    note = (
        "The share of k-hop walks from training and from test nodes that end on the same label. "
        f"The gap is test minus train. {about_means(n, layout.spread)}"
    )
    header = ["Dataset", "Attack", *(Heading.of("", f"{hops}-hop", part) for hops, part in columns)]
    return Table("Homophily gaps", note, header, rows, 2, "homophily")


def spectral_table(layout: Layout) -> Table:
    measures = {"filtered_homophily": "Homophily", "regression_loss": "Loss"}
    columns = [(measure, phase) for measure in measures for phase in ("train", "test")]
    n = _usual_n(layout.shown)
    rows: Rows = []
    for place, group in layout.shown.groups.items():
        if views := [record["spectrum"] for record in group.done if record.get("spectrum")]:
            means = [estimate_of(view[name][phase] for view in views) for name, phase in columns]
            figures = [Figure.of(mean, layout.spread, 1, 3, n) for mean in means]
            rows.append([*setting(layout, group.done[0]), layout.names(place.model), *figures])
    note = (
        "On the graphs that training and testing see: the homophily that the filter leaves one "
        "hop away, with its coefficients scaled to an absolute sum of 1, and the spectral "
        f"regression loss. {about_means(n, layout.spread)}"
    )
    headings = [Heading.of("", measures[measure], phase) for measure, phase in columns]
    return Table(
        "Learned filters", note, ["Dataset", "Attack", "Model", *headings], rows, 3, "filters"
    )


def audit_table(layout: Layout) -> Table:
    rows: Rows = []
    for place, group in layout.shown.groups.items():
        if audits := [record for record in group.done if "audit_suite" in record]:
            suite = f"{audits[0]['audit_suite']}, {audits[0]['effort']}"
            winners = ", ".join(dict.fromkeys(r["worst_attack"] or "none" for r in audits))
            searched = [r["levelled_off"] for r in audits if r.get("levelled_off") is not None]
            levelled = f"{sum(searched)} of {len(searched)}" if searched else "–"
            labels = [*setting(layout, audits[0]), layout.names(place.model)]
            if left_out := audits[0].get("left_out"):
                suite += f", without {', '.join(left_out)}"
            rows.append([*labels, suite, winners, levelled])
    note = "Where the search had not levelled off, more effort would find a lower score."
    header = ["Dataset", "Attack", "Model", "Suite", "Strongest member", "Levelled off"]
    return Table("Audits", note, header, rows, 5)


def _named(records: Sequence[Row]) -> list[str]:
    """The datasets, the attacks and the models of these cells."""
    places = [Place.of(record) for record in records]
    parts = ("dataset", "condition", "model")
    return [", ".join(dict.fromkeys(getattr(place, part) for place in places)) for part in parts]


def problem_table(results: Results) -> Table:
    undone = [record for record in results.records if record["status"] != "ok"]
    rows: Rows = [
        [status, *_named(own), reason, str(len(own))]
        for (status, reason), own in grouped(undone, itemgetter("status", "reason")).items()
    ]
    header = ["Status", "Datasets", "Attacks", "Models", "Reason", "Cells"]
    return Table("Cells without a result", "", header, rows, 5)


def warning_table(results: Results) -> Table:
    found = [(each, record) for record in results.done for each in record.get("warnings", ())]
    by_cause = grouped(found, lambda pair: (pair[0]["code"], pair[1]["model_name"]))
    rows: Rows = []
    for (code, _), pairs in by_cause.items():
        records = once_per("cell", (record for _, record in pairs))
        rows.append([code, *_named(records), pairs[0][0]["message"], str(len(records))])
    note = "These figures may be too good. Each record has its own warnings in full."
    header = ["Warning", "Datasets", "Attacks", "Model", "For example", "Cells"]
    return Table("Soundness warnings", note, header, rows, 5)


def gate_table(checks: Sequence[Check]) -> Table:
    def result(check: Check) -> str:
        if check.skipped:
            return "skipped"
        return "passed" if check.passed else "MISSED"

    rows = [[result(check), check.gate, check.subject, check.detail] for check in checks]
    return Table("Gates", "", ["Result", "Gate", "On", "Detail"], rows, 4)
