"""All the warnings that a figure is too good to trust, and which of them miss a gate."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphrobust.attacks.unspent_budget import LEAST_SPENT
from graphrobust.graphs.threat_model import LISTED_BUDGETS, RESISTANCE, TARGET_ACCURACY, Words
from graphrobust.verdicts.record_keys import Doubt
from graphrobust.verdicts.records import Record, is_floor, without

if TYPE_CHECKING:
    from graphrobust.training.info import TrainingInfo

NOISE = 0.02  # smaller differences between attacks' scores come from their random draws
LEAST_GRADIENT = 1e-4  # a sound model's largest is near 1
FLOOR_MODEL = "mlp"  # it is meant to ignore the edges
RANDOM = "random-model"
THROUGH_TRAINING = ("metattack", "meta-pgd")


# These leave the figure itself true. Any other warning misses every gate.
_INFORMING = (
    "training-note",
    "no-better-than-mlp",
    "not-above-floor",
    "transfer-skipped",
    "graphs-spared",
)
# These tell of the model, or of how attacks did beside each other. Each attack ran as it was meant.
NOT_ABOUT_THE_ATTACK = (
    "training-note",
    "no-better-than-mlp",
    "not-above-floor",
    "random-beats-adaptive",
    "transfer-beats-adaptive",
    "accuracy-rises",
)
# These keep one aimed attack from the model.
OBSTACLES = ("no-gradient", "gradients-vanish", "wrong-gradients", "other-training")
# An audit's figure is the lowest of all its attacks, and it says whether any reached the model.
_OUTDONE_IN_AN_AUDIT = (*OBSTACLES, "transfer-beats-adaptive", "accuracy-rises")
# These keep every attack from it.
UNREACHABLE = (
    "keeps-graph",
    "ignores-edges",
    "ignores-features",
    "ignores-relation",
    "ignores-edge-values",
)

_USE_SEARCH = "Use --method search or `audit`, which need no gradient."
_USE_AUDIT = "Use `audit`, which takes the worst of several attacks."
_FOR_POISONING = (
    "Gate `attack --method search --threat poisoning --victim`, which trains its copy as yours "
    "is trained, or add an adaptive attack of your own to the audit with --attack."
)


def doubt(code: str, message: str) -> Doubt:
    return {"code": code, "message": message}


CUT_SHORT = doubt(
    "cut-short",
    "The time limit stopped the attacks, so the score is only their best so far. "
    "Run the audit again to go on from there, or raise --time-limit.",
)
NOT_LEVELLED_OFF = doubt(
    "not-levelled-off",
    "The attack has not shown that it is at its end, so more effort may well find a lower score.",
)


def marks(record: Record) -> list[Doubt]:
    """All that keeps a figure from leading. Whether it has levelled off, a gate weighs itself."""
    is_said = any(each["code"] == CUT_SHORT["code"] for each in record.warnings)
    return record.warnings + [NOT_LEVELLED_OFF] * (record.levelled_off is False and not is_said)


def is_random(record: Record) -> bool:
    return any(each["code"] == RANDOM for each in record.warnings)


def against_the_figure(record: Record) -> list[Doubt]:
    """The warnings that miss a gate, but for an unspent budget, which a user may accept."""
    harmless = {*_INFORMING, "budget-unspent"}
    if record.draw_scores and not record.threat:  # there is no attack for the noise to mislead
        harmless.add(RANDOM)
    if record.is_audit and not is_unreached(record):
        harmless |= set(_OUTDONE_IN_AN_AUDIT)
        if _has_helped_targets(record):
            harmless.remove("accuracy-rises")
    return [each for each in record.warnings if each["code"] not in harmless]


def of_fit(info: "TrainingInfo") -> list[Doubt]:
    """What training warned of."""
    return [doubt(code, text) for text, code in info.warning_codes.items()]


def of_outputs(broken_nodes: int) -> list[Doubt]:
    message = (
        f"On the attacked graph the model gives values that are not finite for {broken_nodes:,} "
        "nodes, which count as wrong. Check what it divides by, such as a degree of 0."
    )
    return [doubt("not-finite", message)] if broken_nodes else []


def is_immune(record: Record) -> bool:
    """Whether the model is meant to ignore all that the attack may change, or only gains by it."""
    pursued = record.metric if record.is_audit else record.attack_params.get("metric")
    rises = record.rising_class is not None and record.rising_class == record.positive
    if (
        rises
        and (pursued, record.threat) == ("recall", "evasion")
        and only_adds(record.threat_model)
    ):
        return True
    ignored = record.ignores
    relations = set(record.flips_by_relation or ())  # those that may be changed
    no_flip_counts = "edges" in ignored or bool(relations and relations <= set(ignored))
    if record.label_budget is not None:  # every model learns from the labels
        return False
    may_edit = "feature_budget" in record.threat_model
    return (edits_only(record) or no_flip_counts) and (not may_edit or "features" in ignored)


def only_adds(words: Words) -> bool:
    """Whether this attacker leaves all the edges and features that are there."""
    adds = words.get("flips") == "add" or "new_nodes_only" in words
    return adds and "feature_budget" not in words


def is_unreached(record: Record) -> bool:
    """Whether an aimed attack failed to work on a model that it should have moved."""
    return record.reached is False and not is_immune(record)


def edits_only(record: Record) -> bool:
    """Whether the attack could change features, and no edge."""
    return record.edits is not None and not record.budget


def of_budget(record: Record) -> list[Doubt]:
    """That the attack left its budget unspent."""
    if not record.unspent:
        return []
    edits, flips = record.edits, record.added + record.removed
    if (labels := record.labels_changed or 0) < LEAST_SPENT * (record.labels_allowed or 0):
        message = f"The attack changed {labels:,} of {record.labels_allowed:,} labels."
        return [doubt("budget-unspent", message)]
    if edits == 0:
        return [doubt("budget-unspent", "The attack edited no feature.")]
    idle = ", or left new nodes unused" if "new_nodes" in record.threat_model else ""
    has_flipped = flips >= LEAST_SPENT * (record.budget or 1)
    if "edge_values" in record.threat_model and has_flipped and not edits:
        return [doubt("budget-unspent", f"The attack chose no values for its new edges{idle}.")]
    made = [f"{flips:,} of {record.budget:,} flips"] if record.budget or not edits else []
    made += [f"{edits:,} feature edits where many more are allowed"] if edits else []
    return [doubt("budget-unspent", f"The attack made {' and '.join(made)}{idle}.")]


def of_targets(record: Record) -> list[Doubt]:
    """That an attack which guessed the targets' labels has helped them."""
    guessed = record.aim in ("transfer", "adaptive") and record.knows_test_labels is False
    if not (guessed and _has_helped_targets(record)):
        return []
    message = "The attack guessed the targets' labels, and put some right. Set true_labels=true."
    return [doubt("accuracy-rises", message)]


