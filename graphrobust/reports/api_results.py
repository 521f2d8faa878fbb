"""What `run`, `report`, `audit`, `remedy` and `certify` give back in Python."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrobust.reports.audit import (
    advice,
    audit_chart,
    bound_of,
    budget_of,
    shown_score,
    write_fewest_flips,
)
from graphrobust.reports.certificates import certify_chart
from graphrobust.reports.formats import TEXTS, format_named, write_sign_off
from graphrobust.reports.remedy import candidate_rows, conclusions
from graphrobust.reports.report import Report, artefacts_of
from graphrobust.reports.rich_text import printable
from graphrobust.reports.threat_caption import threat_caption
from graphrobust.runner.audit_run import TARGETS
from graphrobust.runner.results import Results
from graphrobust.runner.spec_gates import Check
from graphrobust.runner.spec_run import Run
from graphrobust.support.errors import choose
from graphrobust.support.exits import Status
from graphrobust.support.files import portable
from graphrobust.support.option_names import ARGUMENTS
from graphrobust.verdicts.audit_findings import Findings
from graphrobust.verdicts.certification import Certified
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.grid import Place
from graphrobust.verdicts.record_keys import Json
from graphrobust.verdicts.records import Record

if TYPE_CHECKING:
    from graphrobust.runner.remedy_run import Chosen


@dataclass(frozen=True)
class _Records:
    """It iterates over its records, and is true only if the command would exit with 0."""

    records: list[dict[str, Any]] = field(repr=False)
    folder: Path
    exit_status: int
    passed: bool | None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, position: int) -> dict[str, Any]:
        return self.records[position]

    def __bool__(self) -> bool:
        return self.exit_status == Status.DONE


@dataclass(frozen=True)
class RunResult(_Records):
    """The results of a spec. `list(result)` gives its records, and printing it its tables.

    It is true only if `exit_status` is 0, so `assert result` gates a script.

    Attributes:
        records: A dict for each cell, with the keys that the commands print.
        folder: The results folder.
        exit_status: What the command would exit with: 0, or 1 for a missed gate, 2 for a gate
            on a figure that cannot exist, and 3 for work that failed.
        passed: Whether the gates passed and no work failed. None if all is well without gates.
        missed: A sentence for each gate's check that was missed.
        files: The reports that this call wrote.

    Example:
        >>> spec = {"datasets": {"dataset": "csbm", "nodes": 100}, "models": "mlp"}
        >>> result = graphrobust.run(spec | {"gates": {"min_accuracy": 1}}, out="results")
        >>> result.exit_status, result.passed, [record["model"] for record in result]
        (1, False, ['mlp'])
    """

    missed: list[str]
    files: list[Path]
    _report: Report = field(repr=False, compare=False)

    @staticmethod
    def of_report(report: Report, files: list[Path]) -> "RunResult":
        return RunResult._of(report, report.results.tried, files, failed=not report.is_whole)

    @staticmethod
    def of_run(report: Report, run: Run, files: list[Path]) -> "RunResult":
        """Its records are the selected cells'. Only a shard need not answer for the others."""
        results = report.results
        by_place = {(Place.of(record), record.seed): record for record in results.records}
        own = [by_place[Place.of(cell.identity), cell.identity.seed] for cell in run.cells]
        failed = any(record.status in ("failed", "missing") for record in own)
        if report.checks is not None:
            measured = any(record.is_ok for record in own)
            failed = failed or not measured or bool(results.count("failed"))
        return RunResult._of(report, own, files, failed=failed)

    @staticmethod
    def of_plan(run: Run, states: list[Record], misses: list[Check]) -> "RunResult":
        unmeasured = Results.of(run.manifest, [], run.store.folder)
        report = Report(artefacts_of(unmeasured), misses or None)
        return RunResult._of(report, states, [], failed=False)

    @staticmethod
    def _of(
        report: Report, records: list[Record], files: list[Path], *, failed: bool
    ) -> "RunResult":
        checks = report.checks or ()
        missed = [f"{c.gate}, {c.subject}: {c.detail}." for c in checks if not c.passed]
        status = Status.GATE_MISSED if missed else Status.DONE
        if any(check.unusable for check in checks):
            status = Status.BAD_INPUT
        elif failed:
            status = Status.FAILED
        passed = status == Status.DONE if checks or status else None
        own = [record.without(("index", "total")).to_dict() for record in records]
        return RunResult(own, report.results.folder, int(status), passed, missed, files, report)

    def text(self, format: str = "markdown") -> str:
        """The report as one text.

        Args:
            format: "latex", "csv", "junit" or the default "markdown".

        Example:
            >>> spec = {"datasets": {"dataset": "csbm", "nodes": 100}, "models": "mlp"}
            >>> graphrobust.run(spec, out="results").text("csv")
            'dataset_name,attack_name,ratio,model_name,seed,status,accuracy,...'
        """
        return TEXTS[choose("text format", format_named(format), TEXTS)](self._report)

    def __str__(self) -> str:
        return self.text()

    _repr_markdown_ = __str__


