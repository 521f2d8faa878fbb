"""An audit's outcome: the worst case at each budget, and the signs that it is too good to trust."""

import statistics
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from graphrobust.analysis.statistics import rauc
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.unspent_budget import FEWEST
from graphrobust.graphs.threat_model import budget_label
from graphrobust.support.errors import InputError, NotApplicableError, WorkError
from graphrobust.verdicts import soundness
from graphrobust.verdicts.audit_suite import SUITE_NUMBER, Suite
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.grid import Budget, grouped
from graphrobust.verdicts.record_keys import Doubt, Json, ScoreKeys, keys_of
from graphrobust.verdicts.records import Record, without

_AVERAGED = (*(key.name for key in keys_of(ScoreKeys)), "val_accuracy")
_OF_THE_THREAT = ("ratio", "flips_per_target", "threat_model")


class Findings:
    """What an audit's records come to: the model's clean cell, the MLP's, and then the attacks'.

    `left_out` names the members that could not honour the threat model.
    """

    def __init__(
        self, records: Sequence[Record], suite: Suite, metric: str, left_out: Sequence[str] = ()
    ) -> None:
        self.threat = suite.threat
        self.clean, self._floor, *attacked = (
            _over_fits(records) if self.threat == "poisoning" else records
        )
        self.budgets = sorted(set(map(size_of, attacked)), key=attrgetter("order"))
        self.done = [_as_it_ran(record) for record in attacked if record.is_ok]
        self._suite = suite
        self._left_out = list(left_out)
        self._planned = {size_of(record): record for record in attacked}
        self._skipped = [record for record in attacked if record.status == "skipped"]
        # Each target's worst attack is put together from the members', so it is no evidence.
        self._members = [record for record in self.done if record.method != FEWEST]
        self._adaptive = [record for record in self._members if record.aim == "adaptive"]
        self._transferred = [record for record in self._members if record.aim != "adaptive"]
        if self.clean.status == "skipped":
            raise NotApplicableError(self.clean.reason)
        if failed := [record for record in records if record.status == "failed"]:
            raise WorkError(f"The audit is incomplete: {failed[0].reason}")
        if not self.done:
            raise NotApplicableError(self._skipped[0].reason)
        self.threat_model = self.done[0].threat_model
        self.has_targets = "target_nodes" in self.threat_model
        self._metrics = Limits(metric).metrics_for(self.done[0])
        self.metric = self._metrics[0]
        # Only an attacked graph names the targets.
        self._unattacked = f"clean_{self.metric}" if self.has_targets else self.metric
        clean_score = (self.done[0] if self.has_targets else self.clean).score(self._unattacked)
        if clean_score is None:
            raise InputError(f"The test nodes' labels leave {metric} undefined. Choose another.")
        self.clean_score = clean_score

    @property
    def floor(self) -> float | None:
        """The MLP's score, without any attack."""
        return self._floor.score(self._unattacked)

    @property
    def edgeless(self) -> float | None:
        """The model's own score without any edge."""
        return self._edgeless_scores.get(self.metric)

    @cached_property
    def worst_cases(self) -> list[Record]:
        """For each budget, the record of the strongest attack within it."""
        shared = _target_fields(self.done) | Record(
            record_kind="audit",
            threat=self.threat,
            audit_suite=SUITE_NUMBER,
            effort=self._suite.effort,
            metric=self.metric,
            mlp_accuracy=self._floor.score("clean_accuracy" if self.has_targets else "accuracy"),
            mlp_score=self.floor,
            edgeless_accuracy=self._edgeless_scores.get("accuracy"),
            edgeless_scores=self._edgeless_scores or None,
            edgeless_score=self.edgeless,
            rauc=self._area(self.done),
            rauc_transfer=self._area(self._transferred),
            warnings=self._doubts(),
            left_out=self._left_out,
            model_calls=self._model_calls,
        )
        return [self._worst_within(budget) | shared for budget in self.budgets]

    def lowest(self, records: Sequence[Record]) -> dict[float, float]:
        """The curve of these attacks from the clean score on, at the budgets that are numbers."""
        by_amount = grouped(records, lambda record: size_of(record).amount)
        amounts = sorted(amount for amount in by_amount if amount is not None)
        scores = {
            amount: min(r.measured(self.metric) for r in by_amount[amount]) for amount in amounts
        }
        return {0: self.clean_score, **scores}

    @property
    def _edgeless_scores(self) -> dict[str, float | None]:
        return self.done[0].edgeless_scores or {}

    @property
    def _model_calls(self) -> int:
        """The fewest flips count every attack's calls, also at budgets that have no record."""
        fewest = [record for record in self.done if record.method == FEWEST]
        return sum(record.model_calls or 0 for record in fewest[:1] or self._members)

    def _worst_within(self, budget: Budget) -> Record:
        within = [record for record in self.done if size_of(record).within(budget)]
        # Of equals the last is named, which for targets is the graph with the fewest flips.
        candidates = within[::-1]
        if not self.has_targets:
            candidates = [*within, self.clean | Record(accuracy_drop=0.0, damage=None)]
        worst = min(candidates, key=lambda record: [*map(record.measured, self._metrics)])
        here = [record for record in self._members if size_of(record) == budget]
        searches = [r.levelled_off for r in here if r.levelled_off is not None]
        transfers = [
            r.measured(self.metric) for r in self._transferred if size_of(r).within(budget)
        ]
        found = Record(
            attack_ratio=worst.ratio,
            worst_attack=worst.attack_name,
            transfer_score=min([self.clean_score, *transfers]),
            unspent=self._is_unspent(budget),
            reached=self._is_reachable and any(record.reached for record in here),
            levelled_off=all(searches) if searches else None,
        )
        asked = here[0] if here else self._planned[budget]
        # A gate tests each of these, and the attack that is worst in one may spare the other.
        lowest = {name: min(each.measured(name) for each in candidates) for name in self._metrics}
        return worst | Record.from_dict(lowest) | asked.only(_OF_THE_THREAT) | found

    @property
    def _is_reachable(self) -> bool:
        codes = {each["code"] for record in self._members for each in record.warnings}
        return codes.isdisjoint(soundness.UNREACHABLE)

    def _is_unspent(self, budget: Budget) -> bool:
        """Random flips that use up the budget say nothing for an adaptive attack that did not."""
        here = [record for record in self._members if size_of(record) == budget]
        adaptive = [record for record in here if record.aim == "adaptive"]
        return all(record.unspent for record in adaptive or here)

    def _area(self, records: Sequence[Record]) -> float | None:
        """An MLP is the floor only for flips, and the area is over ratios."""
        has_floor = self.floor is not None and "feature_budget" not in self.threat_model
        if self.has_targets or not has_floor or not self.budgets[0].ratio:
            return None
        return rauc(self.lowest(records), self.floor or 0)

    def _doubts(self) -> list[Doubt]:
        # A member's obstacles are the audit's only if no other member got past them.
        reached = any(record.reached for record in self._adaptive)
        passing = ["budget-unspent", *(["no-gradient", "wrong-gradients"] if reached else [])]
        stored = [each for record in (self.clean, *self._members) for each in record.warnings]
        doubts = [each for each in stored if each["code"] not in passing]
        is_explained = any(each["code"] in soundness.OBSTACLES for each in doubts)
        if not self._adaptive or (self.threat == "poisoning" and not reached and not is_explained):
            doubts += soundness.of_aim(self.done[0] | Record(aim="transfer"))
        for budget in self.budgets:
            doubts += self._doubts_at(budget)
        if not self.has_targets:
            doubts += soundness.of_floor(self.clean, self.floor, self.metric)
        for record in self._skipped:
            message = f"An attack was skipped. {record.reason}"
            is_transfer = record.aim == "transfer" and record.method in ATTACKS.builtin
            code = "transfer-skipped" if is_transfer else "attack-skipped"
            doubts.append(soundness.doubt(code, message))
        return soundness.distinct(doubts)

    def _doubts_at(self, budget: Budget) -> list[Doubt]:
        doubts = []
        adaptive = [record for record in self._adaptive if size_of(record) == budget]
        if adaptive:
            strongest = min(adaptive, key=lambda record: record.measured(self.metric))
            rivals = [record for record in self._members if size_of(record).within(budget)]
            doubts += soundness.of_comparison(strongest, rivals, self.metric, in_audit=True)
        if self._is_unspent(budget):
            which = "adaptive attack" if adaptive else "attack"
            label = budget_label(budget.ratio or None, budget.per_target)
            message = f"No {which} made nine tenths of its changes at {label}."
            doubts.append(soundness.doubt("budget-unspent", message))
        return doubts