def _has_helped_targets(record: Record) -> bool:
    before, after = record.clean_target_accuracy, record.target_accuracy
    return before is not None and after is not None and after > before + NOISE


def of_aim(record: Record, gradient: float | None = None, misread: bool = False) -> list[Doubt]:
    """What kept an attack that was aimed at the model from reaching it."""
    if is_immune(record):
        return []
    is_poisoning = record.threat == "poisoning"
    remedy = _FOR_POISONING if is_poisoning else _USE_SEARCH
    slips = {}
    if record.aim != "adaptive":
        slips["no-gradient"] = (
            "No attack could follow this model's training, so stronger ones may exist."
            if is_poisoning
            else "The model gives no gradient for the edges, so it got only a transferred attack."
        )
    if gradient is not None and gradient < LEAST_GRADIENT:
        slips["gradients-vanish"] = (
            f"The model's gradient for the edges vanishes (at most {gradient:.1g})."
        )
    if misread:
        slips["wrong-gradients"] = (
            "Edges of weight 0 change the model's output, so the gradients that the attack "
            "followed describe another model. Check that every layer gets edge_weight."
        )
    # Poisoning by meta-gradients unrolls the default trainer, whatever really trains the model.
    real = record.procedure or (record.harden and f"--harden {record.harden}")
    if real and record.aim == "adaptive" and record.method in THROUGH_TRAINING:
        slips["other-training"] = (
            f"The attack followed the default training, and not that of {real}."
        )
    return [doubt(code, f"{slip} {remedy}") for code, slip in slips.items()]


