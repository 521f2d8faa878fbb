from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from graphrobust.cli.options import AsJson, Debug, Device, Jobs, Scheduler, Threads, option


def _show_schema(asked: bool) -> None:
    if asked:
        import json

        from graphrobust.runner.spec.schema import json_schema

        typer.echo(json.dumps(json_schema(), indent=2))
        raise typer.Exit


_SPEC = Argument(metavar="SPEC", help="A YAML file, or a name from `graphrobust list specs`.")
_OUT = option("--out", "DIR", "The results folder. [default: graphrobust-out/NAME]", readable=False)
_SHARD = option("--shard", "I/N", "Run part I of N, and leave the gates to `report`.")
_ONLY = option("--only", "NAME,...", "Work only on these datasets, attacks or models.")
_WITHOUT = option("--without", "NAME,...", "Leave these out of the work.")
_SEED = option("--seed", "N,...", "Work on these seeds. [default: the spec's]")
_DRY_RUN = option("--dry-run", None, "Show the plan and what is done already.")
_SCHEMA = option(
    "--schema", None, "Print specs' JSON Schema.", callback=_show_schema, is_eager=True
)


def run(
    spec: Annotated[str, _SPEC],
    out: Annotated[Path | None, _OUT] = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    shard: Annotated[str | None, _SHARD] = None,
    only: Annotated[list[str] | None, _ONLY] = None,
    without: Annotated[list[str] | None, _WITHOUT] = None,
    seed: Annotated[list[str] | None, _SEED] = None,
    dry_run: Annotated[bool, _DRY_RUN] = False,
    schema: Annotated[bool, _SCHEMA] = False,
    device: Device = "auto",
    threads: Threads = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Run a YAML benchmark, and write its results and report.

    Run it again to resume: only cells that are new, changed, damaged or failed are computed.
    A selection narrows the work, but the results and the gates stay those of the whole spec.
    """
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust import api
        from graphrobust.cli import results_display
        from graphrobust.cli.parsing import seed_list

        result = api.run(
            spec,
            out=out,
            only=results_display.name_list(only, "--only"),
            without=results_display.name_list(without, "--without"),
            seed=seed_list(seed),
            shard=shard,
            dry_run=dry_run,
            jobs=jobs,
            scheduler=scheduler,
            device=device,
            threads=threads,
        )
        if dry_run:
            results_display.show_plan(output, result)
        else:
            results_display.show_report(output, result, result.files[-1])
            results_display.show_warnings(result)
        results_display.enforce(output, result)
