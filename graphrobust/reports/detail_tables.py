"""The tables behind the scores: homophily, filters, costs, settings, warnings and gates."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter

from graphrobust.analysis.statistics import Estimate
from graphrobust.models import MODELS
from graphrobust.reports.captions import about_means
from graphrobust.reports.rich_text import Text, extent
from graphrobust.reports.selection import DETECTION, MEASURES, Layout
from graphrobust.reports.table import (
    Heading,
    ReportTable,
    RowBlock,
    Rows,
    Sample,
    Statistic,
    usual_n,
)
from graphrobust.runner.results import Results
from graphrobust.runner.spec.sweeps import value_text
from graphrobust.runner.spec_gates import Check
from graphrobust.verdicts.grid import Place, estimate_of, grouped
from graphrobust.verdicts.record_keys import Json
from graphrobust.verdicts.records import Record, without
from graphrobust.verdicts.soundness import marks

_SPREADS = {"ci": " ± 95% interval", "sd": " ± standard deviation", "none": ""}
_ABOUT_SETTINGS = (
    "A user's own defaults are included. Several values mean that the datasets or validation "
    "differed; results.jsonl has each cell's own."
)
_ABOUT_CODE = (
    " The built-in models run on sparse operators and compiled loops of their own, and the others "
    "as they were written. So times compare models only within each part."
)
_OF_A_FIT = ("procedure", "graph_input", "harden", "trained_against")


def homophily_table(layout: Layout) -> ReportTable:
    # Where each target has its own copy, there is no one graph to measure.
    done = [r for r in layout.shown.done if any(each["test"] is not None for each in r.homophily)]
    lengths = dict.fromkeys(each["hops"] for record in done for each in record.homophily)
    columns = [(hops, part) for hops in lengths for part in ("train", "test", "gap")]
    n = _usual_n(layout.shown)
    rows: Rows = []
    for labels, own in grouped(done, partial(setting, layout)).items():
        graphs = _once_per("graph", own)
        means = [_over_seeds(graphs, partial(_homophily, *column)) for column in columns]
        rows.append([*labels, *(Statistic.of(mean, layout.spread, 1, 3, n) for mean in means)])
    note = (
        "The share of k-hop walks from training and from test nodes that end on the same label. "
        f"The gap is test minus train. {about_means(n, layout.spread)}"
    )
    header = ["Dataset", "Attack", *(Heading.of("", f"{hops}-hop", part) for hops, part in columns)]
    return ReportTable("Homophily gaps", note, header, rows, 2, "homophily")


def spectral_table(layout: Layout) -> ReportTable:
    measures = {"filtered_homophily": "Homophily", "regression_loss": "Loss"}
    columns = [(measure, phase) for measure in measures for phase in ("train", "test")]
    n = _usual_n(layout.shown)
    rows: Rows = []
    for place, group in layout.shown.groups.items():
        if views := [record.spectrum for record in group.done if record.spectrum]:
            means = [estimate_of(view[name][phase] for view in views) for name, phase in columns]
            figures = [Statistic.of(mean, layout.spread, 1, 3, n) for mean in means]
            rows.append([*setting(layout, group.done[0]), layout.names(place.model), *figures])
    note = (
        "On the graphs that training and testing see: the homophily that the filter leaves one "
        "hop away, with its coefficients scaled to an absolute sum of 1, and the spectral "
        f"regression loss. {about_means(n, layout.spread)}"
    )
    headings = [Heading.of("", measures[measure], phase) for measure, phase in columns]
    return ReportTable(
        "Learned filters", note, ["Dataset", "Attack", "Model", *headings], rows, 3, "filters"
    )


def audit_table(layout: Layout) -> ReportTable:
    rows: Rows = []
    for place, group in layout.shown.groups.items():
        if audits := [record for record in group.done if record.is_audit]:
            suite = f"{audits[0].audit_suite}, {audits[0].effort}"
            winners = ", ".join(dict.fromkeys(r.worst_attack or "none" for r in audits))
            searched = [r.levelled_off for r in audits if r.levelled_off is not None]
            levelled = f"{sum(searched)} of {len(searched)}" if searched else "–"
            labels = [*setting(layout, audits[0]), layout.names(place.model)]
            if left_out := audits[0].left_out:
                suite += f", without {', '.join(left_out)}"
            if any(record.cut_short for record in audits):
                suite += ", cut short"
            gains = [r.doubling_gain for r in audits if r.doubling_gain is not None]
            gain = f"{100 * max(gains):.1f}" if gains else "–"
            rows.append([*labels, suite, winners, levelled, gain, _over_draws(audits)])
    note = (
        "A score has levelled off if the last two doublings of the effort gained little. The gain "
        "is that of the last one, in points, on the seed where it was largest."
    )
    header = ["Dataset", "Attack", "Model", "Suite", "Strongest member", "Levelled off", "Gain"]
    if all(row[-1] == "–" for row in rows):
        rows = [row[:-1] for row in rows]
    else:
        header.append("Over draws")
        note += " A random model has its mean and standard deviation over draws of its noise."
    return ReportTable("Audits", note, header, rows, 5)


def _over_draws(audits: Sequence[Record]) -> str:
    drawn = [(r.draw_mean, r.draw_spread or 0) for r in audits if r.draw_mean is not None]
    if not drawn:
        return "–"
    mean, spread = (100 * sum(column) / len(drawn) for column in zip(*drawn, strict=True))
    return f"{mean:.1f} ± {spread:.1f}"


def _cell_names(records: Sequence[Record]) -> list[str]:
    """The datasets, the attacks and the models of these cells."""
    places = [Place.of(record) for record in records]
    parts = ("dataset", "condition", "model")
    return [", ".join(dict.fromkeys(getattr(place, part) for place in places)) for part in parts]


def problem_table(results: Results) -> ReportTable:
    undone = [record for record in results.records if not record.is_ok]
    rows: Rows = [
        [status, *_cell_names(own), reason, str(len(own))]
        for (status, reason), own in grouped(undone, attrgetter("status", "reason")).items()
    ]
    header = ["Status", "Datasets", "Attacks", "Models", "Reason", "Cells"]
    return ReportTable("Cells without a result", "", header, rows, 5)


def warning_table(results: Results) -> ReportTable:
    found = [(each, record) for record in results.done for each in marks(record)]
    by_cause = grouped(found, lambda pair: (pair[0]["code"], pair[1].model_name))
    rows: Rows = []
    for (code, _), pairs in by_cause.items():
        records = _once_per("cell", (record for _, record in pairs))
        rows.append([code, *_cell_names(records), pairs[0][0]["message"], str(len(records))])
    note = "These figures may be too good. Each record has its own warnings in full."
    header = ["Warning", "Datasets", "Attacks", "Model", "For example", "Cells"]
    return ReportTable("Soundness warnings", note, header, rows, 5)


def gate_table(checks: Sequence[Check]) -> ReportTable:
    def result(check: Check) -> str:
        if check.skipped:
            return "skipped"
        return "passed" if check.passed else "MISSED"

    rows = [[result(check), check.gate, check.subject, check.detail] for check in checks]
    return ReportTable("Gates", "", ["Result", "Gate", "On", "Detail"], rows, 4)


def cost_table(layout: Layout) -> ReportTable:
    """Built-in models and users' own stand apart: their times tell of the code, not the model."""
    done = layout.shown.done
    with_memory = any(record.peak_memory is not None for record in done)
    figure = partial(Statistic.of, spread=layout.spread)
    built_in: Rows = []
    users: Rows = []
    for names, own in grouped(done, attrgetter("dataset_name", "model_name")).items():
        is_built_in = own[0].model in MODELS.builtin
        fits = _once_per("checkpoint", own)
        fitted = [record for record in fits if record.epochs_run != 0]  # not given weights
        timed = _once_per("checkpoint", (r for r in own if r.inference_seconds is not None))
        counts = [r.parameters for r in own if r.parameters is not None]
        per_epoch = (r.train_seconds / r.epochs_run for r in fitted if r.epochs_run)
        paths = dict.fromkeys(record.train_path or "–" for record in fits)
        row: list[Statistic | str] = [
            *map(layout.names, names),
            "built-in" if is_built_in else " or ".join(paths),
            extent(counts) or "–",
            figure(estimate_of(record.train_seconds for record in fitted), scale=1, digits=2),
            figure(estimate_of(per_epoch), scale=1000),
            figure(estimate_of(record.inference_seconds for record in timed), scale=1000),
        ]
        if with_memory:
            peak = estimate_of(record.peak_memory for record in fits)
            row.append(figure(peak, scale=1e-6, digits=0))
        (built_in if is_built_in else users).append([*row, str(len(fits))])
    header = ["Dataset", "Model", "Path", "Parameters"]
    header += [Heading.of("", "Training", unit) for unit in ("seconds", "ms per epoch")]
    header += [Heading.of("", "Inference", "ms")]
    devices = "; ".join(dict.fromkeys(f"{r.device}, threads = {r.threads}" for r in done))
    note = (
        "Training is one fit with the chosen settings, validation included. Inference is one pass "
        "from the clean graph to all its nodes' scores, the model's own preprocessing included. "
        "Imports and compiling are not timed. "
        f"Mean{_SPREADS[layout.spread]} over n fits, on {devices}."
    )
    note += " On the fast path sparse features stay sparse." * bool(users)
    if with_memory:
        header.append("Peak MB")
        note += " Memory is that of a whole process, torch included."
    header.append("n")
    blocks = []
    if built_in and users:
        note += _ABOUT_CODE
        kinds = {"Built-in model": built_in, "Own model": users}
        blocks = [RowBlock([header[0], name, *header[2:]], len(own)) for name, own in kinds.items()]
    title = "Size, training time and inference time"
    return ReportTable(title, note, header, [*built_in, *users], 3, "cost", blocks=blocks)


