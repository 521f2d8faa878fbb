"""An audit's outcome: the worst case at each budget, and the signs that it is too good to trust."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from graphrobust.analysis.statistics import rauc
from graphrobust.experiments.audit import suite
from graphrobust.experiments.records import Record
from graphrobust.experiments.results import grouped
from graphrobust.support.errors import WorkError

NOISE = 0.02  # smaller differences between attacks' accuracies come from their random draws
LEAST_SPENT = 0.9
LEAST_GRADIENT = 1e-4  # a sound model's largest is near 1


class Findings:
    """`records` are the model's clean cell, the MLP's, and then the attacks'."""

    def __init__(self, records: Sequence[Record], gradient: float | None) -> None:
        self._clean, self._floor, *attacked = records
        self._gradient, self._ratios = gradient, sorted({record["ratio"] for record in attacked})
        self._done = [record for record in attacked if record["status"] == "ok"]
        self._undone = [record for record in records if record["status"] != "ok"]

    def worst_cases(self) -> list[Record]:
        """For each ratio, the record of the strongest attack within it."""
        if failed := [
            record
            for record in self._undone
            if record["status"] == "failed" or not record["method"]
        ]:
            raise WorkError(f"The audit is incomplete: {failed[0]['reason']}")
        unattacked = self._clean | {"accuracy_drop": 0.0}
        worst = {
            ratio: min(
                [*(r for r in self._done if r["ratio"] <= ratio), unattacked],
                key=lambda r: r["accuracy"],
            )
            for ratio in self._ratios
        }
        shared = {
            "audit_suite": suite.VERSION,
            "mlp_accuracy": self._floor["accuracy"],
            "rauc": self._area(self._done),
            "rauc_transfer": self._area(
                [record for record in self._done if record["aim"] != "adaptive"]
            ),
            "warnings": [{"code": code, "message": message} for code, message in self._warnings()],
        }
        return [
            record | {"ratio": ratio, "attack_ratio": record["ratio"]} | shared
            for ratio, record in worst.items()
        ]

    def _area(self, records: Sequence[Record]) -> float | None:
        return rauc({0: self._clean["accuracy"], **_lowest(records)}, self._floor["accuracy"])

    def _warnings(self) -> Iterator[tuple[str, str]]:
        own = [record for record in self._done if record["aim"] == "adaptive"]
        adaptive = _lowest(own)
        if self._gradient is None:
            yield (
                "no-gradient",
                "The model gives no gradient for the edges, so only transferred attacks were tried.",
            )
        elif self._gradient < LEAST_GRADIENT:
            yield (
                "gradients-vanish",
                f"The model's gradient for the edges vanishes (at most {self._gradient:.1g}).",
            )
        for code, what, records in (
            (
                "random-beats-adaptive",
                "Random flips beat",
                [r for r in self._done if r["method"] == "random"],
            ),
            (
                "transfer-beats-adaptive",
                "A transferred attack beats",
                [r for r in self._done if r["aim"] == "transfer"],
            ),
        ):
            if ratios := [
                r
                for r, accuracy in _lowest(records).items()
                if accuracy < adaptive.get(r, 0) - NOISE
            ]:
                yield (
                    code,
                    f"{what} the adaptive ones at {_listed(ratios)}, so the gradients may be masked.",
                )
        curve = {0: self._clean["accuracy"], **(adaptive or _lowest(self._done))}
        if ratios := [
            r for r in curve if any(curve[r] > curve[less] + NOISE for less in curve if less < r)
        ]:
            yield (
                "accuracy-rises",
                f"Accuracy rises with the budget at {_listed(ratios)}, so the attacks are not converging.",
            )
        if ratios := [
            r["ratio"] for r in own if r["added"] + r["removed"] < int(LEAST_SPENT * r["budget"])
        ]:
            yield (
                "budget-unspent",
                f"An adaptive attack left over a tenth of its budget unspent at {_listed(ratios)}.",
            )
        if self._clean["accuracy"] <= self._floor["accuracy"]:
            yield (
                "no-better-than-mlp",
                "Without any attack the model is no better than an MLP, which no edge can move.",
            )
        for reason in dict.fromkeys(record["reason"] for record in self._undone):
            yield "attack-skipped", f"An attack was skipped. {reason}"

    def draw(self, path: Path) -> None:
        from graphrobust.reports import plots

        clean, figures = {0: self._clean["accuracy"]}, list[plots.Figure]()
        kinds = grouped(
            self._done,
            lambda record: record["method"] if record["aim"] == "blind" else record["aim"],
        )
        worst = {record["ratio"]: record["accuracy"] for record in self.worst_cases()}
        with plots.drawing(figures) as (axes,):
            curves = [("worst case", worst, {"color": "#dddddd", "linewidth": 7})]
            curves += [
                (kind, _lowest(own), plots.style(number))
                for number, (kind, own) in enumerate(kinds.items())
            ]
            for name, curve, look in curves:
                plots.line(
                    axes,
                    name,
                    list(clean | curve),
                    [100 * value for value in (clean | curve).values()],
                    **look,
                )
            plots.line(
                axes,
                "mlp (floor)",
                [0, self._ratios[-1]],
                [100 * self._floor["accuracy"]] * 2,
                **plots.FLOOR,
            )
            title = f"{self._clean['model_name']} on {self._clean['dataset']}, evasion"
            axes.set(title=title, xlabel="Flips as a fraction of the edges", ylabel="Accuracy (%)")
        plots.save(figures[0], path)


def _lowest(records: Sequence[Record]) -> dict[float, float]:
    by_ratio = grouped(records, lambda record: record["ratio"])
    return {
        ratio: min(record["accuracy"] for record in by_ratio[ratio]) for ratio in sorted(by_ratio)
    }


def _listed(ratios: Sequence[float]) -> str:
    return ", ".join(f"{ratio:g}" for ratio in sorted(set(ratios)))