def _as_it_ran(record: Record) -> Record:
    """An attack that could not be aimed at the model must not go by the name of an adaptive one."""
    if record.aim != "transfer":
        return record
    return record | Record(attack_name=str(record.attack_name).replace("(adaptive", "(transfer"))


def size_of(record: Record) -> Budget:
    return Budget(record.ratio or 0, record.flips_per_target)


def _over_fits(records: Sequence[Record]) -> list[Record]:
    """One record for each attacked graph, with the means of its fits' scores."""

    def subject(record: Record) -> tuple[Any, ...]:
        budget = record.ratio, record.flips_per_target
        return record.model_name, record.attack_name, budget

    return [_mean_of(fits) for fits in grouped(records, subject).values()]


def _mean_of(fits: Sequence[Record]) -> Record:
    if undone := [fit for fit in fits if not fit.is_ok]:
        return min(undone, key=lambda fit: fit.status != "failed")
    first, means = fits[0], {}
    for key in filter(first.has, _AVERAGED):
        values = [fit.value(key) for fit in fits]
        means[key] = None if None in values else statistics.fmean(values)
    # The search is aimed at the trained model, and takes no account of the training that follows.
    is_blind_to_training = first.method == "search"
    over_all = Record(
        seed=first.seed if first.audit_seed is None else first.audit_seed,
        train_seeds=[fit.train_seed for fit in fits if fit.train_seed is not None],
        warnings=soundness.distinct([each for fit in fits for each in fit.warnings]),
        at_chance=any(fit.at_chance for fit in fits),
        reached=not is_blind_to_training and all(fit.reached for fit in fits),
    )
    return first.without(["audit_seed"]) | Record.from_dict(means) | over_all


