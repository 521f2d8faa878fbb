"""A spec's gates on stored results: which cells each one names, and its baseline."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from graphrobust.graphs.threat_model import LISTED_BUDGETS
from graphrobust.models import MODELS
from graphrobust.models.hardening import is_certifiable
from graphrobust.runner.results import Group, Results
from graphrobust.runner.spec.schema import with_keys_named
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable
from graphrobust.support.options import MAX_SUCCESS_RATE
from graphrobust.verdicts import soundness
from graphrobust.verdicts.gates import ROUNDING, GateOutcome, Limits, is_open, unlimited_backdoor
from graphrobust.verdicts.grid import Place
from graphrobust.verdicts.records import Record, threshold_of

Gate = Mapping[str, Any]

_LISTS = ("dataset", "method", "model", "ratio", *LISTED_BUDGETS)
_MAX_RATE = MAX_SUCCESS_RATE.name
_NO_SHARED_SEED = GateOutcome(False, "the baseline has no result for it with any of these seeds")


class Check(NamedTuple):
    """One gate on one group. A `skipped` one is on cells that cannot exist, and decides nothing."""

    gate: str
    subject: str
    passed: bool
    detail: str
    unusable: bool = False
    undecided: bool = False
    skipped: bool = False


def apply_gates(results: Results) -> list[Check]:
    """Every check of every gate in the spec."""
    gates = enumerate(results.manifest.gates, 1)
    checks = (
        check for number, gate in gates for check in _checks(_name(gate, number), gate, results)
    )
    return [check._replace(detail=with_keys_named(check.detail)) for check in checks]


def _name(gate: Gate, number: int) -> str:
    return gate.get("name", f"gate {number}")


def undecided_cells(results: Results, is_shard: bool = False) -> dict[str, set[str]]:
    """The audits' cells on which more work may change a verdict, with the efforts that want it.

    A shard lacks other seeds, which may make up for its own. So it goes on until those pass alone.
    """
    audited = [group for group in results.groups.values() if any(r.is_audit for r in group.done)]
    efforts: dict[str, set[str]] = defaultdict(set)
    for gate in (each for each in results.manifest.gates if audited and "radius" not in each):
        baseline = _baseline("", gate, results) if "baseline" in gate else None
        for group in audited:
            if not any(_matches(gate, row) for row in (results.planned[group.place], *group.done)):
                continue
            own = Group(group.place, group.done) if is_shard else group
            metric, is_part = gate.get("metric", results.metric), own.records != group.records
            limits = _outcomes(gate, own, metric, None)
            if is_open(limits) or (is_part and not all(each.passed for each in limits)):
                for record in group.done:
                    efforts[record.cell].add(str(record.effort))
            if isinstance(baseline, Results) and any(
                outcome.undecided for outcome in _outcomes(gate, own, metric, baseline)
            ):
                for then, now in _by_seed(baseline.group(*group.place), own):
                    efforts[now.cell] |= {str(then.effort)} if _lacks_effort(then, now) else set()
    return efforts


def foreseen_misses(
    plan: Results, cells: Iterable[Record], scoring: Mapping[str, Any]
) -> list[Check]:
    """What a gate's baseline rules out for these cells, whatever a run would measure."""
    places, misses = set(map(Place.of, cells)), []
    for number, gate in enumerate(plan.manifest.gates, 1):
        name = _name(gate, number)
        baseline = _baseline(name, gate, plan) if "baseline" in gate else None
        if isinstance(baseline, Check):
            misses.append(baseline)
        elif baseline:
            for place, cell in plan.planned.items():
                if place in places and _matches(gate, cell):
                    obstacle = _foreseen(gate, baseline, plan.groups[place], scoring)
                    misses += [Check(name, str(place), *obstacle)] if obstacle else []
    return misses


