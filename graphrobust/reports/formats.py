"""Writing a report in a format."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from graphrobust.reports import paper, spreadsheets, text
from graphrobust.reports.artefacts import Artefacts
from graphrobust.reports.document import Report
from graphrobust.reports.latex import latex
from graphrobust.reports.page import page
from graphrobust.reports.recognising import is_report_file
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import write_atomically
from graphrobust.support.overwriting import reserve, reserve_derived

FILE_NAMES = {
    "html": "report.html",
    "markdown": "report.md",
    "latex": "tables.tex",
    "csv": "results.csv",
    "junit": "gates.xml",
    "pdf": "figures.pdf",
    "paper": "evaluation.tex",
}
TEXTS: dict[str, Callable[[Report], str]] = {
    "markdown": text.markdown,
    "latex": latex,
    "csv": spreadsheets.of_cells,
    "junit": text.junit,
}
BY_SUFFIX = {Path(name).suffix: kind for kind, name in FILE_NAMES.items() if kind != "paper"}


def format_named(word: str) -> str:
    return BY_SUFFIX.get(f".{word.lower()}") or choose("format", word, ("table", *FILE_NAMES))


def formats_for(words: Sequence[str], out: Path | None, stored: Sequence[str] = ()) -> list[str]:
    """Those asked for; else that of the suffix of `out`, or a table without one.

    A folder gets the page, and the formats that a `report` section has `stored`.
    """
    of_file = BY_SUFFIX.get(out.suffix.lower()) if out else None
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
        reserve_derived(path, is_report_file)


def _is_replaceable(content: bytes, path: Path) -> bool:
    return is_report_file(path) or path.read_bytes() == content


def _files(report: Report, kind: str, out: Path) -> paper.Files:
    """`out` is a file if it has the format's suffix, and else a folder.

    In a folder each figure gets a PDF of its own.
    """
    is_file = out.suffix.lower() == Path(FILE_NAMES[kind]).suffix
    path = out if is_file else out / FILE_NAMES[kind]
    if kind == "paper":
        return paper.paper_files(report, path)
    if kind == "pdf":
        return paper.figure_pages(report, out) if is_file else paper.figure_files(report, out)
    return {path: (page(report) if kind == "html" else TEXTS[kind](report)).encode()}
