"""The report as Markdown, LaTeX, CSV and JUnit XML. Users' names stay text in each."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from graphrobust.data.export import guarded
from graphrobust.experiments.gates.checks import Check
from graphrobust.experiments.records import Record
from graphrobust.reports.document import Report
from graphrobust.reports.table import Figure, Table


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def markdown(report: Report) -> str:
    parts = [f"# {_escaped(report.results.manifest.name)}", report.tally]
    parts.append(
        "\n".join(f"- **{_escaped(v.setting)}**: {_escaped(v.sentence)}" for v in report.verdicts)
    )
    for table in (*report.outcomes, *report.figures_in_tables):
        parts += [f"## {_escaped(table.title)}", _escaped(table.note), markdown_table(table)]
    return "\n\n".join(filter(None, parts)) + "\n"


def markdown_table(table: Table) -> str:
    def shown(cell: Figure | str) -> str:
        return (
            _escaped(cell)
            if isinstance(cell, str)
            else f"**{cell.mean}**{cell.rest}"
            if cell.best
            else str(cell)
        )

    rule = ["---" if column < table.labels else "--:" for column in range(len(table.header))]
    rows = [map(shown, table.header), rule, *(map(shown, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#@])", r"\\\1", printable(text))


def latex(report: Report) -> str:
    return "% Needs \\usepackage{booktabs} and \\usepackage{graphicx}.\n" + "\n".join(
        map(_latex_table, report.figures_in_tables)
    )


def _latex_table(table: Table) -> str:
    from pylatexenc.latexencode import UnicodeToLatexConversionRule, UnicodeToLatexEncoder

    # In TeX's default font encoding these would print as other characters.
    own = {ord("|"): r"\textbar", ord("<"): r"\textless", ord(">"): r"\textgreater", ord("–"): "--"}
    encoder = UnicodeToLatexEncoder(
        conversion_rules=[UnicodeToLatexConversionRule(0, own), "defaults"],
        unknown_char_policy="keep",
        unknown_char_warning=False,
    )

    def shown(cell: Figure | str) -> str:
        if isinstance(cell, str):
            text = encoder.unicode_to_latex(printable(cell))
            return (
                f"{{}}{text}" if text.startswith(("[", "*")) else text
            )  # or it would be an argument of \\
        mean = rf"\mathbf{{{cell.mean}}}" if cell.best else cell.mean
        return (
            f"${mean}"
            + (rf" \pm {cell.margin}" if cell.margin else "")
            + "$"
            + (f" ($n = {cell.n}$)" if cell.n else "")
        )

    def row(cells: Sequence[Figure | str]) -> str:
        return " & ".join(map(shown, cells)) + r" \\"

    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    return "\n".join(
        [
            r"\begin{table}[htbp]", r"\centering", rf"\caption{{{shown(f'{table.title}. {table.note}')}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}", r"\toprule", row(table.header), r"\midrule",
            *map(row, table.rows), r"\bottomrule", r"\end{tabular}}", r"\end{table}", "",
        ]
    )  # fmt: skip


def csv_text(records: Sequence[Record]) -> str:
    """A row for each cell, with a column for each homophily figure. Other nested values are JSON."""

    def flat(record: Record) -> Record:
        homophily = record.get("homophily") or ()
        return {
            key: value
            for key, value in record.items()
            if key not in ("homophily", "index", "total")
        } | {
            f"homophily_{each['hops']}_{part}": each[part]
            for each in homophily
            for part in ("train", "test", "gap")
        }

    def shown(value: Any) -> Any:
        return (
            guarded([value])[0]
            if isinstance(value, str)
            else json.dumps(value)
            if isinstance(value, dict | list)
            else value
        )

    rows, text = list(map(flat, records)), io.StringIO()
    first = [
        "dataset_name",
        "attack_name",
        "ratio",
        "model_name",
        "seed",
        "status",
        "accuracy",
        "clean_accuracy",
    ]
    header = list(dict.fromkeys([*first, *(key for row in rows for key in row)]))
    csv.writer(text).writerows([header, *([shown(row.get(key)) for key in header] for row in rows)])
    return text.getvalue()


def junit(report: Report) -> str:
    """A test case for each gate's check, and one that every cell has run."""
    results = report.results
    whole = not results.count("failed") and not results.count("missing")
    checks = [*(report.checks or ()), Check("cells", "every cell has run", whole, report.tally)]
    counts = {
        "tests": str(len(checks)),
        "failures": str(sum(not check.passed for check in checks)),
        "errors": "0",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=printable(results.manifest.name))
    for check in checks:
        case = ElementTree.SubElement(
            suite, "testcase", classname=check.gate, name=printable(check.subject)
        )
        if check.skipped:
            ElementTree.SubElement(case, "skipped", message=printable(check.detail))
        elif check.passed:
            ElementTree.SubElement(case, "system-out").text = printable(check.detail)
        else:
            ElementTree.SubElement(case, "failure", message=printable(check.detail))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"
