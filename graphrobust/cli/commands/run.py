"""`graphrobust run`: a spec's results, or with `--dry-run` its plan."""

from typing import Any

from graphrobust import api
from graphrobust.cli.output import Output
from graphrobust.cli.results_display import enforce, show_plan, show_report, show_warnings


def main(output: Output, spec: str, dry_run: bool, **options: Any) -> None:
    result = api.run(spec, dry_run=dry_run, **options)
    if dry_run:
        show_plan(output, result)
    else:
        show_report(output, result, result.files[-1])
        show_warnings(result)
    enforce(output, result)
