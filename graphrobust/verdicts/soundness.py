"""All the warnings that a figure is too good to trust, and which of them miss a gate."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphrobust.attacks.unspent_budget import is_unspent
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.verdicts.records import Doubt, Row, is_floor, without

if TYPE_CHECKING:
    from graphrobust.training.info import TrainingInfo

# MERGED: The signs that a figure is too good to trust, and which of them miss a gate.
NOISE = 0.02  # smaller differences between attacks' scores come from their random draws
LEAST_GRADIENT = 1e-4  # a sound model's largest is near 1
FLOOR_MODEL = "mlp"  # it is meant to ignore the edges
THROUGH_TRAINING = ("metattack", "meta-pgd")


# These leave the figure itself true. Any other warning misses every gate.
_INFORMING = ("training-note", "no-better-than-mlp", "not-above-floor", "transfer-skipped")
# These keep one aimed attack from the model.
OBSTACLES = ("no-gradient", "gradients-vanish", "wrong-gradients", "other-training")
# An audit's figure is the lowest of all its attacks, and it says whether any reached the model.
_OUTDONE_IN_AN_AUDIT = (*OBSTACLES, "transfer-beats-adaptive", "accuracy-rises")
# These keep every attack from it.
UNREACHABLE = ("keeps-graph", "ignores-edges", "ignores-features")

_USE_SEARCH = "Use --method search or `audit`, which need no gradient."
_USE_AUDIT = "Use `audit`, which takes the worst of several attacks."
_FOR_POISONING = (
    "Gate `attack --method search --threat poisoning --victim`, which trains its copy as yours "
    "is trained, or add an adaptive attack of your own to the audit with --attack."
)


def doubt(code: str, message: str) -> Doubt:
    return {"code": code, "message": message}


def against_the_figure(record: Row) -> list[Doubt]:
    """The warnings that miss a gate, but for an unspent budget, which a user may accept."""
    harmless = {*_INFORMING, "budget-unspent"}
    if "audit_suite" in record and not is_unreached(record):
        harmless |= set(_OUTDONE_IN_AN_AUDIT)
        if _has_helped_targets(record):
            harmless.remove("accuracy-rises")
    return [each for each in record.get("warnings") or () if each["code"] not in harmless]


def of_fit(info: "TrainingInfo") -> list[Doubt]:
    return [doubt(code, text) for text, code in info.warning_codes.items()]


def of_outputs(broken_nodes: int) -> list[Doubt]:
    message = (
        f"On the attacked graph the model gives values that are not finite for {broken_nodes:,} "
        "nodes, which count as wrong. Check what it divides by, such as a degree of 0."
    )
    return [doubt("not-finite", message)] if broken_nodes else []


def is_immune(record: Row) -> bool:
    """Whether the model is meant to ignore all that the attack may change."""
    ignored = _ignored(record)
    may_edit = "feature_budget" in (record.get("threat_model") or {})
    return (edits_only(record) or "edges" in ignored) and (not may_edit or "features" in ignored)


def is_unreached(record: Row) -> bool:
    return record.get("reached") is False and not is_immune(record)


def _ignored(record: Row) -> Sequence[str]:
    """A record from before 0.4 has only the model's name."""
    return record.get("ignores") or (["edges"] if record["model"] == FLOOR_MODEL else [])


def edits_only(record: Row) -> bool:
    return record.get("edits") is not None and not record["budget"]


def left_unspent(record: Row) -> bool:
    """A record of release 0.1 has only the counts."""
    if "unspent" in record or "budget" not in record:
        return record.get("unspent", False)
    return is_unspent(record["added"] + record["removed"], record["budget"], record["budget"])


def of_budget(record: Row) -> list[Doubt]:
    if not left_unspent(record):
        return []
    edits, flips = record.get("edits"), record["added"] + record["removed"]
    if edits == 0:
        return [doubt("budget-unspent", "The attack edited no feature.")]
    made = [f"{flips:,} of {record['budget']:,} flips"] if record["budget"] or not edits else []
    made += [f"{edits:,} feature edits where many more are allowed"] if edits else []
    return [doubt("budget-unspent", f"The attack made {' and '.join(made)}.")]


def of_targets(record: Row) -> list[Doubt]:
    guessed = record["aim"] in ("transfer", "adaptive") and record["knows_test_labels"] is False
    if not (guessed and _has_helped_targets(record)):
        return []
    message = "The attack guessed the targets' labels, and put some right. Set true_labels=true."
    return [doubt("accuracy-rises", message)]


def _has_helped_targets(record: Row) -> bool:
    before, after = record.get("clean_target_accuracy"), record.get("target_accuracy")
    return before is not None and after is not None and after > before + NOISE


def of_aim(record: Row, gradient: float | None = None, misread: bool = False) -> list[Doubt]:
    """What kept an attack that was aimed at the model from reaching it."""
    if is_immune(record):
        return []
    is_poisoning = record.get("threat") == "poisoning"
    remedy = _FOR_POISONING if is_poisoning else _USE_SEARCH
    slips = {}
    if record["aim"] != "adaptive":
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
    real = record.get("procedure") or (record.get("harden") and f"--harden {record['harden']}")
    if real and record["aim"] == "adaptive" and record["method"] in THROUGH_TRAINING:
        slips["other-training"] = (
            f"The attack followed the default training, and not that of {real}."
        )
    return [doubt(code, f"{slip} {remedy}") for code, slip in slips.items()]


