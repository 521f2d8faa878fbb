"""Writing a report in each format, without replacing a file that is not a report's."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from graphrobust.reports import latex, spreadsheets
from graphrobust.reports.audit import advice, budget_of
from graphrobust.reports.best_model import Verdict
from graphrobust.reports.html import audit_page, page
from graphrobust.reports.latex import all_tables
from graphrobust.reports.report import Artefacts, Report
from graphrobust.reports.rich_text import printable, runs_of
from graphrobust.reports.sign_off import SignOff, sign_off_audit
from graphrobust.reports.table import ReportTable, Statistic, parts
from graphrobust.runner.audit_run import PAGE, SUMMARY
from graphrobust.runner.spec_gates import Check
from graphrobust.runner.store import Store
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import write_atomically
from graphrobust.support.overwriting import reserve, reserve_derived, start_of
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.records import Record

FILE_NAMES = {
    "html": "report.html",
    "markdown": "report.md",
    "latex": "tables.tex",
    "csv": "results.csv",
    "junit": "gates.xml",
    "pdf": "figures.pdf",
    "paper": "evaluation.tex",
}
_BY_SUFFIX = {Path(name).suffix: kind for kind, name in FILE_NAMES.items() if kind != "paper"}
_BAR = 25  # characters for a score of 1
_IN_MATHS = str.maketrans({"|": r"\vert ", "<": r"\lt ", ">": r"\gt ", "*": r"\ast "})

# How each of a report's files starts.
_TABLE = rb"% Needs \\usepackage\{booktabs\}"
_POINTS = rb"figure,panel,name,line,"
_MARKS = {
    "report.html": rb"(?s)<!DOCTYPE html>.*graphrobust</title>",
    "evaluation.tex": rb"% Written by graphrobust\.",
    "gates.xml": rb'<testsuites tests="\d+" failures="\d+" errors="0">\s+<testsuite tests=',
}
# `report` prints these too, so one that stands alone may be the start of the user's own file.
_PRINTED = {
    "tables.tex": _TABLE,
    "report.md": rb"# .*\s+([\d,]+ of [\d,]+ cells done|\*\*(Not p|P)assed: )",
    "results.csv": rb"dataset_name,attack_name,ratio,model_name,seed,",
}


def format_named(word: str) -> str:
    return _BY_SUFFIX.get(f".{word.lower()}") or choose("format", word, ("table", *FILE_NAMES))


def formats_for(words: Sequence[str], out: Path | None, stored: Sequence[str] = ()) -> list[str]:
    """Those asked for; else that of the suffix of `out`, or a table without one.

    A folder gets the page, and the formats that a `report` section has `stored`.
    """
    of_file = _BY_SUFFIX.get(out.suffix.lower()) if out else None
    usual = [of_file] if of_file else [*stored, "html"] if out else ["table"]
    kinds = list(dict.fromkeys([format_named(word) for word in words] or usual))
    suits_file = kinds == [of_file] or (kinds, of_file) == (["paper"], "latex")
    if (of_file and not suits_file) or (out and kinds == ["table"]):
        raise InputError(
            f"--out {out} does not suit --format {','.join(kinds)}. "
            "Give a folder and a file format."
        )
    return kinds


def write_report(report: Report, kinds: Sequence[str], out: Path) -> list[Path]:
    """Nothing is written if any of the files may not be replaced."""
    made = (_files(report, kind, out) for kind in kinds if kind != "table")
    files = {path: content for each in made for path, content in each.items()}
    for path, content in files.items():
        if path == out:
            reserve(path)
        else:
            reserve_derived(path, partial(_is_replaceable, content))
    for path, content in files.items():
        write_atomically(path, content)
    return list(files)


def reserve_report(artefacts: Artefacts, kinds: Sequence[str], folder: Path) -> None:
    """Before there are results: refuse a folder in which the report could replace a user's file."""
    paths = [folder / FILE_NAMES[kind] for kind in kinds if kind != "pdf"]
    suffixes = {"figures": [".pdf", ".csv"]} if "pdf" in kinds else {}
    if "paper" in kinds:
        suffixes = {"figures": [".pdf", ".csv", ".tex"], "tables": [".tex", ".csv"]}
    for part, own in suffixes.items():
        there = (path for path in sorted((folder / part).glob("*")) if path.suffix in own)
        paths += [path for path in there if artefacts.may_make(part, path.stem)]
    for path in paths:
        reserve_derived(path, _is_report_file)


def _is_replaceable(content: bytes, path: Path) -> bool:
    return _is_report_file(path) or path.read_bytes() == content


