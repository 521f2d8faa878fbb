"""The report's tables as LaTeX, with booktabs. Users' names stay text."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from graphrobust.reports.document import Report
from graphrobust.reports.table import FLAG, Figure, Table
from graphrobust.reports.text import printable

_PREAMBLE = "% Needs \\usepackage{booktabs} and \\usepackage{graphicx}.\n"
# In TeX's default font encoding these would print as other characters.
_SPELT_OUT = {"|": r"\textbar", "<": r"\textless", ">": r"\textgreater", "–": "--", FLAG: r"\dag"}


def latex(report: Report) -> str:
    return _PREAMBLE + "\n".join(map(_table, report.figures_in_tables))


def _table(table: Table) -> str:
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    caption = _text(f"{table.title}. {table.note}")
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{caption}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        _row(table.header),
        r"\midrule",
        *map(_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Sequence[Figure | str]) -> str:
    shown = (_text(cell) if isinstance(cell, str) else _figure(cell) for cell in cells)
    return " & ".join(shown) + r" \\"


def _figure(figure: Figure) -> str:
    mean = rf"\mathbf{{{figure.mean}}}" if figure.best else figure.mean
    margin = rf" \pm {figure.margin}" if figure.margin else ""
    flag = r"^\dagger" if figure.flags else ""
    n = f" ($n = {figure.n}$)" if figure.n else ""
    return f"${mean}{margin}{flag}${n}"


def _text(text: str) -> str:
    encoded = _encoder().unicode_to_latex(printable(text))
    would_be_an_argument = encoded.startswith(("[", "*"))  # of the \\ before it
    return f"{{}}{encoded}" if would_be_an_argument else encoded


@cache
def _encoder() -> Any:
    from pylatexenc.latexencode import UnicodeToLatexConversionRule, UnicodeToLatexEncoder

    own = UnicodeToLatexConversionRule(0, {ord(sign): name for sign, name in _SPELT_OUT.items()})
    return UnicodeToLatexEncoder(
        conversion_rules=[own, "defaults"], unknown_char_policy="keep", unknown_char_warning=False
    )
