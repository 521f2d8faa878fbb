"""Gates: limits that decide the exit status, and pass only what was really measured."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphrobust.graphs.threat_model import SUCCESS_RATE, TARGET_ACCURACY
from graphrobust.metrics.metric import HITS, OF_LINKS, OF_ONE_CLASS, OF_THE_RANKING
from graphrobust.support.errors import InputError
from graphrobust.support.options import ALLOW_UNSPENT, GATES, MAX_SUCCESS_RATE, MIN_FLIPS
from graphrobust.verdicts import soundness
from graphrobust.verdicts.audit_end import MARGIN
from graphrobust.verdicts.record_keys import Json
from graphrobust.verdicts.records import Record

ROUNDING = 1e-12  # 0.9 - 0.8 must not miss a limit of 0.1
_MOST_NAMED = 5
_UNREACHED = "no adaptive attack reached the model"
_UNDECIDED = "the gate is undecided"


class GateOutcome(NamedTuple):
    """Whether one limit was kept, and the facts.

    `unusable` marks a gate on a figure that cannot exist, which is bad input. An `undecided` one is
    missed, since its figure keeps the limit only by less than more effort may gain.
    """

    passed: bool
    detail: str
    unusable: bool = False
    undecided: bool = False


@dataclass(frozen=True)
class Limits:
    """The limits of one gate.

    They hold for the mean of `metric` over records that differ only in their seed.

    An attack on targets is tested on `target_accuracy`: in place of accuracy, and beside any other
    metric, which the untouched nodes could hold up. `min_flips` holds for each target of each
    record, and not for a mean. A backdoor is meant to keep every metric up, so it passes only
    where its success rate is limited too.
    """

    metric: str = "accuracy"
    min_accuracy: float | None = None
    max_drop: float | None = None
    allow_unspent: bool = False
    min_flips: int | None = None
    max_attack_success_rate: float | None = None

    def __post_init__(self) -> None:
        for option in (*GATES, ALLOW_UNSPENT, MIN_FLIPS, MAX_SUCCESS_RATE):
            if (given := getattr(self, option.name)) is not None:
                object.__setattr__(self, option.name, option.check(given))

    def __bool__(self) -> bool:
        limits = self.min_accuracy, self.max_drop, self.min_flips, self.max_attack_success_rate
        return any(each is not None for each in limits)

    def metrics_for(self, record: Record) -> list[str]:
        """Those that are tested. The first is the record's `metric`."""
        if not record.targets:
            return [self.metric]
        return [
            name for name in dict.fromkeys([self.metric, TARGET_ACCURACY]) if name != "accuracy"
        ]

    def applied(self, record: Record) -> Record:
        """A single record, with the gate's keys."""
        metric = self.metrics_for(record)[0]
        record = record.with_draws_in(metric)
        if not self:
            return (record | Record(metric=metric, passed=None)).respelt()
        outcomes = self.obstacles([record]) or list(self.outcomes([record]))
        if record.backdoor and self.max_attack_success_rate is None:
            outcomes.append(unlimited_backdoor([record]))
        for outcome in outcomes:
            if outcome.unusable:
                raise InputError(f"A gate cannot test {subject_of(record)}: {outcome.detail}.")
        missed = [outcome.detail for outcome in outcomes if not outcome.passed]
        return (record | Record(metric=metric, passed=not missed, missed=missed)).respelt()

    def unmeasured(self, record: Record) -> Record:
        """The record as it stands if the work fails."""
        if self and record.status == "skipped":
            raise InputError(f"A gate cannot test a skipped record ({record.reason}).")
        passed = False if self else None
        return record | Record(accuracy=None, clean_accuracy=None, passed=passed)

    def obstacles(self, records: Sequence[Record]) -> list[GateOutcome]:
        """Why these records are no evidence. Only without any can their scores be tested."""
        if undone := [record for record in records if not record.is_ok]:
            counted = f"{len(undone)} of its {len(records)} seeds have no result"
            first = undone[0]
            why = first.reason if first.record_kind == "certificate" else first.status
            return [GateOutcome(False, f"{counted} ({why})")]
        found = (obstacle for record in records for obstacle in self._obstacles(record))
        return list(dict.fromkeys(found))

    def wants_more(self, records: Sequence[Record]) -> bool:
        """Whether more effort may change the verdict. A limit that is missed stays missed."""
        return not self.obstacles(records) and is_open(list(self.outcomes(records)))

    def outcomes(self, records: Sequence[Record]) -> Iterator[GateOutcome]:
        for metric in self.metrics_for(records[0]):
            yield from self._outcomes(records, metric)
        if (most := self.max_attack_success_rate) is not None:
            rate = statistics.fmean(record.measured(SUCCESS_RATE) for record in records)
            detail = f"{SUCCESS_RATE} is {rate:.4f}, and may be no more than {most:g}"
            yield GateOutcome(rate <= most + ROUNDING, detail)
        if self.min_flips is not None:
            targets = [target for record in records for target in record.fewest_flips]
            outcome = GateOutcome(*needs_flips(targets, self.min_flips))
            if outcome.passed and any(_may_turn_one(each, self.min_flips) for each in records):
                outcome = _undecided(outcome.detail, "turn one", records)
            yield outcome

    def _outcomes(self, records: Sequence[Record], metric: str) -> Iterator[GateOutcome]:
        mean = statistics.fmean(record.lasting(metric) for record in records)
        reach = statistics.fmean(record.within_reach.get(metric, 0) for record in records)

        def with_room(room: float, detail: str) -> GateOutcome:
            if room < -ROUNDING or room >= reach - ROUNDING:
                return GateOutcome(room >= -ROUNDING, detail)
            return _undecided(detail, f"lower the score by {reach:.4f}", records)

        if (least := self.min_accuracy) is not None:
            detail = f"{metric} is {mean:.4f}, and may be no less than {least:g}"
            yield with_room(mean - least, detail)
        if (most := self.max_drop) is not None:
            drop = statistics.fmean(record.measured(f"clean_{metric}") for record in records) - mean
            detail = f"the drop in {metric} is {drop:.4f}, and may be no more than {most:g}"
            yield with_room(most - drop, detail)

    def _obstacles(self, record: Record) -> Iterator[GateOutcome]:
        if fault := self._fault(record):
            yield GateOutcome(False, fault, unusable=True)
            return
        if record.unspent and not self.allow_unspent:
            yield GateOutcome(
                False,
                "the attack left over a tenth of its budget unspent. To accept that, "
                "add --allow-unspent",
            )
        doubts = soundness.against_the_figure(record)
        for each in doubts:
            is_obstacle = each["code"] in soundness.OBSTACLES
            lead = _UNREACHED if is_obstacle else "the figure is no evidence"
            lead = _UNDECIDED if each["code"] == soundness.CUT_SHORT["code"] else lead
            yield GateOutcome(
                False, f"{lead} ({each['code']}). {each['message'].removesuffix('.')}"
            )
        if not doubts and soundness.is_unreached(record):
            yield GateOutcome(False, _UNREACHED)
        if self.max_drop is not None and _has_nothing_to_lose(record, self.metrics_for(record)[0]):
            yield GateOutcome(
                False,
                "on the clean graph the model is no better than chance (balanced accuracy "
                f"{record.clean_balanced_accuracy:.3f}), so a small drop shows nothing. Check "
                "its training, or that its weights and the graph number the classes alike",
            )
        elif self.metric == "recall" and record.at_chance and record.clean_recall:
            yield GateOutcome(
                False,
                "on the clean graph the model flags other nodes as readily as those of the class "
                f"'{record.positive}', so its recall shows nothing. Raise its threshold",
            )

    def _fault(self, record: Record) -> str | None:
        if record.default_graph:
            return (
                "this is the built-in graph that `attack` uses when it is given none: "
                "name a graph, or add `-` after `attack`"
            )
        if record.ratio and record.budget == 0:
            return "its ratio is less than one flip. Raise it"
        if record.labels_allowed == 0 and (record.label_budget or not record.budget):
            return "its label budget is less than one label. Raise it"
        if self.max_attack_success_rate is not None and record.attack_success_rate is None:
            needs = "test nodes of another class" if record.backdoor else "--method backdoor"
            return f"it has no {SUCCESS_RATE}, which needs {needs}"
        is_empty = record.budget == 0 and record.edits is None and not record.labels_allowed
        if is_empty and record.ratio is None and record.flips_per_target != 0:
            return "its threat model allows no flip. Raise the nodes' budgets"
        if self.min_flips is not None and not (record.fewest_flips or record.cut_short):
            return "the audit has no fewest flips for its targets, since an attack was skipped"
        metric = self.metrics_for(record)[0]
        if record.score(metric) is None and record.targets:
            return f"it has no {metric} on its targets. Test accuracy, or the recall of their class"
        if record.score(metric) is None and metric in OF_LINKS:
            needs = f"{HITS.get(metric, 1)} test pairs without a link. Generate more --negatives"
            needs = needs if record.task == "link" else "a graph of --task link"
            return f"it has no {metric}, which needs {needs}"
        if record.score(metric) is None:
            needs = "its class" if metric in OF_ONE_CLASS else "exactly two classes"
            return f"it has no {metric}, which needs {needs} among the test nodes"
        if self.max_drop is not None and not record.threat:
            return "there is no drop to test. Add an `attack` stage"
        if self.max_drop is not None and record.clean_score(metric) is None:
            return "there is no clean score to take a drop from. Train without --no-clean-twin"
        return None


