"""What `run` and `report` print."""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.text import Text

from graphrobust.cli.output import Output, say
from graphrobust.cli.tables import cell, empty_table, grid
from graphrobust.experiments.records import Row
from graphrobust.experiments.results import grouped
from graphrobust.reports.outcomes import RunResult
from graphrobust.reports.table import Figure, Table
from graphrobust.support.errors import InputError
from graphrobust.support.exits import Status
from graphrobust.support.files import portable

_STATES = ("done", "to run", "skipped")
_MOST_WARNINGS = 20


def show_plan(output: Output, result: RunResult) -> None:
    def row(own: Sequence[Row]) -> Row:
        states = Counter(record["state"] for record in own)
        return {
            "dataset": own[0]["dataset_name"],
            "attack": own[0]["attack_name"] or "clean",
            "ratios": list(dict.fromkeys(r["ratio"] for r in own if r["ratio"])) or None,
            "models": len({record["model_name"] for record in own}),
            "seeds": len({record["seed"] for record in own}),
            **{state: states[state] for state in _STATES},
        }

    def render(records: Sequence[Row]) -> Any:
        parts = grouped(records, itemgetter("dataset_name", "attack_name")).values()
        tally = ", ".join(f"{row(records)[state]:,} {state}" for state in _STATES)
        summary = f"{len(records):,} cells in {portable(result.folder)}: {tally}."
        return Group(grid([row(own) for own in parts]), "", cell(summary))

    with output.records(len(result), render):
        for record in result:
            output.emit(record)


def show_report(output: Output, result: RunResult, page: Path | None) -> None:
    report = result._report

    def render(_: Sequence[Row]) -> Any:
        parts: list[Any] = []
        for table in (*report.scores, *report.outcomes):
            parts += [_drawn(table), ""]
        for verdict in report.verdicts:
            setting = (cell(verdict.setting), "bold")
            parts += [Text.assemble(setting, ": ", cell(verdict.sentence)), ""]
        parts.append(report.tally)
        if page:
            parts.append(Text(cell(f"Report: {portable(page)}"), overflow="ignore", no_wrap=True))
        return Group(*parts)

    with output.records(len(result), render):
        for record in result:
            output.emit(record)
    if not output.as_json:
        return
    failed = (record for record in report.results.records if record["status"] == "failed")
    for reason, count in Counter(record["reason"] for record in failed).items():
        say("failed", f"{reason} ({count:,} of the cells)")
    if page:
        say("note", f"{report.tally} Report: {portable(page)}")


def show_warnings(result: RunResult) -> None:
    warnings = result._report.warnings
    for warning in warnings[:_MOST_WARNINGS]:
        say("warning", warning)
    if len(warnings) > _MOST_WARNINGS:
        say("warning", f"The report has {len(warnings) - _MOST_WARNINGS:,} more warnings.")


def enforce(output: Output, result: RunResult) -> None:
    """Explain the result's exit status, and make it the command's."""
    report = result._report
    for check in report.checks or ():
        if check.unusable:
            raise InputError(f"{check.gate} cannot test {check.subject}: {check.detail}.")
        if check.skipped:
            say("warning", f"{check.gate} did not test {check.subject}: {check.detail}.")
    for miss in result.missed:
        say("gate missed", miss)
    output.status = Status(result.exit_status)
    if output.status == Status.FAILED:
        measured = any(record["status"] == "ok" for record in result)
        say("failed", report.tally if measured else f"Nothing was measured. {report.tally}")


def _drawn(table: Table) -> Group:
    def shown(each: Figure | str) -> Text:
        return Text(cell(str(each)), style="bold" if getattr(each, "best", False) else "")

    drawn = empty_table()
    for number, name in enumerate(table.header):
        side: Any = "left" if number < table.labels else "right"
        drawn.add_column(cell(name), justify=side, overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(shown, row))
    note = [Text(cell(table.note), style="dim")] if table.note else []
    return Group(Text(cell(table.title), style="bold"), *note, drawn)
