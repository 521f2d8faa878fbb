"""A paper's evaluation section: a file for each table and figure, and a document that has all."""

import io
from collections.abc import Sequence
from pathlib import Path
from string import Template

from graphrobust.reports import spreadsheets
from graphrobust.reports.chart import Chart
from graphrobust.reports.document import Report
from graphrobust.reports.latex import caption, escaped, table_file
from graphrobust.reports.table import Table
from graphrobust.support.errors import InputError

_DOCUMENT = Template(r"""% Written by graphrobust. The next report replaces it, so edit a copy.
\documentclass{article}
\usepackage[textwidth=${WIDTH}in,vmargin=1in]{geometry}
\usepackage{booktabs,graphicx,iftex}
\ifPDFTeX
\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
\usepackage[T1]{fontenc}
${STAND_INS}\fi
\sloppy
\begin{document}
\section*{$TITLE}
$BODY
\end{document}
""")
_FLOATS_AT_ONCE = 12  # LaTeX holds only so many that it has not yet placed

Files = dict[Path, bytes]


def paper_files(report: Report, document: Path) -> Files:
    """The tables and the figures go into folders beside the `document`."""
    tables = [table for kind, table in report.artefacts.tables if kind != "settings"]
    appendix = [table for kind, table in report.artefacts.tables if kind == "settings"]
    if not appendix and "settings" not in (table.name.lower() for table in tables):
        appendix = report.artefacts.unlisted("settings")
    folder = document.parent
    texts = {}
    for table in (*tables, *appendix):
        texts[folder / "tables" / f"{table.name}.tex"] = table_file(table)
        texts[folder / "tables" / f"{table.name}.csv"] = spreadsheets.of_table(table)
    for chart in report.charts:
        texts[folder / "figures" / f"{chart.name}.tex"] = _figure_file(chart)
    latex = "".join(text for path, text in texts.items() if path.suffix == ".tex")
    texts[document] = _document(report, tables, appendix, latex)
    drawn = figure_files(report, folder) if report.charts else {}
    return drawn | {path: text.encode() for path, text in texts.items()}


def figure_files(report: Report, folder: Path) -> Files:
    """A PDF for each, with its numbers beside it."""
    from graphrobust.reports import drawing, plots

    files = {}
    for chart in _required_charts(report):
        path = folder / "figures" / f"{chart.name}.pdf"
        files[path] = plots.encoded(drawing.drawn(chart), "pdf")
        files[path.with_suffix(".csv")] = spreadsheets.of_charts([chart]).encode()
    return files


def figure_pages(report: Report, path: Path) -> Files:
    """All in one PDF. The numbers get a name that cannot be that of another format's file."""
    from matplotlib.backends.backend_pdf import PdfPages

    from graphrobust.reports import drawing, fonts, plots

    charts = _required_charts(report)
    with plots.styled(), PdfPages(buffer := io.BytesIO(), metadata=plots.UNDATED["pdf"]) as pages:
        for chart in charts:
            pages.savefig(fonts.legible(drawing.drawn(chart)))
    numbers = path.with_name(f"{path.name}.csv")
    return {path: buffer.getvalue(), numbers: spreadsheets.of_charts(charts).encode()}


def _required_charts(report: Report) -> list[Chart]:
    if not report.charts:
        raise InputError(
            "These results have no figure, since they have no attack and no spectral view."
        )
    return report.charts


def _figure_file(chart: Chart) -> str:
    lines = [
        r"\begin{figure}[htbp]",
        r"\centering",
        rf"\includegraphics{{figures/{chart.name}.pdf}}",
        rf"\caption{{{caption(chart.title, chart.note)}}}",
        rf"\label{{{chart.label}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"


def _document(
    report: Report, tables: Sequence[Table], appendix: Sequence[Table], latex: str
) -> str:
    manifest = report.results.manifest
    body = [escaped(f"{manifest.description} {report.tally}".strip()), ""]
    files = [f"tables/{table.name}" for table in tables]
    files += [f"figures/{chart.name}" for chart in report.charts]
    for number, file in enumerate(files, 1):
        body += [rf"\input{{{file}}}", *([] if number % _FLOATS_AT_ONCE else [r"\clearpage"])]
    body += [r"\clearpage", *(rf"\input{{tables/{table.name}}}" for table in appendix)]
    widths = [table.width for table in (*tables, *appendix)] + [c.width for c in report.charts]
    parts = {
        "WIDTH": f"{max(widths):g}",
        "TITLE": escaped(manifest.name),
        "BODY": "\n".join(body),
    }
    parts["STAND_INS"] = _stand_ins(latex + "".join(parts.values()))
    return _DOCUMENT.substitute(parts)


def _stand_ins(latex: str) -> str:
    """pdfLaTeX stops at a script that it has no font for, so it gets the characters' numbers."""
    others = sorted({ord(character) for character in latex if not character.isascii()})
    return "".join(f"\\DeclareUnicodeCharacter{{{k:04X}}}{{{{}}[U+{k:04X}]}}\n" for k in others)