def attack_table(layout: Layout) -> ReportTable:
    attacked = (r for r in layout.shown.done if r.attack_name and not r.is_audit)
    graphs = _once_per("graph", attacked)
    audits = [record for record in layout.shown.done if record.is_audit and record.model_calls]
    graphs += audits

    def cost(key: str, record: Record) -> float | None:
        """An audit's time and flips are only those of its strongest member."""
        return (
            record.value(key) if key in ("budget", "model_calls") or not record.is_audit else None
        )

    counted = {"budget": "Budget", "added": "Added", "removed": "Removed"}
    if any(record.label_budget for record in graphs):
        has_flips = any(record.budget or record.label_budget is None for record in graphs)
        counted = (counted if has_flips else {}) | {"labels_changed": "Labels"}
    if any(record.edits for record in graphs):
        counted["edits"] = "Feature edits"
    if any(record.model_calls for record in graphs):
        counted["model_calls"] = "Model calls"
    detected = [MEASURES[DETECTION]] * any(r.noticeability.get(DETECTION) for r in graphs)
    rows: Rows = []
    for labels, own in grouped(graphs, partial(setting, layout)).items():
        seconds = Statistic.of(
            _over_seeds(own, partial(cost, "attack_seconds")), layout.spread, 1, 2
        )
        counts = [_over_seeds(own, partial(cost, key)) for key in counted]
        n = str(len({record.seed for record in own}))
        figures = [seconds, *(Statistic.of(each, layout.spread, 1, 0) for each in counts)]
        if detected:
            auc = _over_seeds(own, lambda record: record.noticeability.get(DETECTION))
            figures.append(Statistic.of(auc, layout.spread, 1, 2))
        rows.append([*labels, *figures, n])
    header = ["Dataset", "Attack", "Seconds", *counted.values(), *detected, "n"]
    note = f"Mean{_SPREADS[layout.spread]} over n seeds. Imports and compiling are not timed."
    note += " An audit's calls are those of all its attacks, at all its budgets." * bool(audits)
    return ReportTable("Attack time and flips", note, header, rows, 2, "attack-cost")


