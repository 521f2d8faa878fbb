from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphrobust.cli.options import AsJson, Debug


def report(
    folders: Annotated[
        list[Path],
        Argument(metavar="DIR...", help="A results folder, or those of a spec's shards."),
    ],
    format: Annotated[
        list[str] | None,
        Option(
            metavar="NAME,...",
            help="table, html, markdown, latex, csv, junit or pdf. [default: by --out, or table]",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="PATH", help="A folder, or one file with the format's suffix.", readable=False
        ),
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Apply the gates, and fail on failed or missing cells.")
    ] = False,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Make tables and figures from stored results.

    Without --out, one text format goes to standard output, and anything else into the first folder.
    """
    from graphrobust.cli.boundary import command

    with command(as_json, debug) as output:
        from graphrobust.cli import reporting
        from graphrobust.cli.output import Status, say
        from graphrobust.cli.parsing import comma_list
        from graphrobust.experiments.gates.checks import apply_gates
        from graphrobust.experiments.results import Results
        from graphrobust.reports.document import Report
        from graphrobust.reports.formats import BY_SUFFIX, TEXTS, format_named, write_report
        from graphrobust.support.errors import InputError
        from graphrobust.support.files import portable

        of_file = BY_SUFFIX.get(out.suffix.lower()) if out else None
        kinds = [format_named(word) for word in comma_list("--format", format)] or [
            of_file or ("html" if out else "table")
        ]
        if (of_file and kinds != [of_file]) or (out and kinds == ["table"]):
            raise InputError(
                f"--out {out} does not suit --format {','.join(kinds)}. Give a folder and a file format."
            )
        results = Results.load(folders)
        made = Report(results, apply_gates(results))
        if out is None and len(kinds) == 1 and kinds[0] in TEXTS:
            output.write(TEXTS[kinds[0]](made))
        else:
            for kind in (kind for kind in kinds if kind != "table"):
                for path in write_report(made, kind, out or folders[0]):
                    say("wrote", portable(path))
        if "table" in kinds:
            reporting.show_report(
                output, made, [r for r in results.records if r["status"] != "missing"], None
            )
        output.status = Status.DONE
        if check:
            if results.count("failed") or results.count("missing"):
                say("failed", made.tally)
                output.status = Status.FAILED
            reporting.enforce(output, made.checks or ())
