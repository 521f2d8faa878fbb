"""The tables behind the scores: homophily, spectra, cost, what went wrong, and the settings."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter

from graphrobust.analysis.statistics import Estimate
from graphrobust.experiments.gates.checks import Check
from graphrobust.experiments.records import Row
from graphrobust.experiments.results import Place, Results, estimate_of, grouped
from graphrobust.reports.scores import about_means, usual_n
from graphrobust.reports.table import Figure, Rows, Table


def _once_per(key: str, records: Iterable[Row]) -> list[Row]:
    return list({record[key]: record for record in records}.values())


def _setting(record: Row) -> tuple[str, str]:
    return record["dataset_name"], Place.of(record).condition


def _over_seeds(records: Sequence[Row], measure: Callable[[Row], float | None]) -> Estimate | None:
    """The graphs aimed at several models share their seed's split, so they count once together."""
    by_seed = grouped(records, itemgetter("seed")).values()
    means = [estimate_of(map(measure, own)) for own in by_seed]
    return estimate_of(each.mean for each in means if each)


def _homophily(position: int, part: str, record: Row) -> float | None:
    return record["homophily"][position][part]


def homophily_table(results: Results) -> Table:
    hops = [each["hops"] for each in results.done[0]["homophily"]] if results.done else []
    columns = [(at, part) for at in range(len(hops)) for part in ("train", "test", "gap")]
    rows: Rows = []
    for setting, own in grouped(results.done, _setting).items():
        graphs = _once_per("graph", own)
        means = [_over_seeds(graphs, partial(_homophily, *column)) for column in columns]
        rows.append([*setting, *(Figure.of(mean, 1, 3, usual_n(results)) for mean in means)])
    note = (
        "The share of k-hop walks from training and from test nodes that end on the same label. "
        f"The gap is test minus train. {about_means(results)}"
    )
    header = ["Dataset", "Attack", *(f"{hops[at]}-hop {part}" for at, part in columns)]
    return Table("Homophily gaps", note, header, rows, 2)


def spectral_table(results: Results) -> Table:
    measures = {"filtered_homophily": "Homophily", "regression_loss": "Loss"}
    columns = [(measure, phase) for measure in measures for phase in ("train", "test")]
    rows: Rows = []
    for place, group in results.groups.items():
        if views := [record["spectrum"] for record in group.done if record.get("spectrum")]:
            means = [estimate_of(view[name][phase] for view in views) for name, phase in columns]
            figures = [Figure.of(mean, 1, 3, usual_n(results)) for mean in means]
            rows.append([place.dataset, place.condition, place.model, *figures])
    note = (
        "On the graphs that training and testing see: the homophily that the filter leaves one "
        "hop away, with its coefficients scaled to an absolute sum of 1, and the spectral "
        f"regression loss. {about_means(results)}"
    )
    header = ["Dataset", "Attack", "Model", *(f"{measures[m]}, {phase}" for m, phase in columns)]
    return Table("Learned filters", note, header, rows, 3)


def training_table(results: Results) -> Table:
    fits = _once_per("checkpoint", results.done)
    with_memory = any("peak_memory" in record for record in fits)
    rows: Rows = []
    for names, own in grouped(fits, itemgetter("dataset_name", "model_name")).items():
        paths = " or ".join(dict.fromkeys(record.get("train_path") or "–" for record in own))
        seconds = estimate_of(record["train_seconds"] for record in own)
        per_epoch = estimate_of(
            r["train_seconds"] / r["epochs_run"] for r in own if r["epochs_run"]
        )
        row = [*names, paths, Figure.of(seconds, 1), Figure.of(per_epoch, 1000)]
        if with_memory:
            row.append(Figure.of(estimate_of(record.get("peak_memory") for record in own), 1e-6, 0))
        rows.append([*row, str(len(own))])
    header = ["Dataset", "Model", "Path", "Seconds", "ms per epoch"]
    note = (
        "One training with the chosen settings, validation included. Means with 95% intervals. "
        "On the fast path sparse features stay sparse."
    )
    if with_memory:
        header.append("Peak MB")
        note += " Memory is that of a whole process, torch included."
    return Table("Training time", note, [*header, "n"], rows, 3)


def attack_table(results: Results) -> Table:
    attacked = (r for r in results.done if r["attack_name"] and "audit_suite" not in r)
    rows: Rows = []
    for setting, own in grouped(_once_per("graph", attacked), _setting).items():
        seconds = Figure.of(_over_seeds(own, itemgetter("attack_seconds")), 1, 2)
        counts = [_over_seeds(own, itemgetter(key)) for key in ("budget", "added", "removed")]
        n = str(len({record["seed"] for record in own}))
        rows.append([*setting, seconds, *(Figure.of(count, 1, 0) for count in counts), n])
    header = ["Dataset", "Attack", "Seconds", "Budget", "Added", "Removed", "n"]
    return Table("Attack time and flips", "Means with 95% intervals.", header, rows, 2)


def audit_table(results: Results) -> Table:
    rows: Rows = []
    for place, group in results.groups.items():
        if audits := [record for record in group.done if "audit_suite" in record]:
            suite = f"{audits[0]['audit_suite']}, {audits[0]['effort']}"
            winners = ", ".join(dict.fromkeys(r["worst_attack"] or "none" for r in audits))
            searched = [r["levelled_off"] for r in audits if r["levelled_off"] is not None]
            levelled = f"{sum(searched)} of {len(searched)}" if searched else "–"
            rows.append([place.dataset, place.condition, place.model, suite, winners, levelled])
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
        records = _once_per("cell", (record for _, record in pairs))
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


def settings_table(results: Results) -> Table:
    rows: Rows = []
    for kind, key in (
        ("dataset", "graph_params"),
        ("attack", "attack_params"),
        ("model", "params"),
    ):
        records = [record for record in results.done if record.get(key)]
        for name, own in grouped(records, itemgetter(f"{kind}_name")).items():
            rows.append([kind, name, _settings([record[key] for record in own])])
    seeds = dict.fromkeys(str(record["seed"]) for record in results.tried)
    devices = dict.fromkeys(f"{r['device']}, threads = {r['threads']}" for r in results.done)
    rows += [["run", "seeds", ", ".join(seeds)], ["run", "devices", "; ".join(devices)]]
    rows += [["version", name, version] for name, version in results.manifest.versions.items()]
    note = (
        "Several values mean that the datasets or validation differed. "
        "results.jsonl has each cell's own."
    )
    return Table("Settings and versions", note, ["Kind", "Name", "Settings"], rows, 3)


def _settings(used: Sequence[Row]) -> str:
    keys = [key for key in used[0] if key not in ("cleaning", "start")]
    values = {key: dict.fromkeys(str(each.get(key)) for each in used) for key in keys}
    return ", ".join(f"{key} = {' or '.join(seen)}" for key, seen in values.items())
