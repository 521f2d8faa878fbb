"""A threat model in plain words: when the attacker acts, what it may do and what it knows."""

from graphrobust.experiments.records import Row, without
from graphrobust.experiments.results import Panel
from graphrobust.experiments.soundness import FLOOR_MODEL
from graphrobust.graphs.threat_model import caption
from graphrobust.reports.wording import extent

_WHEN = {"evasion": "evasion (after training)", "poisoning": "poisoning (before training)"}
_HARDENINGS = {"adversarial": "adversarial training", "vote": "voting", "smooth": "smoothing"}
_AIMS = {
    "blind": "looks at no model (blind)",
    "transfer": "aims at a stand-in model (transfer)",
    "adaptive": "aims at each model itself (adaptive)",
    "audit": "takes the worst of many attacks on each model (audit)",
}


def attacker(panel: Panel) -> str:
    """To stand beside every figure. It follows what was done, and else what was planned."""
    records = panel.done or [panel.planned]
    reachable = [record for record in records if record["model"] != FLOOR_MODEL] or records
    aims = {"audit" if "audit_suite" in record else record["aim"] for record in reachable}
    knowledge = " or ".join(words for aim, words in _AIMS.items() if aim in aims)
    if any(record.get("knows_test_labels") for record in records):
        knowledge += f"{', and' if knowledge else ''} reads the true labels of the test nodes"
    if fits := extent(
        len(record["train_seeds"]) for record in records if record.get("train_seeds")
    ):
        source = "comes from a training" if fits == "1" else f"is the mean of {fits} trainings"
        knowledge += f"; a score {source} that the attack never saw"
    limits = ["by adding nodes"] if any(record.get("injected") for record in records) else []
    if counts := [record["targets"] for record in records if record.get("targets")]:
        limits.append(f"{extent(counts)} targets")
    limits.append(caption(without(records[0].get("threat_model") or {}, ["flips_per_target"])))
    threat = ", ".join(filter(None, [_WHEN.get(panel.threat or "", "no attack"), *limits]))
    return f"{threat}; the attacker {knowledge.strip()}" if knowledge else threat


def hardening(record: Row) -> str:
    against = record.get("trained_against") or {}
    ratio = f"ratio {against['ratio']:g}" if against.get("ratio") else ""
    limits = ", ".join(filter(None, [ratio, caption(against)]))
    how = _HARDENINGS.get(record["harden"]) or record["harden"]
    return f"{how} ({limits})" if limits else how
