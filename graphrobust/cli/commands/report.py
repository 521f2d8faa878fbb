from pathlib import Path
from typing import Annotated

from typer import Argument

from graphrobust.cli.options import AsJson, Debug, option

_FOLDERS = Argument(metavar="DIR...", help="A results folder, or those of a spec's shards.")
_FORMAT = option(
    "--format",
    "NAME,...",
    "table, html, markdown, latex, csv, junit or pdf. [default: by --out, or table]",
)
_OUT = option("--out", "PATH", "A folder, or one file with the format's suffix.", readable=False)
_CHECK = option("--check", None, "Apply the gates, and fail on failed or missing cells.")


def report(
    folders: Annotated[list[Path], _FOLDERS],
    format: Annotated[list[str] | None, _FORMAT] = None,
    out: Annotated[Path | None, _OUT] = None,
    check: Annotated[bool, _CHECK] = False,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Make tables and figures from stored results.

    Without --out, one text format goes to standard output, and anything else into the first folder.
    """
    from graphrobust.cli.boundary import command

    with command(as_json, debug) as output:
        from graphrobust import api
        from graphrobust.cli import reporting
        from graphrobust.cli.output import say
        from graphrobust.cli.parsing import comma_list
        from graphrobust.reports.formats import TEXTS, formats_for
        from graphrobust.support.exits import Status
        from graphrobust.support.files import portable

        kinds = formats_for(comma_list("--format", format), out)
        is_one_text = out is None and len(kinds) == 1 and kinds[0] in TEXTS
        result = api.report(folders, format=() if is_one_text else kinds, out=out)
        if is_one_text:
            output.write(result.text(kinds[0]))
        for path in result.files:
            say("wrote", portable(path))
        if "table" in kinds:
            reporting.show_report(output, result, None)
        reporting.show_warnings(result)
        output.status = Status.DONE
        if check:
            reporting.enforce(output, result)
