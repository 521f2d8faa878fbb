from pathlib import Path
from typing import Annotated

from typer import Argument

from graphrobust.cli.options import AsJson, Debug, option

_FOLDERS = Argument(metavar="DIR...", help="Results folders: of one spec, its shards, or several.")
_FORMAT = option(
    "--format",
    "NAME,...",
    "table, html, markdown, latex, csv, junit, pdf or paper. [default: by --out, or table]",
)
_OUT = option("--out", "PATH", "A folder, or one file with the format's suffix.", readable=False)
_CHECK = option("--check", None, "Apply the gates, and fail on failed or missing cells.")
_SPEC = option("--spec", "FILE", "Use this file's `report` section. [default: the stored one]")
_SHOW = option("--show", "NAME,...", "Make only these tables and figures, by name or kind.")
_ROWS = option("--rows", "MODEL,...", "The models to show, in this order.")
_COLUMNS = option(
    "--columns", "NAME,...", "In this order: an attack, 'ATTACK BUDGET', clean or 'no edges'."
)
_DATASETS = option("--datasets", "NAME,...", "The datasets to show, in this order.")
_METRIC = option("--metric", "NAME", "The metric to show. The gates keep the spec's.")
_SPREAD = option("--spread", "ci|sd|none", "± is the 95% interval, or the standard deviation.")
_REFERENCE = option("--reference", "MODEL", "Test this model against each other, and mark them.")
_NAME = option("--name", "NAME=TEXT", "Display a name as this text; repeat for more.")
_LATEX_NAME = option("--latex-name", "NAME=LATEX", "The same, with LaTeX such as $K=5$.")
_LABEL = option("--label", "LABEL", "The LaTeX label. [default: each table's name]")
_WIDTH = option("--width", "INCHES", "Of a figure, and of a table's page. [default: 5.5]")


def report(
    folders: Annotated[list[Path], _FOLDERS],
    format: Annotated[list[str] | None, _FORMAT] = None,
    out: Annotated[Path | None, _OUT] = None,
    check: Annotated[bool, _CHECK] = False,
    spec: Annotated[Path | None, _SPEC] = None,
    show: Annotated[list[str] | None, _SHOW] = None,
    rows: Annotated[list[str] | None, _ROWS] = None,
    columns: Annotated[list[str] | None, _COLUMNS] = None,
    datasets: Annotated[list[str] | None, _DATASETS] = None,
    metric: Annotated[str | None, _METRIC] = None,
    spread: Annotated[str | None, _SPREAD] = None,
    reference: Annotated[str | None, _REFERENCE] = None,
    name: Annotated[list[str] | None, _NAME] = None,
    latex_name: Annotated[list[str] | None, _LATEX_NAME] = None,
    label: Annotated[str | None, _LABEL] = None,
    width: Annotated[float | None, _WIDTH] = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Make tables and figures from stored results.

    Without --out, one text format goes to standard output, and anything else into the first folder.
    The flags from --rows on outrank the spec's `report` section. None narrows the gates.
    """
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust import api
        from graphrobust.cli import results_display
        from graphrobust.cli.output import say
        from graphrobust.cli.parsing import comma_list
        from graphrobust.reports.formats import TEXTS, formats_for
        from graphrobust.support.exits import Status
        from graphrobust.support.files import portable

        asked = comma_list("--format", format)
        kinds = formats_for(asked, out)
        is_one_text = out is None and len(kinds) == 1 and kinds[0] in TEXTS
        names = results_display.display_names("--name", "text", name)
        result = api.report(
            folders,
            format=() if is_one_text else asked,
            out=out,
            spec=spec,
            show=comma_list("--show", show),
            rows=results_display.name_list(rows, "--rows"),
            columns=results_display.name_list(columns, "--columns"),
            datasets=results_display.name_list(datasets, "--datasets"),
            metric=metric,
            spread=spread,
            reference=reference,
            names=names | results_display.display_names("--latex-name", "latex", latex_name),
            label=label,
            width=width,
        )
        if is_one_text:
            output.write(result.text(kinds[0]))
        for path in result.files:
            say("wrote", portable(path))
        if "table" in kinds:
            results_display.show_report(output, result, None)
        results_display.show_warnings(result)
        output.status = Status.DONE
        if check:
            results_display.enforce(output, result)
