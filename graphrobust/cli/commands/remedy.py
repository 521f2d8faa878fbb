"""`graphrobust remedy`: the best model for a threat model, audited and written to a folder."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group

from graphrobust import api
from graphrobust.cli.commands.audit import planned_records
from graphrobust.cli.flags import require_one_record
from graphrobust.cli.inputs import model_inputs
from graphrobust.cli.output import Output, say
from graphrobust.cli.tables import cell, grid, heading, stage_table
from graphrobust.reports.remedy import candidate_rows, conclusions
from graphrobust.reports.threat_caption import threat_caption
from graphrobust.verdicts.records import Record


def main(
    output: Output, checkpoint: str, graph: str | None, model: str | None, **options: Any
) -> None:
    planned = planned_records(options)
    inputs = model_inputs(checkpoint, graph, model)
    require_one_record({"--out": options["out"]}, len(inputs))
    (given,) = inputs

    def results() -> Iterator[Record]:
        records = list(map(Record.from_dict, api.remedy(*given.load(), **options)))
        for sentence in conclusions(records) if output.as_json else ():
            say("note", sentence)
        yield from map(output.announced, records)

    stages = planned(given.record.only(["graph", "status", "reason"]))
    with output.records(len(stages), _tables):
        output.attempt(stages, results())


def _tables(records: Sequence[Record]) -> Any:
    first = records[0]
    if not first.is_ok:
        return stage_table(records, [{}] * len(records))
    about = {
        "dataset": first.dataset or None,
        "threat model": threat_caption(records) or None,
        "positive": first.positive,
        "compared on": "the validation nodes",
    }
    return Group(
        heading(about), "", grid(candidate_rows(first)), "", *map(cell, conclusions(records))
    )
