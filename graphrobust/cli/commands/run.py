from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from graphrobust.cli.options import DEFAULT_OUT, AsJson, Debug, Device, Jobs, Scheduler, Threads


def _show_schema(asked: bool) -> None:
    if asked:
        import json

        from graphrobust.experiments.spec.schema import json_schema

        typer.echo(json.dumps(json_schema(), indent=2))
        raise typer.Exit


def run(
    spec: Annotated[
        str, Argument(metavar="SPEC", help="A YAML file, or a name from `graphrobust list specs`.")
    ],
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The results folder. [default: graphrobust-out/NAME]",
            readable=False,
        ),
    ] = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run part I of N, and leave the gates to `report`.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="Only these datasets, attacks or models.")
    ] = None,
    without: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="Leave out these.")
    ] = None,
    seed: Annotated[
        list[str] | None, Option(metavar="N,...", help="Seeds in place of the spec's.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan and what is done already.")
    ] = False,
    schema: Annotated[
        bool,
        Option(
            "--schema", callback=_show_schema, is_eager=True, help="Print the JSON Schema of specs."
        ),
    ] = False,
    device: Device = "auto",
    threads: Threads = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Run a YAML benchmark, and write its results and report.

    Run it again to resume: only cells that are new, changed or failed are computed.
    """
    from graphrobust.cli.boundary import command

    with command(as_json, debug) as output:
        from graphrobust.cli import reporting
        from graphrobust.cli.parsing import comma_list, seed_list
        from graphrobust.experiments import plan
        from graphrobust.experiments.execution.runner import Resources, execute
        from graphrobust.experiments.execution.steps import Runtime
        from graphrobust.experiments.gates.checks import apply_gates
        from graphrobust.experiments.results import Results
        from graphrobust.experiments.spec.benchmark import Benchmark
        from graphrobust.experiments.spec.schema import find_spec
        from graphrobust.experiments.store import Store
        from graphrobust.reports.document import Report
        from graphrobust.reports.formats import write_report
        from graphrobust.support.files import readable_name, require_writable

        resources = Resources(Runtime(device, threads), jobs, scheduler)
        benchmark = Benchmark.read(find_spec(spec))
        chosen = benchmark.narrowed(
            comma_list("--only", only), comma_list("--without", without), seed_list(seed)
        )
        planned = plan.plan(benchmark, chosen)
        cells = planned if shard is None else plan.shard(planned, shard)
        store = Store(out or DEFAULT_OUT / readable_name([benchmark.name], "").rstrip("-"))
        manifest = plan.manifest_of(benchmark, planned, store.folder)
        if dry_run:
            reporting.show_plan(output, cells, store)
            return
        require_writable(store.folder)
        if shard is None:
            reporting.require_baselines(manifest, store.folder)
        records = execute(cells, manifest, store, resources)
        # Shards that share a folder each list what all have done so far.
        found = records if shard is None else list(filter(None, map(store.record, manifest.cells)))
        results = Results.of(manifest, found, store.folder)
        report = Report(results, apply_gates(results) if shard is None else None)
        with store.publishing(manifest, found, len(found)):
            written = [
                *write_report(report, "csv", store.folder),
                *write_report(report, "html", store.folder),
            ]
        reporting.show_report(output, report, records, written[-1])
        reporting.enforce(output, report.checks or ())
