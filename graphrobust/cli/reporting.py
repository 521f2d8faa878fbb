"""What `run` and `report` print."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.text import Text

from graphrobust.cli.output import Output, say
from graphrobust.cli.tables import cell, empty_table, grid
from graphrobust.experiments.execution.runner import is_done
from graphrobust.experiments.gates.checks import Check, baseline_folder
from graphrobust.experiments.plan import Cell
from graphrobust.experiments.records import Record
from graphrobust.experiments.results import grouped
from graphrobust.experiments.store import Manifest, Store
from graphrobust.reports.document import Report
from graphrobust.reports.table import Table
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable


def show_plan(output: Output, cells: Sequence[Cell], store: Store) -> None:
    def render(records: Sequence[Record]) -> Any:
        rows = [
            {
                "dataset": dataset,
                "attack": attack or "clean",
                "ratios": list(dict.fromkeys(r["ratio"] for r in own if r["ratio"])) or None,
                "models": len({r["model_name"] for r in own}),
                "seeds": len({r["seed"] for r in own}),
                **{
                    state: sum(r["state"] == state for r in own)
                    for state in ("done", "to run", "skipped")
                },
            }
            for (dataset, attack), own in grouped(
                records, lambda r: (r["dataset_name"], r["attack_name"])
            ).items()
        ]
        states = Counter(record["state"] for record in records)
        tally = ", ".join(f"{states[state]:,} {state}" for state in ("done", "to run", "skipped"))
        return Group(
            grid(rows), "", cell(f"{len(records):,} cells in {portable(store.folder)}: {tally}.")
        )

    with output.records(len(cells), render):
        for each in cells:
            state = (
                "skipped"
                if each.skipped
                else "done"
                if is_done(store.record(each.identity))
                else "to run"
            )
            output.emit(each.identity | {"state": state, "reason": each.skipped})


def show_report(
    output: Output, report: Report, records: Sequence[Record], page: Path | None
) -> None:
    def render(_: Sequence[Record]) -> Any:
        parts: list[Any] = [
            part for table in (*report.scores, *report.outcomes) for part in (_drawn(table), "")
        ]
        for verdict in report.verdicts:
            parts += [
                Text.assemble((cell(verdict.setting), "bold"), ": ", cell(verdict.sentence)),
                "",
            ]
        return Group(
            *parts,
            report.tally,
            *(
                [Text(cell(f"Report: {portable(page)}"), overflow="ignore", no_wrap=True)]
                if page
                else []
            ),
        )

    with output.records(len(records), render):
        for record in records:
            output.emit(record)
    if output.as_json:
        for reason, count in Counter(
            record["reason"] for record in records if record["status"] == "failed"
        ).items():
            say("failed", f"{reason} ({count:,} of the cells)")
        if page:
            say("note", f"{report.tally} Report: {portable(page)}")


def require_baselines(manifest: Manifest, results: Path) -> None:
    for gate in manifest.gates:
        if "baseline" in gate:
            Store(baseline_folder(results, gate)).manifest()


def enforce(output: Output, checks: Sequence[Check]) -> None:
    for check in checks:
        if check.unusable:
            raise InputError(f"{check.gate} cannot test {check.subject}: {check.detail}")
        if check.skipped:
            say("warning", f"{check.gate} did not test {check.subject}: {check.detail}.")
        if not check.passed:
            output.miss_gate(f"{check.gate}, {check.subject}: {check.detail}.")


def _drawn(table: Table) -> Group:
    drawn = empty_table()
    for number, name in enumerate(table.header):
        drawn.add_column(
            cell(name), justify="left" if number < table.labels else "right", overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(
            *(
                Text(cell(str(each)), style="bold" if getattr(each, "best", False) else "")
                for each in row
            )
        )
    return Group(
        Text(cell(table.title), style="bold"),
        *([Text(cell(table.note), style="dim")] if table.note else []),
        drawn,
    )