def _target_fields(records: Sequence[Record]) -> Record:
    """Each target's fewest flips over all budgets. None unless each had its own copy."""
    lists = [record.fewest_flips for record in records if record.fewest_flips]
    if not lists:
        return Record()
    fewest = [_over_budgets(rows) for rows in zip(*lists, strict=True)]
    certificate = next((r.certificate for r in records if r.certificate), None)
    fields = Record(fewest_flips=fewest, flips_by_degree=_by_degree(fewest))
    if certificate:
        for target, radius in zip(fewest, certificate["radii"], strict=True):
            target["certified"] = radius
        fields |= Record(
            certificate={**without(certificate, ["radii"]), "certified": _shares(fewest)}
        )
    return fields


def _shares(fewest: Sequence[Json]) -> list[Json]:
    """Of the targets that surely stay right, at each count of flips within the audit's budget."""
    radii = [-1 if target["certified"] is None else target["certified"] for target in fewest]
    most = max(target["budget"] for target in fewest)
    return [
        {"radius": count, "score": sum(radius >= count for radius in radii) / len(radii)}
        for count in range(most + 1)
    ]


def _over_budgets(rows: Sequence[Json]) -> Json:
    counts = [row["flips"] for row in rows if row["flips"] is not None]
    budget = max(row["budget"] for row in rows)
    return {**rows[0], "flips": min(counts, default=None), "budget": budget}


def _by_degree(fewest: Sequence[Json]) -> list[Json]:
    """Of the targets that were right. A median is None if it lies among those that held."""
    from graphrobust.analysis.damage import degree_band

    right = sorted((row for row in fewest if row["right"]), key=lambda row: row["degree"])
    bands = []
    for band, rows in grouped(right, lambda row: degree_band(row["degree"])).items():
        counts = sorted(row["flips"] for row in rows if row["flips"] is not None)
        middle = (len(rows) - 1) // 2
        bands.append(
            {
                "degree": band,
                "targets": len(rows),
                "turned": len(counts),
                "least": min(counts, default=None),
                "median": counts[middle] if middle < len(counts) else None,
            }
        )
    return bands
