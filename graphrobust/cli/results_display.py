"""What `run` and `report` print."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.text import Text

from graphrobust.cli.output import Output, say
from graphrobust.cli.tables import cell, empty_table, grid
from graphrobust.reports.api_results import RunResult
from graphrobust.reports.table import ReportTable, Statistic, parts
from graphrobust.support.errors import InputError
from graphrobust.support.exits import Status
from graphrobust.support.files import portable
from graphrobust.verdicts.grid import Place, grouped
from graphrobust.verdicts.records import Record

_STATES = ("done", "to run", "skipped")
_MOST_WARNINGS = 20
_TEXT_SHARE = 0.85  # a terminal sets the spaces around ± that a page does not


def show_plan(output: Output, result: RunResult) -> None:
    def row(own: Sequence[Record]) -> dict[str, Any]:
        states = Counter(record.state for record in own)
        return {
            "dataset": own[0].dataset_name,
            "attack": own[0].attack_name or "clean",
            "budgets": list(dict.fromkeys(Place.of(r).budget for r in own if r.attack_name))
            or None,
            "models": len({record.model_name for record in own}),
            "seeds": len({record.seed for record in own}),
            **{state: states[state] for state in _STATES},
        }

    def render(records: Sequence[Record]) -> Any:
        attacks = grouped(records, attrgetter("dataset_name", "attack_name")).values()
        tally = ", ".join(f"{row(records)[state]:,} {state}" for state in _STATES)
        summary = f"{len(records):,} cells in {portable(result.folder)}: {tally}."
        return Group(grid([row(own) for own in attacks]), "", cell(summary))

    with output.records(len(result), render):
        for record in result:
            output.emit(Record.from_dict(record))


def show_report(output: Output, result: RunResult, page: Path | None) -> None:
    report = result._report

    def render(_: Sequence[Record]) -> Any:
        blocks: list[Any] = []
        for table in (*report.scores, *report.outcomes):
            blocks += [_Drawn(table), ""]
        for verdict in report.verdicts:
            setting = (cell(verdict.setting), "bold")
            blocks += [Text.assemble(setting, ": ", cell(verdict.sentence)), ""]
        blocks.append(f"{report.tally} {report.omission}".strip())
        if page:
            blocks.append(Text(cell(f"Report: {portable(page)}"), overflow="ignore", no_wrap=True))
        return Group(*blocks)

    with output.records(len(result), render):
        for record in result:
            output.emit(Record.from_dict(record))
    if not output.as_json:
        return
    failed = (record for record in report.results.records if record.status == "failed")
    for reason, count in Counter(record.reason for record in failed).items():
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
        measured = any(Record.from_dict(record).is_ok for record in result)
        say("failed", report.tally if measured else f"Nothing was measured. {report.tally}")


@dataclass(frozen=True)
class _Drawn:
    """A table in as many parts as the terminal's width needs."""

    table: ReportTable

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        table = self.table
        yield Text(cell(table.title), style="bold")
        if table.note:
            yield Text(cell(table.note), style="dim")
        yield from map(_grid, parts(table, _TEXT_SHARE * options.max_width))


def _grid(table: ReportTable) -> Any:
    def shown(each: Statistic | str) -> Text:
        text = Text(cell(str(each)), style="bold" if getattr(each, "best", False) else "")
        if isinstance(each, Statistic) and each.second:
            text.stylize("underline", 0, len(each.mean))
        return text

    drawn = empty_table()
    for number, name in enumerate(table.header):
        side: Any = "left" if number < table.labels else "right"
        drawn.add_column(cell(name), justify=side, overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(shown, row))
    return drawn
