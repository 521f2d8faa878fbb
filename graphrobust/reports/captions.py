"""The sentences of a caption: the metric, the threat model, n, the tuning and the marks."""

from collections.abc import Iterable, Sequence

from graphrobust.analysis.statistics import LEAST_SEEDS, LEVEL
from graphrobust.graphs.items import NOUNS
from graphrobust.graphs.threat_model import RESISTANCE, TARGET_ACCURACY, caption
from graphrobust.metrics.metric import HITS, OF_ONE_CLASS
from graphrobust.reports.rich_text import Text, extent, joined
from graphrobust.reports.selection import DisplayNames
from graphrobust.reports.table import ABOVE, BELOW, TIES, Rows, Statistic
from graphrobust.reports.threat_caption import threat_caption
from graphrobust.runner.results import Panel
from graphrobust.verdicts.grid import BY_NODE, Budget, grouped
from graphrobust.verdicts.records import Record, threshold_of
from graphrobust.verdicts.soundness import FLOOR_MODEL

ABOUT_NO_EDGES = "No edges: the trained model given none, which no flip after training can lower."

_ABOUT_SUCCESS = (
    "A backdoor's success rate is the share of the test nodes of other classes that are given its "
    "class once a trigger is attached, and the rest resist it."
)
_METRIC_NAMES = {
    "roc_auc": "ROC-AUC",
    "macro_f1": "Macro-F1",
    "f1": "F1",
    "mrr": "MRR",
    **{name: f"Hits@{k}" for name, k in HITS.items()},
    TARGET_ACCURACY: "Accuracy on the targets",
    RESISTANCE: "Resistance to the trigger",
}
_KINDS_OF_CHANGE = {"edges", "features", "edge-values"}
_BUDGETS = {
    Budget(0, "degree"): "Degree: the target's degree plus 2.",
    BY_NODE: "By node: only the nodes' own budgets set a limit.",
}
_SPREADS = {"ci": "Mean ± 95% interval", "sd": "Mean ± standard deviation", "none": "Mean"}
_WHEN = {"evasion": "evasion (after training)", "poisoning": "poisoning (before training)"}
_HARDENINGS = {"adversarial": "adversarial training", "vote": "voting", "smooth": "smoothing"}
_HARDENINGS |= {"no-edges": "leaving out the edges"}
_AIMS = {
    "blind": "looks at no model (blind)",
    "transfer": "aims at a stand-in model (transfer)",
    "adaptive": "aims at each model itself (adaptive)",
    "audit": "takes the worst of many attacks on each model (audit)",
}


def metric_title(metric: str, records: Sequence[Record]) -> str:
    """With the class and the threshold that it is about."""
    title = _METRIC_NAMES.get(metric, metric.replace("_", " ").capitalize())
    first = next((record for record in records if record.score(metric) is not None), None)
    if metric in OF_ONE_CLASS and first:
        if metric == "recall_at_precision":
            title += f" {first.at_precision:g}"
        title += f" of {first.positive}"
    cuts = {threshold_of(each, metric) for each in records if each.score(metric) is not None}
    if len(cuts - {None}) > 1:
        title += " at each model's own threshold"
    elif first and (threshold := threshold_of(first, metric)):
        title += f" at threshold {threshold:.4g}"
    return title


def about_means(n: int, spread: str) -> str:
    if n < 2:
        return f"n = {n}, so there is no spread."
    return f"{_SPREADS[spread]} over the seeds, n = {n}."


def about_attacks(panels: Iterable[Panel], names: DisplayNames) -> list[str]:
    """A sentence for each threat model, which names its attacks."""
    attacks = [panel for panel in panels if panel.attack]
    sentences: list[str] = []
    for threat, own in grouped(attacks, attacker).items():
        sentences.append(Text(names.listed(panel.attack for panel in own), f": {threat}."))
    return sentences + about_scores(attacks)


def about_scores(attacks: Sequence[Panel]) -> list[str]:
    """What their threat models mean for the scores."""
    sentences = []
    if any(panel.edits_features for panel in attacks):
        sentences.append("No floor holds against edited features.")
    if any(panel.planned.backdoor for panel in attacks):
        sentences.append(_ABOUT_SUCCESS)
    return sentences


def about_budgets(panels: Iterable[Panel]) -> list[str]:
    sizes = {size for panel in panels for size in panel.budgets}
    named = " or ".join(sorted({size.unit for size in sizes if size != BY_NODE}))
    notes = [f"Budgets are {named}."] if named else []
    return notes + [meaning for size, meaning in _BUDGETS.items() if size in sizes]