@dataclass(frozen=True)
class AuditResult(_Records):
    """A model's worst cases. `list(result)` gives its records, and printing it a summary.

    It is true only if no gate was missed, so `assert result` gates a script.

    Attributes:
        records: A dict for each budget, with the keys that `graphrobust audit` prints.
        folder: The results folder, which has each attack's own record and graph. With a gate,
            `report.html` and `report.md` there give the verdict in plain words.
        exit_status: What the command would exit with: 0, or 1 for a missed gate.
        passed: Whether every record passed the gates. None without gates.

    Example:
        >>> graph = graphrobust.generate(nodes=100, phi=0.7)
        >>> trained = graphrobust.train(graph, "gcn")
        >>> result = graphrobust.audit(trained, graph, ratio=0.1, effort="quick", max_drop=0)
        >>> result.passed, result[0]["ratio"]
        (False, 0.1)
    """

    @staticmethod
    def of(findings: Findings, limits: Limits, folder: Path, plot: Path) -> "AuditResult":
        from graphrobust.reports.figure_files import save

        save(audit_chart(findings), plot)
        write_fewest_flips(findings, folder / TARGETS)
        places = Record(results=portable(folder), plot=portable(plot))
        records = [limits.applied(case | places) for case in findings.worst_cases]
        if limits:
            write_sign_off(records, limits, folder)
        return AuditResult(*_gated(records, folder, limits))

    def __str__(self) -> str:
        records = [Record.from_dict(record) for record in self]
        first, metric = records[0], records[0].metric
        lines = [f"{first.model} on {first.dataset}: {metric} {first.clean_score(metric):.1%}."]
        lines += [f"At {budget_of(each)}: {shown_score(each)}." for each in records]
        if threat_model := threat_caption(records):
            lines.insert(1, f"Threat model: {threat_model}.")
        messages = dict.fromkeys(doubt["message"] for each in records for doubt in each.warnings)
        lines += [f"Warning: {message}" for message in messages]
        lines += [f"Gate missed: {miss}." for each in records for miss in each.missed]
        return "\n".join(
            map(printable, [*lines, *map(ARGUMENTS, advice(records)), bound_of(records)])
        )


