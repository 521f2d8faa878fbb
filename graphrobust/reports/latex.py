"""A report as LaTeX: its tables, with booktabs, and a paper's whole evaluation section.

Users' names stay text unless they are marked as LaTeX.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from graphrobust.reports import spreadsheets
from graphrobust.reports.chart import Chart
from graphrobust.reports.report import Report
from graphrobust.reports.rich_text import Text, pieces_of, printable
from graphrobust.reports.table import (
    ABOVE,
    BELOW,
    CHARACTERS_PER_INCH,
    FLAG,
    UNEQUAL,
    ReportTable,
    Span,
    Statistic,
    parts,
)
from graphrobust.support.errors import InputError

_NEEDS = "% Needs \\usepackage{booktabs} and \\usepackage{graphicx}.\n"
_MARKS = {FLAG: r"\dagger", BELOW: r"\downarrow", ABOVE: r"\uparrow", UNEQUAL: r"\ddagger"}
# In TeX's default font encoding these would print as other characters, or not at all.
_SPELT_OUT = {
    **{sign: f"\\ensuremath{{{name}}}" for sign, name in _MARKS.items()},
    "|": r"\textbar",
    "<": r"\textless",
    ">": r"\textgreater",
    "–": "--",
    '"': "''",
    "\u2011": "-",
    "\u0149": "'n",
    "±": r"\ensuremath{\pm}",
}
# Latin, Greek and common symbols have commands. Any other script is left to the paper's own fonts.
_OTHER_SCRIPTS = re.compile(
    r"([^\x00-\u017f\u0391-\u03c9\u2010-\u2026\u2190-\u2193\u2212\u2264\u2265])"
)
_LINES_ON_A_PAGE = 44
_PARAGRAPH = 0.6  # of the page's width, for a last column of running text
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


def all_tables(report: Report) -> str:
    return _NEEDS + "\n".join(map(_floats, report.tables))


def paper_files(report: Report, document: Path) -> Files:
    """A `document` that has every table and figure, each of which gets a file in a folder by it."""
    tables = [table for kind, table in report.artefacts.tables if kind != "settings"]
    appendix = [table for kind, table in report.artefacts.tables if kind == "settings"]
    if not appendix and "settings" not in (table.name.lower() for table in tables):
        appendix = report.artefacts.unlisted("settings")
    folder = document.parent
    texts = {}
    for table in (*tables, *appendix):
        texts[folder / "tables" / f"{table.name}.tex"] = _NEEDS + _floats(table)
        texts[folder / "tables" / f"{table.name}.csv"] = spreadsheets.of_table(table)
    for chart in report.charts:
        texts[folder / "figures" / f"{chart.name}.tex"] = _figure_file(chart)
    latex = "".join(text for path, text in texts.items() if path.suffix == ".tex")
    texts[document] = _document(report, tables, appendix, latex)
    drawn = pdf_files(report, folder) if report.charts else {}
    return drawn | {path: text.encode() for path, text in texts.items()}


def pdf_files(report: Report, folder: Path) -> Files:
    """A PDF for each figure, with its numbers beside it."""
    from graphrobust.reports.figure_files import pdf

    files = {}
    for chart in _required_charts(report):
        path = folder / "figures" / f"{chart.name}.pdf"
        files[path] = pdf(chart)
        files[path.with_suffix(".csv")] = spreadsheets.of_charts([chart]).encode()
    return files


def pdf_pages(report: Report, path: Path) -> Files:
    """All in one PDF. The numbers get a name that cannot be that of another format's file."""
    from graphrobust.reports.figure_files import pdf

    charts = _required_charts(report)
    numbers = path.with_name(f"{path.name}.csv")
    return {path: pdf(*charts), numbers: spreadsheets.of_charts(charts).encode()}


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
        rf"\caption{{{_caption(chart.title, chart.note)}}}",
        rf"\label{{{chart.label}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"


def _document(
    report: Report, tables: Sequence[ReportTable], appendix: Sequence[ReportTable], latex: str
) -> str:
    manifest = report.results.manifest
    body = [_escaped(f"{manifest.description} {report.tally}".strip()), ""]
    files = [f"tables/{table.name}" for table in tables]
    files += [f"figures/{chart.name}" for chart in report.charts]
    for number, file in enumerate(files, 1):
        body += [rf"\input{{{file}}}", *([] if number % _FLOATS_AT_ONCE else [r"\clearpage"])]
    body += [r"\clearpage", *(rf"\input{{tables/{table.name}}}" for table in appendix)]
    widths = [table.width for table in (*tables, *appendix)] + [c.width for c in report.charts]
    parts = {
        "WIDTH": f"{max(widths):g}",
        "TITLE": _escaped(manifest.name),
        "BODY": "\n".join(body),
    }
    parts["STAND_INS"] = _stand_ins(latex + "".join(parts.values()))
    return _DOCUMENT.substitute(parts)


def _stand_ins(latex: str) -> str:
    """pdfLaTeX stops at a script that it has no font for, so it gets the characters' numbers."""
    others = sorted({ord(character) for character in latex if not character.isascii()})
    return "".join(f"\\DeclareUnicodeCharacter{{{k:04X}}}{{{{}}[U+{k:04X}]}}\n" for k in others)