def settings_table(layout: Layout) -> ReportTable:
    """The appendix: every resolved value that a result depends on."""
    results = layout.shown
    rows: Rows = []
    for kind, settings in (("dataset", _of_graph), ("attack", _of_attack), ("model", _of_model)):
        for name, own in grouped(results.done, attrgetter(f"{kind}_name")).items():
            if name:
                rows.append([kind, layout.names(name), _listed([settings(each) for each in own])])
            if kind == "model" and (grid := _grid(own)):
                rows.append(["tuning", layout.names(name), _listed(grid)])
    seeds = dict.fromkeys(str(record.seed) for record in results.tried)
    devices = dict.fromkeys(f"{r.device}, threads = {r.threads}" for r in results.done)
    versions = (f"{name} {version}" for name, version in results.manifest.versions.items())
    rows += [["run", "seeds", ", ".join(seeds)], ["run", "devices", "; ".join(devices)]]
    rows += [["run", "versions", ", ".join(versions)]]
    header = ["Kind", "Name", "Settings"]
    return ReportTable("Settings and versions", _ABOUT_SETTINGS, header, rows, 3, "settings")


def _of_graph(record: Record) -> Json:
    sizes = _given(record, ("dataset", "nodes", "edges", "features", "classes", "inductive"))
    return sizes | without(record.graph_params, ["cleaning"])


