"""The report as Markdown, CSV and JUnit XML. Users' names stay text in each."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from graphrobust.data.export import guarded
from graphrobust.experiments.gates.checks import Check
from graphrobust.experiments.records import Row, without
from graphrobust.reports.document import Report
from graphrobust.reports.table import Figure, Table

_PLACE_COLUMNS = ("dataset_name", "attack_name", "ratio", "model_name", "seed")
_FIRST_COLUMNS = (*_PLACE_COLUMNS, "status", "accuracy", "clean_accuracy", "warnings")


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def markdown(report: Report) -> str:
    answers = [f"- **{_escaped(v.setting)}**: {_escaped(v.sentence)}" for v in report.verdicts]
    parts = [f"# {_escaped(report.results.manifest.name)}", report.tally, "\n".join(answers)]
    for table in (*report.outcomes, *report.figures_in_tables):
        parts += [f"## {_escaped(table.title)}", _escaped(table.note), markdown_table(table)]
    return "\n\n".join(filter(None, parts)) + "\n"


def markdown_table(table: Table) -> str:
    def shown(cell: Figure | str) -> str:
        if isinstance(cell, str):
            return _escaped(cell)
        return f"**{cell.mean}**{cell.rest}" if cell.best else str(cell)

    rule = ["---" if column < table.labels else "--:" for column in range(len(table.header))]
    rows = [map(shown, table.header), rule, *(map(shown, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#@])", r"\\\1", printable(text))


def csv_text(records: Sequence[Row]) -> str:
    """A row for each cell, and a column for each homophily figure. Other nested values are JSON."""
    rows = [_flat(record) for record in records]
    header = list(dict.fromkeys([*_FIRST_COLUMNS, *(key for row in rows for key in row)]))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows([_csv_cell(row.get(key)) for key in header] for row in rows)
    return text.getvalue()


def _flat(record: Row) -> Row:
    flat = without(record, ("homophily", "index", "total"))
    for each in record.get("homophily") or ():
        for part in ("train", "test", "gap"):
            flat[f"homophily_{each['hops']}_{part}"] = each[part]
    return flat


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return guarded([value])[0]
    return json.dumps(value) if isinstance(value, dict | list) else value


def junit(report: Report) -> str:
    """A test case for each gate's check, and one that every cell has run."""
    whole = Check("cells", "every cell has run", report.is_whole, report.tally)
    checks = [*(report.checks or ()), whole]
    failures = sum(not check.passed for check in checks)
    counts = {"tests": str(len(checks)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    name = printable(report.results.manifest.name)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name)
    for check in checks:
        subject, detail = printable(check.subject), printable(check.detail)
        case = ElementTree.SubElement(suite, "testcase", classname=check.gate, name=subject)
        if check.skipped:
            ElementTree.SubElement(case, "skipped", message=detail)
        elif check.passed:
            ElementTree.SubElement(case, "system-out").text = detail
        else:
            ElementTree.SubElement(case, "failure", message=detail)
    if report.warnings:
        ElementTree.SubElement(suite, "system-err").text = "\n".join(
            map(printable, report.warnings)
        )
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"