def unlimited_backdoor(records: Sequence[Record]) -> GateOutcome:
    """The miss of gates that test a backdoor only by the scores that it leaves alone."""
    rates = [each.attack_success_rate for each in records if each.attack_success_rate is not None]
    rate = f" of {statistics.fmean(rates):.4f}" if rates else ""
    return GateOutcome(
        False,
        f"a backdoor is meant to keep the scores up, and no gate limits its {SUCCESS_RATE}{rate}. "
        "Add --max-attack-success-rate",
    )


def is_open(outcomes: Sequence[GateOutcome]) -> bool:
    """Whether a gate is missed only for want of effort."""
    missed = [outcome for outcome in outcomes if not outcome.passed]
    return bool(missed) and all(outcome.undecided for outcome in missed)


def _undecided(detail: str, harm: str, records: Sequence[Record]) -> GateOutcome:
    remedy = "Run the audit with this gate, and it goes on"
    if any(record.cut_short for record in records):
        remedy = "Run the audit again to go on, or raise --time-limit"
    elif all(record.at_cap for record in records):
        remedy = "The audit has reached its cap, so leave more room to the limit"
    detail = f"{detail}, but more effort may {harm}, so {_UNDECIDED}. {remedy}"
    return GateOutcome(False, detail, undecided=True)


