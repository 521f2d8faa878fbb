"""An audit's outcome: the worst case at each budget, and the signs that it is too good to trust."""

from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter, itemgetter

from graphrobust.analysis.statistics import rauc
from graphrobust.attacks import ATTACKS
from graphrobust.graphs.threat_model import budget_label
from graphrobust.runner.audit_steps import FEWEST, over_fits, target_fields
from graphrobust.runner.results import Budget, grouped
from graphrobust.support.errors import InputError, NotApplicableError, WorkError
from graphrobust.verdicts import soundness
from graphrobust.verdicts.audit_suite import SUITE_NUMBER, Suite
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.records import Doubt, Record, Row
from graphrobust.verdicts.soundness import with_amount

_OF_THE_THREAT = ("ratio", "flips_per_target", "threat_model")


class Findings:
    """`records` are the model's clean cell, the MLP's, and then the attacks'.

    `left_out` names the members that could not honour the threat model.
    """

    def __init__(
        self, records: Sequence[Row], suite: Suite, metric: str, left_out: Sequence[str] = ()
    ) -> None:
        self.threat = suite.threat
        self.clean, self._floor, *attacked = (
            over_fits(records) if self.threat == "poisoning" else records
        )
        self.budgets = sorted(set(map(size_of, attacked)), key=attrgetter("order"))
        self.done = [_as_it_ran(record) for record in attacked if record["status"] == "ok"]
        self._suite = suite
        self._left_out = list(left_out)
        self._planned = {size_of(record): record for record in attacked}
        self._skipped = [record for record in attacked if record["status"] == "skipped"]
        # Each target's worst attack is put together from the members', so it is no evidence.
        self._members = [record for record in self.done if record["method"] != FEWEST]
        self._adaptive = [record for record in self._members if record["aim"] == "adaptive"]
        self._transferred = [record for record in self._members if record["aim"] != "adaptive"]
        if self.clean["status"] == "skipped":
            raise NotApplicableError(self.clean["reason"])
        if failed := [record for record in records if record["status"] == "failed"]:
            raise WorkError(f"The audit is incomplete: {failed[0]['reason']}")
        if not self.done:
            raise NotApplicableError(self._skipped[0]["reason"])
        self.threat_model = self.done[0].get("threat_model") or {}
        self.has_targets = "target_nodes" in self.threat_model
        self._metrics = Limits(metric).metrics_for(self.done[0])
        self.metric = self._metrics[0]
        if self.clean_score is None:
            raise InputError(f"The test nodes' labels leave {metric} undefined. Choose another.")

    @property
    def clean_score(self) -> float:
        """Only an attacked graph names the targets."""
        if self.has_targets:
            return self.done[0][f"clean_{self.metric}"]
        return self.clean.get(self.metric)  # type: ignore[return-value]

    @property
    def floor(self) -> float | None:
        """The MLP's score, without any attack."""
        return self._floor.get(f"clean_{self.metric}" if self.has_targets else self.metric)

    @property
    def edgeless(self) -> float | None:
        """The model's own score without any edge."""
        return self._edgeless_scores.get(self.metric)

    @cached_property
    def worst_cases(self) -> list[Row]:
        """For each budget, the record of the strongest attack within it."""
        shared: Record = {
            "threat": self.threat,
            "audit_suite": SUITE_NUMBER,
            "effort": self._suite.effort,
            "metric": self.metric,
            "mlp_accuracy": self._floor.get("clean_accuracy" if self.has_targets else "accuracy"),
            "mlp_score": self.floor,
            "edgeless_accuracy": self._edgeless_scores.get("accuracy"),
            "edgeless_scores": self._edgeless_scores or None,
            "edgeless_score": self.edgeless,
            "rauc": self._area(self.done),
            "rauc_transfer": self._area(self._transferred),
            "warnings": self._doubts(),
            "left_out": self._left_out,
            **target_fields(self.done),
        }
        return [{**self._worst_within(budget), **shared} for budget in self.budgets]

    def lowest(self, records: Sequence[Row]) -> dict[float, float]:
        """The curve of these attacks from the clean score on, at the budgets that are numbers."""
        by_amount = grouped(records, lambda record: size_of(record).amount)
        amounts = sorted(amount for amount in by_amount if amount is not None)
        scores = {amount: min(r[self.metric] for r in by_amount[amount]) for amount in amounts}
        return {0: self.clean_score, **scores}

    @property
    def _edgeless_scores(self) -> dict[str, float | None]:
        return self.done[0].get("edgeless_scores") or {}

    def _worst_within(self, budget: Budget) -> Row:
        within = [record for record in self.done if size_of(record).within(budget)]
        # Of equals the last is named, which for targets is the graph with the fewest flips.
        candidates = within[::-1]
        if not self.has_targets:
            candidates = [*within, {**self.clean, "accuracy_drop": 0.0, "damage": None}]
        worst = min(candidates, key=itemgetter(*self._metrics))
        here = [record for record in self._members if size_of(record) == budget]
        searches = [r["levelled_off"] for r in here if r.get("levelled_off") is not None]
        transfers = [r[self.metric] for r in self._transferred if size_of(r).within(budget)]
        found: Record = {
            "attack_ratio": worst["ratio"],
            "worst_attack": worst["attack_name"],
            "transfer_score": min([self.clean_score, *transfers]),
            "unspent": self._is_unspent(budget),
            "reached": self._is_reachable and any(record.get("reached") for record in here),
            "levelled_off": all(searches) if searches else None,
        }
        asked = here[0] if here else self._planned[budget]
        threat = {key: asked[key] for key in _OF_THE_THREAT if key in asked}
        # A gate tests each of these, and the attack that is worst in one may spare the other.
        lowest = {name: min(record[name] for record in candidates) for name in self._metrics}
        return {**worst, **lowest, **threat, **found}

    @property
    def _is_reachable(self) -> bool:
        codes = {each["code"] for record in self._members for each in record.get("warnings", ())}
        return codes.isdisjoint(soundness.UNREACHABLE)

    def _is_unspent(self, budget: Budget) -> bool:
        """Random flips that use up the budget say nothing for an adaptive attack that did not."""
        here = [record for record in self._members if size_of(record) == budget]
        adaptive = [record for record in here if record["aim"] == "adaptive"]
        return all(map(soundness.left_unspent, adaptive or here))

    def _area(self, records: Sequence[Row]) -> float | None:
        """An MLP is the floor only for flips, and the area is over ratios."""
        has_floor = self.floor is not None and "feature_budget" not in self.threat_model
        if self.has_targets or not has_floor or not self.budgets[0].ratio:
            return None
        return rauc(self.lowest(records), self.floor or 0)

    def _doubts(self) -> list[Doubt]:
        # A member's obstacles are the audit's only if no other member got past them.
        reached = any(record.get("reached") for record in self._adaptive)
        passing = ["budget-unspent", *(["no-gradient", "wrong-gradients"] if reached else [])]
        stored = [
            each for record in (self.clean, *self._members) for each in record.get("warnings", ())
        ]
        doubts = [each for each in stored if each["code"] not in passing]
        is_explained = any(each["code"] in soundness.OBSTACLES for each in doubts)
        if not self._adaptive or (self.threat == "poisoning" and not reached and not is_explained):
            doubts += soundness.of_aim({**self.done[0], "aim": "transfer"})
        for budget in self.budgets:
            doubts += self._doubts_at(budget)
        if not self.has_targets:
            doubts += soundness.of_floor(self.clean, self.floor, self.metric)
        for record in self._skipped:
            message = f"An attack was skipped. {record['reason']}"
            is_transfer = record["aim"] == "transfer" and record["method"] in ATTACKS.builtin
            code = "transfer-skipped" if is_transfer else "attack-skipped"
            doubts.append(soundness.doubt(code, message))
        return soundness.distinct(doubts)

    def _doubts_at(self, budget: Budget) -> list[Doubt]:
        doubts = []
        adaptive = [record for record in self._adaptive if size_of(record) == budget]
        if adaptive:
            strongest = min(adaptive, key=itemgetter(self.metric))
            rivals = [record for record in self._members if size_of(record).within(budget)]
            compared = [*map(with_amount, rivals)]
            doubts += soundness.of_comparison(
                with_amount(strongest), compared, self.metric, in_audit=True
            )
        if self._is_unspent(budget):
            which = "adaptive attack" if adaptive else "attack"
            label = budget_label(budget.ratio or None, budget.per_target)
            message = f"No {which} made nine tenths of its changes at {label}."
            doubts.append(soundness.doubt("budget-unspent", message))
        return doubts


def _as_it_ran(record: Row) -> Row:
    """An attack that could not be aimed at the model must not go by the name of an adaptive one."""
    if record["aim"] != "transfer":
        return record
    return {**record, "attack_name": record["attack_name"].replace("(adaptive", "(transfer")}


def size_of(record: Row) -> Budget:
    return Budget(record["ratio"] or 0, record.get("flips_per_target"))
