"""The signs that a figure is too good to trust. They are part of a result, wherever it is shown."""

from collections.abc import Sequence

from graphrobust.experiments.records import Doubt, Row, is_unspent

NOISE = 0.02  # smaller differences between attacks' scores come from their random draws
LEAST_GRADIENT = 1e-4  # a sound model's largest is near 1
FLOOR_MODEL = "mlp"  # it is meant to ignore the edges
THROUGH_TRAINING = ("metattack", "meta-pgd")


def doubt(code: str, message: str) -> Doubt:
    return {"code": code, "message": message}


def of_model(record: Row, from_training: Sequence[str]) -> list[Doubt]:
    doubts = [doubt("unsound-model", message) for message in from_training]
    if misses_for_want_of_edges(record) and record["model"] != FLOOR_MODEL:
        message = "The model gives the same output without any edge, so no attack can reach it."
        doubts.append(doubt("ignores-edges", message))
    return doubts


def edits_only(record: Row) -> bool:
    return bool(record.get("edits")) and not record["budget"]


def misses_for_want_of_edges(record: Row) -> bool:
    return bool(record.get("ignores_edges")) and not edits_only(record)


def left_unspent(record: Row) -> bool:
    """A record of release 0.1 has only the counts."""
    if "unspent" in record or "budget" not in record:
        return record.get("unspent", False)
    return is_unspent(record["added"] + record["removed"], record["budget"], record["budget"])


def of_budget(record: Row) -> list[Doubt]:
    if not left_unspent(record):
        return []
    if record.get("edits") == 0:
        return [doubt("budget-unspent", "The attack edited no feature.")]
    flips = record["added"] + record["removed"]
    return [doubt("budget-unspent", f"The attack made {flips:,} of {record['budget']:,} flips.")]


def of_targets(record: Row) -> list[Doubt]:
    before, after = record.get("clean_target_accuracy"), record.get("target_accuracy")
    guessed = record["aim"] in ("transfer", "adaptive") and record["knows_test_labels"] is False
    if not guessed or before is None or after is None or after <= before + NOISE:
        return []
    message = "The attack guessed the targets' labels, and put some right. Set true_labels=true."
    return [doubt("accuracy-rises", message)]


def of_aim(record: Row, gradient: float | None) -> list[Doubt]:
    """What kept an attack that was aimed at the model from reaching it."""
    if record["model"] == FLOOR_MODEL:
        return []
    doubts = []
    if record["aim"] != "adaptive":
        message = "The model gives no gradient for the edges, so it got only a transferred attack."
        if record.get("threat") == "poisoning":
            message = "No attack could follow this model's training, so stronger ones may exist."
        doubts.append(doubt("no-gradient", message))
    if gradient is not None and gradient < LEAST_GRADIENT:
        message = f"The model's gradient for the edges vanishes (at most {gradient:.1g})."
        doubts.append(doubt("gradients-vanish", message))
    return doubts


def of_training(record: Row) -> list[Doubt]:
    """Poisoning by meta-gradients unrolls the default trainer, whatever really trains the model."""
    real = record.get("procedure") or (record.get("harden") and f"--harden {record['harden']}")
    if not real or record["aim"] != "adaptive" or record["method"] not in THROUGH_TRAINING:
        return []
    message = f"The attack followed the default training, and not that of {real}."
    return [doubt("other-training", message)]


def of_comparison(record: Row, others: Sequence[Row], metric: str) -> list[Doubt]:
    """An adaptive attack should beat what `others` did to the model with no more flips."""
    beating = [
        other
        for other in others
        if other["ratio"] <= record["ratio"]
        and bool(other.get("injected")) == bool(record.get("injected"))
        and other[metric] < record[metric] - NOISE
    ]
    at = f"at {record['ratio']:g}"
    doubts = []
    if any(other["method"] == "random" for other in beating):
        message = f"Random flips beat the adaptive attack {at}, so the gradients may be masked."
        doubts.append(doubt("random-beats-adaptive", message))
    if any(other["aim"] == "transfer" for other in beating):
        message = f"A transfer beats the adaptive attack {at}, so the gradients may be masked."
        doubts.append(doubt("transfer-beats-adaptive", message))
    smaller = [other for other in beating if other["attack_name"] == record["attack_name"]]
    if smaller or record[f"clean_{metric}"] < record[metric] - NOISE:
        message = f"The score rises with the budget {at}, so the attack is not converging."
        doubts.append(doubt("accuracy-rises", message))
    return doubts


def of_floor(record: Row, floor: float | None, metric: str) -> list[Doubt]:
    """`floor` is an MLP's score."""
    if floor is None or record["model"] == FLOOR_MODEL or record[f"clean_{metric}"] > floor:
        return []
    message = "Without any attack the model is no better than an MLP, which no edge can move."
    return [doubt("no-better-than-mlp", message)]


def distinct(doubts: Sequence[Doubt]) -> list[Doubt]:
    return list({(each["code"], each["message"]): each for each in doubts}.values())
