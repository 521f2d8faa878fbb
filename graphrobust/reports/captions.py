"""What must stand beside a figure: its metric, its threat model, n, the tuning and the marks."""

from collections.abc import Iterable, Sequence

from graphrobust.analysis.statistics import LEAST_SEEDS, LEVEL
from graphrobust.experiments.places import BY_NODE, Budget
from graphrobust.experiments.records import Row, threshold_of
from graphrobust.experiments.results import Panel, grouped
from graphrobust.experiments.soundness import FLOOR_MODEL
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.metrics.metric import OF_ONE_CLASS
from graphrobust.reports.layout import Layout
from graphrobust.reports.names import Names
from graphrobust.reports.table import ABOVE, BELOW, Figure, Rows
from graphrobust.reports.threats import attacker, hardening
from graphrobust.reports.wording import Text, joined

ABOUT_NO_EDGES = "No edges: the trained model given none, which no flip after training can lower."

_METRIC_NAMES = {
    "roc_auc": "ROC-AUC",
    "macro_f1": "Macro-F1",
    "f1": "F1",
    TARGET_ACCURACY: "Accuracy on the targets",
}
_BUDGETS = {
    Budget(0, "degree"): "Degree: the target's degree plus 2.",
    BY_NODE: "By node: only the nodes' own budgets set a limit.",
}
_SPREADS = {"ci": "Mean ± 95% interval", "sd": "Mean ± standard deviation", "none": "Mean"}


def metric_title(metric: str, records: Sequence[Row]) -> str:
    """With the class and the threshold that it is about."""
    title = _METRIC_NAMES.get(metric, metric.replace("_", " ").capitalize())
    first = next((record for record in records if record.get(metric) is not None), None)
    if metric in OF_ONE_CLASS and first:
        if metric == "recall_at_precision":
            title += f" {first['at_precision']:g}"
        title += f" of {first['positive']}"
    if first and (threshold := threshold_of(first, metric)):
        title += f" at threshold {threshold:g}"
    return title


def about_means(n: int, spread: str) -> str:
    if n < 2:
        return f"n = {n}, so there is no spread."
    return f"{_SPREADS[spread]} over the seeds, n = {n}."


def about_attacks(panels: Iterable[Panel], names: Names) -> list[str]:
    """A sentence for each threat model, which names its attacks."""
    attacks = [panel for panel in panels if panel.attack]
    sentences: list[str] = []
    for threat, own in grouped(attacks, attacker).items():
        sentences.append(Text(names.listed(panel.attack for panel in own), f": {threat}."))
    if any(panel.edits_features for panel in attacks):
        sentences.append("No floor holds against edited features.")
    return sentences


def about_budgets(panels: Iterable[Panel]) -> list[str]:
    sizes = {size for panel in panels for size in panel.budgets}
    units = {
        "flips as a share of the edges": any(size.ratio for size in sizes),
        "flips for each target": any(size.per_target is not None for size in sizes),
    }
    named = " or ".join(unit for unit, is_used in units.items() if is_used)
    notes = [f"Budgets are {named}."] if named else []
    return notes + [meaning for size, meaning in _BUDGETS.items() if size in sizes]


def about_models(records: Sequence[Row], names: Names) -> list[str]:
    """How they were tuned, and what makes a comparison of these records less than fair."""

    def having(key: str) -> list[str]:
        return [record["model_name"] for record in records if record.get(key)]

    def ignoring(kind: str) -> list[str]:
        own = [record for record in records if record["model"] != FLOOR_MODEL]
        return [record["model_name"] for record in own if kind in record.get("ignores", ())]

    if not records:
        return []
    tuned = set(having("tuning"))
    untuned = [record["model_name"] for record in records if record["model_name"] not in tuned]
    given = [record["model_name"] for record in records if record.get("epochs_run") == 0]
    notes: list[str] = []
    if not tuned:
        notes.append("No model is tuned.")
    elif any(record.get("tuning_seed") not in (None, record["seed"]) for record in records):
        notes.append(
            "Tuned on the first seed alone, which leaks: "
            "its validation nodes may be test nodes of the other seeds."
        )
    else:
        notes.append("Tuned on the validation nodes of each seed.")
    for lead, models in (
        ("Not tuned, unlike the others", untuned if tuned else []),
        ("With given weights", given),
        ("Shown the edges without all that the graph keeps", having("kept_ignored")),
        *((f"Meant to ignore the {kind}", ignoring(kind)) for kind in ("edges", "features")),
    ):
        if models:
            notes.append(Text(f"{lead}: ", names.listed(models), "."))
    for how, own in grouped((each for each in records if each.get("harden")), hardening).items():
        notes.append(Text(f"Hardened by {how}: ", names.listed(r["model_name"] for r in own), "."))
    return notes


def about_marks(rows: Rows, layout: Layout) -> list[str]:
    figures = [cell for row in rows for cell in row if isinstance(cell, Figure)]
    if not figures or (len(rows) < 2 and not layout.reference):
        return []
    if max(figure.value.n for figure in figures) < LEAST_SEEDS:
        return ["With fewer than three seeds nothing is tested or bold."]
    notes: list[str] = []
    if any(figure.best for figure in figures):
        notes.append("Bold: the best, and those that cannot be told from it.")
    if layout.reference:
        notes.append(
            Text(f"{BELOW} and {ABOVE}: below and above ", layout.names(layout.reference), ".")
        )
    if notes:
        notes.append(
            "Tests are two-sided t-tests, paired by seed, with Holm's correction in each column, "
            f"at {LEVEL}."
        )
    if any(figure.n for figure in figures):
        notes.append("A figure that lacks some of its column's seeds is not ranked.")
    return notes


def caption(*sentences: str) -> Text:
    return joined(" ", sentences)