def _foreseen(
    gate: Gate, baseline: Results, planned: Group, scoring: Mapping[str, Any]
) -> GateOutcome | None:
    earlier, cell = baseline.group(*planned.place), planned.records[0]
    if not earlier.done:
        return None if cell.optional else _NO_SHARED_SEED
    # Plan against plan, since a record words a threat model as the attack resolved it.
    now = cell | Record.from_dict(scoring) | Record(decided_by="threshold")
    record = earlier.done[0]
    then = baseline.planned[planned.place] | record.only([*scoring, "decided_by"])
    # A class may be named in any case, or come with the model's own threshold.
    is_the_models = now.positive is None and then.threshold is not None
    if is_the_models or str(then.positive).casefold() == str(now.positive).strip().casefold():
        now |= Record(positive=then.positive)
    for metric in Limits(gate.get("metric", cell.metric)).metrics_for(record):
        if difference := _difference(then, now, metric):
            return GateOutcome(False, difference, unusable=True)
        if earlier.by_seed(metric).keys().isdisjoint(each.seed for each in planned.records):
            return _NO_SHARED_SEED
    return None


def _baseline(name: str, gate: Gate, results: Results) -> Results | Check:
    """The gate's baseline, or its miss for want of one."""
    try:
        return Results.load([baseline_folder(results.folder, gate)])
    except InputError as error:
        return Check(name, "baseline", False, str(error).rstrip("."), unusable=True)


def baseline_folder(results: Path, gate: Gate) -> Path:
    return Path(portable((results / gate["baseline"]).resolve()))


def _checks(name: str, gate: Gate, results: Results) -> Iterator[Check]:
    metric = gate.get("metric", results.metric)
    if "radius" in gate:
        yield from _certified_checks(name, gate, results, metric)
        return
    baseline = _baseline(name, gate, results) if "baseline" in gate else None
    if isinstance(baseline, Check):
        yield baseline
        return
    tested = []
    for group in results.groups.values():
        # An adaptive attack that became a transfer must not leave the gate on adaptive ones.
        if not any(_matches(gate, row) for row in (results.planned[group.place], *group.done)):
            continue
        if _cannot_exist(group, gate):
            detail = f"it was skipped ({group.records[0].reason})"
            yield Check(name, str(group.place), True, detail, skipped=True)
        elif outcomes := _outcomes(gate, group, metric, baseline):
            tested.append(group)
            if _is_unlimited_backdoor(group, results):
                outcomes.append(unlimited_backdoor(group.done))
            yield from (Check(name, str(group.place), *outcome) for outcome in outcomes)
    for subject in _untested(gate, tested):
        yield Check(name, subject, False, "it matches no cell that the gate can test")


def _is_unlimited_backdoor(group: Group, results: Results) -> bool:
    """Whether no gate at all limits its success rate."""
    rows = results.planned[group.place], *group.done
    limiting = (gate for gate in results.manifest.gates if _MAX_RATE in gate)
    return rows[0].backdoor and not any(_matches(gate, row) for gate in limiting for row in rows)


def _certified_checks(name: str, gate: Gate, results: Results, metric: str) -> Iterator[Check]:
    """A model that can have no certificate is passed over, unless the gate names it."""
    limits = Limits(metric, gate.get("min_accuracy"), gate.get("max_drop"))
    tested = []
    for group in results.groups.values():
        if group.place.attack or not _matches(gate, results.planned[group.place]):
            continue
        is_plain = group.done and not is_certifiable(group.done[0].model, group.done[0].harden)
        if is_plain or _cannot_exist(group, gate):
            continue
        tested.append(group)
        for radius in gate["radius"]:
            records = [_at_radius(record, radius, metric) for record in group.records]
            outcomes = limits.obstacles(records) or list(limits.outcomes(records))
            yield from (Check(name, f"{group.place} at radius {radius}", *o) for o in outcomes)
    for subject in _untested({key: gate[key] for key in _LISTS if key in gate}, tested):
        yield Check(name, subject, False, "it matches no cell with a certificate")