@dataclass(frozen=True)
class RemedyResult(_Records):
    """The chosen model and its audit. Printing it gives the table of the candidates.

    It is true only if no gate was missed, so `assert result` gates a script.

    Attributes:
        records: A dict for each budget of the choice's audit on the test nodes. Each also has the
            `remedy` that was chosen, the `candidates`, `beats_floor` and the `files`.
        folder: Where the model was written.
        exit_status: What the command would exit with: 0, or 1 for a missed gate.
        passed: Whether every record passed the gates. None without gates.
        model: The chosen model, with its threshold.

    Example:
        >>> graph = graphrobust.generate(nodes=60, features=4, split="40/30/30")
        >>> trained = graphrobust.train(graph, "gcn")
        >>> result = graphrobust.remedy(trained, graph, ratio=0.1, effort="quick", only="mlp")
        >>> result.model.info.model, result[0]["beats_floor"]
        ('mlp', False)
    """

    model: Any = field(repr=False, compare=False)

    @staticmethod
    def of(chosen: "Chosen", audited: AuditResult, files: list[Path], usage: str) -> "RemedyResult":
        found = Record(
            checkpoint=portable(files[-1]),
            remedy=chosen.row.name,
            candidates=[asdict(row) for row in chosen.rows],
            beats_floor=chosen.beats_floor,
            files=list(map(portable, files)),
            usage=usage,
        )
        records = [record | found.to_dict() for record in audited]
        outcome = audited.exit_status, audited.passed
        return RemedyResult(records, files[0].parent, *outcome, chosen.trained)

    def __str__(self) -> str:
        records = [Record.from_dict(record) for record in self]
        rows = candidate_rows(records[0])
        lines = [*rows[0]], *([cell or "" for cell in row.values()] for row in rows)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        misses = [f"Gate missed: {miss}." for each in records for miss in each.missed]
        sentences = map(ARGUMENTS, conclusions(records))
        return "\n".join(map(printable, ["On the validation nodes:", *table, *sentences, *misses]))


@dataclass(frozen=True)
class CertifyResult(_Records):
    """A model's certified scores. `list(result)` gives its records, and printing it a summary.

    It is true only if no gate was missed, so `assert result` gates a script.

    Attributes:
        records: A dict for each radius, with the keys that `graphrobust certify` prints.
        folder: The folder of the plot.
        exit_status: What the command would exit with: 0, or 1 for a missed gate.
        passed: Whether every record passed the gates. None without gates.
        radii: For each node, the most flips that cannot change its prediction, be it right or
            wrong. −1 stands for no certificate.

    Example:
        >>> graph = graphrobust.generate(nodes=100, features=16)
        >>> trained = graphrobust.train(graph, "gcn", harden="vote", params={"parts": 5})
        >>> result = graphrobust.certify(trained, graph, radius=3, min_accuracy=0.1)
        >>> result.passed, int(result.radii.max())
        (False, 2)
    """

    radii: np.ndarray = field(repr=False, compare=False)

    @staticmethod
    def of(
        certified: Certified, limits: Limits, plot: Path, radii_file: Path | None
    ) -> "CertifyResult":
        from graphrobust.reports.figure_files import save

        places = Record(plot=portable(plot))
        if radii_file:
            places |= Record(radii=portable(radii_file))
        records = [limits.applied(record | places) for record in certified.records]
        save(certify_chart(records), plot)
        if radii_file:
            certified.write_radii(radii_file)
        return CertifyResult(*_gated(records, plot.parent, limits), certified.radii)

    def __str__(self) -> str:
        records = [Record.from_dict(record) for record in self]
        first, metric = records[0], records[0].metric
        lines = [f"{first.model} on {first.dataset}: certified {metric}."]
        lines += [f"At radius {each.radius}: {each.measured(metric):.1%}." for each in records]
        messages = dict.fromkeys(doubt["message"] for each in records for doubt in each.warnings)
        lines += [f"Warning: {message}" for message in messages]
        lines += [f"Gate missed: {miss}." for each in records for miss in each.missed]
        return "\n".join(map(printable, [*lines, first.statement]))


def _gated(
    records: list[Record], folder: Path, limits: Limits
) -> tuple[list[Json], Path, int, bool | None]:
    """The fields that every result has."""
    passed = all(record.passed for record in records) if limits else None
    status = Status.GATE_MISSED if passed is False else Status.DONE
    return [record.to_dict() for record in records], folder, int(status), passed
