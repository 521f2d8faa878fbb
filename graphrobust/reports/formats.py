"""Writing a report in a format."""

from collections.abc import Callable, Sequence
from pathlib import Path

from graphrobust.reports import paper, spreadsheets, text
from graphrobust.reports.document import Report
from graphrobust.reports.latex import latex
from graphrobust.reports.page import page
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import write_atomically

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


def write_report(report: Report, kind: str, out: Path) -> list[Path]:
    """`out` is a file if it has the format's suffix, and else a folder.

    In a folder each figure gets a PDF of its own.
    """
    is_file = out.suffix.lower() == Path(FILE_NAMES[kind]).suffix
    path = out if is_file else out / FILE_NAMES[kind]
    if kind == "paper":
        return paper.write_paper(report, path)
    if kind == "pdf":
        return (
            paper.write_figure_pages(report, out) if is_file else paper.write_figures(report, out)
        )
    write_atomically(path, page(report) if kind == "html" else TEXTS[kind](report))
    return [path]