def _at_radius(record: Record, radius: int, metric: str) -> Record:
    """The clean record with the certified score in its place."""
    if not record.is_ok:
        return record
    certificate = record.certificate or {"certified": []}
    for each in certificate["certified"]:
        if each["radius"] == radius:
            bounds = each.get("scores") or {certificate["metric"]: each["score"]}
            found = {metric: bounds.get(metric), "threat": certificate["threat"]}
            return record | Record.from_dict(found)
    reason = "not certified at this radius: add it to the model's certify"
    return record | Record(record_kind="certificate", status="missing", reason=reason)


def _cannot_exist(group: Group, gate: Gate) -> bool:
    """Skipped by the spec's own design, and not by chance, as for want of memory.

    A gate that names the model or the dataset wants it tested all the same.
    """
    first = group.records[0]
    if any(record.status != "skipped" for record in group.records):
        return False
    if first.optional and "dataset" not in gate:
        return "is optional" in str(first.reason)
    entry = MODELS.builtin.get(str(first.model))
    refuses_evasion = entry is not None and entry.learns_its_graph
    return refuses_evasion and first.threat == "evasion" and "model" not in gate


def _untested(gate: Gate, tested: Sequence[Group]) -> list[str]:
    """What the gate names, but found nothing to test on."""
    if not tested:
        return ["no cell"]
    if "max_drop" in gate and not any(group.place.attack for group in tested):
        return ["max_drop"]
    if "min_flips" in gate and not any(map(_counts_flips, tested)):
        return ["min_flips"]
    if _MAX_RATE in gate and not any(group.records[0].backdoor for group in tested):
        return [_MAX_RATE]
    return [
        f"{key} {entry}"
        for key in _LISTS
        for entry in gate.get(key, ())
        if not any(_matches({key: [entry]}, group.records[0]) for group in tested)
    ]


def _counts_flips(group: Group) -> bool:
    """Whether it is an evasion audit of targets with a copy each, with a result or not."""
    first = group.records[0]
    is_separate = group.place.per_target is not None and "joint" not in first.threat_model
    return is_separate and first.is_audit and first.threat == "evasion"


def _matches(gate: Gate, record: Record) -> bool:
    model = str(record.model)
    names = {
        "dataset": (record.dataset_name, record.dataset),
        "method": (record.attack_name or "clean", record.method or "clean"),
        "model": (record.model_name, model, model.rpartition(":")[2]),
    }
    for key, own in names.items():
        if key in gate and {word.strip().lower() for word in gate[key]}.isdisjoint(
            map(str.lower, own)
        ):
            return False
    if "ratio" in gate and (record.ratio if record.attack_name else 0) not in gate["ratio"]:
        return False
    if any(key in gate and record.value(key) not in gate[key] for key in LISTED_BUDGETS):
        return False
    return all(gate[key] == record.value(key) for key in ("threat", "aim") if key in gate)


def _outcomes(gate: Gate, group: Group, metric: str, baseline: Results | None) -> list[GateOutcome]:
    max_drop = gate.get("max_drop") if group.place.attack else None
    min_flips = gate.get("min_flips") if _counts_flips(group) else None
    allow_unspent = gate.get("allow_unspent", False)
    max_rate = gate.get(_MAX_RATE) if group.records[0].backdoor else None
    limits = Limits(metric, gate.get("min_accuracy"), max_drop, allow_unspent, min_flips, max_rate)
    if not limits and baseline is None:
        return []
    if obstacles := _other_pursuit(group, limits) or limits.obstacles(_as_tested(group)):
        return obstacles
    outcomes = list(limits.outcomes(group.records))
    if baseline is not None:
        earlier = baseline.group(*group.place)
        for name in limits.metrics_for(group.records[0]):
            outcomes.append(_against(earlier, group, name, gate.get("tolerance", 0)))
    return outcomes


def _other_pursuit(group: Group, limits: Limits) -> list[GateOutcome]:
    """An audit's record has every metric, and is the worst case only in the one that it pursued."""
    for record in group.done:
        if record.is_audit and record.metric != (tested := limits.metrics_for(record)[0]):
            detail = (
                f"the audit lowered {record.metric}, so its {tested} is no worst case "
                f"(other-metric). Keep this gate to `method: clean`, or add an audit with "
                f"`params: {{metric: {limits.metric}}}` and name that"
            )
            return [GateOutcome(False, detail)]
    return []


