"""What a report says, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from graphrobust.experiments.gates.checks import Check
from graphrobust.experiments.results import Place, Results
from graphrobust.reports import aims, details, scores
from graphrobust.reports.table import Table
from graphrobust.reports.verdicts import Verdict, verdicts


@dataclass(frozen=True)
class Report:
    """`checks` is None where the gates are deferred, as in a shard."""

    results: Results
    checks: Sequence[Check] | None

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return verdicts(self.results)

    @property
    def is_whole(self) -> bool:
        """Whether something was measured, and no cell has failed or is missing."""
        results = self.results
        return bool(results.done) and not results.count("failed") and not results.count("missing")

    @cached_property
    def warnings(self) -> list[str]:
        """A sentence for each kind of soundness warning on each model, dataset and attack."""
        first: dict[tuple[object, ...], str] = {}
        for record in self.results.done:
            place = Place.of(record)
            for each in record.get("warnings", ()):
                kind = (place.dataset, place.attack, place.model, each["code"])
                first.setdefault(kind, f"{place}: {each['message']}")
        return list(first.values())

    @property
    def tally(self) -> str:
        results = self.results
        counts = {status: results.count(status) for status in ("failed", "skipped", "missing")}
        parts = [f"{results.count('ok'):,} of {len(results.records):,} cells done"]
        parts += [f"{count:,} {status}" for status, count in counts.items() if count]
        if flagged := sum(bool(record.get("warnings")) for record in results.done):
            parts.append(f"{flagged:,} with warnings")
        if made := [check for check in self.checks or () if not check.skipped]:
            parts.append(f"{sum(check.passed for check in made)} of {len(made)} gate checks passed")
        return ", ".join(parts) + "."

    @cached_property
    def scores(self) -> list[Table]:
        return filled(*scores.score_tables(self.results), *aims.aim_tables(self.results))

    @cached_property
    def outcomes(self) -> list[Table]:
        return [*self.gates, *self.doubts, *self.problems]

    @cached_property
    def gates(self) -> list[Table]:
        return filled(details.gate_table(self.checks or ()))

    @cached_property
    def doubts(self) -> list[Table]:
        return filled(details.warning_table(self.results), details.audit_table(self.results))

    @cached_property
    def problems(self) -> list[Table]:
        return filled(details.problem_table(self.results))

    @cached_property
    def homophily(self) -> list[Table]:
        return filled(details.homophily_table(self.results))

    @cached_property
    def spectral(self) -> list[Table]:
        return filled(details.spectral_table(self.results))

    @cached_property
    def costs(self) -> list[Table]:
        return filled(details.training_table(self.results), details.attack_table(self.results))

    @property
    def figures_in_tables(self) -> list[Table]:
        """What a paper would print."""
        return [*self.scores, *self.homophily, *self.spectral, *self.costs]


def filled(*tables: Table) -> list[Table]:
    return [table for table in tables if table.rows]