def of_comparison(
    record: Record, others: Sequence[Record], metric: str, in_audit: bool = False
) -> list[Doubt]:
    """An adaptive attack should beat what `others` did to the model with no more flips."""
    beating = [
        other
        for other in others
        if _amount(other) <= _amount(record)
        and bool(other.injected) == bool(record.injected)
        and other.measured(metric) < record.measured(metric) - NOISE
    ]
    at = f"at {_amount(record):g}"
    remedy = "Raise --effort." if in_audit else _USE_AUDIT
    doubts = []
    if any(other.method == "random" for other in beating):
        message = f"Random flips beat the adaptive attack {at}, so the gradients may be masked."
        doubts.append(doubt("random-beats-adaptive", f"{message} {remedy}"))
    if any(other.aim == "transfer" for other in beating):
        message = f"A transfer beats the adaptive attack {at}, so the gradients may be masked."
        doubts.append(doubt("transfer-beats-adaptive", f"{message} {remedy}"))
    smaller = [other for other in beating if other.attack_name == record.attack_name]
    if smaller or record.drop(metric) < -NOISE:
        message = f"The score rises with the budget {at}, so the attack is not converging."
        doubts.append(doubt("accuracy-rises", f"{message} {remedy}"))
    return doubts


def of_floor(record: Record, floor: float | None, metric: str) -> list[Doubt]:
    """That the model is no better than the floor. `floor` is an MLP's score."""
    if floor is None or "edges" in record.ignores or record.measured(f"clean_{metric}") > floor:
        return []
    message = "Without any attack the model is no better than an MLP, which no edge can move."
    return [doubt("no-better-than-mlp", message)]


def distinct(doubts: Sequence[Doubt]) -> list[Doubt]:
    return list({(each["code"], each["message"]): each for each in doubts}.values())


def metric_of(record: Record, metric: str) -> str:
    """The key that scores this cell or record. An attack on targets is scored on them alone.

    A backdoor is scored by its trigger, since it leaves the metric as it was.
    """
    if record.backdoor:
        return RESISTANCE
    return TARGET_ACCURACY if "target_nodes" in record.threat_model else metric


def threat_model_of(cell: Record) -> tuple[str | None, str]:
    """Equal for attacks that differ only in their method, their knowledge and their budget."""
    words = without(cell.threat_model, LISTED_BUDGETS)
    if cell.label_budget is not None:
        words |= {"labels": type(cell.label_budget).__name__, "backdoor": cell.backdoor}
    return cell.threat, json.dumps(words, sort_keys=True)


def with_comparisons(
    cells: Sequence[Record], records: Sequence[Record], metric: str
) -> list[Record]:
    """A spec's records, with the warnings that only a comparison between them can reveal.

    `cells` are the same records as they were planned.
    """

    def is_scored(cell: Record, record: Record) -> bool:
        return record.is_ok and record.score(metric_of(cell, metric)) is not None

    pairs = list(zip(cells, records, strict=True))
    rivals, floors = defaultdict(list), {}
    for cell, record in (pair for pair in pairs if is_scored(*pair)):
        rivals[_subject(cell)].append(record)
        if is_floor(record, metric) and not record.threat:
            floors[record.dataset_name, record.seed] = record.score(metric)

    def compared(cell: Record, record: Record) -> Record:
        own_metric, doubts = metric_of(cell, metric), []
        if record.is_audit:  # it has compared its own members
            if record.metric not in (metric, own_metric):
                message = f"The audit lowered {record.metric}, so this is no worst case."
                doubts.append(doubt("other-metric", message))
        elif cell.aim == "adaptive" and record.clean_score(own_metric) is not None:
            doubts += of_comparison(record, rivals[_subject(cell)], own_metric)
            if own_metric == metric:
                doubts += of_floor(record, floors.get((record.dataset_name, record.seed)), metric)
        return record | Record(warnings=distinct([*record.warnings, *doubts])) if doubts else record

    return [compared(*pair) if is_scored(*pair) else pair[1] for pair in pairs]


def _subject(cell: Record) -> tuple[Any, ...]:
    """Cells that share it differ only in their attack's method, and in a budget of one kind."""
    per_target = None if cell.ratio else cell.flips_per_target
    budget = bool(cell.ratio), type(per_target), cell.ratio and cell.label_budget
    return cell.dataset_name, cell.model_name, cell.seed, threat_model_of(cell), budget


def _amount(record: Record) -> float:
    """Its budget as a number, by which budgets of one kind are compared."""
    per_target = record.flips_per_target
    return record.ratio or (per_target if isinstance(per_target, int) else record.label_budget or 0)