def _floats(table: ReportTable) -> str:
    """The parts of a wide table stand one above the other, for as long as a page holds them."""
    full = _caption(table.title, table.note)
    continued = f"Continued. {_caption(table.title, _flags(table))}"
    lines = []
    for number, page in enumerate(_pages(table), 1):
        first = [rf"\caption{{{full}}}", rf"\label{{{table.label}}}"]
        later = [r"\addtocounter{table}{-1}", rf"\caption{{{continued}}}"]
        lines += [
            r"\begin{table}[htbp]",
            r"\centering",
            *(first if number == 1 else later),
            r"\small\setlength{\tabcolsep}{4pt}",
            *(line for part in page for line in _tabular(part)),
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _caption(title: str, note: str) -> str:
    stop = "" if title.rstrip().endswith((".", "!", "?")) else "."
    return _escaped(Text(title, stop, " " if note else "", note))


def _escaped(text: str) -> str:
    encoded = "".join(
        piece.latex or _encoded("".join(run.text for run in piece.runs))
        for piece in pieces_of(text)
    )
    would_be_an_argument = encoded.startswith(("[", "*"))  # of the \\ before it
    return f"{{}}{encoded}" if would_be_an_argument else encoded


def _flags(table: ReportTable) -> str:
    return f"{FLAG} {table.flag_means}." if table.note != table.about else ""


def _pages(table: ReportTable) -> list[list[ReportTable]]:
    characters = table.width * CHARACTERS_PER_INCH
    pages: list[list[ReportTable]] = [[]]
    room = _LINES_ON_A_PAGE - len(table.note) / characters
    for part in parts(table):
        heights = [math.ceil(len(str(row[-1])) / (_PARAGRAPH * characters)) for row in part.rows]
        head = len(part.groups) + 3
        if pages[-1] and head + sum(heights) > room:
            pages.append([])
            room = _LINES_ON_A_PAGE
        room -= head
        rows: list[Any] = []
        for row, height in zip(part.rows, heights, strict=True):
            if rows and height > room:
                pages[-1].append(replace(part, rows=rows))
                pages.append([])
                rows, room = [], _LINES_ON_A_PAGE - head
            rows.append(row)
            room -= height
        pages[-1].append(replace(part, rows=rows))
    return pages


def _tabular(table: ReportTable) -> Iterator[str]:
    cells = list(zip(table.leaves, *table.rows, strict=True))
    widths = [_Widths.of(column) for column in cells]
    columns = "l" * table.labels + "".join("c" if w.mean else "r" for w in widths[table.labels :])
    # Splitting goes by an estimate. This mends what it misses, and enlarges nothing.
    yield r"\par\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{{columns}}}"
    yield r"\toprule"
    for spans in table.groups:
        yield _row([_span(span) for span in spans])
        ruled = ((span.first + 1, span.first + span.columns) for span in spans if span.text)
        yield " ".join(rf"\cmidrule(lr){{{first}-{last}}}" for first, last in ruled)
    yield _row([_escaped(leaf) for leaf in table.leaves])
    yield r"\midrule"
    for row in table.rows:
        shown = [_cell(cell, own) for cell, own in zip(row, widths, strict=True)]
        if table.labels == len(row):
            shown[-1] = rf"\parbox[t]{{{_PARAGRAPH}\linewidth}}{{\raggedright {shown[-1]}\strut}}"
        yield _row(shown)
    yield r"\bottomrule"
    yield r"\end{tabular}}"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _span(span: Span) -> str:
    if not span.text:
        return " & ".join([""] * span.columns)
    return rf"\multicolumn{{{span.columns}}}{{c}}{{{_escaped(span.text)}}}"


class _Widths(NamedTuple):
    """The most characters in a column's means, and in its spreads."""

    mean: int
    margin: int

    @staticmethod
    def of(column: Sequence[Statistic | str]) -> "_Widths":
        figures = [cell for cell in column if isinstance(cell, Statistic)]
        mean = max((len(figure.mean) for figure in figures), default=0)
        return _Widths(mean, max((len(figure.margin or "") for figure in figures), default=0))


def _padding(text: str, width: int) -> str:
    return rf"\phantom{{{'0' * (width - len(text))}}}" if len(text) < width else ""


def _cell(cell: Statistic | str, widths: _Widths) -> str:
    """Shorter numbers are padded and marks take no room, so that the digits line up."""
    if isinstance(cell, str):
        return _escaped(cell)
    mean = _padding(cell.mean, widths.mean)
    style = r"\mathbf" if cell.best else r"\underline" if cell.second else ""
    mean += f"{style}{{{cell.mean}}}" if style else cell.mean
    spread = cell.margin and cell.margin + _padding(cell.margin, widths.margin)
    margin = rf"{{\scriptstyle\,\pm {spread}}}" if spread else ""
    n = rf" {{\scriptsize($n = {cell.n}$)}}" if cell.n else ""
    signs = "".join(_MARKS[sign] for sign in cell.mark)
    mark = rf"\rlap{{$^{{{signs}}}$}}" if signs else ""
    return f"${mean}{margin}${n}{mark}"


def _encoded(text: str) -> str:
    stretches = _OTHER_SCRIPTS.split(printable(text))
    stretches[::2] = map(_encoder().unicode_to_latex, stretches[::2])
    return "".join(stretches)


@cache
def _encoder() -> Any:
    from pylatexenc.latexencode import UnicodeToLatexConversionRule, UnicodeToLatexEncoder

    own = UnicodeToLatexConversionRule(0, {ord(sign): name for sign, name in _SPELT_OUT.items()})
    return UnicodeToLatexEncoder(
        conversion_rules=[own, "defaults"], unknown_char_policy="keep", unknown_char_warning=False
    )
