"""The report as Markdown and as JUnit XML. Users' names stay text in each."""

import re
from xml.etree import ElementTree

from graphrobust.experiments.gates.checks import Check
from graphrobust.reports.document import Report
from graphrobust.reports.splitting import parts
from graphrobust.reports.table import Figure, Table
from graphrobust.reports.verdicts import Verdict
from graphrobust.reports.wording import printable, runs_of

_IN_MATHS = str.maketrans({"|": r"\vert ", "<": r"\lt ", ">": r"\gt ", "*": r"\ast "})


def markdown(report: Report) -> str:
    blocks = [
        f"# {_escaped(report.results.manifest.name)}",
        f"{report.tally} {report.omission}".strip(),
    ]
    blocks.append("\n".join(map(_answer, report.verdicts)))
    for table in (*report.outcomes, *report.tables):
        blocks += [f"## {_escaped(table.title)}", _escaped(table.note)]
        blocks += map(markdown_table, parts(table) if table.name else [table])
    return "\n\n".join(filter(None, blocks)) + "\n"


def _answer(verdict: Verdict) -> str:
    attacker = f" ({_escaped(verdict.attacker)})" if verdict.attacker else ""
    return f"- **{_escaped(verdict.setting)}**{attacker}: {_escaped(verdict.sentence)}"


def markdown_table(table: Table) -> str:
    """It has one row of headings, so each names its column's groups too."""

    def shown(cell: Figure | str) -> str:
        if isinstance(cell, str):
            return _escaped(cell)
        return f"**{cell.mean}**{cell.rest}" if cell.best else str(cell)

    rule = ["---" if column < table.labels else "--:" for column in range(len(table.header))]
    rows = [map(shown, table.header), rule, *(map(shown, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escaped(text: str) -> str:
    return "".join(
        f"${printable(run.maths).translate(_IN_MATHS).strip()}$"
        if run.maths
        else re.sub(r"([\\`*_\[\]<>|&~$#@])", r"\\\1", printable(run.text))
        for run in runs_of(text)
    )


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
