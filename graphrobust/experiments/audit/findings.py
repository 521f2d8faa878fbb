"""An audit's outcome: the worst case at each budget, and the signs that it is too good to trust."""

from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter

from graphrobust.analysis.statistics import rauc
from graphrobust.experiments import soundness
from graphrobust.experiments.audit.suite import Suite
from graphrobust.experiments.records import Doubt, Record, Row
from graphrobust.experiments.results import grouped
from graphrobust.support.errors import InputError, NotApplicableError, WorkError


class Findings:
    """`records` are the model's clean cell, the MLP's, and then the attacks'."""

    def __init__(self, records: Sequence[Row], suite: Suite, metric: str) -> None:
        self.clean, self._floor, *attacked = records
        self.metric = metric
        self.ratios = sorted({record["ratio"] for record in attacked})
        self.done = [record for record in attacked if record["status"] == "ok"]
        self._suite = suite
        self._skipped = [record for record in attacked if record["status"] == "skipped"]
        self._adaptive = [record for record in self.done if record["aim"] == "adaptive"]
        self._transferred = [record for record in self.done if record["aim"] != "adaptive"]
        if self.clean["status"] == "skipped":
            raise NotApplicableError(self.clean["reason"])
        if failed := [record for record in records if record["status"] == "failed"]:
            raise WorkError(f"The audit is incomplete: {failed[0]['reason']}")
        if self.clean.get(metric) is None:
            raise InputError(f"The test nodes' labels leave {metric} undefined. Choose another.")

    @property
    def floor(self) -> float | None:
        """The MLP's score."""
        return self._floor.get(self.metric)

    @property
    def edgeless(self) -> float | None:
        """The model's own score without any edge."""
        return self._edgeless_scores.get(self.metric)

    @cached_property
    def worst_cases(self) -> list[Row]:
        """For each ratio, the record of the strongest attack within it."""
        shared: Record = {
            "threat": "evasion",
            "audit_suite": self._suite.number,
            "effort": self._suite.effort,
            "metric": self.metric,
            "mlp_accuracy": self._floor["accuracy"],
            "mlp_score": self.floor,
            "edgeless_accuracy": self._edgeless_scores.get("accuracy"),
            "edgeless_scores": self._edgeless_scores or None,
            "edgeless_score": self.edgeless,
            "rauc": self._area(self.done),
            "rauc_transfer": self._area(self._transferred),
            "warnings": self._doubts(),
        }
        return [{**self._worst_within(ratio), **shared} for ratio in self.ratios]

    def lowest(self, records: Sequence[Row]) -> dict[float, float]:
        """The curve of these attacks, from the clean score on."""
        by_ratio = grouped(records, itemgetter("ratio"))
        scores = {ratio: min(r[self.metric] for r in by_ratio[ratio]) for ratio in sorted(by_ratio)}
        return {0: self.clean[self.metric], **scores}

    @property
    def _edgeless_scores(self) -> dict[str, float | None]:
        return (self.done[0].get("edgeless_scores") if self.done else None) or {}

    def _worst_within(self, ratio: float) -> Row:
        within = [record for record in self.done if record["ratio"] <= ratio]
        unattacked = {**self.clean, "accuracy_drop": 0.0, "damage": None}
        worst = min([*within, unattacked], key=itemgetter(self.metric))
        here = [record for record in within if record["ratio"] == ratio]
        searches = [r["levelled_off"] for r in here if r.get("levelled_off") is not None]
        transfers = self.lowest(self._transferred)
        found: Record = {
            "ratio": ratio,
            "attack_ratio": worst["ratio"],
            "worst_attack": worst["attack_name"],
            "transfer_score": min(transfers[each] for each in transfers if each <= ratio),
            "unspent": all(map(soundness.left_unspent, here)),
            "reached": any(record.get("reached") for record in here),
            "levelled_off": all(searches) if searches else None,
        }
        return {**worst, **found}

    def _area(self, records: Sequence[Row]) -> float | None:
        return None if self.floor is None else rauc(self.lowest(records), self.floor)

    def _doubts(self) -> list[Doubt]:
        # A member's obstacles are the audit's only if no other member got past them.
        reached = any(record.get("reached") for record in self._adaptive)
        passing = ("budget-unspent", "no-gradient") if reached else ("budget-unspent",)
        stored = [
            each for record in (self.clean, *self.done) for each in record.get("warnings", ())
        ]
        doubts = [each for each in stored if each["code"] not in passing]
        if not self._adaptive:
            doubts += soundness.of_aim({**self.clean, "aim": "transfer"}, None)
        for ratio in self.ratios:
            doubts += self._doubts_at(ratio)
        doubts += soundness.of_floor(self.clean, self.floor, self.metric)
        for record in self._skipped:
            message = f"An attack was skipped. {record['reason']}"
            doubts.append(soundness.doubt("attack-skipped", message))
        return soundness.distinct(doubts)

    def _doubts_at(self, ratio: float) -> list[Doubt]:
        doubts = []
        adaptive = [record for record in self._adaptive if record["ratio"] == ratio]
        if adaptive:
            strongest = min(adaptive, key=itemgetter(self.metric))
            doubts += soundness.of_comparison(strongest, self.done, self.metric)
        members = adaptive or [record for record in self.done if record["ratio"] == ratio]
        if all(map(soundness.left_unspent, members)):
            which = "adaptive attack" if adaptive else "attack"
            message = f"No {which} made nine tenths of its flips at {ratio:g}."
            doubts.append(soundness.doubt("budget-unspent", message))
        return doubts
