"""Writing a report in a format."""

import io
from collections.abc import Callable
from pathlib import Path

from graphrobust.reports import text
from graphrobust.reports.document import Report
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
    "latex": text.latex,
    "csv": lambda report: text.csv_text(report.results.records),
    "junit": text.junit,
}
BY_SUFFIX = {Path(name).suffix: kind for kind, name in FILE_NAMES.items()}


def format_named(word: str) -> str:
    return BY_SUFFIX.get(f".{word.lower()}") or choose("format", word, ("table", *FILE_NAMES))


def write_report(report: Report, kind: str, out: Path) -> list[Path]:
    """`out` is a file if it has the format's suffix, and else a folder, where each figure gets a PDF of its own."""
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
    paths = [
        out / "figures" / f"{readable_name(p.title.split(), str(k))}.pdf"
        for k, p in enumerate(pictures, 1)
    ]
    for picture, path in zip(pictures, paths, strict=True):
        plots.save(picture.figure, path)
    return paths
