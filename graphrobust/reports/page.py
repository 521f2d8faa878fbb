"""The report as one HTML page that needs no network."""

from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from graphrobust.reports import details, scores
from graphrobust.reports.document import Report, filled
from graphrobust.support.digest import digest
from graphrobust.support.files import write_atomically
from graphrobust.support.version import __version__


def page(report: Report) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from graphrobust.reports import figures, plots

    results = report.results

    def embedded(pictures: Iterable[figures.Picture]) -> list[tuple[str, str]]:
        return [(p.title, b64encode(plots.encoded(p.figure, "svg")).decode()) for p in pictures]

    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    return templates.get_template("page.html").render(
        report=report,
        manifest=results.manifest,
        fingerprint=_fingerprint(report),
        comparisons=filled(scores.comparison_table(report.verdicts)),
        settings=details.settings_table(results),
        most_figures=figures.MOST_FIGURES,
        curves=embedded(figures.curves(results)),
        spectra=embedded(figures.spectra(results)),
    )


def write_page(report: Report, path: Path) -> None:
    """Drawing takes seconds, so a page that shows these very results is left as it is."""
    with suppress(OSError), path.open("rb") as existing:
        if _fingerprint(report).encode() in existing.read(1024):
            return
    write_atomically(path, page(report))


def _fingerprint(report: Report) -> str:
    results = report.results
    return digest([__version__, asdict(results.manifest), results.records, report.checks])
