"""The tables of the models' scores. No table mixes threat models."""

from collections import Counter
from collections.abc import Iterator, Sequence

from graphrobust.analysis.statistics import RAUC_BUDGET, rauc
from graphrobust.experiments.results import Group, Panel, Results, estimate_of, grouped
from graphrobust.reports.table import Figure, Table, with_best
from graphrobust.reports.verdicts import LEVEL, Verdict

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "roc_auc": "ROC-AUC",
}

_MOST_COLUMNS = 9


def usual_n(results: Results) -> int:
    counts = Counter(len(group.done) for group in results.groups.values() if group.done)
    return max(counts, key=counts.__getitem__, default=0)


def about_means(results: Results) -> str:
    n = usual_n(results)
    return (
        f"Means with 95% intervals, n = {n}." if n > 1 else f"n = {n}, so there are no intervals."
    )


def score_tables(results: Results) -> Iterator[Table]:
    """A table for each threat model, or where that is too wide for each of its datasets."""
    for threat, panels in grouped(results.panels, lambda panel: panel.threat).items():
        by_dataset = grouped(panels, lambda panel: panel.dataset)
        together = (
            threat is None or len(by_dataset) + sum(len(p.ratios) for p in panels) <= _MOST_COLUMNS
        )
        for part in [panels] if together else by_dataset.values():
            yield _score_table(results, part)


def _score_table(results: Results, panels: Sequence[Panel]) -> Table:
    columns: dict[tuple[str, str | None, float], None] = {}
    for dataset, own in grouped(panels, lambda panel: panel.dataset).items():
        conditions = [
            (dataset, panel.attack, ratio)
            for panel in own
            if panel.attack
            for ratio in panel.ratios
        ]
        if any(group.records[0]["aim"] == "adaptive" for panel in own for group in panel.groups):
            conditions.sort(
                key=lambda condition: condition[2]
            )  # transferred and adaptive side by side
        columns |= dict.fromkeys([(dataset, None, 0.0), *conditions])
    datasets, threat, n = (
        list(dict.fromkeys(column[0] for column in columns)),
        panels[0].threat,
        usual_n(results),
    )
    header = ["Model"]
    for column in columns:
        condition = results.group(*column, "").place.condition
        header.append(
            condition
            if len(datasets) == 1
            else f"{column[0]}, {condition}"
            if threat
            else column[0]
        )
    rows: list[list[Figure | str]] = []
    for model in results.models:
        groups = [results.group(*column, model) for column in columns]
        if any(group.records for group in groups):
            rows.append([model, *(_score(group, results.metric, n) for group in groups)])
    where = f" on {datasets[0]}" if len(datasets) == 1 else ""
    attackers = dict.fromkeys(
        f"{panel.attack}: {panel.attacker}."
        for panel in panels
        if any(g.done for g in panel.groups)
    )
    title = f"{METRIC_NAMES[results.metric]} (%){where} {f'under {threat}' if threat else 'without attack'}"
    return Table(
        title,
        " ".join([about_means(results), *(attackers if threat else ())]),
        header,
        with_best(rows),
    )


def _score(group: Group, metric: str, n: int) -> Figure | str:
    if group.records and not group.done:
        return group.records[0]["status"]
    return Figure.of(group.estimate(metric), usual_n=n)


def aim_tables(results: Results) -> Iterator[Table]:
    """The worst case without adaptive attacks, beside the worst case with them."""
    evasion = [
        record
        for record in results.records
        if record["threat"] == "evasion" and record["status"] == "ok"
    ]
    for dataset, records in grouped(evasion, lambda record: record["dataset_name"]).items():
        if not any(record["aim"] == "adaptive" for record in records):
            continue
        largest = max(record["ratio"] for record in records)
        floors = results.group(dataset, None, 0, results.mlp or "").by_seed(results.metric)
        with_area = bool(floors) and largest >= RAUC_BUDGET
        rows: list[list[Figure | str]] = []
        for model, own in grouped(records, lambda record: record["model_name"]).items():
            sides = [
                _worst_curves([r for r in own if r["aim"] != "adaptive"], results.metric),
                _worst_curves(own, results.metric),
            ]
            ends = [
                [min(curve.values()) for curve in side.values() if largest in curve]
                for side in sides
            ]
            areas = [
                [rauc(curve, floors[seed]) for seed, curve in side.items() if seed in floors]
                for side in sides
            ]
            n = usual_n(results)
            rows.append([model, *(Figure.of(estimate_of(each), usual_n=n) for each in ends)])
            rows[-1] += [Figure.of(estimate_of(each), 1, 3, n) for each in areas if with_area]
        header = [
            "Model",
            f"transferred {largest:g}",
            f"adaptive {largest:g}",
            *["RAUC transferred", "RAUC adaptive"] * with_area,
        ]
        note = (
            "The lowest score (%) under any evasion attack up to that ratio. Transferred covers the attacks that do "
            "not know the model, and adaptive covers all. "
        )
        yield Table(
            f"Transferred and adaptive attacks on {dataset}",
            note + about_means(results),
            header,
            with_best(rows),
        )


def _worst_curves(records: Sequence[dict], metric: str) -> dict[int, dict[float, float]]:
    """For each seed, the lowest score at each ratio."""
    curves: dict[int, dict[float, float]] = {}
    for record in (record for record in records if record[metric] is not None):
        curve = curves.setdefault(record["seed"], {0: record[f"clean_{metric}"]})
        curve[record["ratio"]] = min(record[metric], curve.get(record["ratio"], 1))
    return curves


def comparison_table(found: Sequence[Verdict]) -> Table:
    rows: list[list[Figure | str]] = [
        [
            verdict.setting, verdict.best, rival.model, Figure.of(rival.lead), str(rival.lead.n),
            "–" if rival.p is None else f"{rival.p:.2g}", "yes" if rival.beaten else "no",
        ]
        for verdict in found
        for rival in verdict.rivals
    ]  # fmt: skip
    note = (
        "Points of lead with their 95% interval, averaged over the ratios and paired by seed. p is from a paired "
        f"t-test, with Holm's correction for all pairs of models in that setting, and counts below {LEVEL}."
    )
    return Table(
        "Comparisons",
        note,
        ["Setting", "Best", "Against", "Lead", "n", "p", "More than noise"],
        rows,
        3,
    )