def _as_tested(group: Group) -> list[Record]:
    """Without the warning that is about the metric of the tables."""
    return [
        record | Record(warnings=[w for w in record.warnings if w["code"] != "other-metric"])
        for record in group.records
    ]


def _against(earlier: Group, group: Group, metric: str, tolerance: float) -> GateOutcome:
    for record in earlier.done:
        if difference := _difference(record, group.done[0], metric):
            return GateOutcome(False, difference)
    before, now = earlier.by_seed(metric), group.by_seed(metric)
    seeds = now.keys() & before.keys()
    if not seeds:
        return _NO_SHARED_SEED
    pairs = [pair for pair in _by_seed(earlier, group) if pair[0].seed in seeds]
    if any(each["code"] == soundness.CUT_SHORT["code"] for each in earlier.doubts):
        return GateOutcome(False, "a time limit cut the baseline short. Run it to its end")
    if any(_lacks_effort(*pair) for pair in pairs):
        detail = "the audit has not had the baseline's effort yet, so the gate is undecided"
        return GateOutcome(False, f"{detail}. Run it again to go on", undecided=True)
    change = statistics.fmean(_change(*pair, metric) for pair in pairs)
    detail = (
        f"{metric} is {change:+.4f} from the baseline over {len(seeds)} seeds, "
        f"and may fall by {tolerance:g}"
    )
    cuts = [threshold_of(each.done[0], metric) for each in (earlier, group)]
    if cuts[0] != cuts[1]:
        then, at = (f"{cut:.4g}" if cut else "none" for cut in cuts)
        detail += f" (its threshold was {then}, and is {at})"
    has_held, first = change >= -tolerance - ROUNDING, pairs[0][0]
    if not has_held and first.audit_suite != pairs[0][1].audit_suite:
        detail += f". The baseline is from suite {first.audit_suite}, so run it again"
    return GateOutcome(has_held, detail)


def _by_seed(earlier: Group, group: Group) -> list[tuple[Record, Record]]:
    old = {record.seed: record for record in earlier.done}
    return [(old[record.seed], record) for record in group.done if record.seed in old]


def _at_effort(now: Record, effort: str | None) -> Record:
    """The audit's doublings at that effort."""
    return now if effort == now.effort else Record.from_dict(now.other_efforts.get(str(effort), {}))


def _lacks_effort(then: Record, now: Record) -> bool:
    """Whether an audit has yet to do the work that its baseline did."""
    if not (then.doublings and now.doublings) or then.audit_suite != now.audit_suite:
        return False
    alike = _at_effort(now, then.effort)
    return len(alike.doublings) < len(then.doublings) and not alike.at_cap


def _change(then: Record, now: Record, metric: str) -> float:
    """Of two audits, at the baseline's effort and after as many rounds."""
    rounds = _at_effort(now, then.effort).doublings[: len(then.doublings)]
    if not rounds or then.audit_suite != now.audit_suite:
        return now.measured(metric) - then.measured(metric)
    return rounds[-1][metric] - then.doublings[-1][metric]


def _difference(then: Record, now: Record, metric: str) -> str | None:
    """Why a baseline's figure is not the same figure."""

    def attacker(record: Record) -> tuple[Any, ...]:
        """A record may state a default that an older one left unsaid."""
        return record.method, record.threat, {"controlled_direction": "both", **record.threat_model}

    if attacker(then) != attacker(now):
        return "the baseline has another method or threat model under this name"
    for key in ("positive", "at_precision"):  # but a threshold belongs to each model
        if then.value(key) != now.value(key):
            values = f"{then.value(key) or 'none'}, not {now.value(key) or 'none'}"
            return f"the baseline has another {key} ({values}). Run it again with this one"
    if then.threshold and threshold_of(now, metric) and not threshold_of(then, metric):
        return f"the baseline's {metric} ignored the threshold. Run its spec again"
    return None
