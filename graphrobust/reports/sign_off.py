"""The verdict on a gated audit of one model, in words for whoever signs it off."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphrobust.graphs.items import NOUNS
from graphrobust.graphs.threat_model import CLASS, LISTED, TYPE, Words, caption
from graphrobust.metrics.metric import mlp_in
from graphrobust.reports.audit import budget_of
from graphrobust.reports.captions import metric_title
from graphrobust.runner.results import Panel, Results
from graphrobust.runner.spec_gates import Check
from graphrobust.verdicts import soundness
from graphrobust.verdicts.records import Record

# The words of a threat model that get a sentence. Any other is listed as it was given.
_TOLD = {"controlled", "controlled_budget", "flips", "flips_per_target", "joint", "edge_values"}
_TOLD |= {"target_nodes", "feature_budget", "new_nodes", "new_nodes_only", "local_budget"}
_VERBS = {"both": "add or remove", "add": "add", "remove": "remove"}


class Bar(NamedTuple):
    """One score of the figure. `role` is "clean", "attacked" or "floor"."""

    label: str
    score: float
    role: str


@dataclass(frozen=True)
class Account:
    """One audit on one dataset: a heading and a text for each of its `facts`, and a figure."""

    setting: str
    facts: list[tuple[str, str]]
    measure: str
    bars: list[Bar]


@dataclass(frozen=True)
class SignOff:
    """It has `passed` only if every gate did, and all the work was done."""

    passed: bool
    headline: str
    misses: list[str]
    accounts: list[Account]


def sign_off(
    results: Results, checks: Sequence[Check], is_whole: bool, shown: Callable[[str], str]
) -> SignOff | None:
    """None unless these are the gates of one model, which was audited."""
    audits = [panel for panel in results.panels if panel.planned.is_audit]
    made = [check for check in checks if not check.skipped]
    is_audited = any(cell.is_audit for cell in results.manifest.cells)
    if len(results.models) != 1 or not (is_audited and made):
        return None
    model, missed = shown(results.models[0]), [check for check in made if not check.passed]
    gates, lost = ({check.gate for check in each} for each in (made, missed))
    of_all = "its gate" if len(gates) == 1 else f"{len(lost) or 'all'} of its {len(gates)} gates"
    headline = f"Passed: {model} keeps {of_all}."
    if missed:
        headline = f"Not passed: {model} misses {of_all}."
    elif not is_whole:
        headline = f"Not passed: some of the work on {model} has no result."
    misses = [f"{check.gate}: {check.detail}." for check in missed]
    accounts = [_of_panel(panel, shown) for panel in audits if panel.done]
    return SignOff(is_whole and not missed, headline, [*dict.fromkeys(misses)], accounts)


def sign_off_audit(worst_cases: Sequence[Record]) -> SignOff:
    """Of an audit outside a spec. Its records rise by budget, and have been through the gate."""
    first, passed = worst_cases[0], all(case.passed for case in worst_cases)
    headline = f"Passed: {first.model} keeps" if passed else f"Not passed: {first.model} misses"
    misses = [f"At {budget_of(case)}: {miss}." for case in worst_cases for miss in case.missed]
    has_floor = "feature_budget" not in first.threat_model
    account = _account(f"{first.dataset}, audit", [[case] for case in worst_cases], has_floor)
    return SignOff(passed, f"{headline} its gate.", misses, [account])


def _of_panel(panel: Panel, shown: Callable[[str], str]) -> Account:
    groups = sorted(panel.groups, key=lambda group: group.place.size.order)
    setting = f"{shown(panel.dataset)}, {shown(panel.attack or '')}"
    return _account(setting, [each.done for each in groups if each.done], not panel.edits_features)


def _account(setting: str, by_budget: Sequence[Sequence[Record]], has_floor: bool) -> Account:
    """The words are about the largest budget, and the figure has them all."""
    records, metric = by_budget[-1], by_budget[-1][0].metric
    facts = {
        "What the attacker may do": " ".join(_powers(records[0])),
        "What is caught" if metric == "recall" else "The score": " ".join(_outcome(records)),
        "False alarms": _precision(records),
        "What the attack did": " ".join(_deeds(records)),
        "How sure this is": " ".join(_sureness(records)),
    }
    bars = [Bar("Without an attack", _mean(records, f"clean_{metric}") or 0, "clean")]
    for own in by_budget:
        at = f", at {budget_of(own[0])}" * (len(by_budget) > 1)
        bars.append(Bar(f"Under attack{at}", _mean(own, metric) or 0, "attacked"))
    floor = _mean(records, "mlp_score")
    if floor is not None and has_floor:
        bars.append(Bar(f"Ignoring the edges: {mlp_in(metric)}", floor, "floor"))
    told = [(heading, text) for heading, text in facts.items() if text]
    return Account(setting, told, metric_title(metric, records), bars)


def _mean(records: Sequence[Record], key: str) -> float | None:
    values = [record.value(key) for record in records]
    return None if None in values else statistics.fmean(values)


def _counted(count: float, noun: str) -> str:
    return f"{round(count):,} {noun}{'s' * (round(count) != 1)}"


def _nodes_named(word: str) -> str:
    for prefix in (CLASS, TYPE):
        if word.startswith(prefix):
            return f"nodes of the {prefix[:-1]} '{word.removeprefix(prefix)}'"
    return "listed nodes" if word == LISTED else f"nodes in {word}"


def _powers(record: Record) -> Iterator[str]:
    words: Words = record.threat_model
    when = "before the model is trained" if record.threat == "poisoning" else "after training"
    yield f"It acts {when}, and knows the model and the whole graph."
    if "controlled" in words:
        yield f"It controls the {_nodes_named(words['controlled'])}."
    if record.budget:
        yield f"It may {_VERBS[words.get('flips', 'both')]} {' and '.join(_limits(record))}."
    if count := words.get("new_nodes"):
        only = ", and changes no edge among the others" * ("new_nodes_only" in words)
        yield f"It may create {_counted(count, 'node')}{only}."
    if count := words.get("feature_budget"):
        yield f"It may edit {_counted(count, 'feature')} of each node that it controls."
    if record.targets:
        yield f"It aims at {_counted(record.targets, 'chosen target')}."
    if rest := caption({word: words[word] for word in words.keys() - _TOLD}):
        yield f"Further rules: {rest}."


def _limits(record: Record) -> Iterator[str]:
    words, subject = record.threat_model, "graph" if record.task == "graph" else "target"
    if each := words.get("controlled_budget"):
        yield f"up to {_counted(each, 'edge')} at each of them"
    if record.flips_per_target == "degree":
        yield "two edges more than its degree for each target"
    elif isinstance(record.flips_per_target, int):
        yield f"up to {_counted(record.flips_per_target, 'edge')} for each {subject}"
    if isinstance(local := words.get("local_budget"), float):
        yield f"edges up to {local:.0%} of any node's degree"
    elif local is not None:
        yield f"up to {_counted(local, 'edge')} at any node"
    if record.ratio and record.task == "graph":
        yield f"up to {100 * record.ratio:g}% of each graph's edges, rounded down"
    elif record.ratio or not (each or local is not None or record.flips_per_target):
        yield f"up to {_counted(record.budget or 0, 'edge')} in all"


def _outcome(records: Sequence[Record]) -> Iterator[str]:
    first, metric = records[0], records[0].metric
    before, after = (_mean(records, key) or 0 for key in (f"clean_{metric}", metric))
    if first.positive is not None and (count := _mean(records, "positives")):
        caught = [_mean(records, key) or 0 for key in ("clean_recall", "recall")]
        attack = "the worst one found"
        if metric != "recall":
            attack = "this attack, though one that is aimed at that count may leave fewer"
        noun = "target" if first.targets else f"test {NOUNS[first.task]}"
        yield (
            f"Of the {_counted(count, noun)} of the class '{first.positive}', the model catches "
            f"{round(count * caught[0]):,} ({caught[0]:.1%}) without an attack, and "
            f"{round(count * caught[1]):,} ({caught[1]:.1%}) under {attack}."
        )
    if metric != "recall" or not first.positives:
        name = metric.replace("_", " ")
        yield f"Its {name} is {before:.1%} without an attack, and {after:.1%} under the worst."
    if (mean := _mean(records, "draw_mean")) is not None:
        yield f"The model is random: over fresh draws of its noise, that attack leaves {mean:.1%}."
    if len(records) > 1:
        yield f"These are means over {len(records)} seeds."


def _precision(records: Sequence[Record]) -> str:
    before, after = _mean(records, "clean_precision"), _mean(records, "precision")
    if before is None:
        return ""
    text = f"Without an attack, {before:.1%} of what it flags is of that class: its precision."
    if after is None:
        return text
    is_aimed = records[0].metric == "precision"
    caveat = "" if is_aimed else ", which did not try to frame anyone"
    return f"{text} That is {after:.1%} under this attack{caveat}."


def _deeds(records: Sequence[Record]) -> Iterator[str]:
    first = records[0]
    if all(record.drop(record.metric) <= 0 for record in records):
        yield "None of the attacks lowered the score."
        return
    amounts = {"added": "edge", "removed": "edge", "injected": "node", "edits": "feature"}
    verbs = {"injected": "created", "edits": "edited"}
    done = [
        f"{verbs.get(key, key)} {_counted(count, noun)}"
        for key, noun in amounts.items()
        if (count := statistics.fmean(record.value(key) or 0 for record in records))
    ]
    yield f"The strongest, {first.worst_attack}, {' and '.join(done) or 'changed the graph'}."
    flips = first.damage and first.damage["flips"]
    if flips and flips["between_strangers"] >= 0.5:
        yield (
            f"{flips['between_strangers']:.0%} of its changes link nodes that have no neighbour "
            "in common."
        )


def _sureness(records: Sequence[Record]) -> Iterator[str]:
    if all(each.rising_class and soundness.is_immune(each) for each in records):
        yield (
            "By the model's form, no added edge or node can lower this recall. A stronger attack "
            "may exist outside these rules: one that removes edges or moves the features."
        )
    else:
        yield "This is the worst attack that was found, and a stronger one may exist."
    if any(record.levelled_off is False for record in records):
        yield "The audit has not shown that it is at its end, so more effort may lower this."
    doubts = (each for record in records for each in soundness.against_the_figure(record))
    yield from dict.fromkeys(each["message"] for each in doubts if each["code"] != "other-metric")
