"""Writing a report in a format."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

from graphrobust.reports import text
from graphrobust.reports.document import Report
from graphrobust.reports.latex import latex
from graphrobust.reports.page import write_page
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import readable_name, write_atomically

FILE_NAMES = {
    "html": "report.html",
    "markdown": "report.md",
    "latex": "tables.tex",
    "csv": "results.csv",
    "junit": "gates.xml",
    "pdf": "figures.pdf",
}
TEXTS: dict[str, Callable[[Report], str]] = {
    "markdown": text.markdown,
    "latex": latex,
    "csv": lambda report: text.csv_text(report.results.records),
    "junit": text.junit,
}
BY_SUFFIX = {Path(name).suffix: kind for kind, name in FILE_NAMES.items()}


def format_named(word: str) -> str:
    return BY_SUFFIX.get(f".{word.lower()}") or choose("format", word, ("table", *FILE_NAMES))


def formats_for(words: Sequence[str], out: Path | None) -> list[str]:
    """Those asked for; else that of the suffix of `out`, a page for a folder, or a table."""
    of_file = BY_SUFFIX.get(out.suffix.lower()) if out else None
    kinds = [format_named(word) for word in words] or [of_file or ("html" if out else "table")]
    if (of_file and kinds != [of_file]) or (out and kinds == ["table"]):
        raise InputError(
            f"--out {out} does not suit --format {','.join(kinds)}. "
            "Give a folder and a file format."
        )
    return kinds


def write_report(report: Report, kind: str, out: Path) -> list[Path]:
    """`out` is a file if it has the format's suffix, and else a folder.

    In a folder each figure gets a PDF of its own.
    """
    is_file = BY_SUFFIX.get(out.suffix.lower()) == kind
    path = out if is_file else out / FILE_NAMES[kind]
    if kind == "pdf":
        return _write_figures(report, out, is_file=is_file)
    if kind == "html":
        write_page(report, path)
    else:
        write_atomically(path, TEXTS[kind](report))
    return [path]


def _write_figures(report: Report, out: Path, *, is_file: bool) -> list[Path]:
    from matplotlib.backends.backend_pdf import PdfPages

    from graphrobust.reports import figures, plots

    pictures = [*figures.curves(report.results), *figures.spectra(report.results)]
    if not pictures:
        raise InputError(
            "These results have no figure, since they have no attack and no spectral view."
        )
    if is_file:
        with plots.styled(), PdfPages(buffer := io.BytesIO()) as pages:
            for picture in pictures:
                pages.savefig(picture.figure)
        write_atomically(out, buffer.getvalue())
        return [out]
    paths = []
    for number, picture in enumerate(pictures, 1):
        paths.append(out / "figures" / f"{readable_name(picture.title.split(), str(number))}.pdf")
        plots.save(picture.figure, paths[-1])
    return paths
