"""The tables behind the scores: homophily, spectra, cost, what went wrong, and the settings."""

from collections.abc import Callable, Sequence
from operator import itemgetter

from graphrobust.analysis.statistics import Estimate
from graphrobust.experiments.gates.checks import Check
from graphrobust.experiments.records import Record
from graphrobust.experiments.results import Place, Results, estimate_of, grouped
from graphrobust.reports.scores import about_means, usual_n
from graphrobust.reports.table import Figure, Table

Rows = list[list[Figure | str]]


def _done(results: Results) -> list[Record]:
    return [record for record in results.records if record["status"] == "ok"]


def _once_per_graph(records: Sequence[Record]) -> list[Record]:
    return list({record["graph"]: record for record in records}.values())


def _over_seeds(
    records: Sequence[Record], measure: Callable[[Record], float | None]
) -> Estimate | None:
    """The graphs aimed at several models share their seed's split, so they count once together."""
    by_seed = [
        estimate_of(map(measure, own)) for own in grouped(records, itemgetter("seed")).values()
    ]
    return estimate_of(each.mean for each in by_seed if each)


def _homophily(at: int, part: str) -> Callable[[Record], float | None]:
    return lambda record: record["homophily"][at][part]


def homophily_table(results: Results) -> Table:
    done = _once_per_graph(_done(results))
    hops = [each["hops"] for each in done[0]["homophily"]] if done else []
    columns = [(at, part) for at in range(len(hops)) for part in ("train", "test", "gap")]
    rows: Rows = []
    for (dataset, condition), own in grouped(
        _done(results), lambda r: (r["dataset_name"], Place.of(r).condition)
    ).items():
        means = [_over_seeds(_once_per_graph(own), _homophily(at, part)) for at, part in columns]
        figures = [Figure.of(mean, 1, 3, usual_n(results)) for mean in means]
        rows.append([dataset, condition, *figures])
    note = (
        "The share of k-hop walks from training and from test nodes that end on the same label. "
        f"The gap is test minus train. {about_means(results)}"
    )
    return Table(
        "Homophily gaps",
        note,
        ["Dataset", "Attack", *(f"{hops[at]}-hop {part}" for at, part in columns)],
        rows,
        2,
    )


def spectral_table(results: Results) -> Table:
    columns = [
        (measure, phase)
        for measure in ("filtered_homophily", "regression_loss")
        for phase in ("train", "test")
    ]
    rows: Rows = []
    for place, group in results.groups.items():
        if views := [record["spectrum"] for record in group.done if record.get("spectrum")]:
            means = [
                estimate_of(view[measure][phase] for view in views) for measure, phase in columns
            ]
            rows.append(
                [
                    place.dataset,
                    place.condition,
                    place.model,
                    *(Figure.of(m, 1, 3, usual_n(results)) for m in means),
                ]
            )
    note = (
        "On the graphs that training and testing see: the homophily that the filter leaves one hop away, with its "
        f"coefficients scaled to an absolute sum of 1, and the spectral regression loss. {about_means(results)}"
    )
    header = [
        "Dataset",
        "Attack",
        "Model",
        "Homophily, train",
        "Homophily, test",
        "Loss, train",
        "Loss, test",
    ]
    return Table("Learned filters", note, header, rows, 3)


def training_table(results: Results) -> Table:
    done = list({record["checkpoint"]: record for record in _done(results)}.values())
    memory = any("peak_memory" in record for record in done)
    rows: Rows = []
    for names, own in grouped(
        done, lambda record: (record["dataset_name"], record["model_name"])
    ).items():
        per_epoch = estimate_of(
            r["train_seconds"] / r["epochs_run"] for r in own if r["epochs_run"]
        )
        rows.append(
            [
                *names,
                Figure.of(estimate_of(r["train_seconds"] for r in own), 1),
                Figure.of(per_epoch, 1000),
            ]
        )
        rows[-1] += [
            Figure.of(estimate_of(r.get("peak_memory") for r in own), 1e-6, 0)
        ] * memory + [str(len(own))]
    header = ["Dataset", "Model", "Seconds", "ms per epoch", *["Peak MB"] * memory, "n"]
    note = "One training with the chosen settings, validation included. Means with 95% intervals."
    return Table(
        "Training time",
        note + " Memory is that of a whole process, torch included." * memory,
        header,
        rows,
        2,
    )


def attack_table(results: Results) -> Table:
    attacked = _once_per_graph([record for record in _done(results) if record["attack_name"]])
    rows: Rows = [
        [
            *names,
            Figure.of(_over_seeds(own, itemgetter("attack_seconds")), 1, 2),
            *(
                Figure.of(_over_seeds(own, itemgetter(key)), 1, 0)
                for key in ("budget", "added", "removed")
            ),
            str(len({record["seed"] for record in own})),
        ]
        for names, own in grouped(
            attacked, lambda r: (r["dataset_name"], Place.of(r).condition)
        ).items()
    ]
    header = ["Dataset", "Attack", "Seconds", "Budget", "Added", "Removed", "n"]
    return Table("Attack time and flips", "Means with 95% intervals.", header, rows, 2)


def problem_table(results: Results) -> Table:
    undone = [record for record in results.records if record["status"] != "ok"]
    rows: Rows = [
        [
            status,
            *(", ".join(dict.fromkeys(name(r) for r in own)) for name in _NAMERS),
            reason,
            str(len(own)),
        ]
        for (status, reason), own in grouped(
            undone, lambda record: (record["status"], record["reason"])
        ).items()
    ]
    return Table(
        "Cells without a result",
        "",
        ["Status", "Datasets", "Attacks", "Models", "Reason", "Cells"],
        rows,
        5,
    )


_NAMERS = (lambda r: r["dataset_name"], lambda r: Place.of(r).condition, lambda r: r["model_name"])


def gate_table(checks: Sequence[Check]) -> Table:
    rows = [
        [
            "skipped" if check.skipped else "passed" if check.passed else "MISSED",
            check.gate,
            check.subject,
            check.detail,
        ]
        for check in checks
    ]
    return Table("Gates", "", ["Result", "Gate", "On", "Detail"], rows, 4)


def settings_table(results: Results) -> Table:
    rows: Rows = []
    for kind, key in (
        ("dataset", "graph_params"),
        ("attack", "attack_params"),
        ("model", "params"),
    ):
        for name, own in grouped(
            [r for r in _done(results) if r.get(key)], itemgetter(f"{kind}_name")
        ).items():
            values = {
                setting: dict.fromkeys(str(r[key].get(setting)) for r in own)
                for setting in own[0][key]
                if setting != "cleaning"
            }
            rows.append(
                [
                    kind,
                    name,
                    ", ".join(
                        f"{setting} = {' or '.join(seen)}" for setting, seen in values.items()
                    ),
                ]
            )
    used = dict.fromkeys(
        f"{record['device']}, threads = {record['threads']}" for record in _done(results)
    )
    rows.append(
        [
            "run",
            "seeds",
            ", ".join(dict.fromkeys(str(record["seed"]) for record in results.records)),
        ]
    )
    rows.append(["run", "devices", "; ".join(used)])
    rows += [["version", name, version] for name, version in results.manifest.versions.items()]
    note = "Several values mean that the datasets or validation differed. results.jsonl has each cell's own."
    return Table("Settings and versions", note, ["Kind", "Name", "Settings"], rows, 3)