def about_models(records: Sequence[Record], names: DisplayNames) -> list[str]:
    """How they were tuned, and what makes a comparison of these records less than fair."""

    def having(key: str) -> list[str]:
        return [record.model_name for record in records if record.value(key)]

    def ignoring(kind: str) -> list[str]:
        own = [record for record in records if record.model != FLOOR_MODEL]
        return [record.model_name for record in own if kind in record.ignores]

    if not records:
        return []
    tuned = set(having("tuning"))
    untuned = [record.model_name for record in records if record.model_name not in tuned]
    given = [record.model_name for record in records if record.epochs_run == 0]
    flattened = [r.model_name for r in records if r.flattened and "edges" not in r.ignores]
    relations = {word for record in records for word in record.ignores} - _KINDS_OF_CHANGE
    notes: list[str] = []
    if not tuned:
        notes.append("No model is tuned.")
    elif any(record.tuning_seed not in (None, record.seed) for record in records):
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
        ("Shown the graph flattened, without its types", flattened),
        *((f"Meant to ignore the {kind}", ignoring(kind)) for kind in ("edges", "features")),
        *((f"Meant to ignore the relation {each}", ignoring(each)) for each in sorted(relations)),
    ):
        if models:
            notes.append(Text(f"{lead}: ", names.listed(models), "."))
    for how, own in grouped((each for each in records if each.harden), _hardening).items():
        notes.append(Text(f"Hardened by {how}: ", names.listed(r.model_name for r in own), "."))
    return notes


def about_marks(rows: Rows, bold: str, reference: str | None, best: str = "best") -> list[str]:
    """`reference` is its name as it is displayed, and `best` the word for a column's winner."""
    figures = [cell for row in rows for cell in row if isinstance(cell, Statistic)]
    if not figures or (len(rows) < 2 and not reference):
        return []
    notes: list[str] = []
    is_bold = any(figure.best for figure in figures)
    if is_bold and bold == TIES:
        notes.append(f"Bold: the {best}, and those that cannot be told from it.")
    elif is_bold or any(figure.second for figure in figures):
        notes.append(f"Bold: the {best}, and underlined: the second, by their means alone.")
    if max(figure.value.n for figure in figures) < LEAST_SEEDS:
        undone = "tested or bold" if bold == TIES else "tested"
        notes.append(f"With fewer than three seeds nothing is {undone}.")
    elif reference or (is_bold and bold == TIES):
        if reference:
            notes.append(Text(f"{BELOW} and {ABOVE}: below and above ", reference, "."))
        notes.append(
            "Tests are two-sided t-tests, paired by seed, with Holm's correction in each column, "
            f"at {LEVEL}."
        )
    if any(figure.n for figure in figures):
        notes.append("A figure that lacks some of its column's seeds is not ranked.")
    return notes


def paragraph(*sentences: str) -> Text:
    return joined(" ", sentences)


def attacker(panel: Panel) -> str:
    """The threat model in plain words: when the attacker acts, what it may do and what it knows.

    It follows what was done, and else what was planned.
    """
    return joined("; the attacker ", [threat_in_words(panel), knowledge_in_words(panel)])


def knowledge_in_words(panel: Panel) -> str:
    records = panel.done or [panel.planned]
    reachable = [record for record in records if record.model != FLOOR_MODEL] or records
    aims = {"audit" if record.is_audit else record.aim for record in reachable}
    knows = " or ".join(words for aim, words in _AIMS.items() if aim in aims)
    if any(record.knows_test_labels for record in records):
        tested = f"the test {NOUNS[records[0].task]}s"
        knows += f"{', and' if knows else ''} reads the true labels of {tested}"
    if fits := extent(len(record.train_seeds) for record in records if record.train_seeds):
        source = "comes from a training" if fits == "1" else f"is the mean of {fits} trainings"
        knows += f"; a score {source} that the attack never saw"
    return knows.strip()


def means_of(panel: Panel) -> str:
    """What an attack with a label budget does. Empty for any other."""
    if panel.planned.label_budget is None:
        return ""
    return "by a backdoor" if panel.planned.backdoor else "by changing labels"


def threat_in_words(panel: Panel) -> str:
    records = panel.done or [panel.planned]
    is_stated = "new_nodes" in records[0].threat_model
    adds_nodes = any(record.injected for record in records) and not is_stated
    limits = [means_of(panel) or "by adding nodes" * adds_nodes]
    if classes := sorted({record.target_class for record in records if record.target_class}):
        limits[0] += f" towards the class {' or '.join(classes)}"
    if counts := [record.targets for record in records if record.targets]:
        limits.append(f"{extent(counts)} targets")
    limits.append(threat_caption(records))
    return ", ".join(filter(None, [_WHEN.get(panel.threat or "", "no attack"), *limits]))


def _hardening(record: Record) -> str:
    against = record.trained_against or {}
    ratio = f"ratio {against['ratio']:g}" if against.get("ratio") else ""
    limits = ", ".join(filter(None, [ratio, caption(against)]))
    how = _HARDENINGS.get(record.harden or "", str(record.harden))
    return f"{how} ({limits})" if limits else how