def _of_attack(record: Record) -> Json:
    if record.is_audit:  # its other keys are those of its strongest member
        return _given(record, ("threat", "audit_suite", "effort", "metric")) | record.threat_model
    about = _given(record, ("method", "threat", "aim", "backend"))
    return about | record.threat_model | without(record.attack_params, ["start"])


def _of_model(record: Record) -> Json:
    """A default that shares its name with a setting of the trainer is the constructor's alone."""
    params, defaults = record.params, record.default_params
    own = {f"own {key}" if key in params else key: value for key, value in defaults.items()}
    return _given(record, ("model", *_OF_A_FIT)) | params | own


def _grid(records: Sequence[Record]) -> list[Json]:
    return [trial["params"] for record in records for trial in record.tuning or ()]


def _given(record: Record, keys: Sequence[str]) -> Json:
    return {key: value for key, value in record.only(keys).to_dict().items() if value is not None}


def _listed(used: Sequence[Json]) -> str:
    values: dict[str, dict[str, None]] = {}
    for settings in used:
        for key, value in settings.items():
            values.setdefault(key, {})[value_text(value)] = None
    return ", ".join(f"{key}={' or '.join(seen)}" for key, seen in values.items())


def _once_per(key: str, records: Iterable[Record]) -> list[Record]:
    return list({record.value(key): record for record in records}.values())


def setting(layout: Layout, record: Record) -> tuple[str, str]:
    """The dataset, and the attack with its budget, as they are displayed."""
    place = Place.of(record)
    attack = Text(layout.names(place.attack), f" {place.budget}") if place.attack else "clean"
    return layout.names(place.dataset), attack


def _over_seeds(
    records: Sequence[Record], measure: Callable[[Record], float | None]
) -> Estimate | None:
    """The graphs aimed at several models share their seed's split, so they count once together."""
    by_seed = grouped(records, attrgetter("seed")).values()
    means = [estimate_of(map(measure, own)) for own in by_seed]
    return estimate_of(each.mean for each in means if each)


def _usual_n(results: Results) -> int:
    return usual_n(Sample(group.by_seed("seed")) for group in results.groups.values())


def _homophily(hops: int, part: str, record: Record) -> float | None:
    return next((each[part] for each in record.homophily if each["hops"] == hops), None)
