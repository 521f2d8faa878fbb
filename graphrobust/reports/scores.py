"""The tables of the models' scores. No table mixes threat models."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from graphrobust.experiments.records import Row
from graphrobust.experiments.results import Group, Panel, Place, Results, estimate_of, grouped
from graphrobust.metrics.metric import OF_ONE_CLASS
from graphrobust.reports.table import Figure, Rows, Table, with_best
from graphrobust.reports.verdicts import LEVEL, Verdict

_METRIC_NAMES = {"roc_auc": "ROC-AUC", "macro_f1": "Macro-F1", "f1": "F1"}
_MOST_COLUMNS = 9


def metric_title(metric: str, records: Sequence[Row]) -> str:
    """With the class and the threshold that it is about."""
    title = _METRIC_NAMES.get(metric, metric.replace("_", " ").capitalize())
    if metric in OF_ONE_CLASS and records:
        first = records[0]
        if metric == "recall_at_precision":
            title += f" {first['at_precision']:g}"
        title += f" of {first['positive']}"
        if first["threshold"] and metric in ("recall", "precision", "f1"):
            title += f" at threshold {first['threshold']:g}"
    return title


def usual_n(results: Results) -> int:
    counts = Counter(len(group.done) for group in results.groups.values() if group.done)
    return max(counts, key=lambda n: (counts[n], n), default=0)


def about_means(results: Results) -> str:
    n = usual_n(results)
    return (
        f"Means with 95% intervals, n = {n}." if n > 1 else f"n = {n}, so there are no intervals."
    )


def about_models(records: Sequence[Row]) -> list[str]:
    """What makes a comparison of these records less than fair."""
    notes = []
    tuned = {record["model_name"] for record in records if record.get("tuning")}
    untuned = dict.fromkeys(r["model_name"] for r in records if r["model_name"] not in tuned)
    if tuned and untuned:
        notes.append(f"Not tuned, unlike the others: {', '.join(untuned)}.")
    if any(record.get("tuning_seed") not in (None, record["seed"]) for record in records):
        notes.append(
            "Tuned on the first seed alone, which leaks: "
            "its validation nodes may be test nodes of the other seeds."
        )
    if simple := dict.fromkeys(r["model_name"] for r in records if r.get("kept_ignored")):
        notes.append(f"Shown the edges without all that the graph keeps: {', '.join(simple)}.")
    return notes


def score_tables(results: Results) -> Iterator[Table]:
    """A table for each threat model, or where that is too wide for each of its datasets."""
    for threat, panels in grouped(results.panels, attrgetter("threat")).items():
        by_dataset = grouped(panels, attrgetter("dataset"))
        width = len(by_dataset) + sum(len(panel.ratios) for panel in panels)
        for part in [panels] if threat is None or width <= _MOST_COLUMNS else by_dataset.values():
            yield _score_table(results, part)


def _score_table(results: Results, panels: Sequence[Panel]) -> Table:
    threat, n = panels[0].threat, usual_n(results)
    by_dataset = grouped(panels, attrgetter("dataset"))
    columns = [place for own in by_dataset.values() for place in _columns(results, own)]
    floors = list(by_dataset) if threat == "evasion" else []
    floors = [
        name for name in floors if any(r.get("edgeless_scores") for r in _done(by_dataset[name]))
    ]

    def heading(dataset: str, condition: str) -> str:
        if len(by_dataset) == 1:
            return condition
        return f"{dataset}, {condition}" if threat else dataset

    rows: Rows = []
    for model in results.models:
        groups = [results.group(*column._replace(model=model)) for column in columns]
        if any(record["status"] != "missing" for group in groups for record in group.records):
            scores = [_score(group, results.metric, n) for group in groups]
            edgeless = [_edgeless(by_dataset[name], model, results.metric, n) for name in floors]
            rows.append([model, *scores, *edgeless])
    header = ["Model", *(heading(column.dataset, column.condition) for column in columns)]
    header += [heading(dataset, "no edges") for dataset in floors]

    title = f"{metric_title(results.metric, results.done)} (%)"
    title += f" on {panels[0].dataset}" if len(by_dataset) == 1 else ""
    title += f" under {threat}" if threat else " without attack"
    notes = [about_means(results)]
    notes += dict.fromkeys(f"{p.attack}: {p.attacker}." for p in panels if threat and _done([p]))
    if floors:
        notes.append("No edges: the trained model given none, which no evasion can lower.")
    notes += about_models(_done(panels))
    return Table(title, " ".join(notes), header, with_best(rows, 1 + len(columns)))


def _done(panels: Sequence[Panel]) -> list[Row]:
    return [record for panel in panels for group in panel.groups for record in group.done]


def _columns(results: Results, panels: Sequence[Panel]) -> list[Place]:
    """For one dataset's panels, as places without a model."""
    dataset = panels[0].dataset
    attacked = [panel for panel in panels if panel.attack]
    places = [Place(dataset, p.attack, ratio, "") for p in attacked for ratio in p.ratios]
    if any(results.planned[panel.groups[0].place]["aim"] == "adaptive" for panel in panels):
        places.sort(key=attrgetter("ratio"))  # transferred and adaptive side by side
    return [Place(dataset, None, 0, ""), *places]


def _score(group: Group, metric: str, n: int) -> Figure | str:
    if group.records and not group.done:
        return group.records[0]["status"]
    flags = [each["code"] for each in group.doubts]
    return Figure.of(group.estimate(metric), usual_n=n, flags=flags)


def edgeless_by_seed(panels: Sequence[Panel], model: str, metric: str) -> dict[int, float]:
    own = [r for r in _done(panels) if r["model_name"] == model and r.get("edgeless_scores")]
    return {record["seed"]: record["edgeless_scores"].get(metric) for record in own}


def _edgeless(panels: Sequence[Panel], model: str, metric: str, n: int) -> Figure | str:
    return Figure.of(estimate_of(edgeless_by_seed(panels, model, metric).values()), usual_n=n)


def comparison_table(found: Sequence[Verdict]) -> Table:
    rows: Rows = [
        [
            verdict.setting,
            verdict.best,
            rival.model,
            Figure.of(rival.lead),
            str(rival.lead.n),
            "–" if rival.p is None else f"{rival.p:.2g}",
            "yes" if rival.beaten else "no",
        ]
        for verdict in found
        for rival in verdict.rivals
    ]
    note = (
        "Points of lead with their 95% interval, averaged over the ratios and paired by seed. "
        "p is from a paired t-test, with Holm's correction for all pairs of models in that "
        f"setting, and counts below {LEVEL}."
    )
    header = ["Setting", "Best", "Against", "Lead", "n", "p", "More than noise"]
    return Table("Comparisons", note, header, rows, 3)