def of_comparison(
    record: Row, others: Sequence[Row], metric: str, in_audit: bool = False
) -> list[Doubt]:
    """An adaptive attack should beat what `others` did to the model with no more flips."""
    beating = [
        other
        for other in others
        if other["ratio"] <= record["ratio"]
        and bool(other.get("injected")) == bool(record.get("injected"))
        and other[metric] < record[metric] - NOISE
    ]
    at = f"at {record['ratio']:g}"
    remedy = "Raise --effort." if in_audit else _USE_AUDIT
    doubts = []
    if any(other["method"] == "random" for other in beating):
        message = f"Random flips beat the adaptive attack {at}, so the gradients may be masked."
        doubts.append(doubt("random-beats-adaptive", f"{message} {remedy}"))
    if any(other["aim"] == "transfer" for other in beating):
        message = f"A transfer beats the adaptive attack {at}, so the gradients may be masked."
        doubts.append(doubt("transfer-beats-adaptive", f"{message} {remedy}"))
    smaller = [other for other in beating if other["attack_name"] == record["attack_name"]]
    if smaller or record[f"clean_{metric}"] < record[metric] - NOISE:
        message = f"The score rises with the budget {at}, so the attack is not converging."
        doubts.append(doubt("accuracy-rises", f"{message} {remedy}"))
    return doubts


def of_floor(record: Row, floor: float | None, metric: str) -> list[Doubt]:
    """`floor` is an MLP's score."""
    if floor is None or "edges" in _ignored(record) or record[f"clean_{metric}"] > floor:
        return []
    message = "Without any attack the model is no better than an MLP, which no edge can move."
    return [doubt("no-better-than-mlp", message)]


def distinct(doubts: Sequence[Doubt]) -> list[Doubt]:
    return list({(each["code"], each["message"]): each for each in doubts}.values())


# MERGED: The soundness warnings that only a comparison between a spec's cells can reveal.
def metric_of(record: Row, metric: str) -> str:
    """The key that scores this cell or record. An attack on targets is scored on them alone."""
    return TARGET_ACCURACY if "target_nodes" in (record.get("threat_model") or {}) else metric


def threat_model_of(cell: Row) -> tuple[str | None, str]:
    """Equal for attacks that differ only in their method, their knowledge and their budget."""
    words = without(cell.get("threat_model") or {}, ["flips_per_target"])
    return cell["threat"], json.dumps(words, sort_keys=True)


def add_doubts(cells: Sequence[Row], records: Sequence[dict[str, Any]], metric: str) -> None:
    """Also those that release 0.1 did not store. `cells` are the records as they were planned."""
    done = [
        (cell, record)
        for cell, record in zip(cells, records, strict=True)
        if record["status"] == "ok" and record.get(metric_of(cell, metric)) is not None
    ]
    floors = {
        (record["dataset_name"], record["seed"]): record[metric]
        for _, record in done
        if is_floor(record, metric) and not record["threat"]
    }
    rivals = defaultdict(list)
    for cell, record in done:
        rivals[_subject(cell)].append(with_amount(record))
    for cell, record in done:
        own_metric = metric_of(cell, metric)
        doubts = _stored(cell, record)
        if "audit_suite" in record:  # it has compared its own members
            if record.get("metric") not in (metric, own_metric):
                message = f"The audit lowered {record['metric']}, so this is no worst case."
                doubts.append(doubt("other-metric", message))
        elif cell["aim"] == "adaptive" and record.get(f"clean_{own_metric}") is not None:
            others = rivals[_subject(cell)]
            doubts += of_comparison(with_amount(record), others, own_metric)
            if own_metric == metric:
                floor = floors.get((record["dataset_name"], record["seed"]))
                doubts += of_floor(record, floor, metric)
        if doubts:
            record["warnings"] = distinct(doubts)


def _stored(cell: Row, record: dict[str, Any]) -> list[Doubt]:
    if record.get("warnings") is not None:
        return list(record["warnings"])
    doubts = of_budget(record)
    if cell["aim"] == "adaptive" and (obstacles := of_aim(record)):
        doubts, record["reached"] = doubts + obstacles, False
    return doubts


def _subject(cell: Row) -> tuple[Any, ...]:
    """Cells that share it differ only in their attack's method, and in a budget of one kind."""
    per_target = None if cell["ratio"] else cell.get("flips_per_target")
    budget = bool(cell["ratio"]), type(per_target)
    return cell["dataset_name"], cell["model_name"], cell["seed"], threat_model_of(cell), budget


def with_amount(record: Row) -> Row:
    """With a number as its ratio, by which budgets are compared."""
    per_target = record.get("flips_per_target")
    amount = record["ratio"] or (per_target if isinstance(per_target, int) else 0)
    return record if amount == record["ratio"] else {**record, "ratio": amount}