def _files(report: Report, kind: str, out: Path) -> latex.Files:
    """`out` is a file if it has the format's suffix, and else a folder.

    In a folder each figure gets a PDF of its own.
    """
    is_file = out.suffix.lower() == Path(FILE_NAMES[kind]).suffix
    path = out if is_file else out / FILE_NAMES[kind]
    if kind == "paper":
        return latex.paper_files(report, path)
    if kind == "pdf":
        return latex.pdf_pages(report, out) if is_file else latex.pdf_files(report, out)
    return {path: (page(report) if kind == "html" else TEXTS[kind](report)).encode()}


def _is_report_file(path: Path) -> bool:
    """Judged by its content, for a folder that has no ledger."""
    folder, numbers = path.parent, path.with_suffix(".csv")
    if folder.name == "figures" and _has(numbers, _POINTS):
        return path.suffix != ".tex" or _has(path, rb"\\begin\{figure\}\[htbp\]\n\\centering\n")
    if folder.name == "tables" and _has(path.with_suffix(".tex"), _TABLE):
        return _has(numbers, rb"[a-z][a-z0-9_, -]*\r\n")
    if path.name in _PRINTED:
        has_others = any(_has(folder / name, mark) for name, mark in _MARKS.items())
        return (has_others or Store(folder).is_ours) and _has(path, _PRINTED[path.name])
    return _has(path, _MARKS.get(path.name, _POINTS))


def _has(path: Path, mark: bytes) -> bool:
    return bool(re.match(mark, start_of(path)))


def markdown(report: Report) -> str:
    """Who leads, the gates and the tables. Users' names stay text."""
    blocks = [
        f"# {_escaped(report.results.manifest.name)}",
        *(_signed_off(report.sign_off) if report.sign_off else ()),
        f"{report.tally} {report.omission}".strip(),
    ]
    if not report.sign_off:
        blocks.append("\n".join(map(_answer, report.verdicts)))
    for table in (*report.outcomes, *report.tables):
        blocks += [f"## {_escaped(table.title)}", _escaped(table.note)]
        blocks += map(_markdown_table, parts(table) if table.name else [table])
    return "\n\n".join(filter(None, blocks)) + "\n"


def write_sign_off(worst_cases: Sequence[Record], limits: Limits, folder: Path) -> None:
    """The page and the Markdown summary of a gated audit outside a spec."""
    first, signed = worst_cases[0], sign_off_audit(worst_cases)
    title = f"Audit of {first.model} on {first.dataset}"
    evidence = [
        f"At {budget_of(case)}: {outcome.detail}."
        for case in worst_cases
        if case.passed
        for outcome in limits.outcomes([case])
    ]
    evidence += advice(worst_cases)
    listed = "\n".join(f"- {_escaped(sentence)}" for sentence in evidence)
    blocks = [f"# {_escaped(title)}", *_signed_off(signed), "## The evidence", listed]
    write_atomically(folder / SUMMARY, "\n\n".join(filter(None, blocks)) + "\n")
    write_atomically(folder / PAGE, audit_page(title, signed, evidence))


def _signed_off(verdict: SignOff) -> Iterator[str]:
    yield f"**{_escaped(verdict.headline)}**"
    yield "\n".join(f"- {_escaped(miss)}" for miss in verdict.misses)
    for account in verdict.accounts:
        yield f"## {_escaped(account.setting)}"
        yield "\n".join(f"- **{heading}.** {_escaped(text)}" for heading, text in account.facts)
        rows = [
            f"| {_escaped(bar.label)} | {bar.score:.1%} | {'█' * round(_BAR * bar.score)} |"
            for bar in account.bars
        ]
        yield "\n".join([f"| {_escaped(account.measure)} | | |", "| --- | --: | --- |", *rows])


def _answer(verdict: Verdict) -> str:
    attacker = f" ({_escaped(verdict.attacker)})" if verdict.attacker else ""
    return f"- **{_escaped(verdict.setting)}**{attacker}: {_escaped(verdict.sentence)}"


def _markdown_table(table: ReportTable) -> str:
    """It has one row of headings, so each names its column's groups too."""

    def shown(cell: Statistic | str) -> str:
        if isinstance(cell, str):
            return _escaped(cell)
        if cell.second:  # Markdown has no underline, and GitHub drops <u>
            return f"<ins>{cell.mean}</ins>{cell.rest}"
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


TEXTS: dict[str, Callable[[Report], str]] = {
    "markdown": markdown,
    "latex": all_tables,
    "csv": spreadsheets.of_cells,
    "junit": junit,
}
