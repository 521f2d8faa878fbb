"""What a report says, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from graphrobust.experiments.gates.checks import Check
from graphrobust.experiments.places import Place
from graphrobust.experiments.results import Results
from graphrobust.reports import details
from graphrobust.reports.artefacts import OF_SCORES, Artefacts
from graphrobust.reports.chart import Chart
from graphrobust.reports.layout import Layout
from graphrobust.reports.table import Table
from graphrobust.reports.verdicts import Verdict, verdicts


@dataclass(frozen=True)
class Report:
    """`checks` is None where the gates are deferred, as in a shard.

    The choices of `artefacts` narrow what is shown, but never the gates, the tally, the warnings
    or the cells without a result.
    """

    artefacts: Artefacts
    checks: Sequence[Check] | None

    @property
    def results(self) -> Results:
        return self.artefacts.results

    @property
    def layout(self) -> Layout:
        return self.artefacts.layout

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return verdicts(self.layout.shown, self.layout.names)

    @property
    def is_whole(self) -> bool:
        """Whether something was measured, and no cell has failed or is missing."""
        results = self.results
        return bool(results.done) and not results.count("failed") and not results.count("missing")

    @cached_property
    def warnings(self) -> list[str]:
        """A sentence for each kind of soundness warning on each model, dataset and attack."""
        first: dict[tuple[object, ...], str] = {}
        for record in self.layout.results.done:
            place = Place.of(record)
            for each in record.get("warnings", ()):
                kind = (place.dataset, place.attack, place.model, each["code"])
                first.setdefault(kind, f"{place}: {each['message']}")
        return list(first.values())

    @property
    def tally(self) -> str:
        results = self.layout.results
        counts = {status: results.count(status) for status in ("failed", "skipped", "missing")}
        parts = [f"{results.count('ok'):,} of {len(results.records):,} cells done"]
        parts += [f"{count:,} {status}" for status, count in counts.items() if count]
        if flagged := sum(bool(record.get("warnings")) for record in results.done):
            parts.append(f"{flagged:,} with warnings")
        if made := [check for check in self.checks or () if not check.skipped]:
            parts.append(f"{sum(check.passed for check in made)} of {len(made)} gate checks passed")
        return ", ".join(parts) + "."

    @property
    def omission(self) -> str:
        """So that a lead among the chosen models is not taken for one among all."""
        shown, every = len(self.layout.models), len(self.results.models)
        return f"Only {shown} of the {every} models are compared here." if shown < every else ""

    @property
    def tables(self) -> list[Table]:
        """What a paper would print."""
        return [table for _, table in self.artefacts.tables]

    @property
    def scores(self) -> list[Table]:
        return [table for kind, table in self.artefacts.tables if kind in OF_SCORES]

    @property
    def charts(self) -> list[Chart]:
        return [chart for _, chart in self.artefacts.charts]

    @cached_property
    def outcomes(self) -> list[Table]:
        return [*self.gates, *self.doubts, *self.problems]

    @cached_property
    def gates(self) -> list[Table]:
        return filled(details.gate_table(self.checks or ()))

    @cached_property
    def doubts(self) -> list[Table]:
        return filled(details.warning_table(self.layout.results), details.audit_table(self.layout))

    @cached_property
    def problems(self) -> list[Table]:
        return filled(details.problem_table(self.results))


def filled(*tables: Table) -> list[Table]:
    return [table for table in tables if table.rows]
