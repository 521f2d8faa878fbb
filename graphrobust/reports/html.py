"""The report as one HTML page that needs no network."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from graphrobust.reports import drawing
from graphrobust.reports.best_model import comparison_table
from graphrobust.reports.chart import Chart, Plot
from graphrobust.reports.report import OF_SCORES, Report, filled
from graphrobust.reports.rich_text import runs_of, scripts
from graphrobust.reports.sign_off import SignOff
from graphrobust.reports.table import parts

_PANEL_WIDTH = 3.3  # inches, before the browser scales it
_TAGS = {"": "i", "_": "sub", "^": "sup"}


def page(report: Report) -> str:
    from graphrobust.reports.score_charts import MOST_FIGURES

    charts = report.artefacts.charts
    own = report.results.parts or [report.results]
    return _template("page.html").render(
        title=report.results.manifest.name,
        report=report,
        manifest=report.results.manifest,
        specs=[part.manifest.spec for part in own if part.manifest.spec],
        comparisons=filled(comparison_table(report.verdicts)),
        unlisted=report.artefacts.unlisted,
        most_figures=MOST_FIGURES,
        curves=[chart for kind, chart in charts if kind in OF_SCORES],
        turned=[chart for kind, chart in charts if kind == "turned"],
        spectra=[chart for kind, chart in charts if kind not in (*OF_SCORES, "turned")],
    )


def audit_page(title: str, signed: SignOff, evidence: Sequence[str]) -> str:
    return _template("audit_page.html").render(title=title, signed=signed, evidence=evidence)


@cache
def _template(name: str) -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["worded"] = _worded
    templates.globals.update(parts=parts, panel=_panel, key=drawing.key)
    return templates.get_template(name)


def _panel(plot: Plot) -> drawing.Drawing:
    """Each is drawn alone, so that a narrow window can put them below each other."""
    alone = Chart("", "", [replace(plot, title="")], "", width=_PANEL_WIDTH)
    return drawing.drawn(alone, legend=False)


def _worded(text: str) -> Any:
    """Escaped, with the maths of a name that is marked as LaTeX in italics and scripts."""
    from markupsafe import Markup

    shown = Markup()
    for run in runs_of(text):
        for level, part in scripts(run.maths) if run.maths else ():
            shown += Markup("<{0}>{1}</{0}>").format(_TAGS[level], part)
        shown += "" if run.maths else str(run.text)
    return shown
