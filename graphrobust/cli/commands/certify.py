"""`graphrobust certify`: each model's certified score at each radius."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group

from graphrobust import api
from graphrobust.cli.flags import require_one_record
from graphrobust.cli.inputs import ModelInput, model_inputs, open_checkpoint
from graphrobust.cli.output import Output
from graphrobust.cli.tables import cell, percent, stage_table
from graphrobust.support.options import SCORING
from graphrobust.verdicts.certification import require_certifiable
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.measurement import Scoring
from graphrobust.verdicts.records import Record


def main(
    output: Output, checkpoint: str, graph: str | None, model: str | None, **options: Any
) -> None:
    scoring = Scoring.of(**{option.name: options[option.name] for option in SCORING})
    limits = Limits(scoring.metric, options["min_accuracy"], options["max_drop"])
    radii = sorted(options["radius"])

    def results(given: ModelInput) -> Iterator[Record]:
        for record in api.certify(*given.load(), **options):
            yield output.announced(Record.from_dict(record))

    if checkpoint != "-" and graph is None:  # the checkpoint's own fault comes first
        info = open_checkpoint(checkpoint).info
        require_certifiable(info.model, info.harden)
    inputs = model_inputs(checkpoint, graph, model)
    require_one_record({"--plot": options["plot"], "--radii": options["radii"]}, len(inputs))
    blank = Record(record_kind="certificate", certified_accuracy=None)
    with output.records(len(inputs) * len(radii), _table):
        for given in inputs:
            stage = limits.unmeasured(given.record) | blank
            output.attempt([stage | Record(radius=each) for each in radii], results(given))


def _table(records: Sequence[Record]) -> Any:
    rows = [
        {
            "radius": record.radius,
            "clean": percent(record.clean_score(record.metric)),
            f"certified {record.metric}": percent(record.certified_score(record.metric)),
            "no edges": percent(record.edgeless_score),
            "MLP": percent(record.mlp_score),
            "above the floors": record.above_floor,
            "passed": record.passed,
        }
        for record in records
    ]
    statements = dict.fromkeys(each.statement for each in records if each.statement)
    table = stage_table(records, rows, lambda record: [record.plot])
    return Group(table, "", *map(cell, statements))