def _may_turn_one(record: Record, least: int) -> bool:
    """Whether more effort may turn a target with fewer than `least` flips.

    No count falls while the gate holds, so it is the targets' least margin that shows the gains.
    """
    budget = record.flips_per_target
    if not record.doublings or (isinstance(budget, int) and budget < least - 1) or least == 1:
        return False
    if budget == least - 1 and MARGIN in record.within_reach:
        return record.within_reach[MARGIN] >= record.doublings[-1][MARGIN]
    is_near = budget == least - 1 or any(each["flips"] == least for each in record.fewest_flips)
    return is_near and not record.at_cap


def _has_nothing_to_lose(record: Record, metric: str) -> bool:
    """A model of links may rank them well, and yet have no score at which it says no."""
    is_ranked = record.task == "link" and metric in OF_THE_RANKING
    at_chance = (record.clean_roc_auc or 0) <= 0.5 if is_ranked else record.at_chance
    return bool(at_chance) or record.clean_score(metric) == 0


def subject_of(record: Record) -> str:
    """The experiment that a record tells of, in a few words."""
    attack = ""
    if record.record_kind == "certificate":
        attack = f" certified at radius {record.radius} ({record.threat})"
    elif record.threat:
        attack = f" under {record.method or 'attack'} {record.strength} ({record.threat})"
    return f"{record.model} on {record.dataset}{attack}, seed {record.train_seed}"


def needs_flips(targets: Sequence[Json], least: int) -> tuple[bool, str]:
    """Whether each target that was right held against fewer than `least` flips, and the facts."""
    right = [target for target in targets if target["right"]]
    if not right:
        return False, "every target is wrong without an attack"
    of_all = f"of the {len(right):,} targets that were right"
    turned = [target for target in right if target["flips"] is not None]
    if cheap := sorted((t for t in turned if t["flips"] < least), key=lambda t: t["flips"]):
        named = [f"{target['id']} with {target['flips']}" for target in cheap[:_MOST_NAMED]]
        some = ", ".join(named) + ", …" * (len(cheap) > _MOST_NAMED)
        return False, f"{len(cheap):,} {of_all} turn with fewer than {least} flips ({some})"
    if untried := [t for t in right if t["flips"] is None and t["budget"] < least - 1]:
        remedy = "Raise the flips per target"
        return False, f"{len(untried):,} {of_all} were not tried with {least - 1} flips. {remedy}"
    return True, f"none {of_all} turned with fewer than {least} flips"
